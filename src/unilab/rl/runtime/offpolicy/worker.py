"""Each side's work in an off-policy run: the learner acts and updates, the collector steps."""

import functools
import inspect
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from unilab.rl.contracts.driver import EnvDriver, EnvStep
from unilab.rl.contracts.errors import SettingError
from unilab.rl.contracts.observations import split_obs_dict
from unilab.rl.runtime.collect.collector import CollectorJob, Tensors
from unilab.rl.runtime.offpolicy.actor_adapter import get_offpolicy_actor_adapter
from unilab.rl.runtime.offpolicy.runner import OffPolicyRunner
from unilab.rl.runtime.offpolicy.schedule import minibatches, plan_updates
from unilab.rl.runtime.streams import Metrics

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


@torch.no_grad()
def choose_actions(runner: OffPolicyRunner, inputs: Tensor, dones: Tensor, warming: bool) -> Tensor:
    """The runner's actions for `inputs`, which are raw observations and any privileged columns."""
    adapter = get_offpolicy_actor_adapter(runner.algo_type)
    obs, context = inputs[:, : runner.obs_dim], None
    if adapter is not None and adapter.actor_context_from_obs is not None:
        context = adapter.actor_context_from_obs(inputs, runner.obs_dim)
    elif inputs.shape[1] > runner.obs_dim:
        context = inputs[:, runner.obs_dim :]
    if runner.obs_normalization:
        obs = runner.learner.obs_normalizer(obs, update=False)
    if warming and adapter is not None and adapter.warmup_actions is not None:
        return adapter.warmup_actions(runner.learner.actor, obs, dones, context)
    return sample_offpolicy_actions(runner.learner.actor, runner.algo_type, obs, dones, context)


@functools.cache
def _defers_metrics(learner_cls: type) -> bool:
    """`update_cycle` passes `read_metrics`, which an override that takes only a batch refuses."""
    updates = (getattr(learner_cls, name, None) for name in ("update_critic", "update_actor"))
    return all(len(inspect.signature(update).parameters) > 2 for update in updates if update)


def update_learner(learner: Any, batch: Tensors, **schedule: Any) -> Metrics:
    """One iteration's updates. A user's learner needs no `update_cycle` for them."""
    if getattr(learner, "use_update_cycle", False) and _defers_metrics(learner.__class__):
        learner.update_cycle(batch, read_metrics=False, **schedule)
        read = getattr(learner, "read_deferred_cycle_metrics", dict)
        return getattr(learner, "take_cycle_metrics", read)()
    metrics: dict[str, list[float]] = defaultdict(list)
    plan = plan_updates(**schedule)
    batches = minibatches(batch, plan)
    for role, index in plan:
        if role == "target":
            learner.soft_update_target()
            continue
        for name, value in getattr(learner, f"update_{role}")(batches[index]).items():
            metrics[name].append(value)
    return {name: fmean(values) for name, values in metrics.items()}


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
        driver.initialize()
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
