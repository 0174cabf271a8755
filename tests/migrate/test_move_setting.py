"""Random YAML documents, moved by a rule file and checked against what a loader makes of them."""

import random

import pytest
import yaml
from omegaconf import OmegaConf

from tests.migrate.support import migrate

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
