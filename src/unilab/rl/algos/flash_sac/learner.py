"""FlashSAC: soft actor-critic on batch-normalised residual networks with unit-norm weights."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from unilab.rl.algos.common import learner_base, ranks
from unilab.rl.algos.common.branches import side_by_side
from unilab.rl.algos.common.compilation import fusable
from unilab.rl.algos.common.learner_base import require_above
from unilab.rl.algos.common.normalization import RewardNormalizer, RunningMeanStd
from unilab.rl.algos.common.offpolicy import OffPolicyLearner
from unilab.rl.algos.common.optim import FusedAdam
from unilab.rl.algos.common.recording import Tensors
from unilab.rl.algos.common.state import entry_of, require_same_support
from unilab.rl.algos.flash_sac import layers, network, objectives
from unilab.rl.runtime.checkpoint import CheckpointError

__all__ = ["FlashSACLearner", "RewardNormalizer", "RunningMeanStd"]

_SCHEDULES_OF = {"critic": ("critic",), "actor": ("actor", "temperature")}


class FlashSACLearner(OffPolicyLearner):
    """Trains an actor against the lower of two critics, on rewards scaled to fit their support."""

    _required_parts = (
        *("actor", "critic", "target_critic", "temperature"),
        *("actor_optimizer", "critic_optimizer", "temperature_optimizer"),
        *("actor_scheduler", "critic_scheduler", "temperature_scheduler"),
    )
    _optional_parts = ("obs_normalizer", "reward_normalizer", "held_noise", "scaler")

    def __init__(
        self,
        obs_dim: int,
        action_dim: int,
        critic_obs_dim: int,
        device: str = "cpu",
        gamma: float = 0.99,
        tau: float = 0.01,
        actor_lr: float = 3e-4,
        critic_lr: float = 3e-4,
        actor_hidden_dim: int = 128,
        critic_hidden_dim: int = 256,
        actor_num_blocks: int = 2,
        critic_num_blocks: int = 2,
        num_atoms: int = 101,
        critic_min_v: float = -5.0,
        critic_max_v: float = 5.0,
        temp_initial_value: float = 0.01,
        temp_target_sigma: float = 0.15,
        temp_target_entropy: float | None = None,
        actor_bc_alpha: float = 0.0,
        actor_noise_zeta_mu: float = 2.0,
        actor_noise_zeta_max: int = 16,
        learning_rate_init: float = 3e-4,
        learning_rate_peak: float = 3e-4,
        learning_rate_end: float = 1.5e-4,
        learning_rate_warmup_steps: int = 0,
        learning_rate_decay_steps: int = 500000,
        normalize_reward: bool = True,
        normalized_g_max: float = 5.0,
        n_step: int = 1,
        obs_normalization: bool = False,
        use_amp: bool = False,
        amp_dtype: str = "auto",
        use_compile: bool | None = None,
        compile_full_objectives: bool | None = None,
        use_whole_cycle_cuda_graph: bool | None = None,
        actor_normalize_parameters: bool = True,
        critic_normalize_parameters: bool = True,
    ) -> None:
        require_above(0, actor_hidden_dim=actor_hidden_dim, critic_hidden_dim=critic_hidden_dim)
        require_above(0, temp_initial_value=temp_initial_value, n_step=n_step)
        require_above(1, num_atoms=num_atoms)
        require_above(critic_min_v, critic_max_v=critic_max_v)
        dims = (obs_dim, action_dim, critic_obs_dim)
        super().__init__(*dims, torch.device(device), obs_normalization, use_amp, amp_dtype)
        self.gamma, self.tau, self.n_step, self.actor_bc_alpha = gamma, tau, n_step, actor_bc_alpha
        self.actor_normalize_parameters = bool(actor_normalize_parameters)
        self.critic_normalize_parameters = bool(critic_normalize_parameters)
        self.target_entropy = objectives.resolve_target_entropy(
            action_dim, temp_target_sigma, temp_target_entropy
        )
        self.reward_normalizer = (
            RewardNormalizer(gamma, normalized_g_max, self.device) if normalize_reward else None
        )

        noise = (actor_noise_zeta_mu, actor_noise_zeta_max)
        self.actor = network.FlashSACActor(
            actor_num_blocks, obs_dim, actor_hidden_dim, action_dim, *noise, device
        )
        self.actor.needs_normalizer = obs_normalization
        head = (num_atoms, critic_min_v, critic_max_v)
        self.critic = network.FlashSACDoubleCritic(
            critic_num_blocks, critic_obs_dim + action_dim, critic_hidden_dim, *head, device=device
        )
        self.target_critic = copy.deepcopy(self.critic).eval()
        self.temperature = network.FlashSACTemperature(temp_initial_value).to(device)
        if not actor_normalize_parameters:
            _reinitialize(self.actor)

        peak = learning_rate_peak if learning_rate_peak > 0 else actor_lr
        _warn_of_unused_rates(peak, actor_lr=actor_lr, critic_lr=critic_lr)
        steps = (learning_rate_warmup_steps, learning_rate_decay_steps)
        schedule = objectives.build_lr_lambda(learning_rate_init, peak, learning_rate_end, *steps)
        self.actor_optimizer, self.critic_optimizer, self.temperature_optimizer = optimizers = [
            FusedAdam(module.parameters(), lr=peak)
            for module in (self.actor, self.critic, self.temperature)
        ]
        self.actor_scheduler, self.critic_scheduler, self.temperature_scheduler = (
            LambdaLR(optimizer, schedule) for optimizer in optimizers
        )
        whole = compile_full_objectives is None or bool(compile_full_objectives)
        losses = [f"_{role}_objective{'_tensors' if whole else ''}" for role in ("critic", "actor")]
        self.use_compile = self._compile("use_compile", use_compile, *losses)
        self.compile_full_objectives = self.use_compile and whole
        self._set_up_graphs(use_whole_cycle_cuda_graph)

    @property
    def held_noise(self) -> network.HeldNoise | None:
        """The actor's exploration state, which a checkpoint keeps beside its weights."""
        return getattr(self.actor, "held_noise", None)

    def update_reward_stats(self, rewards: Tensor, dones: Tensor) -> None:
        """Show the reward scaler newly collected steps, in the order that they happened."""
        if self.reward_normalizer is not None:
            self.reward_normalizer.update_from_transitions(rewards, dones)

    @fusable
    def _critic_objective(
        self,
        next_q_values: Tensor,
        next_q_log_probs_full: Tensor,
        support: Tensor,
        rewards: Tensor,
        dones: Tensor,
        truncated: Tensor,
        actor_entropy: Tensor,
        pred_log_probs: Tensor,
        gamma: float,
    ) -> Tensor:
        """The critics' cross-entropy against the more pessimistic target."""
        pessimistic = objectives.select_min_q_log_probs(next_q_values, next_q_log_probs_full)
        target = objectives.compute_categorical_td_target(
            support=support,
            target_log_probs=pessimistic,
            actor_entropy=actor_entropy,
            reward=rewards,
            gamma=gamma,
            dones=dones,
            truncated=truncated,
        )
        return (target * pred_log_probs).sum() / -pred_log_probs.shape[:-1].numel()

    def _actor_objective(
        self,
        log_probs: Tensor,
        q_values: Tensor,
        actions: Tensor,
        expert_actions: Tensor,
        temp_value: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The loss, with any behaviour cloning in proportion to the values, and the entropy."""
        value = torch.minimum(*q_values[:2])
        loss = (temp_value.detach() * log_probs - value).mean()
        if self.actor_bc_alpha > 0:
            weight = self.actor_bc_alpha * value.detach().abs().mean()
            loss = loss + weight * (actions - expert_actions).square().mean()
        return loss, -log_probs.detach().mean()

    def _critic_objective_tensors(
        self,
        actions: Tensor,
        rewards: Tensor,
        next_obs: Tensor,
        dones: Tensor,
        truncated: Tensor,
        critic_obs: Tensor,
        critic_next_obs: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The critic loss from raw transitions, and the deviation of returns."""
        rows = len(actions)
        with torch.no_grad(), self._autocast():
            *both, penalty = self._both_steps(critic_obs, actions, critic_next_obs, next_obs)
        with self._autocast():
            (target_values, target), (_, predicted) = side_by_side(
                lambda: self._target_critic_of(*both), lambda: self.critic(*both, training=True)
            )
            loss = self._critic_objective(
                target_values[:, rows:],
                target["log_prob"][:, rows:],
                self.target_critic.predictor.support,
                rewards,
                dones,
                truncated,
                penalty,
                predicted["log_prob"][:, :rows],
                self.gamma**self.n_step,
            )
        scaler = self.reward_normalizer
        return loss, scaler.rms.var.sqrt() if scaler else loss.new_ones(())

    @fusable
    def _both_steps(
        self, critic_obs: Tensor, actions: Tensor, critic_next_obs: Tensor, next_obs: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """This step and the next as one batch, to share its statistics, and the entropy penalty."""
        next_actions, sample = self.actor(next_obs, training=False)
        both = torch.cat((critic_obs, critic_next_obs)), torch.cat((actions, next_actions))
        return *both, self.temperature() * sample["log_prob"]

    def _target_critic_of(self, obs: Tensor, actions: Tensor) -> tuple[Tensor, Tensors]:
        with torch.no_grad():
            return self.target_critic(obs, actions, training=True)

    @fusable
    def _actor_objective_tensors(
        self, obs: Tensor, next_obs: Tensor, expert_actions: Tensor, critic_obs: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The actor loss from raw transitions, and the entropy."""
        with self._autocast():
            actions, sample = self.actor(torch.cat((obs, next_obs)), training=True)
            actions, log_probs = actions[: len(obs)], sample["log_prob"][: len(obs)]
            values, _ = self.critic(critic_obs, actions, training=False)
            temperature = self.temperature()
            return self._actor_objective(log_probs, values, actions, expert_actions, temperature)

    def _critic_step(self, batch: Tensors) -> Tensors:
        self.normalize_obs(batch["obs"], update=True)
        rewards = batch["rewards"]
        if self.reward_normalizer is not None:
            if self._has_ranks:
                self.reward_normalizer.pool_across_ranks()
            rewards = self.reward_normalizer.normalize(rewards)
        loss, return_std = self._critic_objective_tensors(
            batch["actions"],
            rewards,
            self.normalize_obs(batch["next_obs"]),
            batch["dones"],
            batch["truncated"],
            batch["critic"],
            batch["next_critic"],
        )
        self._descend(self.critic_optimizer, loss, self.critic)
        if self.critic_normalize_parameters:
            self.critic.normalize_parameters()
        self._pool_batch_statistics(self.critic, self.target_critic)
        scale = {"Train/reward_scale_std": return_std} if self.reward_normalizer else {}
        return {"Loss/critic": loss, **scale}

    def _actor_step(self, batch: Tensors) -> Tensors:
        obs, next_obs = self.normalize_obs(batch["obs"]), self.normalize_obs(batch["next_obs"])
        with self._held_fixed(self.critic):
            loss, entropy = self._actor_objective_tensors(
                obs, next_obs, batch["actions"], batch["critic"]
            )
        self._descend(self.actor_optimizer, loss, self.actor, alone=True)
        if self.actor_normalize_parameters:
            self.actor.normalize_parameters()
        self._pool_batch_statistics(self.actor)
        temperature_loss = self.temperature() * (entropy - self.target_entropy)
        self._descend(self.temperature_optimizer, temperature_loss, self.temperature, alone=True)
        return {
            "Loss/actor": loss,
            "Loss/entropy": entropy,
            "Policy/temperature": self.temperature(),
            "Loss/temperature": temperature_loss,
        }

    def _pool_batch_statistics(self, *modules: nn.Module) -> None:
        if self._has_ranks:
            buffers = (pair for module in modules for pair in module.named_buffers())
            ranks.average_(buffer for name, buffer in buffers if ".running_" in name)

    def _advance_schedules(self, role: str) -> None:
        for name in _SCHEDULES_OF.get(role, ()):
            scheduler = getattr(self, f"{name}_scheduler")
            if getattr(scheduler, "last_epoch", 1):
                scheduler.step()
                continue
            # A graph's rates are found ahead of its steps, which torch takes for a mistake.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
                scheduler.step()

    def _restore(self, state: Mapping[str, Any]) -> None:
        """This learner's own schedule and exploration settings outrank the checkpoint's."""
        settings = "critic_min_v and critic_max_v"
        require_same_support(self.critic, state["critic"], "predictor.support", settings)
        was_scaled = bool(state.get("reward_normalizer", self.reward_normalizer))
        if was_scaled != (self.reward_normalizer is not None):
            raise CheckpointError(
                f"normalize_reward must stay {was_scaled}, as the critic learnt that scale"
            )
        state = dict(state)
        if entry_of(state["actor"], "zeta_cdf") is not None:
            state["actor"] = {**state["actor"], "zeta_cdf": self.actor.zeta_cdf}
        schedulers = {name: one for name, one in self._parts().items() if type(one) is LambdaLR}
        for name, scheduler in schedulers.items():
            if entry_of(state[name], "base_lrs") is not None:
                state[name] = {**state[name], "base_lrs": scheduler.base_lrs}
        super()._restore(state)
        for one in schedulers.values():
            groups = zip(one.optimizer.param_groups, one.base_lrs, one.lr_lambdas, strict=False)
            for group, peak, multiple in groups:
                group.update(initial_lr=peak, lr=peak * multiple(one.last_epoch))

    def soft_update_target(self) -> None:
        learner_base.polyak_update_target(self.target_critic, self.critic, self.tau)


def _reinitialize(actor: nn.Module) -> None:
    """Undo the unit norms that construction gave the actor."""
    for layer in actor.modules():
        if isinstance(layer, layers.UnitLinear):
            nn.init.orthogonal_(layer.w.weight)
        elif isinstance(layer, layers.UnitBatchNorm | layers.UnitRMSNorm):
            nn.init.ones_(layer.weight)


def _warn_of_unused_rates(peak: float, **rates: float) -> None:
    for name, rate in rates.items():
        if rate not in (peak, 3e-4):
            warnings.warn(
                f"FlashSAC trains every network on one schedule, which peaks at {peak}. "
                f"{name}={rate} has no effect: set learning_rate_peak.",
                stacklevel=3,
            )
