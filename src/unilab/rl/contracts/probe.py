"""Learn an env's dimensions before the real one is built in a worker."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from unilab.rl.contracts.env import EnvFactory
from unilab.rl.contracts.errors import EnvContractError
from unilab.rl.contracts.observations import get_obs_dims

# Where a checkpoint holds the result of `describe_env`.
ENV_KEY = "unilab_env"
# Where a checkpoint or a replay file says which env it is of, if a resume has changed that.
ENV_TAG_KEY = "unilab_env_tag"


@dataclass(frozen=True)
class EnvContractProbe:
    """The sizes that networks and buffers are built from, and where the env lives."""

    obs_dim: int
    action_dim: int
    critic_obs_dim: int
    device: str = "cpu"
    description: dict[str, Any] | None = field(default=None, compare=False)


def get_action_dim(env: Any) -> int:
    """The width of one env's action."""
    shape = env.action_space.shape
    if shape is None or len(shape) != 1:
        raise EnvContractError(
            f"actions must be one flat, continuous vector, but action_space.shape is {shape}"
        )
    return int(shape[0])


def describe_env(env: Any) -> dict[str, Any]:
    """What a policy needs to know of its env in order to act without it, as plain data."""
    widths, state = env.obs_groups_spec, getattr(env, "state", None)
    # PPO joins groups in the order that the env hands them over.
    names = [name for name in (*(state.obs if state else ()), *widths) if name in widths]
    return {
        "groups": {str(name): int(widths[name]) for name in names},
        "action_dim": get_action_dim(env),
        "gymnasium": env.describe_spaces() if hasattr(env, "describe_spaces") else None,
    }


def probe_env_contract(
    env_factory: EnvFactory, env_cfg_override: Mapping[str, Any] | None = None
) -> EnvContractProbe:
    """Build a single env, measure it and close it."""
    with closing(env_factory(1, env_cfg_override)) as env:
        obs_dim, critic_obs_dim = get_obs_dims(env.obs_groups_spec)
        if not obs_dim:
            raise EnvContractError(
                f"the env's obs_groups_spec needs an 'obs' group, and is {env.obs_groups_spec}"
            )
        device = str(getattr(env, "device", "cpu"))
        sizes = int(obs_dim), get_action_dim(env), int(critic_obs_dim)
        return EnvContractProbe(*sizes, device, describe_env(env))


def get_env_dims(
    env_factory: EnvFactory, env_cfg_override: Mapping[str, Any] | None = None
) -> tuple[int, int, int]:
    """The widths of the actor's input, the action and the critic's input."""
    probe = probe_env_contract(env_factory, env_cfg_override)
    return probe.obs_dim, probe.action_dim, probe.critic_obs_dim
