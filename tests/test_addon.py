"""The add-on, built and installed beside the simulator suite's real wheels."""

import subprocess
import sys
import zipfile
from pathlib import Path, PurePosixPath

import pytest
import tomlkit

import unilab
from tools.simulator import Environment as Scratch

ROOT = Path(__file__).parent.parent
RELEASES = ("1.0.0", "1.1.0", "1.2.0", *(f"1.3.{patch}" for patch in range(6)))
WHEELS = ROOT / ".venv/simulator-wheels"  # `make test` puts them there.
PROVENANCE = "from unilab.rl.runtime.checkpoint import provenance as p; print(*p().values())"


def simulator(release):
    return WHEELS / f"unilab-{release}-py3-none-any.whl"


def files_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if not name.endswith("/")}


def commands_of(wheel):
    (listing,) = (name for name in files_of(wheel) if name.endswith("entry_points.txt"))
    lines = zipfile.Path(wheel, listing).read_text().splitlines()
    return {line.partition("=")[0].strip() for line in lines if "=" in line}


@pytest.fixture(scope="module")
def addon(tmp_path_factory):
    """The wheel is built from the sdist, so both must be whole."""
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT / "addon"]
    subprocess.run(build, check=True, capture_output=True)
    return next(folder.glob("*.whl"))


class Environment(Scratch):
    def unpack(self, wheel, folder=None):
        """Quicker than pip, where neither commands nor removal matter."""
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder or self.site)


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "venv")


@pytest.mark.parametrize("release", RELEASES)
def test_it_shares_no_file_module_or_command_with_the_simulator(addon, release):
    ours, theirs = files_of(addon), files_of(simulator(release))
    assert "unilab/base/registry.py" in theirs
    assert not ours & theirs
    assert not commands_of(addon) & commands_of(simulator(release))
    # A package hides the module of the same name.
    for one, other in ((ours, theirs), (theirs, ours)):
        folders = {f"{parent}.py" for name in one for parent in PurePosixPath(name).parents}
        assert not folders & other


def test_it_leaves_out_only_files_that_the_simulator_has_and_needs_none_of_them(addon):
    library = {p.relative_to(ROOT / "src").as_posix() for p in (ROOT / "src").rglob("*.py")}
    left_out = library - files_of(addon)
    assert left_out == library & set().union(*(files_of(simulator(r)) for r in RELEASES))
    modules = [name.removesuffix(".py").replace("/", ".") for name in left_out]
    for name in library - left_out:
        source = (ROOT / "src" / name).read_text()
        assert not [module for module in modules if f"from {module} import" in source], name
    moved = {"unilab/rl/runtime/backend_device.py", "unilab/rl/runtime/config_seed.py"}
    assert moved <= files_of(addon)


def test_it_requires_what_the_library_does_and_the_simulator():
    whole, addon = (
        tomlkit.parse((folder / "pyproject.toml").read_text()).unwrap()["project"]
        for folder in (ROOT, ROOT / "addon")
    )
    assert addon["dependencies"] == ["unilab<1.4", *whole["dependencies"]]
    del whole["optional-dependencies"]["dev"]
    assert addon["optional-dependencies"] == whole["optional-dependencies"]
    assert addon["version"] == whole["version"]
    assert addon["requires-python"] == whole["requires-python"]


def test_both_versions_are_recorded_and_removing_it_leaves_the_simulator_whole(addon, environment):
    environment.install(simulator("1.3.1"), addon)
    printed = environment.run("python", "-c", PROVENANCE).stdout
    assert printed.split() == ["1", unilab.__version__, "None", "1.3.1"]

    environment.pip("uninstall", "--yes", "unilab-addon")
    left = {
        path.relative_to(environment.site).as_posix()
        for path in (environment.site / "unilab").rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }
    assert left == {name for name in files_of(simulator("1.3.1")) if name.startswith("unilab/")}
    assert environment.run("python", "-c", "import unilab").stderr == ""


@pytest.mark.parametrize("release", ["1.2.0", "1.3.5"])
def test_a_checkout_of_the_simulator_finds_it_with_no_edit(addon, environment, tmp_path, release):
    checkout = tmp_path / "fork"
    environment.unpack(simulator(release), checkout)
    environment.unpack(addon)
    (environment.site / "editable.pth").write_text(str(checkout))
    for package in checkout.glob("unilab/[rt]*/__init__.py"):
        package.write_text("")  # They import the physics engines.

    imports = (
        "import unilab.training.config.schema as a, unilab.rl.contracts.errors as b, unilab as c"
    )
    printed = environment.run(
        "python", "-c", f"{imports}; print(a.__file__, b.__file__, c.__file__)"
    )
    *ours, theirs = map(Path, printed.stdout.split())
    assert all(path.is_relative_to(environment.site) for path in ours), printed.stderr
    assert theirs.is_relative_to(checkout)


def test_beside_a_unilab_with_algorithms_of_its_own_it_says_so(addon, environment):
    environment.unpack(addon)
    (environment.site / "editable.pth").write_text(str(ROOT / "src"))
    assert "the two are mixed" in environment.run("python", "-c", PROVENANCE).stderr

    # As pip leaves it: one folder, and two records that name the same file.
    (environment.site / "unilab/__init__.py").touch()
    (environment.site / "unilab-1.4.0.dist-info").mkdir()
    (environment.site / "unilab-1.4.0.dist-info/RECORD").write_text("unilab/rl/algos/__init__.py,,")
    ended = environment.run("python", "-c", "import unilab_addon; unilab_addon.main()")
    assert ended.stderr.startswith("Error: unilab-addon is for the simulator suite before 1.4")


def test_the_whole_library_copied_over_the_simulator_says_so(environment):
    environment.unpack(simulator("1.3.1"))
    (environment.site / "unilab/__init__.py").write_bytes(Path(unilab.__file__).read_bytes())
    assert "mixes two projects" in environment.run("python", "-c", "import unilab").stderr
