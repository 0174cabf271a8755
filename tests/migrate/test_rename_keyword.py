"""A constructor's keyword is edited wherever a call reaches it, and reported where one may."""

import sys
import types

import pytest

from tests.migrate.support import migrate, migrate_by

RULES = """
name = "shapes-2"
rename_keyword = [{ function = "shapes.Box", old = "edge_colour", new = "paint" }]
rename_member = [{ class = "shapes.Box", old = "fill_rate", new = "density" }]
"""
IMPORT = "from shapes import Box\n"
#: Each program leaves a red `box`.
PROGRAMS = {
    "a class that has a subclass itself": """
class Crate(Box):
    def __init__(self, edge_colour):
        super().__init__(edge_colour=edge_colour)
class Chest(Crate):
    def __init__(self, edge_colour):
        super().__init__(edge_colour=edge_colour)
box = Chest(edge_colour="red")
""",
    "an object's type": 'box = type(Box())(edge_colour="red")\n',
    "an object's class": 'box = Box().__class__(edge_colour="red")\n',
    "a generic class": 'box = Box[int](edge_colour="red")\n',
}
STRAYS = {
    "run.sh": "python train.py --edge_colour red\n",
    "dashes.sh": "python train.py --box.edge-colour=red\n",
    "override.sh": "python train.py box.edge_colour=red\n",
    "box.yaml": "edge_colour: red\n",
    "member.yaml": "fill_rate: 1\n",
    "box.json": '{"edge_colour": "red"}\n',
    "README.md": "```bash\npython train.py --edge_colour red\n```\n",
    "launch.py": 'run(["python", "train.py", "--edge_colour=red"])\n',
    "options.py": 'parser.parse_dict({"edge_colour": "red"})\n',
    "plugin.py": "from crates import Crate\nCrate(edge_colour=1)\n",
    "plugin_member.py": "from crates import Crate\nCrate().fill_rate\n",
    "factory.py": f"{IMPORT}Box.load(path, edge_colour=1)\n",
    "untraced.py": "def build(kind):\n    return kind(edge_colour=1)\n",
}
UNRELATED = {
    "own.py": "def own(edge_colour): ...\nown(edge_colour=1)\n",
    "flag.py": 'parser.add_argument("--edge-colour")\nrun("train --edge-colour red")\n',
    "longer.yaml": "top_edge_colour: red\nnote: edge_colour\n# edge_colour: red\n",
    "skipped.yaml": "edge_colour: red  # unilab-migrate: skip\n",
    "variable.sh": "edge_colour=red\n",
    "README.md": "Give it an --edge_colour.\n",
}


@pytest.fixture
def run(tmp_path):
    (tmp_path / "shapes.toml").write_text(RULES)
    options = "--rules", tmp_path / "shapes.toml", "--select", "shapes-2"
    return lambda files: migrate(tmp_path / "project", {"train.py": IMPORT} | files, *options)


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_program_runs_on_the_new_release(name, run, monkeypatch):
    class Box:
        __class_getitem__ = classmethod(types.GenericAlias)

        def __init__(self, paint=None):
            self.paint = paint

    monkeypatch.setitem(sys.modules, "shapes", types.SimpleNamespace(Box=Box))
    outcome, variables = run({"a.py": IMPORT + PROGRAMS[name]}), {}

    exec(outcome.files["a.py"], variables)

    assert variables["box"].paint == "red"
    assert outcome.exit_code == 0


@pytest.mark.parametrize("name", STRAYS)
def test_a_name_that_may_reach_the_class_is_reported(name, run):
    outcome = run({name: STRAYS[name]})

    assert outcome.files[name] == STRAYS[name]
    assert [(f["path"], f["kind"]) for f in outcome.findings] == [(name, "manual")]


@pytest.mark.parametrize("name", UNRELATED)
def test_a_name_that_cannot_reach_it_is_not(name, run):
    assert run({name: UNRELATED[name]}).findings == []


def test_one_finding_names_every_file(run):
    (message,) = run({f"{name}.yaml": "edge_colour: red\n" for name in "abc"}).messages("manual")

    assert message.endswith("write paint. It occurs in b.yaml, c.yaml too.")


ONE_WORD = """
name = "shapes-2"
rename_keyword = [
    { function = "shapes.draw", old = "width", new = "stroke" },
    { function = "shapes.Box", old = "colour", new = "paint" },
    { function = "shapes.Box.load", old = "path", new = "source" },
]
drop_keyword = [{ function = "shapes.draw", name = "fast" }]
"""
TARGET = {"conf/box/base.yaml": "_target_: shapes.Box\n"}
#: The line to change by hand is the last one, or is marked.
OUT_OF_SIGHT = {
    "a patch": {"a.py": "shapes.draw(width=1)\nshapes.draw = lambda width: 0"},
    "a mock": {"a.py": "m = patch('shapes.draw').start()\nm.assert_called_with(width=1)"},
    "a mock's record": {"a.py": "m = patch.object(shapes, 'draw')\nm.call_args.kwargs['width']"},
    "a patch through a module": {
        "pen.py": "from shapes import draw",
        "a.py": "m = patch('pen.draw').start()\nm.assert_called_with(width=1)",
    },
    "a patched method": {"a.py": "m = patch('shapes.Box.load').start()\nm.assert_any_call(path=1)"},
    "a signature": {"a.py": "takes = signature(shapes.draw).parameters\n'width' in takes"},
    "a variable": {"a.py": "go = shapes.draw\ngo(**{'width': 1})"},
    "a pool": {"a.py": "pool.apply(shapes.draw, (), {'width': 1})"},
    "a grid": {"a.py": "def run(values):\n    shapes.draw(**values)\nsweep(run, {'width': [1]})"},
    "a list of names": {"a.py": "shapes.draw(**{k: vars(x)[k] for k in ('width', 'box')})"},
    "a position": {"a.py": "shapes.draw(box, width, args.fast)"},
    "a subclass that cls may be": {
        "a.py": "class A(shapes.Box):\n    @classmethod\n    def red(cls): cls(colour=1)  # <\n"
        "class B(A):\n    def __init__(self, colour): ..."
    },
    "__new__": {"a.py": "class A(shapes.Box):\n    def __new__(cls, colour): ...\nA(colour=1)"},
    "an unpacked section": {
        "a.py": "shapes.draw(**cfg.pen)",
        "a.yaml": "page:\n  width: 1\npen:\n  width: 2",
    },
    "a method as target": {"a.yaml": "_target_: shapes.Box.load\npath: a"},
    "a config of the group": TARGET | {"conf/box/red.yaml": "defaults: [base]\ncolour: red"},
    "an override": TARGET | {"a.sh": "python a.py pen.colour=red\npython a.py +box.colour=red"},
    "instantiate": TARGET
    | {"a.py": "instantiate(cfg.a, colour=1)\ninstantiate(cfg.box, colour=1)"},
}
NAMESAKES = {
    "a wrapper": {"a.py": "def go(**given):\n    shapes.draw(**given)\npage = {'width': 1}"},
    "a key that is read": {"a.py": "shapes.draw(**options)\nprint(page['width'])"},
    "a test of the class": {"a.py": "isinstance(x, shapes.Box)\nx.plot(colour=1)"},
    "a patch's neighbour": {"a.py": "patch('shapes.draw')\ndef page(width): ..."},
    "a variable": {"a.py": "go = shapes.draw\ngo(1)\nlog({'width': 1})"},
    "a word": {"a.py": "commands.add_parser('draw')\npage.resize(width=1)"},
    "another's patch": {"a.py": "patch('json.load')\npage.save(path=1)"},
    "another's attribute": {"a.py": "hasattr(page, 'draw')\npage.resize(width=1)"},
    "another list": {"a.yaml": "boxes:\n- _target_: shapes.Box\npens:\n- colour: red"},
    "another target": TARGET | {"conf/box/tin.yaml": "_target_: tins.Tin\ncolour: red"},
}


def asked(tmp_path, files):
    """The text of each line with a manual finding."""
    files = {name: "import shapes\n" * name.endswith(".py") + text for name, text in files.items()}
    findings = migrate_by(ONE_WORD, tmp_path, files, "--select", "shapes-2").findings
    manual = (finding for finding in findings if finding["kind"] == "manual")
    assert not any("See lines" in each["message"] for each in findings)
    return [files[each["path"]].split("\n")[each["line"] - 1] for each in manual]


@pytest.mark.parametrize("files", OUT_OF_SIGHT.values(), ids=OUT_OF_SIGHT)
def test_a_keyword_that_no_call_of_the_function_spells_is_reported(files, tmp_path):
    lines = [*files.values()][-1].split("\n")
    marked = [line for line in lines if line.endswith("# <")]

    assert asked(tmp_path, files) == (marked or lines[-1:])


@pytest.mark.parametrize("files", NAMESAKES.values(), ids=NAMESAKES)
def test_a_namesake_of_a_keyword_is_not(files, tmp_path):
    assert asked(tmp_path, files) == []
