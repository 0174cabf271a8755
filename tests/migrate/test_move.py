"""Old paths that `move` must not rewrite, or pass over, in silence."""

import pytest

from tests.migrate.support import migrate, migrate_by

RULES = """
name = "shapes-2"
move = [
    { old = "pens", new = "brushes" },
    { old = "shapes.flat", new = "shapes.solid" },
    { old = "shapes.solid2.Box", new = "shapes.boxes.Box" },
]
"""
#: The last line of each names an old path, and has to stay as it is.
KEPT = [
    ("a.py", "RENAMED = {'shapes.flat': 'shapes.solid'}"),
    ("a.py", "module = stored.replace('shapes.flat', 'shapes.solid')"),
    ("a.py", "import shapes.solid, sys\nsys.modules['shapes.flat'] = shapes.solid"),
    ("a.py", "ALLOWED = ['shapes.solid.Disc', 'shapes.flat.Disc']"),
    ("a.py", "def find_class(self, module, name):\n    return KNOWN[module == 'shapes.flat']"),
    ("pyproject.toml", "[[tool.mypy.overrides]]\nmodule = ['pens.*']"),
    ("pyproject.toml", "[tool.ruff.lint.isort]\nknown-third-party = ['pens']"),
    ("pyproject.toml", "[tool.pytest.ini_options]\nfilterwarnings = ['ignore:::pens']"),
    ("setup.cfg", "[metadata]\nname = pens\n[mypy-pens.*]"),
    ("mypy.ini", "[mypy-pens]"),
    ("ruff.toml", "lint.isort.known-third-party = ['pens']"),
    ("a.sh", "python run.py --cls Box \\\n  --module 'shapes.solid2'"),
]


def run(tmp_path, name, text):
    files = {"main.py": "import pens\n", name: text}
    outcome = migrate_by(RULES, tmp_path, files)
    return outcome.files[name], [f["line"] for f in outcome.findings if f["kind"] == "manual"]


@pytest.mark.parametrize(("name", "text"), KEPT)
def test_a_path_that_cannot_simply_move_is_reported(name, text, tmp_path):
    assert run(tmp_path, name, f"{text}\n") == (f"{text}\n", [text.count("\n") + 1])


def test_a_package_name_outside_a_checkers_settings_is_a_label(tmp_path):
    text = "[tool.mypy]\nstrict = true\n[project]\nkeywords = ['pens']\n"
    assert run(tmp_path, "pyproject.toml", text) == (text, [])


def test_a_path_moves_beside_other_new_paths(tmp_path):
    before, after = (f"A = ['shapes.{x}.Disc', 'shapes.solid.Ball']\n" for x in ("flat", "solid"))
    assert run(tmp_path, "a.py", before) == (after, [])


@pytest.mark.parametrize(
    ("imports", "lines"),
    [
        ("import brushes\nimport pens", [2]),
        ("from brushes import Ink\nfrom pens import Ink as OldInk", [2]),
        ("from brushes import Ink\nfrom pens import Nib", []),
        ("from brushes import Ink\nfrom pens import Ink", []),
    ],
)
def test_two_imports_that_become_one_thing_are_reported(imports, lines, tmp_path):
    text, reported = run(tmp_path, "a.py", f"{imports}\n")
    assert "pens" not in text
    assert reported == lines


def test_a_script_of_a_build_tool_moves_and_its_source_folders_stay(tmp_path):
    text = "[tool.hatch.build]\ninclude = ['pens']\n[tool.hatch.envs.a.scripts]\n"
    before, after = (f"{text}draw = 'python -m shapes.{x}.draw'\n" for x in ("flat", "solid"))
    assert run(tmp_path, "pyproject.toml", before) == (after, [])


def test_a_fallback_to_the_simulators_own_copy_does_not_keep_the_old_import(tmp_path):
    text = "try:\n    from {} import APPOLearner\nexcept ImportError:\n"
    text += "    from unilab.algos.torch.appo.learner import APPOLearner\n"
    outcome = migrate(tmp_path, {"a.py": text.format("uni_rl.algos.appo.learner")})
    assert outcome.files == {"a.py": text.format("unilab.rl.algos.appo.learner")}


@pytest.mark.parametrize(
    "code",
    [
        "<b>from</b> shapes.flat import Disc",
        "&gt;&gt;&gt; from shapes.flat import Disc",
        "import os<br>import shapes.<i>flat</i>",
        "python -m shapes.flat &#92;\n  --fast",
    ],
)
def test_an_example_that_is_mixed_with_html_is_reported(code, tmp_path):
    text = f"Run:\n<pre><code>{code}</code></pre>\n"
    assert run(tmp_path, "a.md", text) == (text, [2])


def test_html_that_holds_no_old_name_is_not_reported(tmp_path):
    text = "<pre><b>$</b> chat shapes\n<i>&lt;user&gt;:</i> Are pens flat (or not?\n</pre>\n"
    assert run(tmp_path, "a.md", text) == (text, [])


def test_what_mkdocstrings_documents_moves(tmp_path):
    before, after = (f"::: shapes.{x}.Disc\n    handler: python\n" for x in ("flat", "solid"))
    assert run(tmp_path, "a.md", before) == (after, [])


GRID = "+-----------------+\n| ``shapes.flat`` |\n+-----------------+\n"
SIMPLE = "===============  =====\n{}  {}\n===============  =====\n"


@pytest.mark.parametrize("table", [GRID, SIMPLE.format("``shapes.flat``", "Discs")])
def test_an_edit_that_would_break_a_rest_table_is_reported(table, tmp_path):
    before, after = (f"{table}\n``shapes.{x}``\n" for x in ("flat", "solid"))
    assert run(tmp_path, "a.rst", before) == (after, [2])


def test_a_lone_border_in_a_programs_output_starts_no_rest_table(tmp_path):
    page = "Output::\n\n    ====  ====\n    a     b\n\n``shapes.{}``\n"
    assert run(tmp_path, "a.rst", page.format("flat")) == (page.format("solid"), [])


def test_the_last_column_of_a_simple_rest_table_may_grow(tmp_path):
    before, after = (SIMPLE.format("Discs".ljust(15), f"``shapes.{x}``") for x in ("flat", "solid"))
    assert run(tmp_path, "a.rst", before) == (after, [])


def test_the_line_at_which_an_included_file_is_cut_follows_that_file(tmp_path):
    page = ".. literalinclude:: main.py\n   :start-at: import {}\n   :end-before: # Fill the pens\n"
    assert run(tmp_path, "a.rst", page.format("pens")) == (page.format("brushes"), [])


@pytest.mark.parametrize("build_file", ["setup.py", "pyproject.toml"])
def test_a_moved_module_of_a_package_in_a_subfolder_is_reported(build_file, tmp_path):
    own = ["libs/a.b/src/shapes/flat/__init__.py", "libs/c/pens.py"]
    others = [f"libs/a.b/{build_file}", f"libs/c/{build_file}", "libs/c/tests/pens.py"]
    files = {"main.py": "import pens\n", **dict.fromkeys([*own, *others], "")}

    findings = migrate_by(RULES, tmp_path, files).findings

    assert [finding["path"] for finding in findings if finding["kind"] == "manual"] == own


def test_an_old_import_in_a_docstrings_example_gets_a_note(tmp_path):
    text = (
        '"""Do not\nimport pens here.\n\n    from shapes.flat import Disc\n    import shapes\n"""\n'
    )

    outcome = migrate_by(RULES, tmp_path, {"a.py": text})

    assert (outcome.files["a.py"], outcome.exit_code) == (text, 0)
    assert [(finding["kind"], finding["line"]) for finding in outcome.findings] == [("note", 4)]


def test_a_name_that_one_pre_imports_is_renamed_in_the_next(tmp_path):
    page = '<pre>\nfrom {} import {name}\n</pre>\n\n<pre lang="python">\n{name}(env)\n</pre>\n'
    before = page.format("uni_rl.algos.rsl_rl", name="RslRlVecEnvWrapper")
    after = page.format("unilab.rl.adapters.rsl_rl.vec_env", name="RslRlVecEnvAdapter")
    assert migrate(tmp_path, {"a.md": before}).files == {"a.md": after}
