"""Which algorithm a run uses: the one that its checkpoint, its config or its command names."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.checkpoint import CheckpointError, checkpoint_algorithm, why_it_cannot_load
from unilab.training import run_folder
from unilab.training.config.merge import value_at
from unilab.training.config.sources import Source, key_of, parse_overrides


def choose_algorithm(
    algo: str | None,
    given: list[Source],
    words: Sequence[str],
    checkpoint: Path | None,
    state: Mapping[str, Any] | None,
) -> str:
    typed = parse_overrides([word for word in words if key_of(word) == "algo.algo"])
    layers = [*(source.settings for source in given), typed]
    named = [algo, *(value_at(layer, "algo.algo") for layer in layers)]
    names = sorted({str(name).lower() for name in named if name})
    if checkpoint and state is not None:
        algo = _algorithm_of(state, checkpoint)
        if others := set(names) - {algo}:
            raise CheckpointError(f"{checkpoint} was trained with {algo}, not {others.pop()}")
        return algo
    if len(names) > 1:
        raise SettingError(f"the command and its config name two algorithms: {' and '.join(names)}")
    if not names:
        raise SettingError("say which algorithm to use, as in --algo sac")
    return names[0]


def _algorithm_of(state: Mapping[str, Any], checkpoint: Path) -> str:
    # Networks of a project's own may well be compiled, and only its record can name them.
    has_record = bool(run_folder.record_of(checkpoint))
    if obstacle := why_it_cannot_load(state, has_own_networks=has_record):
        raise CheckpointError(f"{checkpoint} does not load, as {obstacle}")
    if not (algo := checkpoint_algorithm(state)):
        raise CheckpointError(
            f"{checkpoint} is not a checkpoint of PPO, APPO, SAC, FlashSAC or GRPO"
        )
    return algo.replace("_", "")
