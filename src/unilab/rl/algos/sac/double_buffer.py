"""SAC's learner and runner, from a config."""

from typing import Any

from unilab.rl.algos.sac.learner import SACLearner
from unilab.rl.runtime.offpolicy.builder import OffPolicyConfig, build_runner
from unilab.rl.runtime.offpolicy.double_buffer_runner import DoubleBufferOffPolicyRunner


def build_learner(cfg: Any, obs_dim: int, critic_obs_dim: int, action_dim: int, device: str) -> Any:
    """The learner alone, to load a checkpoint into."""
    dims = (obs_dim, critic_obs_dim, action_dim)
    return OffPolicyConfig(cfg).build_learner(SACLearner, *dims, device)


def build_double_buffer_runner(cfg: Any, **options: Any) -> DoubleBufferOffPolicyRunner:
    """`options` are `env_factory`, `env_cfg_override`, `device` and the runner's other keywords."""
    return build_runner(OffPolicyConfig(cfg), "sac", SACLearner, **options)
