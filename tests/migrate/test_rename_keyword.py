"""A constructor's keyword is edited wherever a call reaches it, and reported where one may."""

import sys
import types

import pytest

from tests.migrate.support import migrate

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
