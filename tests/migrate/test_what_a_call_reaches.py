"""Patches, star imports and configs decide whether a call reaches the library's class."""

import runpy
import sys

import pytest

from tests.migrate.support import migrate_by, write_tree

RULES = """
name = "shapes-2"
rename_keyword = [
    { function = "shapes.Box", old = "colour", new = "paint" },
    { function = "shapes.Box.fill", old = "rate", new = "speed" },
]
drop_keyword = [{ function = "shapes.Box", name = "fast" }]
rename_member = [{ class = "shapes.Box", old = "size", new = "extent" }]
move = [{ old = "shapes.Old", new = "shapes.New" }]
"""
OLD = """
class Box:
    size = 3
    def __init__(self, colour=None, fast=None): self.got = colour
    def fill(self, rate): return rate
"""
NEW = """
class Box:
    extent = 3
    def __init__(self, paint=None): self.got = paint
    def fill(self, speed): return speed
"""
#: Another library, which is not read, and a module of the project's.
RIVAL = """
class Old: ...
class Box:
    size = 9
    def __init__(self, colour=None, fast=None): self.got = colour, fast
"""
HELPERS = """
def init(self, colour=None, fast=None): self.got = colour, fast
def patch(cls):
    cls.__init__ = init
    return cls
class Meta(type):
    def __call__(cls, colour, fast):
        made = super().__call__()
        made.got = colour, fast
        return made
"""
IMPORT = "from shapes import Box\n"
CALL = "\nresult = A(colour=1, fast=2).got"
BOX = "\nresult = Box(colour=1, fast=2).got"
#: In each, the last line does not reach the library.
TAKEN_BY_OTHERS = {
    "a metaclass": "class A(Box, metaclass=helpers.Meta): ..." + CALL,
    "a base's metaclass": "class B(metaclass=helpers.Meta): ...\nclass A(Box, B): ..." + CALL,
    "a metaclass that patches": "class M(type):\n"
    "    def __init__(cls, *given): cls.__init__ = helpers.init\n"
    "class A(Box, metaclass=M): ..." + CALL,
    "a decorator": "@helpers.patch\nclass A(Box): ..." + CALL,
    "a base's decorator": "@helpers.patch\nclass B(Box): ...\nclass A(B): ..." + CALL,
    "a decorator that is called": "class A(Box): ...\nhelpers.patch(A)" + CALL,
    "a decorator that wraps": "def wrap(cls): return lambda colour, fast: cls([colour, fast])\n"
    "@wrap\nclass A(Box): ..." + CALL,
    "a decorator that adds a method": "def add(cls):\n"
    "    setattr(cls, 'fill', lambda self, rate: [rate])\n    return cls\n"
    "@add\nclass A(Box): ...\nresult = A().fill(rate=1)",
    "an assignment": "class A(Box): ...\nA.__init__ = helpers.init" + CALL,
    "__init_subclass__": "class B(Box):\n"
    "    def __init_subclass__(cls): cls.__init__ = helpers.init\nclass A(B): ..." + CALL,
    "a branch": "class A(Box):\n    if True:\n"
    "        def __init__(self, colour, fast): self.got = colour, fast" + CALL,
    "a call of type": "A = type('A', (Box,), {'__init__': helpers.init})" + CALL,
    "a base from type": "class A(type('B', (Box,), {'__init__': helpers.init})): ..." + CALL,
    "a star import": "from own import *" + BOX,
    "a star import with no space": "from own import*" + BOX,
    "a star import of another library": "from rival import *" + BOX,
    "a star import through a file": "from passes_on import *" + BOX,
    "a star import in another file": "from hub import Box" + BOX,
    "a rebound base": "from own import *\nclass A(Box): ..." + CALL,
    "a rebound member": "from own import *\ndef f(box: Box): return box.size\nresult = f(Box())",
    "a rebound module": "import shapes\nfrom renames import *\nresult = shapes.Old.__name__",
}
REACHES_THE_LIBRARY = {
    "ABCMeta": "import abc\nclass A(Box, metaclass=abc.ABCMeta): ..." + CALL,
    "a plain metaclass": "class M(type): ...\nclass A(Box, metaclass=M): ..." + CALL,
    "a registry": "def register(name):\n    def add(cls): return cls\n    return add\n"
    "@register('a')\nclass A(Box): ..." + CALL,
    "a star import before": f"from own import *\nfrom rival import *\n{IMPORT}{BOX}",
    "a star import after": f"{BOX}\nfrom own import *",
    "star imports that lack it": "from math import *\nfrom empty import *" + BOX,
    "a star import of the same": "from same import *" + BOX,
}
MODULES = {
    "own.py": RIVAL,
    "passes_on.py": "from rival import *",
    "hub.py": f"{IMPORT}from own import *",
    "renames.py": "import rival as shapes",
    "same.py": IMPORT,
    "empty.py": "",
}
SUBCLASS = {"crates.py": f"{IMPORT}class Crate(Box): ..."}
#: The last line of the last file reaches the library, and cannot be edited.
REPORTED = {
    "type": {"a.py": f"{IMPORT}A = type('A', (Box,), {{}})\nA(colour=1)"},
    "new_class": {"a.py": f"import types\n{IMPORT}A = types.new_class('A', (Box,))\nA(colour=1)"},
    "make_dataclass": {
        "a.py": f"from dataclasses import make_dataclass\n{IMPORT}"
        "A = make_dataclass('A', [], bases=(Box,), init=False)\nA(colour=1)"
    },
    "a star import of the library": {"a.py": "class Box: ...\nfrom shapes import *\nBox(colour=1)"},
    "a subclass as target": SUBCLASS | {"a.yaml": "_target_: crates.Crate\ncolour: 1"},
    "an import as target": SUBCLASS | {"a.yaml": "_target_: crates.Box\nfast: 1"},
    "a target in a dict": SUBCLASS | {"a.py": "make({'_target_': 'crates.Crate', 'colour': 1})"},
    "a target's override": SUBCLASS
    | {"a.yaml": "box:\n  _target_: crates.Crate", "a.sh": "python a.py +box.colour=1"},
    "a factory as target": {
        "crates.py": f"{IMPORT}def make(**given): return Box(**given)",
        "a.yaml": "_target_: crates.make\ncolour: 1",
    },
}


@pytest.fixture
def migrated(tmp_path, monkeypatch):
    """Gives a program's result on the old release, and on the new one after the codemod."""

    def result_on(release):
        write_tree(tmp_path / "site", {"shapes.py": release, "rival.py": RIVAL})
        try:
            return runpy.run_path(str(tmp_path / "project/a.py"))["result"]
        finally:
            for name in ("shapes", "rival", "helpers", *(name[:-3] for name in MODULES)):
                sys.modules.pop(name, None)

    def run(program):
        files = MODULES | {"a.py": IMPORT + program}
        if "helpers" in program:
            files |= {"helpers.py": HELPERS, "a.py": f"import helpers\n{IMPORT}{program}"}
        write_tree(tmp_path / "project", files)
        before = result_on(OLD)
        outcome = migrate_by(RULES, tmp_path, files, "--select", "shapes-2")
        return before, result_on(NEW), outcome

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for folder in ("site", "project"):
        (tmp_path / folder).mkdir()
        monkeypatch.syspath_prepend(tmp_path / folder)
    return run


@pytest.mark.parametrize("name", TAKEN_BY_OTHERS)
def test_a_call_that_other_code_takes_is_not_edited(name, migrated):
    before, after, outcome = migrated(TAKEN_BY_OTHERS[name])

    assert after == before
    assert outcome.messages("edit") == []


@pytest.mark.parametrize("name", REACHES_THE_LIBRARY)
def test_one_that_reaches_the_library_is(name, migrated):
    before, after, outcome = migrated(REACHES_THE_LIBRARY[name])

    assert after == before == 1
    assert outcome.exit_code == 0


@pytest.mark.parametrize("files", REPORTED.values(), ids=REPORTED)
def test_a_keyword_that_gets_there_another_way_is_reported(files, tmp_path):
    name, text = [*files.items()][-1]

    findings = migrate_by(RULES, tmp_path, files, "--select", "shapes-2").findings

    places = [(each["kind"], each["path"], each["line"]) for each in findings]
    assert places == [("manual", name, text.count("\n") + 1)]


def test_a_target_that_takes_the_keyword_itself_is_not(tmp_path):
    files = {
        "crates.py": f"{IMPORT}class Crate(Box):\n    def __init__(self, colour): ...",
        "a.yaml": "box:\n  _target_: crates.Crate\n  colour: 1",
        "a.sh": "python a.py box.colour=2",
    }

    assert migrate_by(RULES, tmp_path, files, "--select", "shapes-2").findings == []
