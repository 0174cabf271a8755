"""What the codemod promises about files: which it touches, and that nothing is lost."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.migrate.support import migrate, read_tree, run, write_tree
from unilab_migrate.engine import journal
from unilab_migrate.engine.findings import Change
from unilab_migrate.engine.lock import exclusive
from unilab_migrate.engine.patch import unified_diff
from unilab_migrate.syntax.source import spliced

OLD = "from uni_rl.env_contract import EnvFactory\n"
NEW = "from unilab.rl.contracts.env import EnvFactory\n"
THREE = {"a.py": OLD, "b/b.py": f"\ufeff{OLD}x = 1\r\n", "c.py": OLD.strip()}


def command(*args, prelude="", **options):
    program = f"{prelude}\nfrom unilab_migrate.cli import main\nmain()"
    return subprocess.run(
        [sys.executable, "-c", program, *map(str, args)], capture_output=True, text=True, **options
    )


def signal_at_replace(number, name):
    """A prelude that signals its own process just before its `number`th rename."""
    return (
        "import itertools, os, signal, sys\ncalls = itertools.count(1)\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # A background job ignores it.
        f"sys.addaudithook(lambda event, _: event == 'os.rename' and next(calls) == {number}"
        f" and os.kill(os.getpid(), signal.{name}))\nsys.dont_write_bytecode = True"
    )


@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
@pytest.mark.parametrize("number", range(1, 6))
def test_undo_restores_every_byte_after_a_kill(tmp_path, number, name):
    write_tree(tmp_path, THREE)
    before = read_tree(tmp_path)
    killed = command("codemod", tmp_path, prelude=signal_at_replace(number, name))
    assert killed.returncode in (-signal.SIGKILL, 1)
    assert "Traceback" not in killed.stderr
    migrated = [name for name in THREE if (tmp_path / name).read_bytes() != before[name]]
    assert len(migrated) == max(0, number - 3)

    assert run("undo", tmp_path).exit_code == 0
    assert read_tree(tmp_path) == before


def test_a_run_after_a_kill_starts_from_the_originals(tmp_path):
    write_tree(tmp_path, THREE)
    before = read_tree(tmp_path)
    command("codemod", tmp_path, prelude=signal_at_replace(4, "SIGKILL"))

    assert "Changed 3 files" in run("codemod", tmp_path).stdout
    run("undo", tmp_path)
    assert read_tree(tmp_path) == before


def test_a_full_disk_changes_nothing(tmp_path):
    write_tree(tmp_path, {"a.py": OLD, "b.py": OLD + "#" * 5000})
    before = read_tree(tmp_path)
    full = command(
        "codemod",
        tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999)),
    )
    assert (full.returncode, full.stderr) == (1, "")
    assert "original could not be saved" in full.stdout
    assert read_tree(tmp_path) == before


def test_files_without_permission_stop_nothing_else(tmp_path):
    write_tree(tmp_path, dict.fromkeys(["ok.py", "secret.py", "fixed/a.py", "closed/a.py"], OLD))
    modes = {"secret.py": 0o000, "fixed": 0o555, "closed": 0o000}
    for name, mode in modes.items():
        (tmp_path / name).chmod(mode)
    # Root ignores modes until it gives up the capabilities to.
    drop = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    if drop and not shutil.which("setpriv"):
        pytest.skip("root cannot be refused a file here")
    arguments = ["-m", "unilab_migrate", "codemod", tmp_path, "--output-format=json"]
    result = subprocess.run([*drop, sys.executable, *arguments], capture_output=True)
    for name in modes:
        (tmp_path / name).chmod(0o755)

    report = json.loads(result.stdout)
    errors = {f["path"]: f["message"] for f in report["findings"] if f["kind"] == "error"}
    assert report["changed"] == ["ok.py"]
    assert errors.keys() == {"secret.py", "fixed/a.py", "closed"}
    assert all("Permission denied" in message for message in errors.values())


def test_undo_refuses_only_the_file_edited_since(tmp_path):
    migrate(tmp_path, {"a.py": OLD, "b.py": OLD})
    (tmp_path / "a.py").write_text(NEW + "mine = 1\n")

    refused = run("undo", tmp_path)
    assert refused.exit_code == 1
    assert "a.py: not restored" in refused.stdout
    assert (tmp_path / "a.py").read_text() == NEW + "mine = 1\n"
    assert (tmp_path / "b.py").read_text() == OLD

    (tmp_path / "a.py").write_text(NEW)
    assert run("undo", tmp_path).exit_code == 0
    assert read_tree(tmp_path) == {"a.py": OLD.encode(), "b.py": OLD.encode()}


def test_runs_are_undone_latest_first_across_their_paths(tmp_path):
    write_tree(tmp_path, dict.fromkeys(["x/a.py", "y/a.py", "z.py"], OLD))
    run("codemod", tmp_path / "z.py")
    both = run("codemod", tmp_path / "x", tmp_path / "y", "--output-format=json")
    assert json.loads(both.stdout)["changed"] == ["x/a.py", "y/a.py"]

    assert run("undo", tmp_path).stdout == "Restored 2 files. 1 earlier run can be undone too.\n"
    assert (tmp_path / "z.py").read_text() == NEW
    assert run("undo", tmp_path).stdout == "Restored 1 file.\n"
    assert "Nothing to undo" in run("undo", tmp_path).stdout


def test_undo_data_of_format_1_still_opens(tmp_path):
    write_tree(tmp_path, {"pkg/a.py": NEW})
    shutil.copytree(Path(__file__).parent / "undo_v1", tmp_path / ".unilab-migrate")
    assert run("undo", tmp_path, "--yes").exit_code == 0
    assert read_tree(tmp_path) == {"pkg/a.py": OLD.encode()}


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ({"version": 2}, "newer unilab-migrate"),
        ({"version": 1, "files": [{"path": "../a.py"}]}, "out of the folder"),
        ({"version": 1, "files": [{"path": "a.py"}]}, "cannot be used"),
    ],
)
def test_unusable_undo_data_is_refused(tmp_path, manifest, cause):
    migrate(tmp_path, {"a.py": OLD})
    with zipfile.ZipFile(next(tmp_path.rglob(journal.ARCHIVE)), "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
    result = run("undo", tmp_path)
    assert (result.exit_code, cause in result.stderr) == (2, True)
    assert (tmp_path / "a.py").read_text() == NEW


def test_a_second_run_at_the_same_time_is_refused(tmp_path):
    write_tree(tmp_path, {"a.py": OLD})
    with exclusive([tmp_path]):
        second = command("codemod", tmp_path)
    assert (second.returncode, "another unilab-migrate" in second.stderr) == (2, True)
    assert (tmp_path / "a.py").read_text() == OLD


def test_mode_survives_and_git_sees_only_the_edit(tmp_path):
    write_tree(tmp_path, {"a.py": OLD})
    (tmp_path / "a.py").chmod(0o751)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    run("codemod", tmp_path)
    assert (tmp_path / "a.py").stat().st_mode & 0o777 == 0o751
    assert subprocess.check_output(["git", "status", "--short"], cwd=tmp_path) == b"?? a.py\n"


def test_it_stays_inside_the_project(tmp_path):
    root = tmp_path / "project"
    theirs = [
        *("env/a.py", "conda/a.py", "x/site-packages/a.py", "node_modules/a.py"),
        *("listed/a.py", "checked_out/a.py", "build/a.py", "src/gen_a.py", "vendor/a.py"),
        *("out/.hydra/a.py", "wandb/run-1/files/a.py", "../outside/a.py"),
    ]
    ours = ["src/a.py", "src/gen_keep.py", "gen_a.py", "src/wandb/a.py", "é d/A B.PY"]
    write_tree(root, dict.fromkeys(theirs + ours, OLD))
    signs = {
        ".gitignore": "\ufeff/build/\r\n[\r\n\\\r\n",
        "src/.gitignore": "gen_*\n!gen_keep.py\n",
        ".gitmodules": '[submodule "x"]\n\tpath = listed\n',
        "checked_out/.git": "gitdir: ../.git/modules/y\n",
        "env/pyvenv.cfg": "",
        "conda/conda-meta/history": "",
    }
    write_tree(root, signs)
    (root / "link.py").symlink_to(tmp_path / "outside/a.py")
    (root / "linked").symlink_to(tmp_path / "outside")
    os.mkfifo(root / "pipe.py")

    result = run("codemod", root, root / "link.py", "--exclude=./vendor", "--output-format=json")
    assert json.loads(result.stdout)["changed"] == sorted(ours)
    assert all((root / name).read_text() == OLD for name in theirs)
    assert (root / "link.py").is_symlink()


def test_a_subfolder_keeps_the_repository_s_ignores_and_options(tmp_path):
    write_tree(tmp_path, dict.fromkeys(["a.py", "src/a.py", "src/gen/a.py", "src/old/a.py"], OLD))
    settings = '[tool.unilab-migrate]\nexclude = ["src/old"]\noutput-format = "json"\n'
    write_tree(tmp_path, {".git/HEAD": "", ".gitignore": "src/gen/\n", "pyproject.toml": settings})

    assert json.loads(run("codemod", tmp_path / "src").stdout)["changed"] == ["a.py"]
    assert (tmp_path / "a.py").read_text() == OLD
    assert json.loads(run("codemod", tmp_path / "src/gen").stdout)["changed"] == ["a.py"]


def changed_by(*args):
    return json.loads(run("codemod", *args, "--check", "--output-format=json").stdout)["changed"]


@pytest.mark.parametrize(
    ("paths", "pattern", "changed"),
    [
        (["p"], "p/vendor", ["a.py", "src/vendor/a.py"]),
        (["p"], "{}/p/vendor/", ["a.py", "src/vendor/a.py"]),
        (["p/a.py", "p/vendor"], "p/vendor", ["a.py"]),
        (["p"], "vendor", ["a.py"]),
        (["p/vendor"], "p", ["a.py"]),
    ],
)
def test_an_exclude_may_be_typed_as_a_path(tmp_path, monkeypatch, paths, pattern, changed):
    write_tree(tmp_path / "p", dict.fromkeys(["a.py", "vendor/a.py", "src/vendor/a.py"], OLD))
    monkeypatch.chdir(tmp_path)
    assert changed_by(*paths, "--exclude", pattern.format(tmp_path)) == changed


@pytest.mark.parametrize("table", ["unilab-migrate", "unilab_migrate"])
def test_excludes_hold_across_the_packages_of_a_repository(tmp_path, table):
    write_tree(tmp_path, dict.fromkeys(["x/a.py", "x/old/a.py", "y/a.py", "y/gen/a.py"], OLD))
    write_tree(tmp_path, {".git/HEAD": "", "x/requirements.txt": ""})
    for folder, pattern in ((tmp_path, "x/old"), (tmp_path / "y", "/gen")):
        (folder / "pyproject.toml").write_text(f"[tool.{table}]\nexclude = ['{pattern}']\n")

    assert changed_by(tmp_path) == ["x/a.py", "y/a.py"]
    assert changed_by(tmp_path / "x") == changed_by(tmp_path / "y") == ["a.py"]


def test_an_inner_package_s_other_options_are_used_or_refused(tmp_path):
    settings = "[tool.unilab-migrate]\nignore = ['rl-imports']\n"
    write_tree(tmp_path, {"a.py": OLD, "y/a.py": OLD, "y/pyproject.toml": settings})

    refused = run("codemod", tmp_path)
    assert (refused.exit_code, "sets 'ignore'" in refused.stderr) == (2, True)
    assert changed_by(tmp_path, "--exclude=y") == ["a.py"]
    assert changed_by(tmp_path / "y") == []
    assert changed_by(tmp_path / "y", "--select=rl-imports") == ["a.py"]


def test_a_named_file_that_is_not_read_gets_a_note(tmp_path):
    write_tree(tmp_path, {"a.txt": OLD})
    assert "this type is left alone" in run("codemod", tmp_path / "a.txt").stdout


@pytest.mark.parametrize(
    ("arguments", "settings", "cause"),
    [
        (["--select", "rl-import"], "", "no rule 'rl-import'"),
        (["--diff", "--check"], "", "cannot be used together"),
        (["--requirement", "a b"], "", "not a requirement"),
        (["missing"], "", "does not exist"),
        ([], 'select = "group-id"', "list of strings"),
        ([], 'target = "there"', "one of here, beside, upstream"),
        ([], "selct = []", "not an option"),
        ([], "select = [", "not valid TOML"),
    ],
)
def test_bad_usage_exits_2_and_changes_nothing(tmp_path, arguments, settings, cause):
    write_tree(tmp_path, {"a.py": OLD, "pyproject.toml": f"[tool.unilab-migrate]\n{settings}\n"})
    result = run("codemod", tmp_path, *arguments)
    assert (result.exit_code, cause in result.stderr) == (2, True)
    assert (tmp_path / "a.py").read_text() == OLD


def test_check_reports_and_writes_nothing(tmp_path):
    write_tree(tmp_path, {"a.py": OLD})
    assert run("codemod", tmp_path, "--check").exit_code == 1
    assert read_tree(tmp_path) == {"a.py": OLD.encode()}
    assert run("codemod", tmp_path, "--check", "--ignore=rl-imports").exit_code == 0
    run("codemod", tmp_path)
    done = run("codemod", tmp_path, "--check")
    assert (done.exit_code, done.stdout.startswith("Nothing to change")) == (0, True)


def test_the_patch_gives_what_a_run_gives(tmp_path):
    files = THREE | {'q"\t.py': OLD, "é d/a b.py": OLD + "\n" * 9 + OLD}
    files["latin.py"] = f"# coding: latin-1\n{OLD}# é\n".encode("latin-1")
    write_tree(tmp_path / "patched", files)
    patch = run("codemod", tmp_path / "patched", "--diff")
    assert patch.exit_code == 1
    subprocess.run(["git", "apply"], input=patch.stdout_bytes, cwd=tmp_path / "patched", check=True)

    migrate(tmp_path / "run", files)
    shutil.rmtree(tmp_path / "run/.unilab-migrate")
    assert read_tree(tmp_path / "patched") == read_tree(tmp_path / "run")


@given(data=st.data())
def test_git_applies_the_patch_of_any_splices(tmp_path_factory, data):
    text = st.lists(st.sampled_from([b"a", b"b", b"\n", b"\n\n", b"\r\n"]), max_size=40).map(
        b"".join
    )
    before = data.draw(text.filter(bool))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(before)), min_size=2, max_size=8)))
    splices = [(a, b, data.draw(text)[:4]) for a, b in zip(cuts[::2], cuts[1::2], strict=False)]
    after = spliced(before, splices)
    folder = tmp_path_factory.mktemp("patch")
    (folder / "f").write_bytes(before)
    if after != before:
        patch = b"".join(unified_diff(Change(folder / "f", before, after, splices), "f"))
        subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch, cwd=folder, check=True)
    assert (folder / "f").read_bytes() == after


def test_text_lists_manual_items_last_then_one_summary(tmp_path):
    write_tree(tmp_path, {"a.py": "from uni_rl.ipc import RolloutRingBuffer\n", "z.py": OLD})
    *findings, summary = run("codemod", tmp_path).stdout.splitlines()
    assert findings[0].startswith("z.py:1:")
    assert findings[-1].startswith("a.py:1:")
    assert "manual [rl-imports]" in findings[-1]
    assert summary.startswith("Changed 1 file (1 edit)")


def test_file_names_stay_text(tmp_path, monkeypatch):
    write_tree(tmp_path, {"sub/a,b\n::error::\x1b[31m%.py": OLD})
    monkeypatch.chdir(tmp_path)
    assert run("codemod", "sub", "--check").stdout.startswith(r"a,b\n::error::\x1b[31m%.py:1:")
    annotations = run("codemod", "sub", "--check", "--output-format=github").stdout
    assert annotations.startswith(
        r"::warning file=sub/a%2Cb%0A%3A%3Aerror%3A%3A\x1b[31m%25.py,line=1,"
    )


def test_a_project_with_nothing_to_change_loads_no_parser(tmp_path):
    write_tree(tmp_path, {"a.py": "import os\n", "a.yaml": "a: 1\n", "a.sh": "ls\n"})
    prelude = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    loaded = set(command("codemod", tmp_path, prelude=prelude).stdout.split())
    assert "unilab_migrate.cli" in loaded
    assert not loaded & {"libcst", "yaml", "tree_sitter", "tomlkit", "torch", "unilab"}


def test_help_loads_no_engine():
    prelude = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    loaded = set(command("--help", prelude=prelude).stdout.split())
    assert "unilab_migrate.commands.undo" in loaded
    assert not loaded & {"unilab_migrate.engine.project", "unilab_migrate.engine.journal"}


@pytest.mark.parametrize("topic", ["rl-imports", "group-id", "rollout-id", "router-replay"])
def test_every_rule_explains_itself(topic):
    assert topic in run("explain").stdout
    assert "manual" in run("explain", topic).stdout


def test_explain_follows_a_name():
    assert "unilab.rl.contracts.env" in run("explain", "uni_rl.env_contract.EnvFactory").stdout
    assert run("explain", "nonsense").exit_code == 2


def test_ignores_agree_with_git(tmp_path):
    patterns = (
        "*.py[cod]\n/a*/\n!ab/\nx/**\n!x/keep.py\n**/b/*.py\n\\#*\n[^k-z]1.py\n*_pb2.py \nd?/\n"
    )
    folders = ("", "a/", "ab/", "ab/a/", "x/", "x/y/", "m/b/", "m/b/c/", "m/d1/", "m/d/")
    names = ("keep.py", "#a.py", "c1.py", "m1.py", "s_pb2.py")
    write_tree(tmp_path, {folder + name: OLD for folder in folders for name in names})
    write_tree(tmp_path, {".gitignore": patterns})
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    listing = ["git", "ls-files", "--others", "--exclude-standard", "*.py"]
    kept = subprocess.check_output(listing, cwd=tmp_path, text=True).splitlines()
    report = run("codemod", tmp_path, "--check", "--output-format=json")
    assert json.loads(report.stdout)["changed"] == sorted(kept)
