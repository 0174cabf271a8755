"""How an APPO collector acts, with its own copy of the actor and the critic."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from unilab.rl.algos.appo.models import (
    as_input,
    build_models,
    is_plain_categorical,
    is_plain_gaussian,
    weights_of,
)
from unilab.rl.algos.common.graphs import StepGraphs
from unilab.rl.contracts.driver import EnvDriver, EnvStep
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.collect.collector import CollectorJob, Tensors
from unilab.rl.runtime.streams import upload


class PolicyBehaviour:
    """Samples from the newest weights that the learner has published.

    A time-out is no true end, so its reward gains the value of where the episode stopped.
    """

    def __init__(
        self, rl_cfg: Mapping[str, Any], gamma: float, job: CollectorJob, use_graph: bool = False
    ) -> None:
        models = build_models(rl_cfg, job.obs_dim, job.critic_dim, job.action_dim, job.device)
        self._actor, self._critic = (model.eval().requires_grad_(False) for model in models)
        self._weights = weights_of(self._actor, self._critic)
        self._gamma, self._action_dim = gamma, job.action_dim
        self._device = torch.device(job.device)
        self._is_discrete = is_plain_categorical(self._actor)
        is_plain = self._is_discrete or is_plain_gaussian(self._actor)
        self._samples_itself = self._device.type == "cuda" and is_plain
        self._graphs = StepGraphs(self._device) if use_graph and self._samples_itself else None
        self._unvalued: list[tuple[Tensor, Tensor, Tensor]] = []

    def start(self, driver: EnvDriver) -> tuple[Tensor, Tensor]:
        return driver.reset()

    def load(self, inputs: Tensors) -> None:
        for name, weight in self._weights.items():
            if name not in inputs or inputs[name].shape != weight.shape:
                raise SettingError(f"the learner's {name} is not the one that its config describes")
            weight.copy_(upload(inputs[name], self._device))

    def act(self, obs: Tensor) -> Tensors:
        if not self._samples_itself:
            actions = self._actor(as_input(obs.to(self._device)), stochastic_output=True)
            log_probs = self._actor.get_output_log_prob(actions).view(-1)
            return {"actions": actions.to(obs.device), "log_probs": log_probs.to(obs.device)}
        # Drawn out here: graphs share one random offset, and the learner's may be running now.
        noise = torch.empty(len(obs), self._action_dim, device=self._device)
        noise = noise.exponential_() if self._is_discrete else noise.normal_()
        inputs = {"obs": upload(obs, self._device), "noise": noise}
        made = (
            self._graphs.run(self._sample, inputs, None) if self._graphs else self._sample(inputs)
        )
        rows = made["rows"].to(obs.device)
        return {"actions": rows[:, :-1], "log_probs": rows[:, -1]}

    def _sample(self, inputs: Tensors) -> Tensors:
        """Each env's action and then its log density, in one tensor for one transfer.

        rsl-rl samples with `torch.normal`, which waits for the device to check its deviations.
        """
        actor, noise = self._actor, inputs["noise"]
        actor.distribution.update(actor.mlp(actor.get_latent(as_input(inputs["obs"]))))
        if self._is_discrete:
            actions = actor.distribution.sample_with(noise)
        else:
            actions = noise * actor.output_std + actor.output_mean
        return {"rows": torch.cat((actions, actor.get_output_log_prob(actions)[:, None]), 1)}

    def record(self, step: EnvStep) -> Tensors:
        if self._device.type != "cpu":
            final = step.final_critic[step.truncated] if step.reward.is_cpu else step.final_critic
            self._unvalued.append((step.reward, step.truncated, final))
        elif step.any_done and len(rows := step.truncated.nonzero()[:, 0]):
            values = self._values(step.final_critic[rows])
            return {"rewards": step.reward.index_add(0, rows, values, alpha=self._gamma)}
        return {"rewards": step.reward}

    def conclude(self, obs: Tensor, critic: Tensor, info: Mapping[str, Any]) -> Tensors:
        """A GPU values a whole rollout's time-outs at once, so that no step waits for it."""
        if not self._unvalued:
            return {}
        rewards, truncated, final = map(torch.cat, zip(*self._unvalued, strict=True))
        self._unvalued.clear()
        if not rewards.is_cpu:
            rewards += self._gamma * self._values(final).where(truncated, 0.0)
        elif len(final):
            rewards[truncated] += self._gamma * self._values(final)
        return {"rewards": rewards.view(-1, len(obs)).T}

    def _values(self, obs: Tensor) -> Tensor:
        return self._critic(as_input(upload(obs, self._device))).view(-1).to(obs.device)
