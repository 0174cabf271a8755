"""Builds an off-policy actor from its algorithm's name."""

from collections.abc import Sequence
from typing import Any

import torch

from unilab.rl.algos.common.learner_base import LearnerOptionError
from unilab.rl.algos.flash_sac import network as flash_sac
from unilab.rl.algos.sac import learner as sac
from unilab.rl.runtime.offpolicy import actor_adapter


def build_actor(
    algo_type: str,
    obs_dim: int,
    action_dim: int,
    actor_hidden_dim: int,
    use_layer_norm: bool,
    device: str | torch.device,
    num_envs: int = 1,
    actor_num_blocks: int = 2,
    actor_noise_zeta_mu: float = 2.0,
    actor_noise_zeta_max: int = 16,
    priv_info_dim: int | None = None,
    priv_info_embed_dim: int = 9,
    priv_mlp_hidden_dims: Sequence[int] = (256, 128, 9),
    **kwargs: Any,
) -> Any:
    """The registered adapter's actor for `algo_type`, or else the built-in one.

    Callers pass one set of arguments for any algorithm, and each actor takes those it has.
    """
    adapter = actor_adapter.get_offpolicy_actor_adapter(algo_type)
    if adapter is not None:
        if adapter.build_actor is None:
            raise LearnerOptionError(f"the actor adapter for {algo_type!r} has no build_actor")
        return adapter.build_actor(
            obs_dim=obs_dim,
            action_dim=action_dim,
            device=device,
            actor_hidden_dim=actor_hidden_dim,
            use_layer_norm=use_layer_norm,
            priv_info_dim=priv_info_dim,
            priv_info_embed_dim=priv_info_embed_dim,
            priv_mlp_hidden_dims=priv_mlp_hidden_dims,
        )
    if algo_type == "sac":
        return sac.SACActor(
            obs_dim, action_dim, actor_hidden_dim, use_layer_norm=use_layer_norm, device=device
        )
    if algo_type == "flashsac":
        noise = (actor_noise_zeta_mu, actor_noise_zeta_max)
        return flash_sac.FlashSACActor(
            actor_num_blocks, obs_dim, actor_hidden_dim, action_dim, *noise, device
        )
    raise LearnerOptionError(
        f"no actor is known for {algo_type!r}. Use 'sac' or 'flashsac', or register an adapter "
        "and name its module in algo.actor_adapter_modules."
    )
