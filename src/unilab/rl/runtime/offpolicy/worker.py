"""Off-policy acting: the learner's own actor chooses, and the collector only steps the envs."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from unilab.rl.contracts.driver import EnvDriver, EnvStep
from unilab.rl.contracts.errors import SettingError
from unilab.rl.contracts.observations import split_obs_dict
from unilab.rl.runtime.collector import CollectorJob, Tensors
from unilab.rl.runtime.offpolicy.actor_adapter import get_offpolicy_actor_adapter

BUILT_IN = ("sac", "flashsac")


def sample_offpolicy_actions(
    actor: Any,
    algo_type: str,
    obs_torch: Tensor,
    prev_dones_torch: Tensor,
    priv_info_torch: Tensor | None = None,
) -> Tensor:
    """Exploring actions, from a built-in actor or through its registered adapter."""
    if algo_type in BUILT_IN:
        return actor.explore(obs_torch, dones=prev_dones_torch, deterministic=False)
    adapter = get_offpolicy_actor_adapter(algo_type)
    if adapter is None or adapter.sample_actions is None:
        raise SettingError(
            f"algo_type {algo_type!r} has no adapter with sample_actions: register one, "
            "and list its module in algo.actor_adapter_modules"
        )
    return adapter.sample_actions(actor, obs_torch, prev_dones_torch, priv_info_torch)


class GivenActions:
    """The collector's behaviour: take the published actions, and record where they led."""

    def __init__(self, algo_type: str, job: CollectorJob) -> None:
        self._device = job.device
        self._resolve_priv_info = None
        if "priv_info" in job.extra_widths:
            adapter = get_offpolicy_actor_adapter(algo_type)
            if adapter is None:
                raise SettingError(
                    f"the collector has no adapter for {algo_type!r}: "
                    "list the module that registers it in algo.actor_adapter_modules"
                )
            self._resolve_priv_info = adapter.resolve_priv_info
            self._priv_shape = (job.num_envs, *job.extra_widths["priv_info"])

    def start(self, driver: EnvDriver) -> tuple[Tensor, Tensor]:
        # No reset: an env may have staggered its episodes as it initialised.
        obs, critic = split_obs_dict(driver.env.state.obs)
        return driver.observation(obs), driver.observation(critic)

    def load(self, inputs: Tensors) -> None:
        self._actions = inputs["actions"].to(self._device)

    def act(self, obs: Tensor) -> Tensors:
        return {"actions": self._actions}

    def record(self, step: EnvStep) -> Tensors:
        return {
            "rewards": step.reward,
            "next_obs": step.final_obs,
            "next_critic": step.final_critic,
        }

    def conclude(self, obs: Tensor, critic: Tensor, info: Mapping[str, Any]) -> Tensors:
        if self._resolve_priv_info is None:
            return {}
        found = self._resolve_priv_info(obs.cpu().numpy(), critic.cpu().numpy(), info)
        if getattr(found, "shape", None) != self._priv_shape:
            raise SettingError(f"resolve_priv_info must return an array of {self._priv_shape}")
        return {"priv_info": torch.tensor(found, dtype=torch.float32, device=self._device)}
