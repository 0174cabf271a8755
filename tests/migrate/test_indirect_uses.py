"""What a library lost or moved is reported where it is used, however far from its import."""

import pytest

from tests.migrate.support import migrate, migrate_by

RULES = """
name = "shapes-2"
move = [{ old = "shapes.flat.area", new = "shapes.maths.area" }]
removed = [
    { name = "shapes.blob" },
    { name = "shapes.flat.Star" },
    { name = "shapes.flat.Wedge" },
    { name = "shapes.Box.melt" },
    { name = "shapes.Box", keyword = "hollow" },
    { name = "shapes.Box.draw", keyword = "axes" },
]
"""
BOX = "from shapes import Box\n"
#: The last line of `user.py` fails on the new release. Of two texts, the first is `lib.py`.
BROKEN = {
    "a classmethod": [f"{BOX}class Crate(Box):\n    @classmethod\n    def of(cls): cls(hollow=1)"],
    "a generic": [f"{BOX}Box[int](hollow=1)"],
    "a table of classes": [f"{BOX}KINDS = {{1: Box}}\nKINDS[kind](hollow=1)"],
    "a copy": [f"{BOX}import dataclasses\ndataclasses.replace(Box(), hollow=1)"],
    "a partial": [f"{BOX}from functools import partial\nmake = partial(Box, 1)\nmake(hollow=1)"],
    "a factory's result": [
        f"{BOX}def new(): return Box()",
        "from lib import new\nnew().draw(axes=1)",
    ],
    "an imported object": [f"{BOX}box = Box()", "from lib import box\nbox.melt()"],
    "an argument": [f"{BOX}from user import heat\nheat(Box())", "def heat(thing): thing.melt()"],
    "a module in a variable": ["import shapes\nlibrary = shapes\nlibrary.blob()"],
    "a module from another file": ["from shapes import flat", "from lib import flat\nflat.area()"],
    "a module found by name": [
        "import pytest\nflat = pytest.importorskip('shapes.flat')\nflat.area"
    ],
    "one of two modules": [
        "try:\n    import shapes as s\nexcept ImportError:\n    import forms as s\ns.blob()"
    ],
    "one of two of the library's modules": [
        "if a:\n    import shapes.flat as s\nelse:\n    import shapes as s\ns.area()"
    ],
    "a loaded module": ["import sys\nsys.modules['shapes.flat'].area()"],
    "one that may be loaded": ["import sys\nflat = sys.modules.get('shapes.flat')\nflat.area()"],
    "a package by name": ["__import__('shapes.flat').flat.area()"],
    "a module's dict": ["from shapes import flat\nflat.__dict__['area']"],
    "its vars": ["import shapes\nvars(shapes).get('blob')()"],
    "an annotated module": [
        "import shapes, types\ndef main(): use(shapes)\ndef use(m: types.ModuleType): m.blob()"
    ],
    "a string on a variable": ["import shapes\nlibrary = shapes\ngetattr(library, 'blob')"],
    "a name in a variable": ["import shapes\nfor n in ('blob', 'line'): getattr(shapes, n)"],
    "a getter": ["import shapes, operator\noperator.attrgetter('blob')(shapes)"],
    "a getter of a variable": ["import shapes\nNAME = 'blob'\nmethodcaller(NAME, 1)(shapes)"],
    "a patch by a variable": ["import shapes\nNAME = 'blob'\npatch.object(shapes, NAME)"],
    "a module's name in a variable": [
        "HOME = 'shapes.flat'",
        "import importlib\nfrom lib import HOME\nimportlib.import_module(HOME).area()",
    ],
    "a loader": [
        "from importlib import import_module\ndef main(): load('shapes.flat', 'Star')\n"
        "def load(module, name): return getattr(import_module(module), name)"
    ],
    "a computed submodule": ["for n in ('blob', 'line'): import_module(f'shapes.{n}')"],
    "a joined one": ["for n in ('blob', 'line'): import_module('shapes.' + n)"],
    "a name from another file": [
        "SETTINGS = {'kind': 'Star'}",
        "from shapes import flat\ndef pick(name): return getattr(flat, name)",
    ],
    "a star import's importer": ["from shapes.flat import *", "from lib import area"],
    "two star imports": ["from shapes.flat import *", "from lib import *\narea()"],
}
STILL_WORKS = {
    "an import that moves": ["from shapes.flat import area", "from lib import area\narea()"],
    "a variable whose value moves": [
        "from shapes import flat\narea = flat.area",
        "import lib\nfrom lib import area\nlib.area()",
    ],
    "a lookup of names that stay": ["import shapes\nblob = 'line'\ngetattr(shapes, blob)"],
    "submodules that stay": ["for n in ('flat', 'line'): import_module(f'shapes.{n}')"],
    "another module's name in a variable": [
        "import importlib, shapes\nHOME = 'forms'\nimportlib.import_module(HOME).blob()"
    ],
    "a plain word in another file": ["LABEL = 'blob'", "import shapes\ngetattr(shapes, name)"],
    "a lookup in another module": ["import shapes, forms\nname = 'blob'\ngetattr(forms, name)"],
    "namesakes": [
        "import shapes",
        "import forms\nforms.blob(), forms.Box(hollow=1).melt(), x.area",
    ],
}


def run(tmp_path, texts):
    files = dict(zip(["user.py", "lib.py"], texts[::-1], strict=False))
    outcome = migrate_by(RULES, tmp_path, files)
    return [(f["path"], f["line"]) for f in outcome.findings if f["kind"] == "manual"]


@pytest.mark.parametrize("name", BROKEN)
def test_a_line_that_breaks_is_reported(name, tmp_path):
    assert run(tmp_path, BROKEN[name]) == [("user.py", len(BROKEN[name][-1].splitlines()))]


@pytest.mark.parametrize("name", STILL_WORKS)
def test_a_line_that_still_works_is_not(name, tmp_path):
    assert run(tmp_path, STILL_WORKS[name]) == []


def test_a_lookup_gets_one_finding_with_the_old_names_that_configs_have(tmp_path):
    files = {
        "a.py": "from shapes import flat\ngetattr(flat, cfg.kind)\n",
        "README.md": "A Star has points.\n",
        "run.yaml": "kind: Star\nspare: Wedge\n",
    }

    outcome = migrate_by(RULES, tmp_path, files)

    (message,) = outcome.messages("manual")
    assert "shapes.flat.Star" in message
    assert "run.yaml" in message
    assert "Wedge" in message


@pytest.mark.parametrize("line", ["import os, forms", "if x: import forms", "x = 1; import forms"])
def test_any_import_in_an_excluded_file_keeps_its_requirement(line, tmp_path):
    rules = 'name = "r"\nmove = [{ old = "forms", new = "shapes" }]\n'
    (tmp_path / "r.toml").write_text(rules + 'requirement = [{ old = "forms", new = "shapes" }]\n')
    files = {"requirements.txt": "forms\n", "old.py": line}
    options = "--rules", tmp_path / "r.toml", "--exclude", "old.py"

    outcome = migrate(tmp_path / "project", files, *options)

    assert set(outcome.files["requirements.txt"].split()) == {"forms", "shapes"}


@pytest.mark.parametrize(
    ("module", "is_reported"),
    [("app/io.py", True), ("src/app/io/__init__.py", True), ("vendor/app/io.py", False)],
)
def test_a_moved_module_of_the_project_itself_is_reported(module, is_reported, tmp_path):
    rules = 'name = "r"\nmove = [{ old = "app.io", new = "app.files" }]\n'
    files = {"main.py": "from app.io import load\n", module: ""}

    outcome = migrate_by(rules, tmp_path, files)

    assert [f["path"] for f in outcome.findings if f["kind"] == "manual"] == [module] * is_reported
