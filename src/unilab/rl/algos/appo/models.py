"""APPO's actor and critic from a config, and how a collector acts with its copy of them."""

from collections.abc import Mapping
from typing import Any

import torch
from rsl_rl.utils import resolve_callable
from tensordict import TensorDict
from torch import Tensor, nn

from unilab.rl.contracts.driver import EnvDriver, EnvStep
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.collector import CollectorJob, Tensors
from unilab.rl.runtime.settings import as_plain


def build_models(
    rl_cfg: Mapping[str, Any], obs_dim: int, critic_dim: int, action_dim: int, device: str = "cpu"
) -> tuple[Any, Any]:
    """The actor and the critic. Without a `critic:` section, the critic is shaped as the actor."""
    cfg = as_plain(rl_cfg)
    actor_cfg = cfg.get("actor") or {}
    if not actor_cfg.get("distribution_cfg"):
        raise SettingError("APPO needs algo.actor, with a distribution_cfg to explore with")
    critic_cfg = dict(cfg.get("critic") or actor_cfg)
    critic_cfg.pop("distribution_cfg", None)
    groups = {"actor": {"policy": obs_dim}, "critic": {"policy": critic_dim}}

    def build(role: str, options: dict[str, Any], outputs: int) -> Any:
        options.pop("num_actions", None)
        example = as_input(torch.zeros(1, groups[role]["policy"]))
        try:
            model_cls = resolve_callable(options.pop("class_name", "rsl_rl.models.MLPModel"))
            return model_cls(example, groups, role, outputs, **options).to(device)
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise SettingError(f"algo.{role} cannot be built: {error}") from error

    return build("actor", dict(actor_cfg), action_dim), build("critic", critic_cfg, 1)


def as_input(obs: Tensor) -> TensorDict:
    return TensorDict({"policy": obs}, batch_size=obs.shape[:1])


def weights_of(actor: nn.Module, critic: nn.Module) -> Tensors:
    """The live tensors of both networks, normalisers included."""
    return {**actor.state_dict(prefix="actor."), **critic.state_dict(prefix="critic.")}


class PolicyBehaviour:
    """The collector's behaviour: sample from the newest weights that the learner has published."""

    def __init__(self, rl_cfg: Mapping[str, Any], gamma: float, job: CollectorJob) -> None:
        models = build_models(rl_cfg, job.obs_dim, job.critic_dim, job.action_dim, job.device)
        self._actor, self._critic = (model.eval().requires_grad_(False) for model in models)
        self._weights = weights_of(self._actor, self._critic)
        self._gamma = gamma

    def start(self, driver: EnvDriver) -> tuple[Tensor, Tensor]:
        return driver.reset()

    def load(self, inputs: Tensors) -> None:
        for name, weight in self._weights.items():
            if name not in inputs or inputs[name].shape != weight.shape:
                raise SettingError(f"the learner's {name} is not the one that its config describes")
            weight.copy_(inputs[name])

    def act(self, obs: Tensor) -> Tensors:
        actions = self._actor(as_input(obs), stochastic_output=True)
        return {"actions": actions, "log_probs": self._actor.get_output_log_prob(actions).view(-1)}

    def record(self, step: EnvStep) -> Tensors:
        """A time-out is no true end, so its reward gains the value of where the episode stopped."""
        if not step.any_done:
            return {"rewards": step.reward}
        rows = step.truncated.nonzero()[:, 0]
        if not len(rows):
            return {"rewards": step.reward}
        values = self._critic(as_input(step.final_critic[rows])).view(-1)
        return {"rewards": step.reward.index_add(0, rows, values, alpha=self._gamma)}

    def conclude(self, obs: Tensor, critic: Tensor, info: Mapping[str, Any]) -> Tensors:
        return {}
