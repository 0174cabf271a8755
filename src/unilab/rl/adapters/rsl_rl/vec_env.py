"""An env of ours, as the `VecEnv` that rsl-rl trains on."""

import inspect
import math
from collections.abc import Mapping
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from unilab.rl.contracts.driver import EnvDriver
from unilab.rl.contracts.env import REPORTED_DONE, REPORTED_REWARD
from unilab.rl.contracts.errors import EnvContractError, SettingError
from unilab.rl.contracts.observations import get_obs_dims, split_obs_dict

# The key in `extras` of the observation that a timed-out episode ended on.
FINAL_OBSERVATION = "time_out_bootstrap_obs"


def get_policy_obs_dims(obs_groups_spec: Mapping[str, int]) -> tuple[int, int]:
    """The width of the `obs` group, and of all groups but `critic` side by side."""
    flat = sum(width for name, width in obs_groups_spec.items() if name != "critic")
    return int(get_obs_dims(obs_groups_spec)[0]), int(flat)


class RslRlVecEnvAdapter:
    """Wraps a tensor or NumPy env, and resets it.

    rsl-rl sees the groups `actor` (the env's `obs`), `critic` if the env has one, and `policy`:
    every group but `critic` side by side or, with `policy_obs_mode="actor"`, `obs` alone.
    """

    #: Whether a group of bytes stays so, for models that convert it themselves.
    keeps_bytes = False

    def __init__(self, env: Any, device: str = "cpu", policy_obs_mode: str = "flat") -> None:
        if policy_obs_mode not in ("flat", "actor", "auto"):
            raise SettingError(f"policy_obs_mode must be flat or actor, not {policy_obs_mode!r}")
        self.cfg = env.cfg
        self.device = device
        self.policy_obs_mode = "actor" if policy_obs_mode == "actor" else "flat"
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self.env = env
        self.num_envs = self._driver.num_envs
        self.num_actions = self._driver.action_dim
        self._actor_obs_dim, self._flat_obs_dim = get_policy_obs_dims(env.obs_groups_spec)
        self.num_obs = self._actor_obs_dim if policy_obs_mode == "actor" else self._flat_obs_dim
        self.num_privileged_obs = int(env.obs_groups_spec.get("critic", self.num_obs))
        steps = self.cfg.max_episode_seconds / self.cfg.ctrl_dt
        self.max_episode_length = math.ceil(steps) if math.isfinite(steps) else steps
        self.episode_returns = torch.zeros(self.num_envs, device=device)
        self.episode_lengths = torch.zeros(self.num_envs, device=device)
        # Overrides of `_obs_to_tensordict` are written both with and without `info`.
        self._passes_info = len(inspect.signature(self._obs_to_tensordict).parameters) > 1
        self.reset()

    @property
    def env(self) -> Any:
        """The env that is stepped. A curriculum or a recorder may put another in its place."""
        return self._driver.env

    @env.setter
    def env(self, env: Any) -> None:
        self._driver = EnvDriver(env, self.device)
        # What a reset returned, and a copy of the `obs` group that `state` held after it. That may
        # be uninitialised memory, so the copy has no NaN, which would equal nothing.
        self._reset_groups: tuple[Mapping[str, Any], Tensor] | None = None

    @cached_property
    def unwrapped(self) -> Any:
        """rsl-rl scales the weight of its curiosity reward by this object's `step_dt`."""
        has_step = hasattr(self.env, "step_dt")
        return self.env if has_step else SimpleNamespace(step_dt=self.cfg.ctrl_dt)

    @property
    def episode_length_buf(self) -> Tensor:
        """How old each episode is. rsl-rl sets it so that envs do not all time out together."""
        return self.episode_lengths

    @episode_length_buf.setter
    def episode_length_buf(self, lengths: Tensor) -> None:
        self.episode_lengths = torch.as_tensor(lengths, device=self.device).clone()
        if hasattr(self.env, "set_episode_length_buf"):
            self.env.set_episode_length_buf(self._driver.for_env(lengths, torch.int64))

    def reset(self) -> tuple[TensorDict, dict[str, Any]]:
        groups, info = self._driver.restart()
        # A tensor env need not publish a reset in `state`. A NumPy env's run starts from `state`.
        if not self._driver.is_numpy:
            self._reset_groups = groups, self.env.state.obs["obs"].nan_to_num()
        self.episode_returns.zero_()
        self.episode_lengths.zero_()
        return self._converted(groups, info), info

    def step(self, actions: Tensor | np.ndarray) -> tuple[TensorDict, Tensor, Tensor, dict]:
        state = self._driver.advance(actions)
        reward, _, truncated, done = self._driver.outcome(state)
        self._reset_groups = None
        self.episode_returns += reward
        self.episode_lengths += 1
        log = state.info.get("log")
        extras: dict[str, Any] = {} if log is None else {"log": dict(log)}
        for key in (REPORTED_REWARD, REPORTED_DONE):
            if (reported := state.info.get(key)) is not None:
                extras[key] = torch.as_tensor(reported, device=self.device)
        any_done, any_truncated = torch.stack((done, truncated)).any(1).tolist()  # In one wait.
        if any_done:
            self.episode_returns.masked_fill_(done, 0)
            self.episode_lengths.masked_fill_(done, 0)
            extras["time_outs"] = truncated
            if any_truncated and (final := self._resolve_final_observation(state)) is not None:
                extras[FINAL_OBSERVATION] = self._obs_to_tensordict(final)
        return self._converted(state.obs, state.info), reward, done, extras

    def get_observations(self) -> TensorDict:
        return self._converted(self._current_groups(), self.env.state.info)

    def get_privileged_observations(self) -> Tensor:
        return self._driver.observation(split_obs_dict(self._current_groups())[1])

    def export_training_state(self) -> Mapping[str, Any]:
        """The env's curriculum state, which is empty if it keeps none."""
        return getattr(self.env, "export_training_state", dict)()

    def import_training_state(self, state: Mapping[str, Any]) -> None:
        if hasattr(self.env, "import_training_state"):
            self.env.import_training_state(state)
        elif state:
            raise EnvContractError(
                "there is training state to restore, but the env has no import_training_state"
            )

    def close(self) -> None:
        self.env.close()

    def _current_groups(self) -> Mapping[str, Any]:
        published = self.env.state.obs
        if self._reset_groups is None:
            return published
        groups, held = self._reset_groups  # A script or a subclass may have stepped the env since.
        return groups if published["obs"].nan_to_num().equal(held) else published

    def _observation(self, group: Any) -> Tensor:
        if self.keeps_bytes and isinstance(group, Tensor) and group.dtype == torch.uint8:
            return group.to(self.device, copy=True)
        return self._driver.observation(group)

    def _converted(self, obs: Mapping[str, Any], info: Mapping[str, Any]) -> TensorDict:
        convert = self._obs_to_tensordict
        return convert(obs, info) if self._passes_info else convert(obs)

    # Subclasses override these three. They receive what the env gave, tensors or arrays.

    def _resolve_final_observation(self, state: Any) -> Mapping[str, Any] | None:
        return self._driver.final_groups(state)

    def _policy_obs(self, obs: Mapping[str, Any]) -> Tensor:
        names = ["obs"] if self.policy_obs_mode == "actor" else [n for n in obs if n != "critic"]
        parts = [self._observation(obs[name]) for name in names]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def _obs_to_tensordict(
        self, obs: Mapping[str, Any], info: Mapping[str, Any] | None = None
    ) -> TensorDict:
        groups = {"actor": self._observation(obs["obs"]), "policy": self._policy_obs(obs)}
        if "critic" in obs:
            groups["critic"] = self._observation(obs["critic"])
        return TensorDict(groups, batch_size=[self.num_envs], device=self.device)
