"""What a checkpoint settles for a run that goes on from it."""

import math
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from unilab.rl.contracts.errors import SettingError
from unilab.training import run_folder
from unilab.training.config.architecture import (
    observation_groups,
    rates_from_optimizers,
    recurrent_models,
    settings_from_weights,
)
from unilab.training.config.limits import INPUT_WIDTH
from unilab.training.config.merge import Config, leaves, merged, value_at
from unilab.training.config.record import literal
from unilab.training.config.sources import Source

# Weights were trained under the first kind. The second only gives a run its starting values.
_SHAPES_THE_MODEL = (
    r"algo\.(actor|critic)\.(hidden_dims|activation|obs_normalization|rnn_\w+|.*\.std_type)"
    r"|algo\.((actor|critic)_hidden_dim|num_atoms|use_layer_norm|scale_rewards)"
    r"|algo\.(critic_)?obs_normalization"
    r"|algo\.algorithm\.optimizer"
    r"|algo\.algo_params\.(v_min|v_max|critic_m(in|ax)_v|num_q_networks|use_tanh|log_std_m(in|ax)"
    r"|\w+_num_blocks|actor_noise_zeta_\w+|normalize_reward|normalized_g_max)"
)
_STARTING_VALUES = r".*\.(init_std|alpha_init|temp_initial_value)"


def settings_before(algo: str, state: Config, resumed: Source | None) -> list[Config]:
    """The layers that a checkpoint was trained with: what it shows, then its record, if any."""
    shown = _settings_in_checkpoint(algo, state, is_alone=not resumed)
    if not resumed:
        return [shown]
    _refuse_another_runs_record([shown, resumed.settings], resumed.record)
    return [shown, resumed.settings]


def changed_settings(before: Sequence[Config], cfg: Config, checkpoint: Path) -> frozenset[str]:
    """The keys of `algo:` that differ from the layers `before`. Refuses those that cannot."""
    old = {k: v for layer in before for k, v in leaves(layer) if k.startswith("algo.")}
    changed = [key for key, value in old.items() if not _same(value, value_at(cfg, key))]
    for key in changed:
        if re.fullmatch(_SHAPES_THE_MODEL, key):
            why = "its weights fit no other"
        elif re.fullmatch(_STARTING_VALUES, key):
            why = "it holds what has been learned from there"
        else:
            continue
        raise SettingError(
            f"{key} cannot become {value_at(cfg, key)}: {checkpoint} was trained with "
            f"{old[key]}, and {why}. Leave the setting out, or start a new run"
        )
    return frozenset(changed)


def _same(old: Any, new: Any) -> bool:
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=1e-6)  # Some are read from float32 weights.
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        # Only loading the weights can tell whether the input has that width.
        return all(a == b or INPUT_WIDTH in (a, b) for a, b in zip(old, new, strict=True))
    return old == new or new is None


def _settings_in_checkpoint(algo: str, state: Config, *, is_alone: bool) -> Config:
    settings: Config = {"algo": {}}
    # Networks of the user's own give nothing away: only their config can describe them.
    with suppress(LookupError, TypeError, AttributeError):
        settings = literal(settings_from_weights(algo, state))
    if is_alone:
        with suppress(LookupError, TypeError, ValueError):
            settings = merged([settings, rates_from_optimizers(algo, state)])
        with suppress(LookupError, TypeError, ValueError, AttributeError):
            settings = merged([settings, recurrent_models(state)])
        with suppress(LookupError, TypeError):
            settings = merged([settings, literal(observation_groups(state))])
        from unilab.rl.runtime.seed import seed_of  # Not sooner, as it imports torch.

        if (seed := seed_of(state)) is not None:
            settings["algo"]["seed"] = seed
    return settings


def _refuse_another_runs_record(before: list[Config], record: Path | None) -> None:
    """Any other mismatch shows when the weights are loaded."""
    in_checkpoint, recorded = (value_at(before[at], "algo.actor.activation") for at in (0, -1))
    if in_checkpoint and recorded and in_checkpoint != recorded:
        raise SettingError(
            f"{record} is of another run: it says {recorded}, and the checkpoint {in_checkpoint}"
        )


def without_a_record(algo: str, checkpoint: Path, layers: list[Config]) -> Config:
    lacks = f"{checkpoint} has no {run_folder.CONFIG_FILE} beside it that holds its settings"
    settings: Config = {}
    if algo in ("ppo", "appo"):
        if not (activation := value_at(merged(layers), "algo.actor.activation")):
            raise SettingError(
                f"{lacks}, and its weights do not show their activation. Name it, as in "
                "algo.actor.activation=elu, which is what rsl-rl and the stock configs use"
            )
        settings = {"algo": {"critic": {"activation": activation}}}
    warnings.warn(
        f"{lacks}. The networks' sizes come from its weights. Settings that you do not give, such "
        "as the discount, take this command's defaults: add defaults_from=unilab-rl for a script's",
        stacklevel=3,
    )
    return settings
