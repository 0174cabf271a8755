"""SAC's learner and runner, from a config."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from unilab.rl.algos.sac.learner import SACLearner
from unilab.rl.contracts.env import EnvFactory
from unilab.rl.runtime.offpolicy.builder import OffPolicyConfig, build_runner
from unilab.rl.runtime.offpolicy.double_buffer_runner import DoubleBufferOffPolicyRunner


def build_learner(cfg: Any, obs_dim: int, critic_obs_dim: int, action_dim: int, device: str) -> Any:
    """The learner alone, to load a checkpoint into."""
    dims = (obs_dim, critic_obs_dim, action_dim)
    return OffPolicyConfig(cfg).build_learner(SACLearner, *dims, device)


def build_double_buffer_runner(
    cfg: Any,
    *,
    env_factory: EnvFactory,
    env_cfg_override: Mapping[str, Any] | None = None,
    device: str | None = None,
    **options: Any,
) -> DoubleBufferOffPolicyRunner:
    """`options` are the runner's, such as `nan_guard_cfg`, `torch_thread_runtime` or `dp_sync`."""
    return build_runner(
        OffPolicyConfig(cfg),
        "sac",
        SACLearner,
        env_factory=env_factory,
        env_cfg_override=env_cfg_override,
        device=device,
        **options,
    )
