"""rsl-rl's PPO, with time-outs valued at the observation that the episode really ended on."""

import warnings
from importlib.metadata import version
from typing import Any

import torch
from packaging.version import Version
from rsl_rl.algorithms import PPO
from tensordict import TensorDict
from torch import Tensor

from unilab.rl.adapters.rsl_rl.vec_env import FINAL_OBSERVATION

# From 5.5 on, rsl-rl itself updates the normalisers only after an iteration.
_RSL_RL_NORMALIZES_EACH_STEP = Version(version("rsl-rl-lib")) < Version("5.5")


class FinalObservationAwarePPO(PPO):
    """On a time-out rsl-rl adds the value of the observation before the step. This adds the value
    of the one after it, when the env reports that. It updates the normalisers at every step.

    `enable_compile` turns on rsl-rl's own `torch.compile` support, on CUDA.
    """

    enable_compile = False

    def __init__(self, *args: Any, enable_compile: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        can_compile = torch.device(self.device).type == "cuda" and hasattr(PPO, "compile")
        if enable_compile and not can_compile:
            warnings.warn(
                "PPO runs uncompiled: enable_compile needs CUDA and rsl-rl 5.1 or later",
                stacklevel=2,
            )
        self.enable_compile = bool(enable_compile) and can_compile

    def compile(self, mode: str | None = None) -> None:
        super().compile(mode or ("default" if self.enable_compile else None))

    def process_env_step(
        self, obs: TensorDict, rewards: Tensor, dones: Tensor, extras: dict[str, Any]
    ) -> Any:
        if not _RSL_RL_NORMALIZES_EACH_STEP:
            for model in (self.actor, self.critic, self.rnd):
                if model is not None:
                    model.update_normalization(obs)
        if extras.get(FINAL_OBSERVATION) is None or "time_outs" not in extras:
            return super().process_env_step(obs, rewards, dones, extras)
        extras = dict(extras)
        timed_out = extras.pop("time_outs").to(self.device).bool().unsqueeze(1)
        if (memory := self.critic.get_hidden_state()) is not None:
            is_pair = isinstance(memory, tuple)  # An LSTM's.
            memory = tuple(map(Tensor.clone, memory)) if is_pair else memory.clone()
        # rsl-rl goes first, because some releases update the normalisers here.
        result = super().process_env_step(obs, rewards, dones, extras)
        values = self._value_with_memory(extras[FINAL_OBSERVATION].to(self.device), memory)
        self.storage.rewards[self.storage.step - 1] += self.gamma * values.where(timed_out, 0)
        return result

    def _value_with_memory(self, obs: TensorDict, memory: Any) -> Tensor:
        """A recurrent critic needs the old episode's memory, and must not remember this look."""
        current = self.critic.get_hidden_state()
        self.critic.reset(hidden_state=memory)
        values = self.critic(obs).detach()
        self.critic.reset(hidden_state=current)
        return values
