"""Budgets in env steps and in seconds, and the count of iterations that they imply."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from unilab.rl.contracts.errors import SettingError
from unilab.rl.logging.progress import NO_LIMIT
from unilab.training.config.merge import Config, value_at
from unilab.training.run_folder import iterations_done

_BUDGETS = ("training.max_env_steps", "training.max_seconds")


def without_unset_limit(layers: Sequence[Config]) -> list[Config]:
    """A null `algo.max_iterations` sets no count, and takes back those of earlier layers."""
    kept, is_unset = [], False
    for layer in reversed(layers):
        if isinstance(algo := layer.get("algo"), dict) and "max_iterations" in algo:
            is_unset = is_unset or algo["max_iterations"] is None
            if is_unset:
                layer = layer | {"algo": {k: v for k, v in algo.items() if k != "max_iterations"}}
        kept.append(layer)
    return kept[::-1]


def lift_iteration_limit(cfg: Config, layers: Sequence[Config], state: Mapping[str, Any]) -> bool:
    """Whether a budget replaced the `algo.max_iterations` of an earlier layer or the defaults."""
    for layer in reversed(layers):
        if value_at(layer, "algo.max_iterations") is not None:
            break
        if any(value_at(layer, key) and value_at(cfg, key) for key in _BUDGETS):
            cfg["algo"]["max_iterations"] = _iterations_for(cfg, state)
            return True
    return False


def refuse_spent_budget(cfg: Config, state: Mapping[str, Any]) -> None:
    budget, spent = cfg["training"].get("max_env_steps"), state.get("total_env_steps", 0)
    if budget and spent >= budget:
        raise SettingError(
            f"the run has taken {spent} env steps, and training.max_env_steps is {budget}: "
            "raise it to go on"
        )


def _iterations_for(cfg: Config, state: Mapping[str, Any]) -> int:
    """Enough to spend the budget. The run ends as soon as it has."""
    algo, training = cfg["algo"], cfg["training"]
    done = iterations_done(state)
    if not training["max_env_steps"] or (state and not done):
        return NO_LIMIT
    rollout = algo.get("num_steps_per_env") or algo.get("steps_per_env")
    each = (rollout or training["env_steps_per_sync"]) * algo["num_envs"] * training["world_size"]
    left = max(training["max_env_steps"] - state.get("total_env_steps", 0), 0)
    # An off-policy run's first iteration may only look at the envs.
    return done + math.ceil(left / each) + (not rollout)
