"""Soft actor-critic (Haarnoja et al., 2018) with categorical critics."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from unilab.rl.algos.common import learner_base
from unilab.rl.algos.common.branches import side_by_side
from unilab.rl.algos.common.categorical import bootstrap_mask
from unilab.rl.algos.common.compilation import fusable
from unilab.rl.algos.common.learner_base import require_above
from unilab.rl.algos.common.normalization import EmpiricalNormalization
from unilab.rl.algos.common.offpolicy import OffPolicyLearner
from unilab.rl.algos.common.optim import FusedAdamW
from unilab.rl.algos.common.recording import Tensors
from unilab.rl.algos.common.state import entry_of, note_settings, require_same_support
from unilab.rl.algos.sac.network import DistributionalQNetwork, SACActor, SACCritic
from unilab.rl.runtime.checkpoint import CheckpointError

__all__ = ["DistributionalQNetwork", "SACActor", "SACCritic", "SACLearner"]

_LOG_PROB_FLOOR = -30.0


class SACLearner(OffPolicyLearner):
    """Trains an actor against the mean of several critics, with a learned temperature."""

    _required_parts = (
        *("actor", "qnet", "qnet_target", "log_alpha"),
        *("actor_optimizer", "q_optimizer", "alpha_optimizer"),
    )
    _optional_parts = ("obs_normalizer", "scaler")

    def __init__(
        self,
        obs_dim: int,
        action_dim: int,
        critic_obs_dim: int,
        device: str = "cpu",
        gamma: float = 0.97,
        tau: float = 0.125,
        actor_lr: float = 3e-4,
        critic_lr: float = 3e-4,
        alpha_lr: float = 3e-4,
        alpha_init: float = 0.001,
        target_entropy_ratio: float = 0.0,
        actor_hidden_dim: int = 512,
        critic_hidden_dim: int = 768,
        num_atoms: int = 101,
        v_min: float = -20.0,
        v_max: float = 20.0,
        num_q_networks: int = 2,
        use_layer_norm: bool = True,
        use_tanh: bool = True,
        log_std_max: float = 0.0,
        log_std_min: float = -5.0,
        weight_decay: float = 0.001,
        max_grad_norm: float = 0.0,
        use_autotune: bool = True,
        use_amp: bool = False,
        amp_dtype: str = "auto",
        use_compile: bool | None = None,
        obs_normalization: bool = False,
        nvtx_profile_ranges: bool = False,
        use_whole_cycle_cuda_graph: bool | None = None,
        critic_obs_normalization: bool = False,
    ) -> None:
        require_above(0, alpha_init=alpha_init, num_q_networks=num_q_networks)
        require_above(3, actor_hidden_dim=actor_hidden_dim, critic_hidden_dim=critic_hidden_dim)
        require_above(1, num_atoms=num_atoms)
        require_above(v_min, v_max=v_max)
        dims = (obs_dim, action_dim, critic_obs_dim)
        super().__init__(*dims, device, obs_normalization, use_amp, amp_dtype)
        self.gamma, self.tau = gamma, tau
        self.max_grad_norm, self.use_autotune = max_grad_norm, use_autotune
        self.target_entropy = -action_dim * target_entropy_ratio
        self.nvtx_profile_ranges = self._cuda_option("nvtx_profile_ranges", nvtx_profile_ranges)

        policy = (actor_hidden_dim, log_std_max, log_std_min, use_tanh, use_layer_norm)
        self.actor = SACActor(obs_dim, action_dim, *policy, device)
        self.actor.needs_normalizer = obs_normalization
        critic = (num_atoms, v_min, v_max, critic_hidden_dim, use_layer_norm, num_q_networks)
        # The target is initialised, not copied, because seeded runs count those random draws.
        self.qnet, self.qnet_target = (
            SACCritic(critic_obs_dim, action_dim, *critic, device) for _ in range(2)
        )
        self.qnet_target.load_state_dict(self.qnet.state_dict())
        self.critic_normalizer: EmpiricalNormalization | None = None
        if critic_obs_normalization:
            # Inside the critics, so that hooks and subclasses still pass raw observations around.
            self.critic_normalizer = EmpiricalNormalization(critic_obs_dim, device)
            for network in (*self.qnet.qnets, *self.qnet_target.qnets):
                network.obs_normalizer = self.critic_normalizer
        self.log_alpha = torch.full((1,), math.log(alpha_init), device=device, requires_grad=True)

        adamw = partial(FusedAdamW, betas=(0.9, 0.95))
        self.q_optimizer = adamw(self.qnet.parameters(), lr=critic_lr, weight_decay=weight_decay)
        self.actor_optimizer = adamw(
            self.actor.parameters(), lr=actor_lr, weight_decay=weight_decay
        )
        self.alpha_optimizer = adamw([self.log_alpha], lr=alpha_lr, weight_decay=0.0)
        note_settings(self.q_optimizer, "lr", "weight_decay")
        note_settings(self.actor_optimizer, "lr", "weight_decay")
        note_settings(self.alpha_optimizer, "lr")

        objectives = ("_critic_objective", "_actor_objective")
        self.use_compile = self._compile("use_compile", use_compile, *objectives)
        self._set_up_graphs(use_whole_cycle_cuda_graph)

    def _get_actions_and_log_probs_for_critic(
        self, actor_obs: Tensor, critic_obs: Tensor, eps: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Next actions for the critic's target. An override may read `critic_obs` too."""
        return self.actor.get_actions_and_log_probs(actor_obs, eps=eps)

    def _get_actions_and_log_probs_for_actor(
        self, actor_obs: Tensor, critic_obs: Tensor, eps: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Actions for the actor's loss. An override may read `critic_obs` too."""
        return self.actor.get_actions_and_log_probs(actor_obs, eps=eps)

    def _critic_objective(
        self,
        critic_obs: Tensor,
        actions: Tensor,
        rewards: Tensor,
        next_obs: Tensor,
        critic_next_obs: Tensor,
        dones: Tensor,
        truncated: Tensor,
        next_action_eps: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The loss, the highest and lowest target value, and the next actions' log densities."""

        def back_up() -> tuple[Tensor, Tensor]:
            with torch.no_grad(), self._autocast():
                next_actions, next_log_probs, _ = self._get_actions_and_log_probs_for_critic(
                    next_obs, critic_next_obs, eps=next_action_eps
                )
                step = self._soft_step(rewards, dones, truncated, next_log_probs)
                targets = self.qnet_target.projection(critic_next_obs, next_actions, *step)
            return targets, next_log_probs

        # In one autocast with the backup, it could reuse weights that were cast without gradients.
        def predict() -> Tensor:
            with self._autocast():
                return self.qnet(critic_obs, actions)

        (targets, next_log_probs), logits = side_by_side(back_up, predict)
        with self._autocast():
            return *self._cross_entropy(logits, targets), next_log_probs

    @fusable
    def _soft_step(
        self, rewards: Tensor, dones: Tensor, truncated: Tensor, next_log_probs: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The reward with its entropy bonus, whether the return goes on, and the discount."""
        bootstrap = bootstrap_mask(dones, truncated)
        penalty = self.log_alpha.exp() * next_log_probs
        soft_rewards = rewards.addcmul(bootstrap, penalty, value=-self.gamma)
        return soft_rewards, bootstrap, torch.full_like(bootstrap, self.gamma)

    @fusable
    def _cross_entropy(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The critics' loss, and the highest and lowest target value."""
        lowest, highest = self.qnet_target.get_value(targets).aminmax()
        log_probs = torch.threshold(logits.log_softmax(-1), _LOG_PROB_FLOOR, _LOG_PROB_FLOOR)
        return (targets * log_probs).sum() / -targets.shape[-2], highest, lowest

    def _alpha_loss(self, next_log_probs: Tensor) -> Tensor:
        """Lowers the temperature while entropy is above its target, and raises it below."""
        return self.log_alpha.exp() * torch.rsub(
            next_log_probs.detach().mean(), -self.target_entropy
        )

    def _actor_objective(
        self, obs: Tensor, critic_obs: Tensor, action_eps: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The loss and the policy's entropy."""
        with self._autocast():
            actions, log_probs, _ = self._get_actions_and_log_probs_for_actor(
                obs, critic_obs, eps=action_eps
            )
            return self._soft_value_loss(self.qnet(critic_obs, actions), log_probs)

    @fusable
    def _soft_value_loss(self, logits: Tensor, log_probs: Tensor) -> tuple[Tensor, Tensor]:
        value, log_prob = self.qnet.get_value(logits.softmax(-1)).mean(), log_probs.mean()
        return self.log_alpha.detach().view(()).exp() * log_prob - value, -log_prob.detach()

    def _critic_step(self, batch: Tensors) -> Tensors:
        self.normalize_obs(batch["obs"], update=True)
        if self.critic_normalizer is not None:
            self._update_normalizer(self.critic_normalizer, batch["critic"])
        loss, highest, lowest, next_log_probs = self._critic_objective(
            batch["critic"],
            batch["actions"],
            batch["rewards"],
            self.normalize_obs(batch["next_obs"]),
            batch["next_critic"],
            batch["dones"],
            batch["truncated"],
        )
        norm = self._descend(self.q_optimizer, loss, self.qnet, self.max_grad_norm)
        alpha_loss = self._zero_metric
        if self.use_autotune:
            alpha_loss = self._alpha_loss(next_log_probs)
            self._descend(self.alpha_optimizer, alpha_loss, [self.log_alpha])
        return {
            "Loss/critic": loss,
            "Train/critic_gradient_norm": norm,
            "Train/target_q_max": highest,
            "Train/target_q_min": lowest,
            "Loss/temperature": alpha_loss,
            "Policy/temperature": self.log_alpha.detach().exp(),
        }

    def _actor_step(self, batch: Tensors) -> Tensors:
        obs = self.normalize_obs(batch["obs"])
        # Overrides may return more figures after these two.
        with self._held_fixed(self.qnet):
            loss, entropy, *_ = self._actor_objective(obs, batch["critic"])
        norm = self._descend(self.actor_optimizer, loss, self.actor, self.max_grad_norm, alone=True)
        return {"Loss/actor": loss, "Train/actor_gradient_norm": norm, "Loss/entropy": entropy}

    def _restore(self, state: Mapping[str, Any]) -> None:
        require_same_support(self.qnet, state["qnet"], "q_support", "v_min and v_max")
        normalized = entry_of(state["qnet"], "qnets.0.obs_normalizer._mean") is not None
        if normalized != ("qnets.0.obs_normalizer._mean" in self.qnet.state_dict()):
            raise CheckpointError(
                f"the checkpoint was trained with critic_obs_normalization={normalized}: set that"
            )
        super()._restore(state)

    def soft_update_target(self) -> None:
        learner_base.polyak_update_target(self.qnet_target, self.qnet, self.tau)
