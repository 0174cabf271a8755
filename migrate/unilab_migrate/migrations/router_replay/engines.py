"""Which engine a config selects."""

import re
from collections.abc import Iterator

from unilab_migrate.analysis.config.settings import BASE_CONFIG, Config, Neighbours

#: Those that have router replay.
ENGINES = ("megatron", "veomni", "torch")
AT_RUN_TIME = "?"
#: The key of a setting that gives the engine when nothing else does.
DEFAULT_ENGINE = "--default-engine"
_ALIASES = {"dp": "fsdp", "fsdp2": "fsdp", "fsdp_config": "fsdp"}
BLOCKS = (*ENGINES, "fsdp_config", "torchtitan", "mindspeed")
_Clues = list[tuple[str, bool | None]]


def engine_in_name(config_name: str) -> str | None:
    """The engine of `ppo_megatron_trainer.yaml`, `veomni_actor` and their like."""
    words = re.split(r"[\W_]+", config_name.rpartition("/")[2])
    engines = {"megatron", "veomni", "torchtitan", "mindspeed", "fsdp", "dp"}.intersection(words)
    return engines.pop() if len(engines) == 1 and {"trainer", "actor"} & set(words) else None


def names_an_engine(config: Config) -> bool:
    return selected_engine([(setting, True) for setting in config], "") is not None


def selected_engine(neighbours: Neighbours, scope: str) -> str | None:
    """The engine's name, `AT_RUN_TIME`, or None when the config does not say."""
    possible: set[str] = set()
    for clues in _clues_by_rank(neighbours, scope):
        for engine, is_sure in reversed(clues):
            possible.add(_ALIASES.get(engine, engine))
            if is_sure:
                return possible.pop() if len(possible) == 1 else AT_RUN_TIME
    return AT_RUN_TIME if possible else None


def outranks_strategy(neighbours: Neighbours, scope: str) -> bool:
    """Whether `model_engine` or a config's name settles the engine, whatever the strategy is."""
    by_engine, by_name, *_ = _clues_by_rank(neighbours, scope)
    return any(is_sure for _, is_sure in (*by_engine, *by_name))


def _clues_by_rank(neighbours: Neighbours, scope: str) -> Iterator[_Clues]:
    def values_of(*keys: str) -> _Clues:
        return [(s.value or AT_RUN_TIME, sure) for s, sure in neighbours if s.key in keys]

    yield values_of("model_engine", f"{scope}model_engine")
    named = [(engine_in_name(n) or n, sure) for n, sure in values_of(BASE_CONFIG)]
    yield [clue for clue in named if clue[0] in (AT_RUN_TIME, "fsdp", "dp", *BLOCKS)]
    yield values_of(f"{scope}actor.strategy")
    siblings = [
        (block, sure)
        for setting, sure in neighbours
        for block in BLOCKS
        if f"{setting.key}.".startswith(f"{scope}actor.{block}.") and not setting.is_removal
    ]
    # Among siblings the last does not win: they must all agree.
    yield sorted(siblings, key=lambda clue: not clue[1])[:1] + [(b, None) for b, _ in siblings]
    yield values_of(DEFAULT_ENGINE)
