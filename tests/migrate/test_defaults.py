"""The defaults that depend on how the tool is installed and run, which cases cannot show."""

import json
import os
import pty
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import unilab_migrate
from tests.migrate.support import migrate, read_tree, run, write_tree
from unilab_migrate import names
from unilab_migrate.migrations.rl_imports import distribution

COMMIT = "0123456789abcdef0123456789abcdef01234567"
OLD_IMPORT = "from uni_rl.env_contract import EnvFactory\n"
SLIME = "from slime.utils.types import Sample\nSample(rollout_id=1)\n"
VERL = "python x.py model_engine=megatron actor.router_replay.mode=R2\n"


@pytest.fixture
def installed_from(tmp_path, monkeypatch):
    """Puts the tool in a folder with the record that pip leaves of a URL (PEP 610)."""

    def install(name, **origin):
        record = f"{name}-{unilab_migrate.__version__}.dist-info/direct_url.json"
        write_tree(tmp_path / "site", {record: json.dumps(origin)})
        monkeypatch.setattr(unilab_migrate, "__file__", str(tmp_path / "site/tool/__init__.py"))
        distribution._git_source.cache_clear()

    yield install
    distribution._git_source.cache_clear()


@pytest.mark.parametrize(
    ("name", "folder", "url", "written"),
    [
        ("unilab_migrate", "migrate", "https://example.org/u.git", "https://example.org/u.git"),
        ("unilab_addon", "addon", "https://me:secret@example.org/u", "https://example.org/u"),
        ("unilab", "", "https://token@example.org:8443/u?key=x", "https://example.org:8443/u"),
        ("unilab", "", "file:///srv/u", "file://localhost/srv/u"),
        ("unilab", "", "ssh://git:secret@example.org/u.git", "ssh://git@example.org/u.git"),
    ],
)
def test_the_tools_own_commit_is_required(installed_from, tmp_path, name, folder, url, written):
    installed_from(name, url=url, subdirectory=folder, vcs_info={"vcs": "git", "commit_id": COMMIT})
    alone = migrate(tmp_path / "a", {"requirements.txt": "unilab-rl\n"})
    assert alone.files == {"requirements.txt": f"unilab @ git+{written}@{COMMIT}\n"}
    beside = migrate(tmp_path / "b", {"requirements.txt": "unilab==1.2.0\n", "a.py": OLD_IMPORT})
    addon = f"unilab-addon @ git+{written}@{COMMIT}#subdirectory=addon"
    assert beside.files["requirements.txt"] == f"{addon}\nunilab==1.2.0\n"

    # Its own URL is not taken for upstream's by a later run.
    again = migrate(tmp_path / "a", {**alone.files, "a.py": OLD_IMPORT})
    assert again.files["requirements.txt"] == alone.files["requirements.txt"]


def test_a_tool_installed_from_a_folder_requires_its_exact_version(installed_from, tmp_path):
    installed_from("unilab_migrate", url="file:///home/me/clone/migrate", dir_info={})
    outcome = migrate(tmp_path / "a", {"requirements.txt": "unilab-rl\n"})
    assert outcome.files == {"requirements.txt": "unilab==1.4.0+rl\n"}


def test_every_name_lands_in_a_file_that_the_addon_has():
    root = Path(__file__).parents[2]
    build = runpy.run_path(str(root / "addon/hatch_build.py"))
    sources = {path.relative_to(root / "src").as_posix() for path in root.glob("src/**/*.py")}
    shipped = {build["MOVED"].get(name, name) for name in sources - build["SIMULATORS_FILES"]}
    modules = {name.removesuffix(".py").removesuffix("/__init__") for name in shipped}
    homes = {names.parent(home) for home in names.name_map("beside").homes.values() if home}
    assert {home.replace(".", "/") for home in homes} <= modules


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("torch==2.7", "slime, verl, unilab only"),
        ("", "slime, verl, unilab only"),
        ("slime", "write it as 'slime==0.3.0'"),
        ("slime=0.3.0", "write it as 'slime==0.3.0'"),
        ("verl>=0.5", "does not settle whether verl<0.8"),
    ],
)
def test_an_assumption_that_cannot_be_used_is_refused(statement, cause, tmp_path):
    write_tree(tmp_path, {"a.py": OLD_IMPORT})
    result = run("codemod", tmp_path, "--assume", statement)
    assert (result.exit_code, read_tree(tmp_path)) == (2, {"a.py": OLD_IMPORT.encode()})
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("typed", "status", "changed"),
    [("0.3.0\nnewest\nv0.7.0\n", 0, {"a.py"}), ("\n\n", 1, {"b.sh"})],
    ids=["answered", "unknown"],
)
def test_a_terminal_is_asked(typed, status, changed, tmp_path):
    files = {"a.py": SLIME, "b.sh": VERL}
    write_tree(tmp_path, files)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed.encode())
    command = [sys.executable, "-m", "unilab_migrate", "codemod", tmp_path]
    result = subprocess.run(command, stdin=terminal, stdout=terminal, stderr=terminal, timeout=60)
    shown = os.read(keyboard, 10_000).decode()
    os.close(terminal)
    os.close(keyboard)

    assert "Which release of slime" in shown
    assert result.returncode == status
    assert {name for name in files if (tmp_path / name).read_text() != files[name]} == changed
