"""The update schedule, metrics and warm-up that SAC and FlashSAC share."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from unilab.rl.algos.common import ranks
from unilab.rl.algos.common.layers import ExportedPolicy
from unilab.rl.algos.common.learner_base import Learner, LearnerOptionError, parameters_of
from unilab.rl.algos.common.normalization import EmpiricalNormalization, batch_moments
from unilab.rl.algos.common.recording import Tensors
from unilab.rl.algos.common.state import snapshot
from unilab.rl.runtime.checkpoint import CheckpointError
from unilab.rl.runtime.offpolicy import warmup
from unilab.rl.runtime.offpolicy.schedule import Update, minibatches, plan_updates
from unilab.rl.runtime.streams import Metrics
from unilab.rl.runtime.streams import read_metrics as read_now

_AMP_DTYPES = {"auto": torch.bfloat16, "bf16": torch.bfloat16, "fp16": torch.float16}
# Below both, handing each kernel out to threads takes longer than running it.
_THREADED_PRODUCTS, _THREADED_OBS = 2**22, 2**15
_NO_CONTEXT = contextlib.nullcontext()


@contextlib.contextmanager
def _on_one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        yield
    finally:
        torch.set_num_threads(threads)


class OffPolicyLearner(Learner):
    """A soft actor-critic that learns from replayed batches.

    A batch maps `obs`, `critic`, `actions`, `rewards`, `next_obs`, `next_critic`, `dones` and
    `truncated` to tensors with one row per transition. A subclass's `_critic_step` and
    `_actor_step` each take one, and return their metrics as tensors.
    """

    actor: Any
    use_update_cycle = True
    nvtx_profile_ranges = use_compile = False

    def __init__(
        self,
        obs_dim: int,
        action_dim: int,
        critic_obs_dim: int,
        device: str | torch.device,
        obs_normalization: bool,
        use_amp: bool,
        amp_dtype: str,
    ) -> None:
        super().__init__(device)
        self.obs_dim, self.action_dim, self.critic_obs_dim = obs_dim, action_dim, critic_obs_dim
        self.update_count = 0
        self.obs_normalizer: EmpiricalNormalization | nn.Identity = (
            EmpiricalNormalization(obs_dim, device) if obs_normalization else nn.Identity()
        )
        self.begin_deferred_update_metrics()
        self.amp_dtype = amp_dtype
        self._set_up_amp(use_amp, amp_dtype.strip().lower())

    def _set_up_amp(self, use_amp: bool, dtype: str) -> None:
        if dtype not in _AMP_DTYPES:
            raise LearnerOptionError(f"amp_dtype must be auto, bf16 or fp16, not {dtype!r}")
        self._amp_dtype = _AMP_DTYPES[dtype]
        bf16_elsewhere = self._device_type == "xpu" or (self._device_type, dtype) == ("mps", "bf16")
        self.use_amp = bool(use_amp) and (bf16_elsewhere or self._cuda_option("use_amp", True))
        if self.use_amp and dtype == "fp16":
            self.scaler = torch.amp.GradScaler(self._device_type)

    def _autocast(self) -> contextlib.AbstractContextManager[Any]:
        """The losses' precision follows `use_amp`, even inside a script's own autocast."""
        if self.use_amp or torch.is_autocast_enabled(self._device_type):
            return torch.autocast(self._device_type, self._amp_dtype, self.use_amp)
        return _NO_CONTEXT

    @contextlib.contextmanager
    def _held_fixed(self, critic: nn.Module) -> Iterator[None]:
        """Or compiled and oneDNN layers would find the critic's gradients, which nobody needs."""
        shared = set(parameters_of(self.actor))
        trained = [p for p in parameters_of(critic) if p.requires_grad and p not in shared]
        for param in trained:
            param.requires_grad_(False)
        try:
            yield
        finally:
            for param in trained:
                param.requires_grad_(True)

    def _set_up_graphs(self, wanted: bool | None) -> None:
        # The fp16 loss scaler keeps its books on the host.
        if wanted and self.scaler:
            raise LearnerOptionError("use_whole_cycle_cuda_graph needs fp32 or bf16, not fp16")
        if self._cuda_option("use_whole_cycle_cuda_graph", wanted) and not self.scaler:
            self._enable_graphs()

    def as_export_module(self) -> nn.Module:
        """The whole policy, from raw observations to deterministic actions."""
        normalizes = not isinstance(self.obs_normalizer, nn.Identity)
        return ExportedPolicy(self.actor, self.obs_normalizer if normalizes else None)

    def normalize_obs(self, obs: Tensor, update: bool = False) -> Tensor:
        """The actor's view of `obs`, which with `update` first joins the running statistics."""
        if isinstance(self.obs_normalizer, nn.Identity):
            return obs
        if update:
            self._update_normalizer(self.obs_normalizer, obs)
        return self.obs_normalizer(obs, update=False)

    def _update_normalizer(self, normalizer: EmpiricalNormalization, obs: Tensor) -> None:
        if self._has_ranks:
            moments = ranks.pooled_moments(*batch_moments(obs), obs.new_full((), len(obs)))
            normalizer.update_from_moments(*moments)
        else:
            normalizer.update(obs)

    def update_critic(self, batch: Tensors, *, read_metrics: bool = True) -> dict[str, float]:
        """Take one step on the critic. Without `read_metrics`, they wait on the device."""
        return self._update("critic", batch, read_metrics)

    def update_actor(self, batch: Tensors, *, read_metrics: bool = True) -> dict[str, float]:
        """Take one step on the actor. Without `read_metrics`, they wait on the device."""
        return self._update("actor", batch, read_metrics)

    def soft_update_target(self) -> None:
        """Move the target critic a fraction `tau` of the way to the critic."""
        raise NotImplementedError

    def _advance_schedules(self, role: str) -> None:
        """Move the learning rates on, after a step of the actor or the critic."""

    def _update(self, role: str, batch: Tensors, read: bool) -> dict[str, float]:
        if not self._replay([Update(role, 0)], batch):
            if self._device_type != "cpu":
                batch = {name: value.to(self.device) for name, value in batch.items()}
            with self._step_context(role, batch["obs"]):
                metrics = self._taped(getattr(self, f"_{role}_step"))(batch)
            self._deferred[role] = {name: value.detach() for name, value in metrics.items()}
            self._advance_schedules(role)
        return read_now(self._deferred.pop(role)) if read else {}

    def _replay(self, plan: Sequence[Update], batch: Tensors) -> bool:
        """Make all of `plan`'s updates as one CUDA graph, if they can be."""
        if self._graphs is None or self.nvtx_profile_ranges:
            return False
        if not all(isinstance(column, Tensor) for column in batch.values()):
            return False
        if (settings := self._graph_settings()) is None:
            return False
        groups, rates = self._parameter_groups(), []
        for update in plan:
            rates.append([float(group["lr"]) for group in groups])
            self._advance_schedules(update.role)
        inputs = {**batch, "learning_rates": torch.tensor(rates)}
        metrics = self._graphs.run(partial(self._follow, plan), inputs, (*plan, settings))
        for name, value in metrics.items():
            role, _, tag = name.partition(":")
            self._deferred.setdefault(role, {})[tag] = value
        return True

    def _follow(self, plan: Sequence[Update], inputs: Tensors) -> Tensors:
        *columns, (_, rates) = inputs.items()
        batches = minibatches(dict(columns), plan)
        metrics: Tensors = {}
        for (role, index), own_rates in zip(plan, rates, strict=True):
            if role == "target":
                self.soft_update_target()
                continue
            with self._stepping_at(own_rates):
                figures = getattr(self, f"_{role}_step")(batches[index])
            metrics |= {f"{role}:{tag}": value.detach() for tag, value in figures.items()}
        return metrics

    def _step_context(self, role: str, obs: Tensor) -> Any:
        if not obs.is_cpu or torch.get_num_threads() == 1:
            return torch.cuda.nvtx.range(role) if self.nvtx_profile_ranges else _NO_CONTEXT
        few_products = obs.shape[0] * self._weight_count < _THREADED_PRODUCTS
        return _on_one_thread() if few_products and obs.numel() < _THREADED_OBS else _NO_CONTEXT

    @cached_property
    def _weight_count(self) -> int:
        networks = nn.ModuleList(one for one in vars(self).values() if isinstance(one, nn.Module))
        return sum(p.numel() for p in networks.parameters() if not nn.parameter.is_lazy(p))

    def update_cycle(
        self,
        large_batch: Tensors,
        *,
        updates_per_step: int,
        policy_frequency: int,
        target_frequency: int,
        policy_before_critic: bool,
        read_metrics: bool = False,
    ) -> dict[str, float]:
        """Train on each of `updates_per_step` equal slices of `large_batch` in turn."""
        self.begin_deferred_update_metrics()
        plan = plan_updates(
            updates_per_step, policy_frequency, target_frequency, policy_before_critic
        )
        if not self._replay(plan, large_batch):
            batches = minibatches(large_batch, plan)
            for role, index in plan:
                if role == "target":
                    self.soft_update_target()
                else:
                    update = getattr(self, f"update_{role}")
                    self._added |= update(batches[index], read_metrics=False)
        return self.read_deferred_update_metrics() if read_metrics else {}

    def begin_deferred_update_metrics(self) -> None:
        """Drop the metrics that have not been read."""
        self._deferred: dict[str, Tensors] = {}
        self._added: dict[str, float] = {}  # what an overridden update reports by itself

    def read_deferred_actor_metrics(self) -> dict[str, float]:
        """Take the waiting metrics of the latest actor step."""
        return read_now(self._deferred.pop("actor", {}))

    def read_deferred_update_metrics(self) -> dict[str, float]:
        """Take the waiting metrics of the latest critic and actor steps."""
        return read_now(self._take_waiting_metrics())

    read_deferred_cycle_metrics = read_deferred_update_metrics

    def take_cycle_metrics(self) -> Metrics:
        """`read_deferred_cycle_metrics`, leaving on the device those that it can."""
        if self._overrides(OffPolicyLearner, "read_deferred_cycle_metrics"):
            return self.read_deferred_cycle_metrics()
        return self._take_waiting_metrics()

    def _take_waiting_metrics(self) -> Metrics:
        metrics = self._deferred.get("critic", {}) | self._deferred.get("actor", {}) | self._added
        self.begin_deferred_update_metrics()
        return metrics

    def prepare_for_collection(self, warmup_context: warmup.OffPolicyWarmupContext) -> None:
        """Compile kernels before collection starts, leaving state and random streams as found."""
        if self._device_type == "cpu":
            return
        batch = warmup_context.replay_batch or warmup.build_offpolicy_warmup_batch(
            warmup_context,
            obs_dim=self.obs_dim,
            critic_obs_dim=self.critic_obs_dim,
            action_dim=self.action_dim,
            device=self.device,
        )
        state, streams = snapshot(self.get_state_dict()), warmup.capture_rng_state(self.device)
        try:
            self.update_cycle(
                batch,
                updates_per_step=warmup_context.updates_per_step,
                policy_frequency=warmup_context.policy_frequency,
                target_frequency=warmup_context.target_frequency,
                policy_before_critic=warmup_context.policy_before_critic,
            )
        finally:
            self.load_state_dict(state)
            warmup.restore_rng_state(streams)

    def _restore(self, state: Mapping[str, Any]) -> None:
        normalizes = not isinstance(self.obs_normalizer, nn.Identity)
        if state.get("obs_normalizer") and not normalizes:
            raise CheckpointError("the checkpoint was trained with obs_normalization: turn it on")
        if normalizes and not state.get("obs_normalizer"):
            warnings.warn("the checkpoint was trained without obs_normalization", stacklevel=3)
        super()._restore(state)
        self.begin_deferred_update_metrics()
