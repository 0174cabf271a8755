"""What a checkpoint settles for a run that goes on from it."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unilab.rl.contracts.errors import SettingError
from unilab.training.config.merge import Config, leaves, merged, value_at

# Weights were trained under the first kind. The second only gives a run its starting values.
_SHAPES_THE_MODEL = (
    r"algo\.(actor|critic)\.(hidden_dims|activation|obs_normalization|rnn_\w+|.*\.std_type)"
    r"|algo\.((actor|critic)_hidden_dim|num_atoms|use_layer_norm|scale_rewards|obs_normalization)"
    r"|algo\.algorithm\.optimizer"
    r"|algo\.algo_params\.(v_min|v_max|critic_m(in|ax)_v|num_q_networks|use_tanh|log_std_m(in|ax)"
    r"|\w+_num_blocks|actor_noise_zeta_\w+|normalize_reward|normalized_g_max)"
)
_THE_ENV = ("env", "reward", "training.task_name", "training.sim_backend")
_STARTING_VALUES = r".*\.(init_std|alpha_init|temp_initial_value)"


def changed_settings(
    before: Sequence[Config], written: Config, cfg: Config, checkpoint: Path
) -> frozenset[str]:
    """The keys of `algo:` that differ from the layers `before`. Refuses those that cannot.

    Those layers are what the checkpoint shows, and then its record, if it has one.
    `env` is among them if the env, or a setting of it, is another.
    """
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
    was = merged(before)
    if value_at(was, "training.task_name") and any(
        (value_at(was, key) or None) != (value_at(written, key) or None) for key in _THE_ENV
    ):
        changed.append("env")
    return frozenset(changed)


def _same(old: Any, new: Any) -> bool:
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=1e-6)  # Some are read from float32 weights.
    return old == new or new is None
