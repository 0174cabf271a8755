"""APPO's actor and critic from a config."""

from collections.abc import Mapping
from typing import Any

import torch
from rsl_rl.models import MLPModel
from rsl_rl.modules.distribution import GaussianDistribution
from rsl_rl.utils import resolve_callable
from tensordict import TensorDict
from torch import Tensor, nn

from unilab.rl.algos.common.discrete import CategoricalDistribution
from unilab.rl.algos.common.layers import plain_type
from unilab.rl.algos.common.recording import Tensors
from unilab.rl.contracts.errors import SettingError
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


def is_plain_mlp(model: nn.Module) -> bool:
    return plain_type(model) is MLPModel


def is_plain_gaussian(actor: nn.Module) -> bool:
    """Whether the actor's output is the mean of a Gaussian with one deviation for every state."""
    return is_plain_mlp(actor) and type(actor.distribution) is GaussianDistribution


def is_plain_categorical(actor: nn.Module) -> bool:
    return is_plain_mlp(actor) and type(actor.distribution) is CategoricalDistribution
