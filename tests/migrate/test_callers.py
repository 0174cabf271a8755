"""A parameter is judged by its callers only where the project shows all of them.

Each program passes a `Box()` in plain sight. `ASKED` stands for the member.
"""

import pytest

from tests.migrate.support import migrate

RULES = """
name = "shapes-2"
rename_member = [{ class = "shapes.Box", old = "size", new = "extent" }]
"""
FUNCTION = "def measure(thing):\n    return thing.ASKED\nmeasure(Box())\n"
CLASS = "class Ruler:\n    def __init__(self, thing):\n        thing.ASKED\nRuler(Box())\n"
METHOD = (
    "class Ruler:\n    def on_item(self, thing):\n        thing.ASKED\nRuler().on_item(Box())\n"
)

NAMESAKE = f"{METHOD}class Scale:\n    def on_item(self, thing): ...\n"


def in_class(method):
    return METHOD.replace("\nRuler()", f"\n    {method}\nRuler()")


ESCAPES = {
    "a registering decorator": {"lib.py": f"@HOOKS.register('x')\n{FUNCTION}"},
    "a registered class": {"lib.py": f"@register\n{CLASS}"},
    "a method of a registered class": {"lib.py": f"@register\n{METHOD}"},
    "a table in another file": {"lib.py": FUNCTION, "b.py": "import lib\nT = {1: lib.measure}\n"},
    "a private function as a callback": {
        "lib.py": FUNCTION.replace("measure", "_measure"),
        "b.py": "from lib import _measure\npool.map(_measure, arrays)\n",
    },
    "another name": {"lib.py": FUNCTION, "b.py": "from lib import measure as m\nm(load())\n"},
    "a package that passes it on": {
        "pkg/lib.py": FUNCTION,
        "pkg/__init__.py": "from .lib import *\n",
        "b.py": "from pkg import measure\nmeasure(load())\n",
    },
    "a caller in a script": {
        "lib.py": FUNCTION,
        "run.sh": "python -c 'import lib; lib.measure(load())'\n",
    },
    "a caller that does not parse": {"lib.py": FUNCTION, "b.py": "import lib\nlib.measure(\n"},
    "a path in a config": {"lib.py": FUNCTION, "a.yaml": "hook: lib.measure\n"},
    "an entry point": {"lib.py": FUNCTION, "pyproject.toml": "project.scripts.m = 'lib:measure'\n"},
    "a path in a string": {"lib.py": FUNCTION, "b.py": "load_function('lib.measure')(x)\n"},
    "a class as a target": {"lib.py": CLASS, "a.json": '{"_target_": "lib.Ruler"}\n'},
    "a class as a value": {"lib.py": f"{CLASS}KINDS = [Ruler]\n"},
    "a class that makes itself": {
        "lib.py": CLASS.replace("\nRuler(", "\n    def of(cls, x): cls(x)\nRuler(")
    },
    "getattr on its module": {"lib.py": FUNCTION, "b.py": "import lib\ngetattr(lib, name)(x)\n"},
    "globals": {"lib.py": f"{FUNCTION}globals()[name](x)\n"},
    "getattr on self": {"lib.py": in_class("def run(self, name): getattr(self, name)(x)")},
    "getattr by name": {"lib.py": METHOD, "b.py": "getattr(tool, 'on_item')(x)\n"},
    "getattr by prefix": {"lib.py": METHOD, "b.py": "getattr(tool, f'on_{event}')(x)\n"},
    "an object as a callback": {"lib.py": f"{METHOD}tools = [Ruler()]\nfit(callbacks=tools)\n"},
    "an object that enlists itself": {"lib.py": in_class("def run(self): bus.add(self)")},
    "a caller that never names the class": {"lib.py": METHOD, "b.py": "tool.on_item(x)\n"},
    "an override that a library calls": {
        "lib.py": "from events import Base\n" + METHOD.replace("Ruler:", "Ruler(Base):")
    },
    "an override that its base calls": {
        "base.py": "class Base:\n    def on_item(me, x): ...\n    def run(me): me.on_item(1)\n",
        "lib.py": "from base import Base\n" + METHOD.replace("Ruler:", "Ruler(Base):"),
    },
    "a holder of the object": {
        "lib.py": "class Shelf:\n    item: Box\n@register\n"
        "def measure(shelf):\n    shelf.item.ASKED\nmeasure(Shelf())\n"
    },
    "a module that two folders have": {
        "x/lib.py": FUNCTION,
        "y/lib.py": "def measure(thing): ...\n",
        "b.py": "from lib import measure\nmeasure(load())\n",
    },
    "a package that passes it on under another name": {
        "pkg/lib.py": FUNCTION,
        "pkg/__init__.py": "from .lib import measure as gauge\n",
        "b.py": "from pkg import gauge\ngauge(load())\n",
    },
    "a subclass of an alias": {
        "lib.py": CLASS,
        "b.py": "from lib import Ruler as R\nclass S(R): ...",
    },
    "a classmethod's own name for the class": {
        "lib.py": CLASS.replace("\nRuler(", "\n    @classmethod\n    def of(k, x): k(x)\nRuler(")
    },
    "the type of an object": {"lib.py": f"{CLASS}type(Ruler(Box()))(load())\n"},
    "a mixin that another base calls": {
        "lib.py": f"{METHOD}class Base:\n    def on_item(me, x): ...\n"
        "    def run(me): me.on_item(1)\nclass Both(Ruler, Base): ...\n"
    },
    "a mixin that is joined further down": {
        "lib.py": f"{NAMESAKE}    def run(me): me.on_item(1)\n"
        "class Long(Ruler): ...\nclass Both(Long, Scale): ...\n"
    },
    "a library's subclass further down": {
        "lib.py": f"import events\n{METHOD}class Long(Ruler): ...\nclass B(Long, events.Base): ..."
    },
    "a cast to another class": {
        "lib.py": f"import typing\n{NAMESAKE}typing.cast(Scale, load()).on_item(load())\n"
    },
    "starred arguments that are annotated with another class": {
        "lib.py": f"{NAMESAKE}def run(*tools: Scale): tools[0].on_item(load())\n"
    },
    "a parameter that is annotated with another class": {
        "lib.py": f"{NAMESAKE}def run(tool: Scale): tool.on_item(load())\nrun(Ruler())\n"
    },
    "such a parameter whose own callers are unseen": {
        "lib.py": f"{NAMESAKE}def run(tool: Scale): tool.on_item(load())\n"
    },
    "a variable that is annotated with another class": {
        "lib.py": f"{NAMESAKE}tools: list[Scale] = load()\ntools[0].on_item(load())\n"
    },
    "a field that is annotated with another class": {
        "lib.py": f"{NAMESAKE}class Kit:\n    tool: Scale\nKit().tool.on_item(load())\n"
    },
    "a result that is annotated with another class": {
        "lib.py": f"{NAMESAKE}def new() -> Scale: return Ruler()\nnew().on_item(load())\n"
    },
    "an object that a module holds": {"lib.py": f"import bus\n{METHOD}bus.listener = Ruler()\n"},
    "a parameter that no position fills": {"lib.py": FUNCTION.replace("(thing)", "(*a, thing=x)")},
    "a test's own values": {
        "test_a.py": "@pytest.fixture\ndef thing(): return Box()\n"
        "@pytest.mark.parametrize('n, thing', ROWS)\ndef test_it(n, thing): thing.ASKED\n"
    },
    "a function that is no fixture": {
        "test_a.py": "def thing(): return Box()\ndef test_it(thing): thing.ASKED\n"
    },
    "a library's subclass whose visible callers pass another class": {
        "lib.py": "from events import Base\n"
        + METHOD.replace("Ruler:", "Ruler(Base):").replace("Box()", "1")
    },
    "visible callers with another class": {"lib.py": f"@hook\n{FUNCTION}".replace("Box()", "1")},
}
STAYS_IN_SIGHT = {
    "decorators that only wrap": {"lib.py": f"@functools.cache\n@torch.no_grad()\n{FUNCTION}"},
    "an annotation": {"lib.py": f"@register\n{FUNCTION}".replace("(thing)", "(thing: Box)")},
    "exports, patches and prose": {
        "lib.py": f"__all__ = ['measure']\n{FUNCTION}row['measure']\n",
        "b.py": "from lib import measure as m, Box\nm(Box())\nmock.patch('lib.measure')\n",
        "a.md": "See `lib.measure`.\n",
    },
    "a fixture": {
        "test_a.py": "@pytest.fixture\ndef thing(): return Box()\n"
        "@pytest.mark.parametrize('n', ROWS)\ndef test_it(n, thing): thing.ASKED\n"
    },
    "a namesake": {"lib.py": FUNCTION, "b.py": "def measure(x): ...\nT = [measure]\n"},
    "a method of a class that is surely another": {
        "lib.py": f"{NAMESAKE}def run(tool: Scale): tool.on_item(load())\nrun(Scale())\n"
    },
    "a class as a type": {"lib.py": f"{CLASS}def f(x: list[Ruler]): isinstance(x, (Ruler, int))\n"},
    "an object that is only shown": {
        "lib.py": "from abc import ABC\n"
        + METHOD.replace("Ruler:", "Ruler(ABC):")
        + "print(Ruler())\n"
    },
}
MIGRATIONS = {
    "shapes-2": ("from shapes import Box", "size", "extent"),
    "group-id": ("from slime.utils.types import Sample as Box", "rollout_id", "group_id"),
}


def check(tmp_path, rule, files, is_edited):
    imports, old, new = MIGRATIONS[rule]
    (tmp_path / "shapes.toml").write_text(RULES)
    files = {n: f"{imports}\n{text}" if "ASKED" in text else text for n, text in files.items()}
    before, after = ({n: t.replace("ASKED", name) for n, t in files.items()} for name in (old, new))
    options = "--rules", tmp_path / "shapes.toml", "--assume", "slime==0.3.0"

    outcome = migrate(tmp_path / "project", before, "--select", rule, *options)

    assert outcome.files == (after if is_edited else before)
    assert len(outcome.messages("manual")) == (0 if is_edited else 1)


@pytest.mark.parametrize("rule", MIGRATIONS)
@pytest.mark.parametrize("name", ESCAPES)
def test_a_function_with_unseen_callers_is_reported(name, rule, tmp_path):
    check(tmp_path, rule, ESCAPES[name], is_edited=False)


@pytest.mark.parametrize("rule", MIGRATIONS)
@pytest.mark.parametrize("name", STAYS_IN_SIGHT)
def test_a_function_whose_callers_are_all_seen_is_edited(name, rule, tmp_path):
    check(tmp_path, rule, STAYS_IN_SIGHT[name], is_edited=True)
