"""The one way every algorithm resets and steps an env, whether it speaks tensors or NumPy."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from unilab.rl.contracts.errors import EnvContractError
from unilab.rl.contracts.observations import get_obs_dims, split_obs_dict
from unilab.rl.contracts.probe import get_action_dim


class EnvStep(NamedTuple):
    """`obs` is what to act on next; `final_obs` is what the action led to, before any reset.

    A `truncated` row is bootstrapped, even if it also `terminated`. `any_done` is always true on a
    GPU, where finding out would wait for the device.
    """

    obs: Tensor
    critic: Tensor
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    done: Tensor
    any_done: bool
    final_obs: Tensor
    final_critic: Tensor
    info: dict[str, Any]


class EnvDriver:
    """Gives an env the actions it wants, and returns float32 and bool tensors on `device`.

    Values are copied both ways, so an env may reuse its buffers or clip its actions in place.
    With `initialize=False`, the caller starts the env with `initialize` or with `reset`.
    """

    def __init__(
        self, env: Any, device: str | torch.device = "cpu", initialize: bool = True
    ) -> None:
        self.env = env
        self.device = torch.device(device)
        self.num_envs = int(env.num_envs)
        self.action_dim = get_action_dim(env)
        self.obs_dim, self.critic_dim = get_obs_dims(env.obs_groups_spec)
        self.is_numpy = not hasattr(env, "device")  # Until its first observation settles it.
        self.is_initialized = False
        self._latest: tuple[Tensor, Tensor] | None = None
        if initialize or env.state is not None:
            self.initialize()

    def initialize(self) -> None:
        """Call the env's `init_state`, unless it has a state already."""
        self.is_initialized = True
        state = self.env.init_state() if self.env.state is None else self.env.state
        self._note_kind(state.obs)

    def reset(self) -> tuple[Tensor, Tensor]:
        """Restart every env, and return the actor's and the critic's input."""
        groups, _ = self.restart()
        self._note_kind(groups)
        self._latest = self._inputs(groups)
        return self._latest

    def step(self, actions: Tensor) -> EnvStep:
        previous = self._latest or self._inputs(self.env.state.obs)
        state = self.advance(actions)
        *_, done = outcome = self.outcome(state)
        self._latest = reached = self._inputs(state.obs)
        any_done = not done.is_cpu or bool(done.any())
        if any_done:
            # Without a final observation, the one before it is the closest thing to it.
            groups = self.final_groups(state)
            final = previous if groups is None else self._inputs(groups)
            rows = done.unsqueeze(1)
            reached = final[0].where(rows, reached[0]), final[1].where(rows, reached[1])
        return EnvStep(*self._latest, *outcome, any_done, *reached, state.info)

    def restart(self) -> tuple[Mapping[str, Any], dict[str, Any]]:
        """Restart every env, and return its groups and info as the env gave them."""
        if not inspect.signature(self.env.reset).parameters:
            return self.env.reset()
        return self.env.reset(np.arange(self.num_envs, dtype=np.int32) if self.is_numpy else None)

    def advance(self, actions: Tensor | np.ndarray) -> Any:
        """Step the env, and return its state as the env gave it."""
        state = self.env.step(self.for_env(actions, torch.float32))
        # A GPU simulator may return before it has filled its buffers, and says so with a receipt.
        if hasattr(receipt := state.info.get("completion"), "wait_before_read"):
            receipt.wait_before_read(None)
        return state

    def outcome(self, state: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Reward, terminated, truncated and done, with one value per env."""
        reward = self._column("reward", state.reward, torch.float32)
        terminated = self._column("terminated", state.terminated, torch.bool)
        truncated = self._column("truncated", state.truncated, torch.bool)
        return reward, terminated, truncated, terminated | truncated

    def final_groups(self, state: Any) -> Mapping[str, Any] | None:
        """The groups as they were before finished rows were reset. Other rows mean nothing."""
        places = getattr(state, "final_observation", None), state.info.get("final_observation")
        groups = next((place for place in places if isinstance(place, Mapping)), None)
        for name in ("obs", "critic"):
            if groups is not None and name in state.obs and name not in groups:
                raise EnvContractError(f"the env's final_observation has no {name!r} group")
        return groups

    def observation(self, group: Any) -> Tensor:
        """One observation group as the networks take it."""
        return _copy(group, self.device, torch.float32)

    def for_env(self, value: Tensor | np.ndarray, dtype: torch.dtype) -> Tensor | np.ndarray:
        """A copy of `value` of the kind, and on the device, that the env takes."""
        tensor = _copy(value, self._env_device, dtype)
        return tensor.numpy() if self.is_numpy else tensor

    def _note_kind(self, groups: Mapping[str, Any]) -> None:
        if "obs" not in groups:
            raise EnvContractError(f"the env has no 'obs' group, only {sorted(groups)}")
        sample = groups["obs"]
        self.is_numpy = not isinstance(sample, Tensor)
        self._env_device = "cpu" if self.is_numpy else getattr(self.env, "device", sample.device)

    def _inputs(self, groups: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        obs, critic = split_obs_dict(groups)
        actor_input = self._checked("obs", obs, self.obs_dim)
        if critic is obs and self.critic_dim == self.obs_dim:
            return actor_input, actor_input
        return actor_input, self._checked("critic", critic, self.critic_dim)

    def _checked(self, name: str, group: Any, width: int) -> Tensor:
        value = self.observation(group)
        if value.shape != (self.num_envs, width):
            raise EnvContractError(
                f"the env's {name!r} group has shape {tuple(value.shape)}, "
                f"but its num_envs and obs_groups_spec say {(self.num_envs, width)}"
            )
        return value

    def _column(self, name: str, value: Any, dtype: torch.dtype) -> Tensor:
        column = _copy(value, self.device, dtype)
        if column.numel() != self.num_envs:
            raise EnvContractError(
                f"the env's {name} has shape {tuple(column.shape)}, not ({self.num_envs},)"
            )
        return column if column.ndim == 1 else column.reshape(-1)


def logged_numbers(info: Mapping[str, Any]) -> dict[str, Any]:
    """The numbers, and arrays of them, in `info["log"]`."""
    return {str(tag): value for tag, value in (info.get("log") or {}).items() if _is_numbers(value)}


def _is_numbers(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.numel() > 0
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf" and value.size > 0
    return isinstance(value, int | float)


def _copy(value: Any, device: str | torch.device, dtype: torch.dtype) -> Tensor:
    if not isinstance(value, Tensor):
        return torch.from_numpy(np.array(value, order="C")).to(device, dtype)
    if value.requires_grad:
        value = value.detach()
    return value.to(device, dtype, copy=True, memory_format=torch.contiguous_format)
