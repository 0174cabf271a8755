"""What a vectorised env must offer to be trained on.

An env resets finished rows within the step that finishes them. That step's `obs` holds the first
observation of the next episode, and its `final_observation` the last one of the old episode.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

if TYPE_CHECKING:
    from torch import Tensor, device

# The key in `info` of the rewards to sum into a reported return, where a wrapper changes them.
REPORTED_REWARD = "reported_reward"
# The same for the rows whose reported episode ends, where a wrapper splits one into several.
REPORTED_DONE = "reported_done"


@runtime_checkable
class EnvStateProtocol(Protocol):
    """The result of one step. Every tensor has one row per env."""

    obs: dict[str, Tensor]
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    info: dict[str, Any]
    final_observation: dict[str, Tensor] | None


@runtime_checkable
class EnvPlayCapabilitiesProtocol(Protocol):
    """Whether a dumped physics state can be played back."""

    supports_physics_state_playback: bool


@runtime_checkable
class EnvProtocol(Protocol):
    """A batch of envs that step together."""

    @property
    def num_envs(self) -> int: ...

    @property
    def device(self) -> device:
        """Where the env keeps its tensors and wants its actions."""

    @property
    def obs_groups_spec(self) -> dict[str, int]:
        """The width of each group: `obs` feeds the actor, an optional `critic` the critic."""

    @property
    def observation_space(self) -> Any: ...

    @property
    def action_space(self) -> Any:
        """Anything whose `shape` is `(action_dim,)`."""

    @property
    def state(self) -> EnvStateProtocol | None:
        """The latest state, or None until `init_state` has run."""

    @property
    def cfg(self) -> Any:
        """Anything with `max_episode_seconds` and `ctrl_dt`."""

    @property
    def play_capabilities(self) -> EnvPlayCapabilitiesProtocol: ...

    def init_state(self) -> EnvStateProtocol: ...

    def step(self, actions: Tensor) -> EnvStateProtocol: ...

    def reset(self, env_indices: Tensor | None) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Restart the given rows, or all of them, and return their observations and an info."""

    def set_nan_guard(self, guard: Any) -> None: ...

    def close(self) -> None: ...


# Called as `factory(num_envs, overrides)`. Workers receive it by pickle, so it cannot be a lambda.
EnvFactory = Callable[[int, Mapping[str, Any] | None], EnvProtocol]


@runtime_checkable
class EnvAlgoCapabilitiesProtocol(Protocol):
    """Optional facts about an env that an algorithm may use. None means unknown."""

    @property
    def action_low(self) -> Tensor | None: ...

    @property
    def action_high(self) -> Tensor | None: ...

    @property
    def joint_names(self) -> tuple[str, ...] | None: ...

    @property
    def reward_component_names(self) -> tuple[str, ...] | None: ...


@dataclass(frozen=True)
class EnvAlgoCapabilities:
    """A ready-made `EnvAlgoCapabilitiesProtocol`."""

    action_low: Tensor | None = None
    action_high: Tensor | None = None
    joint_names: tuple[str, ...] | None = None
    reward_component_names: tuple[str, ...] | None = None


@runtime_checkable
class SupportsAlgoCapabilitiesProtocol(Protocol):
    """An env that publishes its capabilities."""

    @property
    def algo_capabilities(self) -> EnvAlgoCapabilitiesProtocol: ...


@runtime_checkable
class SupportsBackendDiagnosticsProtocol(Protocol):
    """An env that can describe its simulator's settings as plain JSON."""

    def get_backend_runtime_diagnostics(self) -> Mapping[str, Any]: ...


def get_algo_capabilities(env: Any) -> EnvAlgoCapabilitiesProtocol:
    """The env's capabilities, with every field unknown if it publishes none."""
    return getattr(env, "algo_capabilities", None) or EnvAlgoCapabilities()


def get_backend_runtime_diagnostics(env: Any) -> Mapping[str, Any] | None:
    """The env's description of its simulator, if it has one."""
    describe = getattr(env, "get_backend_runtime_diagnostics", None)
    return describe() if describe else None
