"""Which algorithm a run uses: the one that its checkpoint, its config or its command names."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.checkpoint import CheckpointError, checkpoint_algorithm, why_it_cannot_load
from unilab.training import run_folder
from unilab.training.config.merge import Config, value_at
from unilab.training.config.sources import Source, key_of, parse_overrides

_OWN_CODE = ("algo.runtime_resolver", "algo.actor.class_name")


def choose_algorithm(
    algo: str | None,
    given: list[Source],
    words: Sequence[str],
    checkpoint: Path | None,
    state: Mapping[str, Any] | None,
) -> str:
    layers = [*(source.settings for source in given), _typed(words, "algo.algo")]
    named = [algo, *(value_at(layer, "algo.algo") for layer in layers)]
    names = sorted({str(name).lower() for name in named if name})
    if checkpoint and state is not None:
        algo = _algorithm_of(state, checkpoint, _names_own_code(given, words))
        if others := set(names) - {algo}:
            raise CheckpointError(f"{checkpoint} was trained with {algo}, not {others.pop()}")
        return algo
    if len(names) > 1:
        raise SettingError(f"the command and its config name two algorithms: {' and '.join(names)}")
    if not names:
        raise SettingError("say which algorithm to use, as in --algo sac")
    return names[0]


def _names_own_code(given: list[Source], words: Sequence[str]) -> bool:
    layers = [*(source.settings for source in given), _typed(words, *_OWN_CODE)]
    names = (value_at(layer, key) for layer in layers for key in _OWN_CODE)
    return any(name and not re.fullmatch(r"\w+|rsl_rl\..*", str(name)) for name in names)


def _typed(words: Sequence[str], *keys: str) -> Config:
    return parse_overrides([word for word in words if key_of(word) in keys])


def _algorithm_of(state: Mapping[str, Any], checkpoint: Path, names_own_code: bool) -> str:
    # Networks of a project's own may have any weights, and only settings can name their classes.
    may_be_own = names_own_code or bool(run_folder.record_of(checkpoint))
    if obstacle := why_it_cannot_load(state, has_own_networks=may_be_own):
        raise CheckpointError(f"{checkpoint} does not load, as {obstacle}")
    if not (algo := checkpoint_algorithm(state)):
        raise CheckpointError(
            f"{checkpoint} is not a checkpoint of PPO, APPO, SAC, FlashSAC or GRPO"
        )
    return algo.replace("_", "")
