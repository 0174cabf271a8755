"""Nothing that a run leaves out is lost in silence: ignored files, links, or the other half."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.migrate.support import (
    CASE_FILES,
    commit_everything,
    git,
    load_cases,
    migrate,
    run,
    write_tree,
)
from tests.migrate.test_engine import NEW, OLD
from unilab_migrate.engine.find import Walk
from unilab_migrate.syntax import source

PROJECT = {"train.py": OLD, "requirements.txt": "unilab-rl==1.2.1\n"}
LINKED = [
    pytest.param(case, id=f"{path.stem}: {case['name']}")
    for path in CASE_FILES
    for case in load_cases(path)
    if len(case["files"]) > 1
]


def keeps_the_requirement(root):
    return "unilab-rl" in (root / "requirements.txt").read_text()


@pytest.mark.parametrize("patterns", ["env/\n", "*\n", "*.py\n", "*\n!*/\n!*.txt\n", "/robot\n"])
@pytest.mark.parametrize("start", [".", "robot"])
def test_tracked_files_are_migrated_whatever_is_ignored(tmp_path, monkeypatch, patterns, start):
    write_tree(tmp_path, {".gitignore": patterns, "robot/env/wrap.py": OLD})
    commit_everything(tmp_path)
    write_tree(tmp_path, {"robot/env/scratch.py": OLD})
    monkeypatch.setenv("GIT_INDEX_FILE", ".git/index")  # As in a commit hook.
    assert run("codemod", tmp_path / start).exit_code == 0
    assert (tmp_path / "robot/env/wrap.py").read_text() == NEW
    if start == ".":
        assert (tmp_path / "robot/env/scratch.py").read_text() == OLD


def test_asking_git_runs_no_program_of_the_repository_s(tmp_path):
    write_tree(tmp_path, {".gitignore": "a.py\n", "a.py": OLD})
    commit_everything(tmp_path)
    git(tmp_path, "config", "core.fsmonitor", "touch ran; :")
    run("codemod", tmp_path)
    assert ((tmp_path / "a.py").read_text(), (tmp_path / "ran").exists()) == (NEW, False)


@pytest.mark.parametrize("checkout", ["main", "linked"])
def test_what_a_sparse_checkout_leaves_out_is_reported(tmp_path, checkout):
    files = {"kept/a.py": OLD, "gone/deep/a.py": OLD, "data/a.csv": ""}
    write_tree(tmp_path / "main", PROJECT | files)
    commit_everything(tmp_path / "main")
    git(tmp_path / "main", "worktree", "add", "-q", "../linked")
    root = tmp_path / checkout
    git(root, "sparse-checkout", "set", "--cone", "kept")

    assert [f["path"] for f in migrate(root, {}).findings if f["kind"] == "error"] == ["gone"]
    assert keeps_the_requirement(root)
    assert run("codemod", root, "--exclude=gone").exit_code == 0
    assert run("codemod", root / "kept").exit_code == 0


def test_a_worktree_shares_its_repository_s_excludes(tmp_path):
    write_tree(tmp_path / "main", {"a.py": OLD})
    commit_everything(tmp_path / "main")
    git(tmp_path / "main", "worktree", "add", "-q", "../linked")
    write_tree(tmp_path / "main", {".git/info/exclude": "scratch.py\n"})
    outcome = migrate(tmp_path / "linked", {"a.py": OLD, "scratch.py": OLD})
    assert outcome.files == {"a.py": NEW, "scratch.py": OLD}


def test_a_file_that_git_lfs_has_not_fetched_is_reported(tmp_path):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    assert "git lfs pull" in migrate(tmp_path, {"a.ipynb": pointer}).messages("error")[0]


PARTS = st.sampled_from(["*", "**", "a", "b", "*.py", "x.py", "[ab]"])
PATTERN = st.tuples(
    st.sampled_from(["", "!"]),
    st.sampled_from(["", "/"]),
    st.lists(PARTS, min_size=1, max_size=3).map("/".join),
    st.sampled_from(["", "/", " "]),
).map("".join)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    folders = ("", "a/", "b/", "a/a/", "a/b/", "b/c/a/")
    write_tree(root, {folder + name: "" for folder in folders for name in ("x.py", "y.sh")})
    git(root, "init", "-q")
    return root


@settings(max_examples=200)
@given(patterns=st.lists(PATTERN, min_size=1, max_size=4))
def test_any_patterns_hide_what_they_hide_from_git(repository, patterns):
    (repository / ".gitignore").write_text("\n".join(patterns))
    kept = git(repository, "ls-files", "--others", "--exclude-standard", "*.py", "*.sh").split()
    assert [name for name, _ in Walk(repository).files] == sorted(kept)


def test_source_under_a_folder_called_wandb_is_migrated(tmp_path):
    files = {"log/wandb/hooks/a.py": OLD, "wandb/offline-run-1/files/a.py": OLD}
    assert list(migrate(tmp_path, files).files.values()) == [NEW, OLD]


def leave_unread(how, root, name, text):
    """Put a file where the codemod does not edit, and return the place that it should report."""
    if how in ("submodule", "ignored"):
        sign = {"lib/.git": "gitdir: ../x"} if how == "submodule" else {".gitignore": "lib/\n"}
        write_tree(root, {f"lib/{name}": text, **sign})
        return "lib"
    write_tree(root.parent, {f"elsewhere/{name}": text})
    place = "lib" if how == "folder link" else name
    (root / place).symlink_to(root.parent / "elsewhere" / ("" if place == "lib" else name))
    return place


@pytest.mark.parametrize("how", ["submodule", "ignored", "folder link", "file link"])
@pytest.mark.parametrize(
    ("name", "text", "is_old"),
    [
        ("a.py", OLD, True),
        ("a.yaml", "_target_: uni_rl.algos.appo.runner.APPORunner\n", True),
        ("a.py", NEW, False),
    ],
)
def test_an_old_name_that_is_left_unread_is_reported(tmp_path, how, name, text, is_old):
    root = tmp_path / "project"
    write_tree(root, PROJECT)
    place = leave_unread(how, root, name, text)
    result = migrate(root, PROJECT)
    assert [f["path"] for f in result.findings if f["kind"] == "manual"] == [place] * is_old
    assert keeps_the_requirement(root) == is_old
    assert run("codemod", root, "--check").exit_code == is_old
    assert run("codemod", root, "--check", "--exclude", place).exit_code == 0


def test_every_rule_looks_at_what_is_left_unread(tmp_path):
    script = "python x.py model_engine=megatron actor.ref.router_replay.mode=R2\n"
    leave_unread("submodule", tmp_path, "a.sh", script)
    assert [f["rule"] for f in migrate(tmp_path, {}).findings] == ["router-replay"]


def test_a_link_to_the_project_s_own_file_needs_no_word(tmp_path):
    write_tree(tmp_path, PROJECT)
    (tmp_path / "alias.py").symlink_to("train.py")
    (tmp_path / "loop").symlink_to(".")
    (tmp_path / "broken.py").symlink_to("broken.py")
    assert migrate(tmp_path, PROJECT).exit_code == 0
    assert not keeps_the_requirement(tmp_path)


@pytest.mark.parametrize("first_line", [OLD, NEW])
def test_an_oversized_file_keeps_the_requirement_if_it_needs_it(tmp_path, monkeypatch, first_line):
    monkeypatch.setattr(source, "MAX_BYTES", 1000)
    result = migrate(tmp_path, PROJECT | {"table.py": first_line + "#" * 1000})
    assert "larger than the limit" in result.messages("error")[0]
    assert keeps_the_requirement(tmp_path) == (first_line == OLD)


@pytest.mark.parametrize("case", LINKED)
def test_runs_on_single_files_end_as_one_run_does_or_report(tmp_path, case):
    def outcome(root, paths):
        write_tree(root, {".git/HEAD": ""} | case["files"])
        options = ["--output-format=json", *case.get("args", [])]
        reports = [json.loads(run("codemod", root / path, *options).stdout) for path in paths]
        asked = {f["message"] for r in reports for f in r["findings"] if f["kind"] != "edit"}
        return {name: (root / name).read_bytes() for name in case["files"]}, asked, reports[0]

    whole, asked_anyway, report = outcome(tmp_path / "whole", ["."])
    changed = report["changed"]
    orders = [changed, changed[::-1], *([name, "."] for name in changed)] if changed[1:] else []
    for number, order in enumerate(orders):
        files, asked, _ = outcome(tmp_path / str(number), order)
        assert files == whole or asked - asked_anyway, order


def test_a_partial_run_that_would_mislead_the_next_is_held_back(tmp_path):
    # Alone, the script would lose the flag, which is the only way that the library is installed.
    extra = '[project]\nname = "w"\n[project.optional-dependencies]\nuni_rl = ["unilab-rl"]\n'
    write_tree(tmp_path, {"pyproject.toml": extra, "setup.sh": "uv sync --extra uni_rl\n"})
    held = run("codemod", tmp_path / "setup.sh")
    assert (held.exit_code, "on its own, this run would change" in held.stdout) == (1, True)
    assert (tmp_path / "setup.sh").read_text() == "uv sync --extra uni_rl\n"


def test_an_override_of_a_key_that_has_moved_is_not_deleted(tmp_path):
    files = {
        "requirements.txt": "verl==0.9.1\n",
        "moe.yaml": "actor:\n  megatron:\n    router_replay:\n      mode: R2\n",
        "off.sh": "python -m verl.trainer.main_ppo -cn moe actor.router_replay.mode=disabled\n",
    }
    result = migrate(tmp_path, files)
    assert result.files == files
    assert "no longer overrides it" in result.messages("manual")[0]
