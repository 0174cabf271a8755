"""Generated configs mean what they asked for afterwards, by bash, PyYAML and Python themselves."""

import ast
import copy
import pprint
import subprocess
import tempfile
from pathlib import Path

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.migrate.support import migrate

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)
ACTOR = "actor_rollout_ref.actor"
modes = st.sampled_from(["disabled", "R2", "R3"])
engines = st.sampled_from(["megatron", "veomni", "fsdp"])
OPTIONS = ("--select", "router-replay", "--assume", "verl==0.9.1")


def migrated(name, text):
    """The new text, or None when a person was asked. Either way, a second run changes nothing."""
    with tempfile.TemporaryDirectory() as folder:
        first = migrate(Path(folder), {name: text}, *OPTIONS)
        assert not first.messages("error")
        assert migrate(Path(folder), first.files, *OPTIONS).files == first.files
    return None if first.exit_code else first.files[name]


@st.composite
def shuffled(draw, entries):
    present = [(key, value) for key, value in entries.items() if value is not None]
    return dict(draw(st.permutations(present)))


def maybe(draw, value):
    return value if draw(st.booleans()) else None


@st.composite
def configs(draw):
    engine = draw(engines)
    old = {"mode": draw(modes), "_target_": maybe(draw, "old"), "record_file": maybe(draw, "a.pt")}
    own = {"seed": maybe(draw, 1), "router_replay": maybe(draw, {"mode": draw(modes)})}
    actor = {
        "strategy": engine,
        "lr": maybe(draw, [1, 2]),
        "router_replay": draw(shuffled(old)),
        engine: maybe(draw, draw(shuffled(own))) if engine != "fsdp" else None,
    }
    ref = {"router_replay": {"mode": draw(modes)}, "size": maybe(draw, 4)}
    roles = {"actor": draw(shuffled(actor)), "ref": maybe(draw, draw(shuffled(ref)))}
    return draw(shuffled({"actor_rollout_ref": draw(shuffled(roles)), "seed": maybe(draw, 1)}))


def expected(config):
    """The rule on plain data; None where it has to ask."""
    config = copy.deepcopy(config)
    roles = config["actor_rollout_ref"]
    roles.get("ref", {}).pop("router_replay", None)
    if roles.get("ref") == {}:
        del roles["ref"]
    actor = roles["actor"]
    old = actor.pop("router_replay")
    old.pop("_target_", None)
    if old == {"mode": "disabled"}:
        return config
    if actor["strategy"] == "fsdp":
        return None
    new = actor.setdefault(actor["strategy"], {}).setdefault("router_replay", {})
    if new.get("mode", "disabled") != "disabled":
        if old["mode"] not in ("disabled", new["mode"]):
            return None
        del old["mode"]
    new.update(old)
    return config


@seeded
@given(configs(), st.sampled_from([False, True, None]), st.integers(2, 4), st.booleans())
def test_yaml(config, flow, indent, has_final_newline):
    text = yaml.safe_dump(config, default_flow_style=flow, indent=indent, sort_keys=False)

    result = migrated("c.yaml", text if has_final_newline else text.rstrip())

    assert (result and yaml.safe_load(result)) == expected(config)


@seeded
@given(configs(), st.sampled_from([20, 60, 400]))
def test_python(config, width):
    result = migrated("c.py", f"config = {pprint.pformat(config, width=width, sort_dicts=False)}\n")

    assert (result and ast.literal_eval(ast.parse(result).body[0].value)) == expected(config)


overrides = st.one_of(
    st.just("trainer.nnodes=1"),
    modes.map(f"{ACTOR}.router_replay.mode={{}}".format),
    modes.map("actor_rollout_ref.ref.router_replay.mode={}".format),
)
holders = st.sampled_from(
    [
        ("{name}=({words})", " ", '"${{{name}[@]}}"'),
        ("{name}=(\n  {words}  # why\n)", "\n  ", '"${{{name}[@]}}"'),
        ('{name}=()\nif [ "$1" ]; then {name}+=({words}); fi', " ", '"${{{name}[@]}}"'),
        ('{name}="a=1 \\\n  {words}"', " \\\n  ", "${name}"),
        ("{name}='{words}'", "\n", "${name}"),
        ("", " \\\n  ", "{words}"),
    ]
)


@st.composite
def scripts(draw):
    engine, lines, arguments = draw(st.sampled_from(["megatron", "veomni"])), [], []
    for name in "ABC"[: draw(st.integers(1, 3))]:
        assignment, gap, use = draw(holders)
        words = gap.join(draw(st.lists(overrides, min_size=1, max_size=3)))
        lines.append(assignment.format(name=name, words=words))
        arguments.append(use.format(name=name, words=words))
    arguments.insert(draw(st.integers(0, len(arguments))), f"model_engine={engine}")
    return engine, "\n".join([*lines, " ".join(["train", *arguments]), "echo done", ""])


def arguments_of(script, flag):
    harness = f"train() {{ printf '%s\\n' \"$@\"; }}\n{script}"
    run = subprocess.run(["bash", "-ec", harness, "_", flag], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    return run.stdout.splitlines()


def last_mode(arguments, key):
    values = [word.partition("=")[2] for word in arguments if word.startswith(f"{key}.mode=")]
    return values[-1] if values else "disabled"


@seeded
@given(scripts())
def test_shell(drawn):
    engine, script = drawn

    result = migrated("run.sh", script)

    assert result is not None
    for flag in ("", "on"):
        before, after = arguments_of(script, flag), arguments_of(result, flag)
        new_key = f"{ACTOR}.{engine}.router_replay"
        assert last_mode(after, new_key) == last_mode(before, f"{ACTOR}.router_replay")
        others = [word for word in before if "router_replay" not in word]
        assert [word for word in after if not word.startswith(new_key)] == others
