"""Downloads what `make gpu` needs, for a Linux machine that has PyTorch and no network."""

import argparse
import importlib.metadata
import subprocess
import sys
import zipfile
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from benchmarks import harness
from benchmarks.grpo_race import TRL

FOLDER = harness.ROOT / ".wheels"
TESTS_AND_PEERS = (
    "pytest",
    "pytest-timeout",
    "hypothesis",
    "unilab-rl==1.4.15",
    "transformers",
    *TRL,
)
# Large, and nothing on the GPU uses them.
LEFT_OUT = ("torch", "torchvision", "wandb", "onnx", "onnxscript")
_PIP = (sys.executable, "-m", "pip", "--quiet")


def download(requirement: Requirement, python: str, machine: str) -> Path:
    """The release that is installed here, if one is, as that is the one the tests pass on."""
    try:
        wanted = f"{requirement.name}=={importlib.metadata.version(requirement.name)}"
    except importlib.metadata.PackageNotFoundError:
        wanted = f"{requirement.name}{requirement.specifier}"
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29))]
    target = [f"--python-version={python}", *(f"--platform={tag}_{machine}" for tag in tags)]
    command = [*_PIP, "download", "--no-deps", "--only-binary=:all:", *target, "-d", FOLDER, wanted]
    if subprocess.run(command, capture_output=True).returncode:
        subprocess.run([*_PIP, "wheel", "--no-deps", "-w", FOLDER, wanted], check=True)
    name = canonicalize_name(requirement.name)
    return next(one for one in FOLDER.glob("*.whl") if parse_wheel_filename(one.name)[0] == name)


def requirements_of(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        name = min((n for n in archive.namelist() if n.endswith(".dist-info/METADATA")), key=len)
        return parse_email(archive.read(name))[0].get("requires_dist", [])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", help="the version on that machine")
    parser.add_argument("--machine", default="x86_64")
    parser.add_argument("--has", type=Path, help="its `pip freeze`, to leave those packages out")
    args = parser.parse_args()
    present = args.has.read_text().splitlines() if args.has else []
    seen = {canonicalize_name(line.split("==")[0].split(" @")[0]) for line in (*present, *LEFT_OUT)}
    FOLDER.mkdir(exist_ok=True)
    for stale in FOLDER.glob("*.whl"):
        stale.unlink()
    there = {"python_version": args.python, "sys_platform": "linux", "extra": ""}
    waiting = [*TESTS_AND_PEERS, *(importlib.metadata.requires("unilab") or ())]
    for requirement in map(Requirement, waiting):
        name = canonicalize_name(requirement.name)
        if name not in seen and (not requirement.marker or requirement.marker.evaluate(there)):
            seen.add(name)
            waiting += requirements_of(download(requirement, args.python, args.machine))
    size = sum(wheel.stat().st_size for wheel in FOLDER.glob("*.whl"))
    print(f"{size / 2**20:.0f} MiB of wheels are in {FOLDER}")


if __name__ == "__main__":
    main()
