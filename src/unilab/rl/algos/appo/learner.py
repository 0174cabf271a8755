"""Asynchronous PPO: clipped updates on rollouts that a slightly older policy collected."""

import contextlib
import copy
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from rsl_rl.utils import resolve_optimizer
from torch import Tensor

from unilab.rl.algos.appo import objectives
from unilab.rl.algos.appo.batches import critic_view, lag_metrics, training_columns
from unilab.rl.algos.appo.models import as_input, is_plain_gaussian
from unilab.rl.algos.appo.normalizers import update_normalizer
from unilab.rl.algos.appo.schedule import adapted_rate
from unilab.rl.algos.common import ranks
from unilab.rl.algos.common.branches import side_by_side
from unilab.rl.algos.common.compilation import fusable
from unilab.rl.algos.common.layers import QuickLinear, run_layers
from unilab.rl.algos.common.learner_base import Learner, LearnerOptionError, require_above
from unilab.rl.algos.common.optim import FlatAdam, FusedAdam, FusedAdamW
from unilab.rl.algos.common.recording import Tensors, on_host
from unilab.rl.algos.common.state import knows_first_rate, note_settings
from unilab.rl.runtime.streams import Metrics, read_metrics
from unilab.rl.runtime.value_scale import centered_values, head_for, normalized_values

# Training amplifies rounding, so torch's own kernels stay wherever others would gain little.
_EXACT_BELOW_ROWS = 1024


def gaussian_distribution_std(actor: Any) -> Tensor:
    """The deviation of each action, read from the actor's parameters."""
    gaussian = getattr(actor, "distribution", None)
    if (std := getattr(gaussian, "std_param", None)) is not None:
        return std
    if (log_std := getattr(gaussian, "log_std_param", None)) is not None:
        return log_std.exp()
    raise LearnerOptionError("APPO needs an actor built with rsl-rl's GaussianDistribution")


@torch.no_grad()
def compute_vtrace_advantages(
    behavior_log_probs: Tensor,
    target_log_probs: Tensor,
    rewards: Tensor,
    values: Tensor,
    bootstrap_values: Tensor,
    dones: Tensor,
    gamma: float = 0.99,
    clip_rho: float = 1.0,
    clip_c: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """V-trace value targets and advantages (Espeholt et al., 2018), both (steps, envs)."""
    ratio = (target_log_probs - behavior_log_probs).exp()
    weight, goes_on = ratio.clamp(max=clip_rho), 1.0 - dones.float()

    def td_errors(estimates: Tensor) -> Tensor:
        following = torch.cat((estimates[1:], bootstrap_values[None]))
        return weight * (rewards + gamma * following * goes_on - values)

    corrections = td_errors(values)
    steps, traces = corrections.unbind(), (gamma * goes_on * ratio.clamp(max=clip_c)).unbind()
    for step in reversed(range(len(steps) - 1)):
        steps[step].add_(traces[step] * steps[step + 1])
    targets = (values + corrections).to(values.dtype)  # NumPy's rewards are often float64.
    return targets, td_errors(targets)


def _action_std(actor: Any) -> Tensor:
    try:
        return gaussian_distribution_std(actor)
    except LearnerOptionError:
        return actor.output_std  # it depends on the state, which a subclass may train


def _optimizer_for(name: str, device_type: str) -> Callable[..., Any]:
    if name == "adam":
        return FlatAdam if device_type == "cpu" else FusedAdam
    if name == "adamw" and device_type == "cuda":  # torch's, in a form that a graph can record
        return FusedAdamW
    try:
        return resolve_optimizer(name)
    except ValueError as error:
        raise LearnerOptionError(str(error)) from error


@fusable
def _mlp_output(model: Any, obs: Tensor) -> Tensor:
    return run_layers(model.mlp, model.obs_normalizer(obs), obs.shape[0] < _EXACT_BELOW_ROWS)


class APPOLearner(Learner):
    """Trains an rsl-rl actor and critic.

    The `objective` "impact" reads the `vtrace_*` options, and "decoupled" reads `lam`.
    """

    _required_parts = ("actor", "critic")
    _optional_parts = ("optimizer", "target_actor")
    _count_attribute = "_update_counter"

    def __init__(
        self,
        actor: Any,
        critic: Any,
        num_learning_epochs: int = 5,
        num_mini_batches: int = 4,
        clip_param: float = 0.2,
        gamma: float = 0.99,
        lam: float = 0.95,
        value_loss_coef: float = 1.0,
        entropy_coef: float = 0.01,
        learning_rate: float = 1e-3,
        max_grad_norm: float = 1.0,
        use_clipped_value_loss: bool = True,
        schedule: str = "fixed",
        desired_kl: float | None = 0.01,
        adaptive_kl_factor: float = 1.2,
        adaptive_lr_factor: float = 1.1,
        device: str = "cpu",
        optimizer: str = "adam",
        tau: float = 1.0,
        target_update_freq: int = 1,
        vtrace_clip_rho: float = 1.0,
        vtrace_clip_c: float = 1.0,
        enable_compile: bool | None = False,
        use_whole_cycle_cuda_graph: bool | None = None,
        normalize_value: bool | None = False,
        objective: str = "impact",
        center_value: bool | None = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(device)
        if schedule not in ("fixed", "adaptive"):
            raise LearnerOptionError(f"schedule must be fixed or adaptive, not {schedule!r}")
        if objective not in ("impact", "decoupled"):
            raise LearnerOptionError(f"objective must be impact or decoupled, not {objective!r}")
        require_above(1, adaptive_kl_factor=adaptive_kl_factor)
        require_above(1, adaptive_lr_factor=adaptive_lr_factor)
        require_above(0, num_learning_epochs=num_learning_epochs, max_grad_norm=max_grad_norm)
        require_above(0, num_mini_batches=num_mini_batches, target_update_freq=target_update_freq)
        unused = list(kwargs)
        if lam != 0.95 and objective == "impact":
            unused.append("lam")
        if unused:
            warnings.warn(f"APPO has no use for {', '.join(unused)}", stacklevel=2)
        self.num_learning_epochs, self.num_mini_batches = num_learning_epochs, num_mini_batches
        self.clip_param, self.use_clipped_value_loss = clip_param, use_clipped_value_loss
        self.value_loss_coef, self.entropy_coef = value_loss_coef, entropy_coef
        self.gamma, self.lam, self.max_grad_norm = gamma, lam, max_grad_norm
        self.schedule, self.desired_kl = schedule, desired_kl
        self.adaptive_kl_factor, self.adaptive_lr_factor = adaptive_kl_factor, adaptive_lr_factor
        self.tau, self.target_update_freq, self._update_counter = tau, target_update_freq, 0
        self.vtrace_clip_rho, self.vtrace_clip_c = vtrace_clip_rho, vtrace_clip_c
        self.objective = objective

        self.actor, self.critic = actor.to(device), critic.to(device)
        self.center_value, self.normalize_value = center_value, normalize_value
        self.target_actor = copy.deepcopy(self.actor).eval().requires_grad_(False)
        params = dict.fromkeys((*self.actor.parameters(), *self.critic.parameters()))
        self._combined_params = list(params)
        build = _optimizer_for(optimizer.lower(), self._device_type)
        self.optimizer = build(self._combined_params, lr=learning_rate)
        note_settings(self.optimizer, "lr", "weight_decay")
        # On the device, so that adapting it never waits for the host.
        precision = torch.float32 if self._device_type == "mps" else torch.float64
        self._rate = torch.tensor(learning_rate, dtype=precision, device=device)

        self.enable_compile = self._compile(
            "enable_compile", bool(enable_compile), "_minibatch_loss_tensors", dynamic=None
        )
        if self._cuda_option("use_whole_cycle_cuda_graph", use_whole_cycle_cuda_graph):
            self._enable_graphs()
            if not isinstance(self.optimizer, FusedAdam):
                warnings.warn(
                    f"APPO records no CUDA graph with {optimizer}, and so is slower. "
                    "Use adam or adamw, or turn use_whole_cycle_cuda_graph off",
                    stacklevel=2,
                )

    @property
    def learning_rate(self) -> float:
        return self._rate.item()

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        self._rate.fill_(rate)

    @property
    def _adapts_rate(self) -> bool:
        return self.schedule == "adaptive" and self.desired_kl is not None

    def _actor_mean_std(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        mean = _mlp_output(self.actor, obs)
        return mean, gaussian_distribution_std(self.actor).expand_as(mean)

    def _critic_value(self, obs: Tensor) -> Tensor:
        return _mlp_output(self.critic, obs).squeeze(-1)

    def _minibatch_policy_value(
        self, obs_mini: Tensor, critic_obs_mini: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        policy, value = side_by_side(
            lambda: self._actor_mean_std(obs_mini), lambda: self._critic_value(critic_obs_mini)
        )
        return *policy, value

    _gaussian_log_prob = staticmethod(objectives.gaussian_log_prob)
    _gaussian_entropy = staticmethod(objectives.gaussian_entropy)
    _gaussian_kl = staticmethod(objectives.gaussian_kl)

    def _minibatch_loss_tensors(
        self,
        obs_mini: Tensor,
        critic_obs_mini: Tensor,
        actions_mini: Tensor,
        target_values_mini: Tensor,
        advantages_mini: Tensor,
        behavior_logp_mini: Tensor,
        old_values_mini: Tensor,
        target_logp_mini: Tensor,
        old_mu_mini: Tensor,
        old_sigma_mini: Tensor,
    ) -> tuple[Tensor, ...]:
        """The loss; its policy, value and entropy terms; the KL; each log density and ratio."""
        outputs = self._minibatch_policy_value(obs_mini, critic_obs_mini)
        policy = (actions_mini, advantages_mini, behavior_logp_mini, target_logp_mini)
        values = (target_values_mini, old_values_mini)
        return self._loss_terms(outputs, policy, values, (old_mu_mini, old_sigma_mini))

    @fusable
    def _loss_terms(self, *groups: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        (mean, std, value), policy, (returns, old_values), (old_mean, old_std) = groups
        actions, advantages, behavior_log_prob, target_log_prob = policy
        ours = (objectives.gaussian_log_prob, objectives.gaussian_entropy)
        same_in_every_row = std.shape[0] >= _EXACT_BELOW_ROWS and std.stride(0) == 0
        if same_in_every_row and (self._gaussian_log_prob, self._gaussian_entropy) == ours:
            std = std[:1]
        log_prob = self._gaussian_log_prob(actions, mean, std)
        entropy = self._gaussian_entropy(std).mean()
        if self.objective == "decoupled":
            ratio = (log_prob - target_log_prob).exp()
            advantages = advantages * objectives.lag_weight(behavior_log_prob, target_log_prob)
        else:
            ratio = objectives.impact_ratio(log_prob, behavior_log_prob, target_log_prob)
        surrogate = objectives.clipped_surrogate(ratio, advantages, self.clip_param)
        if self.use_clipped_value_loss:
            value_loss = objectives.clipped_value_error(value, returns, old_values, self.clip_param)
        else:
            value_loss = (value - returns).square().mean()
        kl = self._gaussian_kl(old_mean, old_std, mean, std)
        loss = surrogate.add(value_loss, alpha=self.value_loss_coef)
        loss = loss.sub(entropy, alpha=self.entropy_coef)
        return loss, surrogate, value_loss, entropy, kl, log_prob, ratio

    def _update_adaptive_learning_rate(self, kl_mean: Tensor | float) -> None:
        """Slow down when the policy has moved too far from the target, and speed up when not."""
        if not self._adapts_rate or self.desired_kl is None:
            return
        # Plain numbers are quicker on a CPU; elsewhere, reading one would wait for the device.
        on_cpu = self._device_type == "cpu"
        kl: Any = float(kl_mean) if on_cpu else torch.as_tensor(kl_mean, device=self.device)
        rate: Any = self.learning_rate if on_cpu else self._rate
        factors = self.adaptive_kl_factor, self.adaptive_lr_factor
        self.learning_rate = rate = adapted_rate(rate, kl, self.desired_kl, *factors)
        for group in self.optimizer.param_groups:
            group["lr"] = rate if on_cpu else self._rate

    @torch.no_grad()
    def update_target_network(self) -> None:
        """Move the target actor a fraction `tau` of the way to the actor."""
        pairs = zip(self.target_actor.parameters(), self.actor.parameters(), strict=True)
        for stale, fresh in pairs:
            # Not `lerp`, which rounds differently.
            stale.mul_(1.0 - self.tau).add_(fresh * self.tau)
        self.sync_target_actor_buffers()

    def sync_target_actor_buffers(self) -> None:
        """Give the target actor the actor's observation statistics."""
        for stale, fresh in zip(self.target_actor.buffers(), self.actor.buffers(), strict=True):
            stale.copy_(fresh)

    @torch.no_grad()
    def process_batch(self, batch_dict: dict[str, Any]) -> dict[str, Any]:
        """Add `values`, `returns` and `advantages` to a batch of (steps, envs, ...) rollouts."""
        batch, shape = batch_dict, batch_dict["rewards"].shape
        obs, last_obs = batch["observations"].flatten(0, 1), batch["last_obs"]
        critic_obs = critic_view(batch, "critic", "observations").flatten(0, 1)
        batch["_critic_obs_flat"] = critic_obs
        last_critic_obs = critic_view(batch, "last_critic", "last_obs")
        update_normalizer(self.actor, (obs, last_obs), self._has_ranks)
        self.sync_target_actor_buffers()  # Before the critic's turn, which may share a normaliser.
        update_normalizer(self.critic, (critic_obs, last_critic_obs), self._has_ranks)

        exact = len(obs) // self.num_mini_batches < _EXACT_BELOW_ROWS
        with contextlib.nullcontext() if exact else QuickLinear():
            batch["values"] = self.critic(as_input(critic_obs)).view(shape)
            last_values = self.critic(as_input(last_critic_obs)).squeeze(-1)
            # The sample is not used, but seeded runs count its random draws.
            if obs.is_cpu or not is_plain_gaussian(self.target_actor):
                self.target_actor(as_input(obs), stochastic_output=True)
            else:  # torch.normal waits for the device, to check its deviations
                self.target_actor.distribution.update(self.target_actor(as_input(obs)))
                torch.randn_like(self.target_actor.output_mean)
        log_probs = self.target_actor.get_output_log_prob(batch["actions"].flatten(0, 1))
        batch["target_log_probs"] = log_probs.view(shape)
        batch["_old_mu"] = mean = self.target_actor.output_mean
        batch["_old_sigma"] = _action_std(self.target_actor).expand_as(mean).clone()
        batch["returns"], batch["advantages"] = self._targets(batch, last_values)
        clip = objectives.MAX_LAG_WEIGHT if self.objective == "decoupled" else self.vtrace_clip_rho
        metrics = lag_metrics(batch, clip)
        batch["_appo_process_metrics"] = read_metrics(metrics) if self._is_extended else metrics
        return batch

    def _targets(self, batch: dict[str, Any], last_values: Tensor) -> tuple[Tensor, Tensor]:
        """Returns and advantages. With ratios of one, V-trace gives lambda-returns."""
        is_vtrace = self.objective == "impact"
        return compute_vtrace_advantages(
            behavior_log_probs=batch["actions_log_prob" if is_vtrace else "target_log_probs"],
            target_log_probs=batch["target_log_probs"],
            rewards=batch["rewards"],
            values=batch["values"],
            bootstrap_values=last_values,
            dones=batch["dones"].float(),
            gamma=self.gamma,
            clip_rho=self.vtrace_clip_rho if is_vtrace else 1.0,
            clip_c=self.vtrace_clip_c if is_vtrace else self.lam,
        )

    def _minibatch_step(self, rows: Tensors) -> Tensors:
        loss, *figures = self._minibatch_loss_tensors(*rows.values())
        surrogate, value_loss, entropy, kl, log_prob, ratio = map(Tensor.detach, figures)
        if self._adapts_rate:
            if self._has_ranks:
                ranks.average_([kl])
            if kl.is_cpu or self._overrides(APPOLearner, "_update_adaptive_learning_rate"):
                on_host(lambda: self._update_adaptive_learning_rate(kl.item()))
            else:
                self._update_adaptive_learning_rate(kl)
        norm = self._descend(self.optimizer, loss, self._combined_params, self.max_grad_norm)
        return {
            "Loss/surrogate": surrogate,
            "Loss/value": value_loss,
            "Loss/entropy": entropy,
            "Train/approx_kl": kl,
            "Train/global_gradient_norm": norm,
            "Train/behavior_to_current_log_prob_delta": rows["behavior"] - log_prob,
            "ratio": ratio,
        }

    def update(self, batch_dict: dict[str, Any]) -> dict[str, float]:
        """Train for some epochs on a batch from `process_batch`, and return the mean metrics."""
        metrics = read_metrics(self._train(batch_dict))
        self._show_rate(metrics["Loss/learning_rate"])
        return metrics

    def train_on(self, rollouts: dict[str, Any]) -> Metrics:
        """`process_batch`, then `update`, leaving on the device the metrics that it can."""
        self.process_batch(rollouts)
        return self.update(rollouts) if self._is_extended else self._train(rollouts)

    @property
    def _is_extended(self) -> bool:
        return self._overrides(APPOLearner, "process_batch", "update")

    def _train(self, batch: dict[str, Any]) -> Metrics:
        columns = training_columns(batch)
        total = len(columns["obs"])
        if total < self.num_mini_batches:
            raise LearnerOptionError(
                f"num_mini_batches is {self.num_mini_batches}, but a batch has only {total} steps"
            )
        returns, values = columns["returns"], columns["values"]
        if head := self.head_for("center_value"):
            columns["values"] = values = centered_values(head, returns, values, self._has_ranks)
        if head := self.head_for("normalize_value"):
            with normalized_values(head, returns, values, self._has_ranks) as scale:
                scaled = {"returns": returns / scale, "values": values / scale}
                metrics = self._descend_on(columns | scaled)
        else:
            metrics = self._descend_on(columns)
        self._update_counter += 1
        if self._update_counter % self.target_update_freq == 0:
            self.update_target_network()
        metrics["Loss/learning_rate"] = self._rate.clone()
        metrics["Policy/mean_std"] = _action_std(self.actor).detach().mean()
        return metrics | batch.get("_appo_process_metrics", {})

    def head_for(self, setting: str) -> torch.nn.Linear | None:
        """The critic's last layer, if `center_value` or `normalize_value` has updates adjust it."""
        losses = ("_critic_value", "_minibatch_policy_value", "_minibatch_loss_tensors")
        # Not `_overrides`, which would take a compiled loss for a user's.
        is_own = any(getattr(type(self), name) is not getattr(APPOLearner, name) for name in losses)
        return head_for(setting, self.critic, getattr(self, setting), is_own)

    def _descend_on(self, columns: Tensors) -> Tensors:
        total, epochs = len(columns["obs"]), range(self.num_learning_epochs)
        orders = (torch.randperm(total, device=self.device) for _ in epochs)
        if not self._graphs or (settings := self._graph_settings()) is None:
            return self._run_epochs(columns, orders)
        groups = self.optimizer.param_groups
        rates = torch.tensor([0.0 if self._adapts_rate else float(g["lr"]) for g in groups])
        inputs = {**columns, "orders": torch.stack(list(orders)), "learning_rates": rates}
        metrics = self._graphs.run(self._recordable_epochs, inputs, settings)
        for group in groups if self._adapts_rate else ():
            group["lr"] = self._rate
        return metrics

    def _recordable_epochs(self, inputs: Tensors) -> Tensors:
        *columns, (_, orders), (_, rates) = inputs.items()
        with self._stepping_at(rates):
            return self._run_epochs(dict(columns), orders)

    def _run_epochs(self, columns: Tensors, orders: Iterable[Tensor]) -> Tensors:
        """One pass over the rows in each of `orders`. Returns the mean metrics."""
        size, steps = len(columns["obs"]) // self.num_mini_batches, []
        take_step = self._taped(self._minibatch_step)
        for order in orders:
            for picks in order.split(size)[: self.num_mini_batches]:
                rows = {name: column.index_select(0, picks) for name, column in columns.items()}
                steps.append(take_step(rows))
        series = {name: torch.stack([step[name] for step in steps]) for name in steps[0]}
        series["Train/clip_fraction"] = (series.pop("ratio") - 1.0).abs_().gt_(self.clip_param)
        return {name: values.mean() for name, values in series.items()}

    def _show_rate(self, rate: float) -> None:
        """Put the adapted rate in the optimiser as the plain number that others expect there."""
        for group in self.optimizer.param_groups:
            if group["lr"] is self._rate:
                group["lr"] = rate

    def get_state_dict(self) -> dict[str, Any]:
        self._show_rate(self.learning_rate)
        return super().get_state_dict()

    def _restore(self, state: Mapping[str, Any]) -> None:
        # A checkpoint without a target actor starts it as a copy of the actor.
        super()._restore({"target_actor": state["actor"], **state})
        saved_groups = (state.get("optimizer") or {}).get("param_groups", ())
        for group, saved in zip(self.optimizer.param_groups, saved_groups, strict=False):
            if self._adapts_rate and not knows_first_rate(saved):
                group["lr"] = saved["lr"]
        self._rate.fill_(self.optimizer.param_groups[0]["lr"])
