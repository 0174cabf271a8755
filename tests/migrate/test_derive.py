"""`derive` on a small library, whose migrated user then runs on the new release."""

import subprocess
import sys
import zipfile

import pytest
import tomlkit

from tests.migrate.support import migrate, migrate_by, run, write_tree

BOX = """
class Box:
    def __init__(self, size=1, colour=None):
        self.size = size

    def melt(self):
        return 0
"""
AREA = """(box, scale=1):
    return sum(side * scale for side in (box.size, box.size)) + len(str(box))
"""
OLD = {
    "shapes/__init__.py": "from .flat import Box\n",
    "shapes/flat.py": f"{BOX}\ndef area{AREA}\ndef blob():\n    pass\n\ndef keep():\n    pass\n",
    "shapes/io/__init__.py": "",
    "shapes/io/text.py": "def load(path):\n    return path\n\ndef dump(value):\n    return value\n",
    "shapes/fast.py": "def spin():\n    pass\n",
    "shapes/twin.py": "class Config:\n    depth = 1\n    width = 2\n",
}
NEW = {
    "shapes/__init__.py": "from .solid import *\n",
    "shapes/flat.py": f"def surface{AREA}\ndef blobs():\n    pass\n\ndef keep():\n    pass\n",
    "shapes/solid.py": BOX.replace("colour", "color").replace("melt", "melted"),
    "shapes/files/__init__.py": "",
    "shapes/files/text.py": OLD["shapes/io/text.py"],
    "shapes/fast.cpython-311-x86_64-linux-gnu.so": "",
    "shapes/other.py": "class Config:\n    url = None\n    token = None\n",
    "shapes/trap.py": "raise SystemExit('imported')\n",
}


@pytest.fixture
def derived(tmp_path):
    write_tree(tmp_path / "new", NEW)
    with zipfile.ZipFile(tmp_path / "old.whl", "w") as wheel:
        for name, text in OLD.items():
            wheel.writestr(name, text)
    result = run("derive", tmp_path / "old.whl", tmp_path / "new")
    assert result.exit_code == 0
    assert "shapes.fast are assumed to stay" in result.stderr
    return result.stdout


def test_a_file_that_is_too_large_to_load_is_pointed_out(tmp_path):
    lost = "".join(f"{'n' * 1000}{number} = 0\n" for number in range(200))
    for number in range(100):
        write_tree(tmp_path, {f"old/shapes/m{number}.py": lost, f"new/shapes/m{number}.py": ""})

    result = run("derive", tmp_path / "old", tmp_path / "new")

    assert len(result.stdout) > 20_000_000
    assert "A rule file may have 20 MB" in result.stderr


def test_only_sure_moves_are_moves(derived):
    rules = tomlkit.parse(derived).unwrap()

    assert {move["old"]: move["new"] for move in rules["move"]} == {
        "shapes.flat.Box": "shapes.solid.Box",
        "shapes.flat.area": "shapes.flat.surface",
        "shapes.io": "shapes.files",
    }
    assert rules["removed"] == [
        {"name": "shapes.flat.blob", "advice": "See shapes.flat.blobs"},
        {"name": "shapes.twin"},
        {"name": "shapes.twin.Config", "advice": "See shapes.other.Config"},
        {"name": "shapes.solid.Box", "keyword": "colour", "advice": "see color"},
        {"name": "shapes.solid.Box.melt", "advice": "see melted"},
    ]


def test_a_user_then_runs_on_the_new_release_or_is_told(derived, tmp_path):
    (tmp_path / "rules.toml").write_text(derived)
    files = {
        "works.py": "import shapes.io.text as t\nfrom shapes.flat import Box, area, keep\n"
        "print(t.load(area(Box(2)) > 4))\n",
        "breaks.py": "from shapes import Box\nfrom shapes.flat import blob\nBox(colour=1).melt()\n",
    }
    outcome = migrate(tmp_path / "user", files, "--rules", tmp_path / "rules.toml")
    command = [sys.executable, "-c", outcome.files["works.py"]]

    assert subprocess.check_output(command, cwd=tmp_path / "new", text=True) == "True\n"
    assert [f["path"] for f in outcome.findings if f["kind"] == "manual"] == ["breaks.py"] * 3


@pytest.mark.parametrize("given", ["empty", "notes.txt", "no/such/folder", "gone.whl"])
def test_what_is_no_release_is_refused(given, tmp_path, monkeypatch):
    write_tree(tmp_path, NEW | {"notes.txt": "text", "empty/notes.txt": ""})
    monkeypatch.chdir(tmp_path)
    result = run("derive", given, "shapes")

    assert result.exit_code == 2
    assert given in result.stderr


BALL = "class Ball:\n    def __init__(self, size): ...\n    def roll(self): ...\n"
BARE_BALL = "class Ball:\n    def __init__(self): ...\n"
USES_BALL = "from .ball import Ball\n"
REFUSES_LOAD = "def __getattr__(name):\n    raise AttributeError({'load': 'Use read'}.get(name))\n"
EXTENDED_ALL = "PI = 3\n__all__ = ['PI']\n__all__ += ['Ball']\n"
PAGE, PAGES = "class Page:\n    number = 1\n", "def pages():\n    return [Page()]\n"
#: The old release's files, the new one's, and a program that runs on the old.
CHANGES = {
    "a name that a module only imported": (
        {"ball.py": BALL, "game.py": USES_BALL},
        {"ball.py": BALL, "game.py": ""},
        "from shapes.game import Ball",
    ),
    "a name that only type checkers still see": (
        {"ball.py": BALL, "game.py": USES_BALL},
        {"ball.py": BALL, "game.py": f"import typing\nif typing.TYPE_CHECKING:\n    {USES_BALL}"},
        "from shapes.game import Ball",
    ),
    "the fallback of an import": (
        {"io.py": "TAU = 6\nif __debug__:\n    from math import tau as TAU\n"},
        {"io.py": ""},
        "from shapes.io import TAU",
    ),
    "a listed name that is made at run time": (
        {"io.py": "__all__ = ['load']\nglobals().update({'load': print})\n"},
        {"io.py": ""},
        "from shapes.io import load",
    ),
    "a module that became a function": (
        {"fetch.py": ""},
        {"__init__.py": "def fetch(): ...\n"},
        "import shapes.fetch",
    ),
    "a member, by a path that now passes the class on": (
        {"ball.py": BALL},
        {"round/ball.py": BARE_BALL, "ball.py": "from shapes.round.ball import *\n"},
        "from shapes.ball import Ball\nBall.roll",
    ),
    "a keyword, by an alias": (
        {"ball.py": f"{BALL}Sphere = Ball\n"},
        {"ball.py": f"{BARE_BALL}Sphere = Ball\n"},
        "from shapes.ball import Sphere\nSphere(size=1)",
    ),
    "a class that some platforms replace": (
        {"ball.py": f"{BALL}class Stub: ...\nif not __debug__:\n    Ball = Stub\n"},
        {"ball.py": f"{BARE_BALL}class Stub: ...\nif not __debug__:\n    Ball = Stub\n"},
        "from shapes.ball import Ball\nBall.roll",
    ),
    "a member that a branch still defines": (
        {"ball.py": BALL},
        {"ball.py": f"{BARE_BALL}    if __debug__:\n        roll = None\n"},
        "from shapes.ball import Ball\nBall.roll",
    ),
    "a name that is served lazily now": (
        {"io.py": "def load(): ...\n"},
        {"io.py": "globals().update({'load': print})\n"},
        "from shapes.io import load",
    ),
    "a name that a __getattr__ only refuses": (
        {"io.py": "def load(): ...\n"},
        {"io.py": f"__all__ = ['read']\n{REFUSES_LOAD}"},
        "from shapes.io import load",
    ),
    "a name beside a star import that both releases have": (
        {"__init__.py": f"from math import *\n{BALL}"},
        {"__init__.py": "from math import *\n"},
        "from shapes import Ball",
    ),
    "a name that a new star import brings": (
        {"__init__.py": "tau = 6\n"},
        {"__init__.py": "from math import *\n"},
        "from shapes import tau",
    ),
    "a module below a new star import": (
        {"ball.py": ""},
        {"__init__.py": "from math import *\n"},
        "import shapes.ball",
    ),
    "a name beside a star import that __all__ limits": (
        {"__init__.py": BALL},
        {"__init__.py": "from .io import *\n", "io.py": "from math import *\n__all__ = ['pi']\n"},
        "from shapes import Ball",
    ),
    "a keyword of a function that became a class": (
        {"io.py": "def load(path=None): ...\n"},
        {"io.py": "class load:\n    def __init__(self, cfg=None): ...\n"},
        "from shapes.io import load\nload(path=1)",
    ),
    "a keyword that such a class kept": (
        {"io.py": "def load(path=None): ...\n"},
        {"io.py": "class load:\n    def __init__(self, path=None): ...\n"},
        "from shapes.io import load\nload(path=1)",
    ),
    "a keyword, by a module that only imports its class": (
        {"ball.py": BALL, "game.py": USES_BALL},
        {"ball.py": BARE_BALL, "game.py": USES_BALL},
        "from shapes.game import Ball\nBall(size=1)",
    ),
    "a member of several words, on an untraced object": (
        {"io.py": f"{PAGE}    def getText(self): ...\n{PAGES}"},
        {"io.py": f"{PAGE}{PAGES}"},
        "from shapes.io import pages\npages()[0].getText()",
    ),
    "such a member, where another class still has it": (
        {"io.py": f"{PAGE}    def getText(self): ...\n{PAGES}class Note:\n    getText = 1\n"},
        {"io.py": f"{PAGE}    def getText(self): ...\n{PAGES}class Note: ...\n"},
        "from shapes.io import pages\npages()[0].getText()",
    ),
    "a member of a class that is named like one of typing's": (
        {"__init__.py": "class Sequence:\n    feature = 1\n"},
        {"__init__.py": "class Sequence: ...\n"},
        "from shapes import Sequence\ndef of(x: Sequence):\n    x.feature\nof(Sequence())",
    ),
    "a name that is added to __all__ later": (
        {"__init__.py": BALL},
        {"__init__.py": "from .ball import *\n", "ball.py": f"{BALL}{EXTENDED_ALL}"},
        "from shapes import Ball",
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_program_is_reported_exactly_if_the_new_release_breaks_it(name, tmp_path):
    old, new, program = CHANGES[name]
    exit_codes = []
    for folder, files in ((tmp_path / "old", old), (tmp_path / "new", new)):
        write_tree(folder / "shapes", {"__init__.py": ""} | files)
        result = subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True)
        exit_codes.append(result.returncode)
    (tmp_path / "rules.toml").write_text(run("derive", tmp_path / "old", tmp_path / "new").stdout)

    outcome = migrate(tmp_path / "user", {"a.py": program}, "--rules", tmp_path / "rules.toml")

    assert exit_codes == [0, outcome.exit_code]
    assert outcome.files == {"a.py": program}


def ball(size):
    return (
        f"class Ball:\n    def roll(self, steps, speed):\n        return steps * speed + {size}\n"
    )


GAIN = "def gain(reward, discount):\n    return reward * discount + {}\n"
LOGGER = "import logging as shapes_logging\nlog = shapes_logging.getLogger(name=str(__name__))\n"
#: The old release's files, the new one's, and the moves that keep each name's meaning.
NAMESAKES = {
    "a later variant": (
        {"ball_v3.py": ball(3), "ball_v4.py": ball(4)},
        {"ball_v4.py": ball(4), "ball_v5.py": ball(5)},
        {},
    ),
    "the variant that the package now offers": (
        {"__init__.py": "from .v3 import Ball\n", "v3.py": ball(3), "v4.py": ball(4)},
        {"__init__.py": "from .v4 import Ball\n", "v4.py": ball(4)},
        {},
    ),
    "a class that became an alias of another": (
        {"__init__.py": "from .v3 import Ball\n", "v3.py": ball(3), "v4.py": "class Orb: ...\n"},
        {"__init__.py": "from .v4 import Orb as Ball\n", "v4.py": "class Orb: ...\n"},
        {"shapes.v3.Ball": "shapes.v4.Orb"},
    ),
    "another module's logger": ({"a.py": LOGGER}, {"a.py": "", "b.py": LOGGER}, {}),
    "variants that moved together": (
        {"v3.py": ball(3), "v4.py": ball(4)},
        {"toys/v3.py": ball(3), "toys/v4.py": ball(4)},
        {"shapes.v3": "shapes.toys.v3", "shapes.v4": "shapes.toys.v4"},
    ),
    "another backend": (
        {"jax/game.py": ball(1) + GAIN.format(1), "torch/game.py": ball(2)},
        {"jax/game.py": ball(1), "torch/game.py": ball(2) + GAIN.format(2)},
        {},
    ),
    "a bundled copy of the old release": (
        {"__init__.py": ball(1), "score.py": GAIN.format(1)},
        {"__init__.py": ball(2), "v1/__init__.py": ball(1), "v1/score.py": GAIN.format(1)},
        {},
    ),
    "the last of two star imports": (
        {"__init__.py": "from .a import *\nfrom .b import *\n", "a.py": ball(1), "b.py": ball(2)},
        {"a.py": ball(1), "b.py": ball(2)},
        {"shapes.Ball": "shapes.b.Ball"},
    ),
    "a module that only passed names on, and is gone": (
        {"old.py": USES_BALL, "ball.py": ball(1)},
        {"ball.py": ball(1)},
        {"shapes.old.Ball": "shapes.ball.Ball"},
    ),
    "another library's name, which some module happens to import": (
        {"__init__.py": "from math import tau\n__all__ = ['tau']\n"},
        {"io.py": "from math import tau\n__all__ = ['tau']\n"},
        {},
    ),
    "star imports in a circle": (
        {"__init__.py": "from .b import *\n", "b.py": "from .a import *\nfrom . import *\n"}
        | {"a.py": ball(1)},
        {"a.py": ball(1), "b.py": ""},
        {"shapes.Ball": "shapes.a.Ball"},
    ),
}


@pytest.mark.parametrize("name", NAMESAKES)
def test_a_name_does_not_move_to_a_namesake_with_another_meaning(name, tmp_path):
    old, new, moves = NAMESAKES[name]
    for folder, files in (("old", old), ("new", new)):
        write_tree(tmp_path / folder / "shapes", {"__init__.py": ""} | files)

    rules = tomlkit.parse(run("derive", tmp_path / "old", tmp_path / "new").stdout).unwrap()

    assert {move["old"]: move["new"] for move in rules.get("move", [])} == moves


def test_a_name_does_not_move_to_a_path_that_only_type_checkers_see(tmp_path):
    lazy = f"import typing\nif typing.TYPE_CHECKING:\n    {USES_BALL}{REFUSES_LOAD}"
    old = {"__init__.py": "", "toys/__init__.py": "from ..ball import Ball\n", "ball.py": BALL}
    write_tree(tmp_path / "old/shapes", old)
    write_tree(tmp_path / "new/shapes", old | {"__init__.py": lazy, "toys/__init__.py": ""})

    rules = tomlkit.parse(run("derive", tmp_path / "old", tmp_path / "new").stdout)

    assert rules["move"] == [{"old": "shapes.toys.Ball", "new": "shapes.ball.Ball"}]


def test_a_renamed_library_keeps_the_paths_of_what_it_rewrote(tmp_path):
    old = {"__init__.py": USES_BALL, "ball.py": ball(1), "score.py": GAIN.format(1)}
    write_tree(tmp_path / "old/shapes", old)
    write_tree(tmp_path / "new/forms", old | {"ball.py": "class Ball(list): ...\n", "score.py": ""})

    rules = tomlkit.parse(run("derive", tmp_path / "old", tmp_path / "new").stdout).unwrap()

    assert rules["move"] == [{"old": "shapes", "new": "forms"}]
    assert [step["name"] for step in rules["removed"]] == [
        "shapes.score.gain",
        "forms.ball.Ball.roll",
    ]


def test_a_lost_name_does_not_move_to_the_successor_of_its_namesake(tmp_path):
    money = "class Money(Amount):\n    label = 'money'\n"
    old = {"db/__init__.py": "", "db/one.py": money, "db/two.py": money}
    new = {"db/__init__.py": "", "db/two.py": "from .kinds import Money\n", "db/kinds.py": money}
    tools = {"build_tools/__init__.py": ""}
    write_tree(tmp_path / "old", old | tools)
    write_tree(tmp_path / "new", new | tools)

    rules = tomlkit.parse(run("derive", tmp_path / "old", tmp_path / "new").stdout)

    assert rules["name"] == "db-upgrade"
    assert "move" not in rules
    assert {"name": "db.one.Money", "advice": "See db.kinds.Money"} in rules["removed"]


def test_the_fields_under_a_dataclass_transform_are_keywords(tmp_path):
    old = "class Config:\n    def __init__(self, depth=1, width=2): ...\n"
    new = "@dataclass_transform()\nclass Base: ...\nclass Config(Base):\n    depth: int = 1\n"
    write_tree(tmp_path, {"old/nets/__init__.py": old, "new/nets/__init__.py": new})

    rules = tomlkit.parse(run("derive", tmp_path / "old", tmp_path / "new").stdout)

    assert rules["removed"] == [{"name": "nets.Config", "keyword": "width"}]


@pytest.mark.parametrize(
    "head",
    [
        "@dataclass\nclass Config(Sizes, Rates)",
        "@attrs.define\nclass Config(Sizes, Rates)",
        "class Config(pydantic.BaseModel, Sizes, Rates)",
    ],
)
def test_the_fields_of_every_base_are_keywords(head, tmp_path):
    def source(field):
        bases = "@dataclass\nclass Sizes:\n    depth: int\n"
        bases += f"@dataclass\nclass Rates:\n    {field}: int\n"
        return f"import pydantic\n{bases}{head}:\n    seed: int\n"

    files = {"old/nets/__init__.py": source("lr"), "new/nets/__init__.py": source("pace")}
    write_tree(tmp_path, files)

    rules = tomlkit.parse(run("derive", tmp_path / "old", tmp_path / "new").stdout)

    assert {"name": "nets.Config", "keyword": "lr", "advice": "see pace"} in rules["removed"]


def test_a_candidate_that_becomes_a_rename_reaches_each_path_of_its_class(tmp_path):
    old = "class Ball:\n    def __init__(self, size, min=0, max=1): self.top = max\n"
    new = "class Ball:\n    def __init__(self, size, low=0, high=1): self.top = high\n"
    for release, text in (("old", old), ("new", new)):
        files = {"shapes/round/ball.py": text, "shapes/__init__.py": "from .round import Ball\n"}
        write_tree(tmp_path / release, files | {"shapes/round/__init__.py": USES_BALL})
    rules = tomlkit.parse(run("derive", tmp_path / "old", tmp_path / "new").stdout).unwrap()
    rules["rename_keyword"] = [
        {"function": step["name"], "old": step["keyword"], "new": step["advice"].split()[1]}
        for step in rules.pop("removed")
    ]
    (tmp_path / "rules.toml").write_text(tomlkit.dumps(rules))
    program = (
        "import shapes.round\nprint(shapes.Ball(1, max=2).top, shapes.round.Ball(1, max=3).top)"
    )

    outcome = migrate(tmp_path / "user", {"a.py": program}, "--rules", tmp_path / "rules.toml")

    command = [sys.executable, "-c", outcome.files["a.py"]]
    assert outcome.exit_code == 0
    assert subprocess.check_output(command, cwd=tmp_path / "new", text=True) == "2 3\n"


def test_a_variable_follows_its_module_whatever_its_value(tmp_path):
    kept = OLD["shapes/io/text.py"]
    old = {"shapes/__init__.py": "", "shapes/io.py": f"{kept}HINT = 'see shapes.io'\n"}
    new = {"shapes/__init__.py": "", "shapes/files.py": f"{kept}HINT = 'see shapes.files'\n"}
    write_tree(tmp_path / "old", old)
    write_tree(tmp_path / "new", new)

    rules = tomlkit.parse(run("derive", tmp_path / "old", tmp_path / "new").stdout).unwrap()

    assert rules == {
        "name": "shapes-upgrade",
        "move": [{"old": "shapes.io", "new": "shapes.files"}],
    }


def test_a_star_import_that_only_type_checkers_see_hides_no_loss(tmp_path):
    lazy = "def __getattr__(name): ...\nif TYPE_CHECKING:\n    from {} import *\n"
    old = {"shapes/__init__.py": "from .ball import Ball\n", "shapes/ball.py": BALL}
    new = {"shapes/__init__.py": lazy.format(".x"), "shapes/x/__init__.py": lazy.format("typo")}
    write_tree(tmp_path / "old", old)
    write_tree(tmp_path / "new", new)

    rules = tomlkit.parse(run("derive", tmp_path / "old", tmp_path / "new").stdout).unwrap()

    assert {"name": "shapes.Ball"} in rules["removed"]


def test_a_member_that_getattr_may_serve_is_one_question_that_names_every_file(tmp_path):
    old = "class Box:\n    lid = base = 1\nclass Ball:\n    seam = 1\n"
    new = "class Box:\n    def __getattr__(self, name): ...\nclass Ball: ...\n"
    write_tree(tmp_path, {"old/shapes/__init__.py": old, "new/shapes/__init__.py": new})
    rules = run("derive", tmp_path / "old", tmp_path / "new").stdout
    user = "import shapes\nshapes.Box().lid\nshapes.Box().lid\nshapes.Ball().seam\n"
    skipped = "import shapes\nshapes.Box().lid  # unilab-migrate: skip\nshapes.Box().base\n"

    outcome = migrate_by(rules, tmp_path, {"a.py": skipped, "b.py": user, "c.py": user})

    found = {(finding["path"], finding["line"]): finding["message"] for finding in outcome.findings}
    assert list(found) == [("a.py", 3), ("b.py", 2), ("b.py", 4), ("c.py", 4)]
    assert found["b.py", 2].endswith("See lines 2, 3. It occurs in c.py too.")


def test_skipping_one_untraced_use_of_a_lost_member_hides_no_other(tmp_path):
    rules = 'name = "shapes-2"\nremoved = [{ name = "shapes.Box.lid" }]\n'
    user = "from shapes import Box\ndef f(box):\n    box.lid  # unilab-migrate: skip\n    box.lid\n"

    outcome = migrate_by(rules, tmp_path, {"a.py": user})

    assert [finding["line"] for finding in outcome.findings] == [4]


def test_a_lost_spelling_points_to_the_one_that_stood_beside_it(tmp_path):
    new = "class Book:\n    def add_page(self): ...\n"
    old = f"{new}    def addPage(self): ...\n"
    write_tree(tmp_path, {"old/books/__init__.py": old, "new/books/__init__.py": new})

    rules = tomlkit.parse(run("derive", tmp_path / "old", tmp_path / "new").stdout).unwrap()

    assert rules["removed"] == [
        {"name": "books.Book.addPage", "advice": "see add_page", "unique": True}
    ]


def test_a_unique_member_that_the_project_defines_too_is_not_reported_untraced(tmp_path):
    rules = 'name = "books-2"\nremoved = [{ name = "books.Book.add_page", unique = true }]\n'
    user = "import books\nclass Own:\n    def add_page(self): ...\ndef f(x):\n    x.add_page()\n"

    assert migrate_by(rules, tmp_path, {"a.py": user}).findings == []


def test_what_a_package_passed_on_is_reported_though_it_is_private_or_another_librarys(tmp_path):
    old = "import numpy\nfrom os import sep\nfrom paint import Ink\nfrom .state import _stack\n"
    files = {"old/shapes/__init__.py": old, "old/shapes/state.py": "_stack = []\n_depth = 0\n"}
    write_tree(tmp_path, files | {"new/shapes/__init__.py": "", "new/shapes/state.py": ""})
    rules = run("derive", tmp_path / "old", tmp_path / "new").stdout

    outcome = migrate_by(rules, tmp_path, {"a.py": "from shapes import Ink, _stack\n"})

    assert tomlkit.parse(rules).unwrap()["removed"] == [
        {"name": "shapes.Ink", "advice": "See paint.Ink"},
        {"name": "shapes._stack"},
        {"name": "shapes.state._stack"},
    ]
    assert len(outcome.messages("manual")) == 2
