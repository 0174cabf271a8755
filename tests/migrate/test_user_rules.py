"""Rule files that are wrong or oddly saved, and LibCST codemods."""

import json

import pytest

from tests.migrate.support import migrate, read_tree, run, write_tree

MOVE = 'name = "x"\n\n[[move]]\nold = "a.B"\nnew = "c.B"\n'
SECOND = f"{MOVE}\n[[move]]\n"


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        ('name = "x"\nold = = 1\n', 2, "not valid TOML"),
        (MOVE.replace('name = "x"', ""), 1, "must start with a name"),
        (f"{MOVE}[[rename]]\n", 6, "'rename' is not an operation"),
        ('name = "x"\n[move]\nold = "a"\nnew = "b"\n', 2, "under [[move]]"),
        (f'{SECOND}old = "d"\n', 7, "needs a key 'new'"),
        (f'{SECOND}old = "d"\nto = "e"\n', 9, "has no key 'to'"),
        (f'{SECOND}old = "d"\nnew = "e; import os"\n', 9, "must be a dotted path"),
        (f'{SECOND}old = 3\nnew = "e"\n', 8, "must be a dotted path"),
        (f'{SECOND}old = "a.B"\nnew = "e.B"\n', 7, "another rule for a.B"),
        (f'{SECOND}old = "d.B"\nnew = "a.B"\n', 9, "itself an old name"),
        (f'{MOVE}[[requirement]]\nold = "a"\nnew = "a 2"\n', 8, "must be a requirement"),
        (f'{MOVE}[[move_setting]]\nold = "a"\nnew = "a.b"\n', 8, "cannot move into itself"),
        ('name = "x"\nmove = [\n  {old = "a", new = "b"},\n  {old = "c"},\n]\n', 4, "needs a key"),
    ],
)
def test_a_bad_rule_file_is_refused_with_its_line(text, line, says, tmp_path):
    write_tree(tmp_path, {"r.toml": text, "a.py": "from a import B\n"})
    result = run("codemod", tmp_path, "--rules", tmp_path / "r.toml")

    assert result.exit_code == 2
    assert f"r.toml:{line}: " in result.stderr
    assert says in result.stderr
    assert (tmp_path / "a.py").read_text() == "from a import B\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_rule_file_saved_on_windows_works_and_is_not_searched(encoding, tmp_path):
    files = {"r.toml": MOVE.replace("\n", "\r\n").encode(encoding), "a.py": "from a import B\n"}
    outcome = migrate(tmp_path, files, "--rules", tmp_path / "r.toml")

    assert outcome.files == files | {"a.py": "from c import B\n"}
    assert [finding["rule"] for finding in outcome.findings if finding["kind"] != "note"] == ["x"]


def test_a_rule_file_is_selected_and_explained_by_its_name(tmp_path):
    files = {"r.toml": MOVE, "a.py": "from a import B\n"}
    rules = "--rules", tmp_path / "r.toml"

    assert migrate(tmp_path, files, *rules, "--ignore", "x").files == files
    assert run("explain", *rules, "x").stdout == MOVE
    assert run("explain", *rules, "a.B.size").stdout == "x: c.B.size\n"


RENAME = "libcst.codemod.commands.rename:RenameCommand --old_name a.f --new_name b.g"


def notebook(*cells):
    cells = [{"cell_type": "code", "source": cell.splitlines(True)} for cell in cells]
    return json.dumps({"cells": cells, "nbformat": 4})


def test_a_libcst_codemod_reaches_notebooks_and_heredocs_and_is_undone(tmp_path):
    def project(module, name):
        code = f"from {module} import {name}\n\n{name}(1)  # f\n"
        return {
            "a.py": code.replace("\n", "\r\n"),
            "run.sh": f"python - <<'EOF'\n{code}EOF\n",
            "n.ipynb": notebook(f"from {module} import {name}\n%cd here", f"!ls\n{name}(2)"),
        }

    installs = {"n.ipynb": notebook("!pip install a", "from a import f\nf()")}
    assert migrate(tmp_path, installs, "--libcst", RENAME)[::2] == (installs, 1)

    before = project("a", "f")
    assert migrate(tmp_path, before, "--libcst", RENAME).files == project("b", "g")
    assert run("undo", tmp_path).exit_code == 0
    assert read_tree(tmp_path) == {name: text.encode() for name, text in before.items()}


def test_a_libcst_codemod_that_fails_or_breaks_a_file_changes_only_the_others(tmp_path):
    (tmp_path / "mod.py").write_text(
        "import libcst.codemod\n"
        "class Up(libcst.codemod.VisitorBasedCodemodCommand):\n"
        "    def leave_Integer(self, old, new):\n"
        "        return new.with_changes(value=str(6 // int(new.value)))\n"
    )
    files = {"a.py": "x = 2\n", "b.py": "x = 0\n", "c.py": "x = 2  # unilab-migrate: skip\ny = 2\n"}
    (tmp_path / "p").mkdir()
    outcome = migrate(tmp_path / "p", files, "--libcst", f"{tmp_path}/mod.py:Up")

    assert outcome.files == files | {"a.py": "x = 3\n"}
    assert "ZeroDivisionError" in outcome.messages("error")[0]
    assert "a skipped line" in outcome.messages("manual")[0]


@pytest.mark.parametrize(
    ("command", "cell"),
    [
        ("remove_unused_imports:RemoveUnusedImportsCommand", "!echo {os.sep}"),
        ("ensure_import_present:EnsureImportPresentCommand --module z", "%%time\nos.sep"),
    ],
)
def test_a_libcst_codemod_does_not_break_a_magic(tmp_path, command, cell):
    files = {"n.ipynb": notebook("import os", cell)}
    outcome = migrate(tmp_path, files, "--libcst", f"libcst.codemod.commands.{command}")
    assert (outcome.files, len(outcome.messages("manual"))) == (files, 1)


def test_a_libcst_codemod_prints_to_stderr_and_ctrl_c_stops_it(tmp_path):
    (tmp_path / "mod.py").write_text(
        "import libcst.codemod\n"
        "class Up(libcst.codemod.VisitorBasedCodemodCommand):\n"
        "    def leave_Integer(self, old, new):\n"
        "        print('seen')\n"
        "        if new.value == '0':\n"
        "            raise KeyboardInterrupt\n"
        "        return new.with_changes(value='7')\n"
    )
    write_tree(tmp_path / "p", {"a.py": "x = 1\n", "b.py": "x = 0\n"})
    result = run("codemod", tmp_path / "p", "--libcst", f"{tmp_path}/mod.py:Up")

    assert (result.exit_code, result.stdout, "seen" in result.stderr) == (1, "", True)
    assert read_tree(tmp_path / "p") == {"a.py": b"x = 1\n", "b.py": b"x = 0\n"}


def test_a_rule_file_on_the_command_line_joins_the_project_s_selection(tmp_path):
    settings = "[tool.unilab-migrate]\nselect = ['rl-imports']\n"
    files = {"pyproject.toml": settings, "r.toml": MOVE, "a.py": "from a import B\n"}
    outcome = migrate(tmp_path, files, "--rules", tmp_path / "r.toml")
    assert outcome.files["a.py"] == "from c import B\n"


def test_a_project_cannot_name_code_to_run(tmp_path):
    config = "[tool.unilab-migrate]\nlibcst = ['mod.py:Up']\n"
    write_tree(tmp_path, {"pyproject.toml": config, "mod.py": "raise SystemExit(9)\n"})
    result = run("codemod", tmp_path)

    assert result.exit_code == 2
    assert "only on the command line" in result.stderr


@pytest.mark.parametrize("name", ["no_such_module:X", "json:loads", "missing.py:X", ""])
def test_what_is_no_codemod_is_refused(name, tmp_path):
    assert run("codemod", tmp_path, "--libcst", name).exit_code == 2


@pytest.mark.parametrize(("module", "is_suggested"), [("flat", False), ("uni_rl", True)])
def test_a_snapshot_is_suggested_only_for_the_built_in_rules(module, is_suggested, tmp_path):
    rules = 'name = "shapes-2"\nmove = [{ old = "flat", new = "solid" }]\n'
    write_tree(tmp_path, {"rules.toml": rules, "project/a.py": f"import {module}\n"})

    result = run("codemod", tmp_path / "project", "--rules", tmp_path / "rules.toml", "--diff")

    assert f"-import {module}" in result.stdout
    assert ("unilab-migrate snapshot" in result.stderr) is is_suggested
