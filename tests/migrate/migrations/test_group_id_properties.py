"""Random programs, run before and after: the interpreter is the judge of every edit."""

import re
import tempfile
from pathlib import Path
from unittest import mock

from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st

from tests.migrate.support import migrate
from unilab_migrate.migrations.group_id import rule

HEAD = """\
import copy
from dataclasses import dataclass, replace
@dataclass(slots=True)
class Sample:
    rollout_id: int = 1
@dataclass(slots=True)
class Trace:
    rollout_id: int = 2
def first(items):
    return items[0]
def main(seen, rollout_id):
    a, b, sample = Sample(), Trace(), Sample(rollout_id=3)
"""

# Each capital letter in angle brackets is replaced by a choice from its own list.
GRAMMAR = {
    "V": ["a", "b", "sample"],
    "F": ["rollout_id % 2", "len(seen) % 2", "len(seen) > 2"],
    "T": [
        "<F>",
        "isinstance(<V>, Sample)",
        "not isinstance(<V>, Sample)",
        "isinstance(<V>, Trace)",
    ],
    "L": ["for _ in range(2):", "for <V> in [<O>, <O>]:"],
    "O": [
        *["<V>"] * 8,
        *("Sample()", "Trace()", "Sample(rollout_id=rollout_id)", "copy.copy(<O>)"),
        *("first([<O>])", "[x for x in [<O>]][0]", "(<O> if <F> else <O>)", "(<O>, <O>)[1]"),
    ],
    "S": [
        "<V> = <O>",
        "<V>, <V> = <O>, <O>",
        "<V> = replace(<O>, rollout_id=5)",
        "<V>.rollout_id += rollout_id",
        "seen.append(('é', <O>.rollout_id))  # rollout_id",
        "seen.append(getattr(<O>, 'rollout_id', None))",
        'seen.append(f"rollout_id={<O>.rollout_id}")',
        "seen.append({'tokens': 0, 'rollout_ids': <V>.rollout_id}['rollout_ids'])",
    ],
}
BLOCKS = [
    "if <T>:|*|else:|*",
    "<L>|*",
    "<L>|*|    if <T>:|        break|*",
    "<L>|*|    if <T>:|        continue|*",
    "try:|*|    1 / (<F>)|*|except ZeroDivisionError:|*",
]


def expanded(text, random):
    return re.sub("<([A-Z])>", lambda m: expanded(random.choice(GRAMMAR[m[1]]), random), text)


def block(random, depth=0):
    """Indented lines of statements. A `*` in one of BLOCKS stands for an inner block."""
    lines = []
    for _ in range(random.randint(1, 3) if depth else 6):
        is_compound = depth < 2 and random.random() < 0.35
        for part in (random.choice(BLOCKS) if is_compound else "<S>").split("|"):
            lines += block(random, depth + 1) if part == "*" else [expanded(part, random)]
    return [f"    {line}" for line in lines]


def behaviour(source):
    space, seen = {"__name__": __name__}, []
    exec(source, space)
    for step in (0, 1):
        space["main"](seen, step)
    return seen


def spelled_by_class(source, findings):
    """The program after a person has answered each question rightly, on its line only."""
    lines = source.split("\n")
    for number in {finding["line"] for finding in findings if finding["kind"] == "manual"}:
        line = lines[number - 1].replace(".rollout_id", ".either").replace("replace(", "swap(")
        lines[number - 1] = line.replace("'rollout_id'", "'either'")
    helpers = """
def name_on(x):
    return "group_id" if isinstance(x, Sample) else "rollout_id"
def swap(x, **one):
    return replace(x, **{name_on(x): next(iter(one.values()))})
Sample.either = Trace.either = property(
    lambda x: getattr(x, name_on(x)), lambda x, value: setattr(x, name_on(x), value)
)
"""
    return "\n".join(lines) + helpers


@settings(max_examples=50, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(st.randoms(use_true_random=True), st.sampled_from(["\n", "\r\n"]))
def test_behaviour_is_kept_and_the_inverse_restores_the_bytes(random, newline):
    program = HEAD + "\n".join(block(random)) + "\n"
    note(program)
    before = {"a.py": program.replace("\n", newline)}
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(rule, "MOST_REPEATS", 1000):
        root = Path(folder)
        first = migrate(root, before, "--select", "group-id")
        after = first.files["a.py"].replace(newline, "\n")

        assert not first.messages("error")
        assert "group_id: int = 1" in after
        assert behaviour(spelled_by_class(after, first.findings)) == behaviour(program)
        assert migrate(root, first.files, "--select", "group-id").files == first.files
        assert migrate(root, first.files, "--select", "rollout-id").files == before
