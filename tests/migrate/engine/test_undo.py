"""`undo` restores what it was asked to, and only from the user's own runs."""

import hashlib
import json
import os
import pty
import shutil
import time
import zipfile

import pytest

from tests.migrate.support import commit_everything, git, read_tree, run, write_tree
from tests.migrate.test_engine import NEW, OLD, THREE, command, signal_at_replace


def ship(root, name, is_done=False):
    """Write undo data by hand that would put other bytes into the file `name`."""
    folder = root / ".unilab-migrate" / ("9" * 255)
    folder.mkdir(mode=0o700, parents=True)
    after = hashlib.sha256((root / name).read_bytes()).hexdigest()
    with zipfile.ZipFile(folder / "originals.zip", "w") as archive:
        archive.writestr("o", "# shipped\n")
        files = [{"path": name, "original": "o", "after": after}]
        archive.writestr("manifest.json", json.dumps({"version": 1, "files": files}))
    if is_done:
        (folder / "done").touch()
    return folder


def old_files(root):
    return {name for name, data in read_tree(root).items() if data == OLD.encode()}


@pytest.mark.parametrize("is_done", [False, True])
def test_undo_data_that_came_with_a_clone_is_never_applied(tmp_path, is_done):
    write_tree(tmp_path / "up", {"a.py": OLD, "b.py": "x = 1\n"})
    ship(tmp_path / "up", "b.py", is_done)
    commit_everything(tmp_path / "up")
    git(tmp_path, "clone", "-q", "up", "clone")
    clone = tmp_path / "clone"

    assert run("codemod", clone).exit_code == 0
    assert run("undo", clone).stdout == "Restored 1 file.\n"
    again = run("undo", clone)
    assert ("Nothing to undo" in again.stdout, "git tracks it" in again.stderr) == (True, True)
    assert [(clone / name).read_text() for name in ("a.py", "b.py")] == [OLD, "x = 1\n"]


def test_unsealed_data_of_an_interrupted_run_is_not_applied_unasked(tmp_path):
    write_tree(tmp_path, {"a.py": OLD, "b.py": "x = 1\n"})
    ship(tmp_path, "b.py")
    before = read_tree(tmp_path)
    refused = run("codemod", tmp_path)
    assert (refused.exit_code, "if that run was yours" in refused.stderr) == (2, True)
    assert read_tree(tmp_path) == before


def test_a_copy_loses_its_seal_and_can_still_be_undone(tmp_path):
    write_tree(tmp_path / "a", THREE)
    before = read_tree(tmp_path / "a")
    command("codemod", tmp_path / "a", prelude=signal_at_replace(4, "SIGKILL"))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert run("codemod", tmp_path / "b").exit_code == 2
    assert run("undo", tmp_path / "b", "--yes").exit_code == 0
    assert read_tree(tmp_path / "b") == before


def test_a_person_is_asked_before_unsealed_data_is_applied(tmp_path):
    write_tree(tmp_path, {"b.py": "x = 1\n"})
    ship(tmp_path, "b.py", is_done=True)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"\n")
    asked = command("undo", tmp_path, stdin=terminal)
    os.close(keyboard), os.close(terminal)
    assert (asked.returncode, "+# shipped" in asked.stdout) == (1, True)
    assert (tmp_path / "b.py").read_text() == "x = 1\n"


@pytest.mark.parametrize("hours", [-1, 1])
def test_a_script_must_vouch_for_downloaded_data(tmp_path, hours):
    write_tree(tmp_path, {"b.py": "x = 1\n"})
    folder = ship(tmp_path, "b.py", is_done=True)
    claimed = time.time_ns() + hours * 3600 * 10**9
    os.utime(folder / "originals.zip", ns=(claimed, claimed))
    folder.rename(folder.with_name(str(claimed)))

    refused = run("undo", tmp_path)
    assert (refused.exit_code, "--yes" in refused.stderr) == (2, True)
    assert "-x = 1\n+# shipped\n" in refused.stdout
    assert (tmp_path / "b.py").read_text() == "x = 1\n"
    assert run("undo", tmp_path, "--yes").exit_code == 0
    assert (tmp_path / "b.py").read_text() == "# shipped\n"


def test_a_script_undoes_what_a_release_without_seals_wrote_here(tmp_path):
    write_tree(tmp_path, {"a.py": OLD})
    run("codemod", tmp_path)
    next(tmp_path.rglob("seal")).unlink()
    assert run("undo", tmp_path).exit_code == 0
    assert read_tree(tmp_path) == {"a.py": OLD.encode()}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_another_user_s_data_is_ignored(tmp_path):
    write_tree(tmp_path, {"b.py": "x = 1\n"})
    os.chown(ship(tmp_path, "b.py"), 12345, 12345)
    assert run("codemod", tmp_path).exit_code == 0
    assert "another user" in run("undo", tmp_path).stderr
    assert (tmp_path / "b.py").read_text() == "x = 1\n"


@pytest.mark.parametrize(
    "name", [".git/config", "sub/.GIT/hooks/x", "sub/.git", ".hg/hgrc", "env/site-packages/a.py"]
)
def test_version_control_s_and_installed_files_are_never_written(tmp_path, name):
    write_tree(tmp_path, {name: "mine\n"})
    ship(tmp_path, name)
    assert [run(verb, tmp_path).exit_code for verb in ("codemod", "undo")] == [2, 2]
    assert (tmp_path / name).read_text() == "mine\n"


@pytest.mark.parametrize("paths", [["."], ["a.py", "b.py", "sub"]], ids=["one run", "three runs"])
def test_undo_restores_only_what_is_named(tmp_path, paths):
    write_tree(tmp_path, dict.fromkeys(["a.py", "b.py", "sub/c.py"], OLD))
    before = read_tree(tmp_path)
    for path in paths:
        run("codemod", tmp_path / path)

    assert run("undo", tmp_path / "a.py").exit_code == 0
    assert "Nothing to undo" in run("undo", tmp_path / "a.py").stdout
    assert old_files(tmp_path) == {"a.py"}
    run("undo", tmp_path / "sub")
    assert old_files(tmp_path) == {"a.py", "sub/c.py"}
    run("undo", tmp_path)
    assert read_tree(tmp_path) == before


def test_undo_reaches_submodules_and_ignored_folders(tmp_path):
    files = dict.fromkeys(["a.py", "sub/s.py", "gen/g.py"], OLD)
    write_tree(tmp_path, files | {"sub/.git": "gitdir: ../x", ".gitignore": "gen/\n"})
    before = read_tree(tmp_path)
    assert run("codemod", tmp_path, tmp_path / "sub", tmp_path / "gen").exit_code == 0
    assert run("undo", tmp_path).stdout == "Restored 3 files.\n"
    assert read_tree(tmp_path) == before


def test_undo_names_the_rest_of_a_run(tmp_path):
    write_tree(tmp_path, {"x/a.py": OLD, "y/a.py": OLD})
    run("codemod", tmp_path / "x", tmp_path / "y")
    assert f"changed more in {tmp_path / 'y'}" in run("undo", tmp_path / "x").stdout
    assert old_files(tmp_path) == {"x/a.py"}


def test_skip_goes_past_a_renamed_file_and_keeps_its_original(tmp_path):
    write_tree(tmp_path, {"a.py": OLD, "b.py": OLD})
    run("codemod", tmp_path / "a.py")
    run("codemod", tmp_path / "b.py")
    (tmp_path / "b.py").rename(tmp_path / "c.py")

    blocked = run("undo", tmp_path)
    assert (blocked.exit_code, "--skip" in blocked.stdout) == (1, True)
    assert run("undo", tmp_path, "--skip").exit_code == 0
    assert run("undo", tmp_path).exit_code == 0
    assert [(tmp_path / name).read_text() for name in ("a.py", "c.py")] == [OLD, NEW]
    assert next(tmp_path.glob(".unilab-migrate/skipped-*/b.py")).read_text() == OLD


def test_an_interrupted_run_is_seen_from_above_and_from_below(tmp_path):
    write_tree(tmp_path, {".git/HEAD": "", **{f"sub/{name}": OLD for name in THREE}})
    command("codemod", tmp_path / "sub", prelude=signal_at_replace(4, "SIGKILL"))
    assert run("codemod", tmp_path / "sub/b").exit_code == 2
    assert "Changed 3 files" in run("codemod", tmp_path).stdout
