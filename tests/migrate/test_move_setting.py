"""Random YAML documents, moved by a rule file and checked against what a loader makes of them."""

import random

import pytest
import yaml
from omegaconf import OmegaConf

from tests.migrate.support import migrate, migrate_by

MOVES = {
    "trainer.lr": "trainer.optim.lr",
    "trainer.wd": "trainer.optim.decay",
    "trainer.net": "trainer.backbone",
    "gpu.count": "trainer.devices",
    "log.sink.every": "log.interval",
}
DROPPED = "gpu.fast"
RULES = (
    'name = "lib"\n'
    + "".join(f'[[move_setting]]\nold = "{old}"\nnew = "{new}"\n' for old, new in MOVES.items())
    + f'[[drop_setting]]\nname = "{DROPPED}"\n'
)
KEYS = [
    *("trainer.lr", "trainer.wd", "trainer.net.depth", "trainer.net.width", "trainer.epochs"),
    *("trainer.optim.name", "gpu.count", "gpu.kind", DROPPED, "log.sink.every", "log.dir", "seed"),
]


def new_key(key):
    old = next((old for old in MOVES if f"{key}.".startswith(f"{old}.")), "")
    return MOVES[old] + key[len(old) :] if old else key


def flat(config, above=""):
    pairs = ((f"{above}{name}", value) for name, value in config.items())
    return {
        key: leaf
        for path, value in pairs
        for key, leaf in (
            flat(value, f"{path}.") if isinstance(value, dict) else {path: value}
        ).items()
    }


def random_document(rng):
    keys, config = rng.sample(KEYS, rng.randint(1, len(KEYS))), OmegaConf.create()
    for at, key in enumerate(keys):
        read = rng.choice([earlier for earlier in keys[:at] if earlier != DROPPED] or [None])
        reads = [f"${{{read}}}", f"${{{'.' * (key.count('.') + 1)}{read}}}"] if read else []
        OmegaConf.update(config, key, rng.choice([at, at, f"v{at}", [at, 1], "a\nb\n", *reads]))
    text = yaml.safe_dump(
        OmegaConf.to_container(config),
        default_flow_style=rng.choice([False, False, None, True]),
        indent=rng.choice([2, 4]),
        sort_keys=False,
    )
    return text.rstrip("\n") if rng.random() < 0.2 else text


def resolved(text):
    return flat(OmegaConf.to_container(OmegaConf.create(text), resolve=True))


@pytest.mark.parametrize("seed", range(3))
def test_a_config_resolves_to_the_same_values_under_the_new_keys(seed, tmp_path):
    rng = random.Random(seed)
    files = {f"c{number}.yaml": random_document(rng) for number in range(60)}
    (tmp_path / "lib.toml").write_text(RULES)
    outcome = migrate(tmp_path / "conf", files, "--rules", tmp_path / "lib.toml")

    assert not outcome.messages("error")
    reported = {finding["path"] for finding in outcome.findings if finding["kind"] == "manual"}
    assert len(reported) < len(files) / 3
    for name in files.keys() - reported:
        wanted = {new_key(k): value for k, value in resolved(files[name]).items() if k != DROPPED}
        assert resolved(outcome.files[name]) == wanted, f"{files[name]}\n{outcome.files[name]}"


def moved(tmp_path, files):
    """The files after a run, and the places that it leaves to a person."""
    outcome = migrate_by(RULES, tmp_path, files)
    assert not outcome.messages("error")
    manual = (finding for finding in outcome.findings if finding["kind"] == "manual")
    return outcome.files, {f"{finding['path']}:{finding['line']}" for finding in manual}


MAIN = "import hydra\n@hydra.main()\ndef main(cfg):\n"
LEFT_TO_A_PERSON = {
    "a block scalar that keeps its blank lines": (
        "a.yaml:4",
        "trainer:\n  optim:\n    name: a\n  lr: |+\n    a\n\n  epochs: 1\n",
    ),
    "a line of spaces in a block scalar": ("a.yaml:2", "trainer:\n  lr: |\n    a\n      \n    b\n"),
    "a tag on the block that is emptied": ("a.yaml:2", "gpu: !Device\n  count: 2\n"),
    "a value that braces cannot hold": ("a.yaml:3", "trainer:\n  optim: {name: a}\n  lr: ???\n"),
    "an interpolation with brackets": ("a.yaml:1", "rate: ${trainer[lr]}\n"),
    "a config group at the old key": ("a.yaml:2", "defaults:\n  - trainer/net: resnet\n"),
    "a config group mounted there": ("a.yaml:2", "defaults:\n  - nets@trainer.net: resnet\n"),
    "the choice of such a group": ("a.sh:1", "python t.py trainer/net=resnet\n"),
    "a list with spaces": ("a.sh:1", 'python t.py "gpu.fast=[1, -2]"\n'),
    "a value of two words": ("a.py:1", 'run(["seed=1", "gpu.fast=very much"])\n'),
    "a field of format": ("a.py:1", 'run("python t.py gpu.fast={} seed={}".format(1, 2))\n'),
    "a field of %": ("a.py:1", 'run("python t.py gpu.fast=%s seed=%d" % (1, 2))\n'),
    "a list of runs": ("a.py:1", 'runs = ["gpu.fast=1", "seed=2"]\n[go(run) for run in runs]\n'),
    "a file that is mounted there": ("a.yaml:1", "# @package trainer.net\nwidth: 1\n"),
    "a file that is named as the section": ("trainer.yaml:1", "lr: 1\n"),
    "a block that the section takes": ("a.yaml:2", "a:\n  lr: 1\nb: {lr: 2}\ntrainer: ${a}\n"),
    "a copy of the section": ("a.yaml:2", "teacher: ${trainer}\nrate: ${teacher.lr}\n"),
    "a class of a section further down": ("a.py:1", "SinkConfig(every=2)\nLogConfig(every=2)\n"),
    "a quoted dict": ("a.sh:1", "python t.py trainer='{lr:1}'\n"),
    "a brace expansion": ("a.sh:1", "python t.py trainer.{lr,wd}=1\n"),
    "a loop over keys": ("a.sh:1", "for key in lr wd; do\n  python t.py trainer.$key=1\ndone\n"),
    "a variable named as its section": ("a.py:5", f"{MAIN}    gpu = cfg.gpu\n    f(gpu.count)\n"),
    "a keyword of update": ("a.py:4", f"{MAIN}    cfg.trainer.update(epochs=1, lr=2)\n"),
    "a structured config": (
        "a.py:2",
        "class TrainerCfg:\n    lr: float\nclass Other:\n    lr: int\n",
    ),
    "a TOML table": ("a.toml:3", "[trainer]\nepochs = 1\nlr = 1\n[other]\nlr = 2\n"),
    "an INI section": ("a.ini:4", "[other]\nlr = 2\n[trainer]\nlr = 1\n"),
    "a JSON object": ("a.json:3", '{"trainer": {\n\t"a": {"b": {"lr": 2}},\n"lr": 1},\n"lr": 3}\n'),
}


@pytest.mark.parametrize(("place", "text"), LEFT_TO_A_PERSON.values(), ids=LEFT_TO_A_PERSON)
def test_a_setting_with_no_safe_edit_is_reported(place, text, tmp_path):
    files = {place.partition(":")[0]: text, "run.sh": "python t.py trainer.optim.lr=1\n"}
    assert moved(tmp_path, files) == (files, {place})


@pytest.mark.parametrize(
    ("defaults", "group", "after", "reported"),
    [
        ("- recipe@trainer: base", "recipe", "optim:\n  lr: 1\n", set()),
        ("[recipe/base@_global_.trainer]", "recipe", "optim:\n  lr: 1\n", set()),
        ("  # A - B\r\n  - recipe@trainer: base\r", "recipe", "optim:\n  lr: 1\n", set()),
        (f"  {'#' * 80}\n  run: recipe@trainer", "recipe", "lr: 1\n", set()),
        ("- recipe: base  # or, recipe@trainer", "recipe", "lr: 1\n", set()),
        ("- trainer@teacher: base", "trainer", "lr: 1\n", set()),
        ("- trainer: base\n- trainer@teacher: base", "trainer", "lr: 1\n", {"trainer/base.yaml:1"}),
    ],
)
def test_a_group_is_read_where_defaults_mount_it(defaults, group, after, reported, tmp_path):
    gap = " " if defaults.startswith("[") else "\n"
    files = {"main.yaml": f"defaults:{gap}{defaults}\n", f"{group}/base.yaml": "lr: 1\n"}
    assert moved(tmp_path, files) == (files | {f"{group}/base.yaml": after}, reported)


def test_what_a_mounted_config_includes_is_read_there_too(tmp_path):
    files = {
        "presets/base.yaml": "lr: 1\n",
        "presets/fast.yaml": "defaults: [base]\n",
        "train.yaml": "defaults:\n  - presets/fast@trainer\n",
    }
    assert moved(tmp_path, files) == (files, {"presets/base.yaml:1"})


LOOKUPS = {
    "data": ["cfg.data.workers", "cfg['data']", "self.config.get('data')", "{'data.size': 1}"],
    "model.optim.lr": ["cfg.optim.lr", "self.config.optim.get('lr', 1)", "optim_cfg['lr']"],
}
OTHERS = {
    "data": ["tensor.data", "row['data']", "cfg.model.data", "data.size"],
    "model.optim.lr": ["cfg.critic.optim.lr", "cfg.lr", "torch.optim.lr", "other_cfg.lr"],
}


@pytest.mark.parametrize("old", LOOKUPS)
def test_a_lookup_that_may_be_of_the_setting_is_reported(old, tmp_path):
    rules = f'name = "lib"\nmove_setting = [{{ old = "{old}", new = "moved.away" }}]\n'
    files = {"a.py": "\n".join([*LOOKUPS[old], *OTHERS[old], ""])}

    outcome = migrate_by(rules, tmp_path, files)

    assert outcome.files == files
    assert [f["line"] for f in outcome.findings] == list(range(1, len(LOOKUPS[old]) + 1))
