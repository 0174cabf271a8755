"""Scratch environments that hold upstream's real simulator and the add-on, for demo and tests."""

import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parent.parent
#: `make demo-sim` and `make test` put MuJoCo and the simulator's other dependencies here.
DEPENDENCIES = ROOT / ".venv/simulator"
WHEELS = DEPENDENCIES / "wheels"
_TETRAHEDRON = "v 0 0 0\nv .01 0 0\nv 0 .01 0\nv 0 0 .01\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def build_addon(folder: Path) -> Path:
    """Build the add-on's wheel in `folder`."""
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", str(folder)]
    subprocess.run([*build, ROOT / "addon"], check=True, capture_output=True)
    return next(folder.glob("unilab_addon-*.whl"))


class Environment:
    """A fresh virtual environment, which borrows only third-party packages from this one."""

    def __init__(self, folder: Path) -> None:
        venv.create(folder, symlinks=True)
        self.bin = folder / "bin"
        self.site = next(folder.glob("lib/*/site-packages"))
        # The simulator's pins come first, as this environment may have another MuJoCo.
        borrowed = f"{DEPENDENCIES}\n{sysconfig.get_path('purelib')}\n"
        (self.site / "zz_borrowed.pth").write_text(borrowed)

    def run(
        self, command: str, *words: str | Path, cwd: Path | None = None
    ) -> subprocess.CompletedProcess[str]:
        variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        return subprocess.run(
            [self.bin / command, *words],
            cwd=cwd or self.bin,
            env=variables,
            capture_output=True,
            text=True,
        )

    def output(self, command: str, *words: str | Path, cwd: Path | None = None) -> str:
        """What a command printed. A failure raises, with all that it said."""
        result = self.run(command, *words, cwd=cwd)
        if result.returncode:
            raise RuntimeError(f"{result.args} failed:\n{result.stdout}{result.stderr}")
        return result.stdout

    def pip(self, *words: str | Path) -> None:
        self.output("python", "-m", "pip", *words)

    def install(self, *words: str | Path) -> None:
        """Without dependencies: before 1.3.3 the simulator asks for an older torch than ours."""
        offline = ("--no-index", "--find-links", WHEELS)
        self.pip("install", "--no-deps", "--no-compile", "--ignore-installed", *offline, *words)

    def prepare_go2(self, working_folder: Path) -> None:
        """Let the Go2 tasks run there. Its meshes, only for looks, are not in the wheel."""
        robot = self.site / "unilab/assets/robots/go2"
        (robot / "assets").mkdir(exist_ok=True)
        for model in robot.glob("*.xml"):
            for mesh in re.findall(r'file="([^"]+\.obj)"', model.read_text()):
                (robot / "assets" / mesh).write_text(_TETRAHEDRON)
        (working_folder / "src").mkdir(parents=True)
        (working_folder / "src/unilab").symlink_to(self.site / "unilab")
