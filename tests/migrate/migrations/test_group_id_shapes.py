"""Which uses are a Sample's field, in both directions of the rename.

In each snippet `MOVES` must be rewritten, `ASKED` must be left and reported on its line, and
`STAYS` must be left in silence. `OTHER` is the spelling that the rule moves to. `QUERIED` marks
a reported line that does not spell the name.
"""

import re
import textwrap

import pytest

from tests.migrate.migrations import group_id_detours as detours
from tests.migrate.migrations import group_id_shapes as shapes
from tests.migrate.support import migrate, write_tree

HEAD = """\
import asyncio, copy, dataclasses, functools, itertools, operator, typing
from collections import defaultdict
from types import SimpleNamespace
from slime.utils.types import Sample
class Trace:
    STAYS: str
    trace_id: str
"""

SHAPES = {**shapes.SHAPES, **detours.SHAPES}

ACROSS_FILES = {
    **detours.ACROSS_FILES,
    "a re-export, renamed": {
        "pkg/__init__.py": "from .base import Item\n",
        "pkg/base.py": "from slime.utils.types import Sample as Item\n",
        "pkg/sub/use.py": "from .. import Item\nimport pkg\nItem(MOVES=1), pkg.Item(MOVES=1)\n",
    },
    "modules and stars": {
        "a.py": "import slime.utils.types\nslime.utils.types.Sample(MOVES=1)\n",
        "b.py": "from slime.utils import types as t\ndef f(x: 't.Sample'): x.MOVES\n",
        "c.py": "from slime.utils.types import *\nSample(MOVES=1)\n",
        "d.py": "from c import *\nimport e\nSample(MOVES=e.STAYS)\n",
        "e.py": "STAYS = 1\n",
    },
    "returns and callers": {
        "src/lib/make.py": (
            "from slime.utils.types import Sample\n"
            "def load() -> list[Sample]: ...\n"
            "def stamp(item): item.MOVES = 1\n"
        ),
        "run.py": "from lib.make import load, stamp\nfor x in load():\n    stamp(x), x.MOVES\n",
    },
    "the nearer of two modules with one name": {
        "one/model.py": "from slime.utils.types import Sample as Row\n",
        "one/run.py": "from model import Row\nRow(MOVES=1)\n",
        "two/model.py": "class Row:\n    STAYS: int\n",
        "two/run.py": "from model import Row\nRow(STAYS=1)\n",
    },
    "an unrelated class called Sample": {
        "audio.py": "class Sample:\n    rate: int\n",
        "a.py": "from audio import Sample\ndef f(sample: Sample):\n    sample.STAYS = 1\n",
    },
    "a comment that reads like a setting": {
        "a.py": "import slime\ndef f(x, args):\n    return getattr(x, args.name)\n",
        "run.sh": "# Dumps take their name STAYS from the step.\n",
    },
    "a variable that is named after its file's own, unrelated Sample": {
        "a.py": "import slime\n",
        "b.py": "class Sample:\n    STAYS: int\n    text: str\ndef f(sample):\n    sample.ASKED\n",
    },
    "an import cycle": {
        "a.py": "from b import Row\nfrom slime.utils.types import Sample\nRow().STAYS\n",
        "b.py": "from a import Row\nfrom a import *\n",
    },
    "a hook named by a launch script": {
        "run.sh": "python train.py \\\n  --custom-rm-path my.rewards.score\n",
        "my/rewards.py": "def score(args, x):\n    x.MOVES\ndef other(args, x):\n    x.ASKED\n",
    },
    "Python inside other files": {
        "a.md": "```python\nsample.MOVES = STAYS\n```\n```python\ndef f(STAYS)\n```\n`STAYS`\n",
        "b.sh": "python -c 'from slime.utils.types import Sample; Sample(MOVES=1)' {STAYS}\n",
        "c.md": "```python\nif x:\nsample.ASKED = ...\n```\n",
    },
}

DIRECTIONS = {
    "group-id": ("rollout_id", "group_id", "0.3.0"),
    "rollout-id": ("group_id", "rollout_id", "0.3.1"),
}


def check(tmp_path, rule, files):
    old, new, version = DIRECTIONS[rule]

    def spelled(moved):
        names = {"MOVES": moved, "ASKED": old, "STAYS": old, "OTHER": new}
        texts = {n: re.sub("|".join(names), lambda m: names[m[0]], t) for n, t in files.items()}
        return {**texts, "requirements.txt": f"slime=={version}\n"}

    outcome = migrate(tmp_path, spelled(old), "--select", rule)

    assert outcome.files == spelled(new)
    reported = {(f["path"], f["line"]) for f in outcome.findings if f["kind"] != "edit"}
    assert reported == {
        (name, number)
        for name, text in files.items()
        for number, line in enumerate(text.splitlines(), 1)
        if "ASKED" in line or "QUERIED" in line
    }
    assert migrate(tmp_path, outcome.files, "--select", rule).files == outcome.files


@pytest.fixture(autouse=True)
def every_question_on_its_own_line(monkeypatch):
    monkeypatch.setattr("unilab_migrate.migrations.group_id.rule.MOST_REPEATS", 100)
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.delenv("CONDA_PREFIX", raising=False)


@pytest.mark.parametrize("rule", DIRECTIONS)
@pytest.mark.parametrize("shape", SHAPES)
def test_in_one_file(shape, rule, tmp_path):
    check(tmp_path, rule, {"a.py": HEAD + textwrap.dedent(SHAPES[shape])})


@pytest.mark.parametrize("rule", DIRECTIONS)
@pytest.mark.parametrize("shape", ACROSS_FILES)
def test_across_files(shape, rule, tmp_path):
    check(tmp_path, rule, ACROSS_FILES[shape])


@pytest.mark.parametrize("rule", DIRECTIONS)
@pytest.mark.parametrize("shape", detours.TRAIN_KEY)
def test_the_key_of_the_train_data(shape, rule, tmp_path):
    check(tmp_path, rule, {"a.py": f"{HEAD}{detours.TRAIN_KEY[shape]}\n"})


def test_a_long_expression_is_rewritten_and_a_long_trail_is_reported(tmp_path):
    terms = " + ".join(["s.MOVES"] * 600)
    trail = "".join(f"x{n + 1} = x{n}\n" for n in range(600))
    lists = " + ".join(["[s]"] * 600)
    text = f"{HEAD}s, x0 = Sample(), Trace()\n{terms}\n"
    text += f"{trail}sample = x600\nsample.ASKED\n({lists})[0].MOVES\n"
    check(tmp_path, "group-id", {"a.py": text})


def test_a_run_on_one_folder_sees_the_dumps_and_settings_of_the_others(tmp_path):
    dump = "from slime.utils.types import Sample\njson.dump(Sample().to_dict(), file)\n"
    others = {"tools/dump.py": dump, "run.sh": "python src/a.py --group-by rollout_id\n"}
    write_tree(tmp_path, {**others, "pyproject.toml": '[project]\nname = "lab"\n'})
    reads = 'import slime\njson.load(file)["rollout_id"]\ngetattr(x, args.group_by)\n'

    outcome = migrate(tmp_path / "src", {"a.py": reads}, "--assume", "slime==0.3.0")

    assert [f["line"] for f in outcome.findings if f["kind"] == "manual"] == [2, 3]
