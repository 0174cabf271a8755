"""Values that have the right type, and still cannot train."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from unilab.rl.contracts.errors import SettingError
from unilab.rl.logging.base import LOG_BACKENDS
from unilab.rl.runtime.settings import TRANSPORTS

#: In rsl-rl's `hidden_dims`, a layer as wide as the network's input.
INPUT_WIDTH = -1


def _one_of(*choices: str) -> tuple[str, Callable[[Any], bool]]:
    return f"one of {', '.join(choices)}", choices.__contains__


# What a value must be, how to tell, and the last part of each key that this holds for.
_RULES: list[tuple[str, Callable[[Any], bool], str]] = [
    (
        "above zero",
        lambda value: value > 0,
        """num_envs max_iterations num_steps_per_env steps_per_env num_learning_epochs
        num_mini_batches init_std clip_param learning_rate target_update_freq
        batch_size replay_buffer_n updates_per_step policy_frequency target_frequency alpha_init
        num_q_networks temp_initial_value temp_target_sigma learning_rate_peak normalized_g_max
        actor_noise_zeta_max world_size stall_timeout_s log_interval replay_queue_size
        env_steps_per_sync desired_kl buffer_size replay_num_buckets max_env_steps max_seconds
        eval_interval eval_episodes""",
    ),
    (
        "zero or more",
        lambda value: value >= 0,
        """seed save_interval learning_starts actor_lr critic_lr alpha_lr weight_decay max_grad_norm
        actor_num_blocks critic_num_blocks learning_rate_init learning_rate_end collectors
        save_interval_s saved_replay_mb""",
    ),
    ("above zero, or -1 for the input's width", lambda n: n > 0 or n == INPUT_WIDTH, "hidden_dims"),
    ("from 0 to 1", lambda value: 0 <= value <= 1, "gamma lam tau"),
    ("at least 2", lambda value: value >= 2, "num_atoms"),
    ("at least 4", lambda value: value >= 4, "actor_hidden_dim critic_hidden_dim"),
    (*_one_of("fixed", "adaptive"), "schedule"),
    (*_one_of("decoupled", "impact"), "objective"),
    (*_one_of("adam", "adamw", "sgd", "rmsprop"), "optimizer"),
    (*_one_of("scalar", "log"), "std_type"),
    (*_one_of("default", "lite", "max-autotune-no-cudagraphs"), "torch_compile_mode"),
    (*_one_of(*TRANSPORTS), "transport"),
    (*_one_of(*LOG_BACKENDS), "logger"),
    (*_one_of("online", "offline", "disabled", "shared"), "wandb_mode"),
]
_RULE_OF_NAME = {name: (text, test) for text, test, names in _RULES for name in names.split()}

_RANGES = (("v_min", "v_max"), ("log_std_min", "log_std_max"), ("critic_min_v", "critic_max_v"))


def check_value(key: str, value: Any) -> None:
    """Refuse one setting that is out of range."""
    wanted, is_valid = _RULE_OF_NAME.get(key.rpartition(".")[2], ("", lambda _: True))
    if value == [] and key.endswith("hidden_dims"):
        raise SettingError(f"{key} needs at least one layer")
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, float) and not math.isfinite(item):
            raise SettingError(f"{key} must be finite, not {item}")
        if item is not None and ((wanted and isinstance(item, list | dict)) or not is_valid(item)):
            raise SettingError(f"{key} must be {wanted}, not {item}")


def check_combinations(cfg: Mapping[str, Any]) -> None:
    """Refuse settings that contradict one another."""
    algo = cfg["algo"]
    params = algo.get("algo_params", {})
    for low, high in _RANGES:
        if low in params and params[low] >= params[high]:
            raise SettingError(f"algo.algo_params.{low} must be below {high}")
    if "algorithm" in algo:
        rows = algo["num_envs"] * (algo.get("num_steps_per_env") or algo["steps_per_env"])
        if rows < 2 * algo["algorithm"]["num_mini_batches"]:
            raise SettingError(
                f"a rollout of {rows} steps is too small for "
                f"algo.algorithm.num_mini_batches={algo['algorithm']['num_mini_batches']}"
            )
