"""One off-policy iteration: act, store, sample and update."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from unilab.rl.runtime.async_runner import Run
from unilab.rl.runtime.collector import Tensors
from unilab.rl.runtime.ipc.replay_buffer import ReplayBuffer
from unilab.rl.runtime.ipc.replay_pipelines.device import DeviceReplayPipeline
from unilab.rl.runtime.offpolicy import warmup, worker
from unilab.rl.runtime.offpolicy.actor_adapter import get_offpolicy_actor_adapter
from unilab.rl.runtime.run_log import Statistics

if TYPE_CHECKING:
    from unilab.rl.runtime.offpolicy.double_buffer_runner import DoubleBufferOffPolicyRunner

_TRANSITION = (
    "obs",
    "actions",
    "rewards",
    "next_obs",
    "dones",
    "truncated",
    "critic",
    "next_critic",
)
_INGRESS_TAGS = {
    "Train/replay_ingress_depth": ("ingress_depth", 1),
    "Train/replay_ingress_occupancy": ("occupancy", 1),
    "Train/replay_ingress_high_water": ("high_water_occupancy", 1),
    "Train/replay_ingress_backpressure_wait_ms": ("backpressure_wait_s", 1000),
    "Train/replay_ingress_dropped_batches": ("dropped_batches", 1),
}


class OffPolicyCycle:
    """The envs are always exactly one step ahead, so timing never changes what is learnt."""

    def __init__(
        self,
        runner: DoubleBufferOffPolicyRunner,
        run: Run,
        ingress: ReplayBuffer,
        pipeline: DeviceReplayPipeline,
    ) -> None:
        self.pipeline, self._ingress = pipeline, ingress
        self._runner, self._run, self._learner = runner, run, runner.learner
        self._adapter = get_offpolicy_actor_adapter(runner.algo_type)
        self._schedule: dict[str, Any] = {
            "updates_per_step": runner.updates_per_step,
            "policy_frequency": runner.policy_frequency,
            "target_frequency": runner.target_frequency,
            "policy_before_critic": runner.policy_before_critic,
        }
        self._stored = self._rewards_seen = 0
        self._tick_ms: dict[str, float] = {}
        # Lock step leaves one request in flight, and nothing queued behind it.
        self.flight = dict.fromkeys(("queue_depth", "action_backlog", "max_action_backlog"), 0)
        for name in ("in_flight", "publication_lag"):
            self.flight[name] = self.flight[f"max_{name}"] = 1

    def start(self) -> None:
        """Warm everything up on zeros, and ask for the first observations."""
        runner = self._runner
        self._run.collectors.request()
        width = runner.obs_dim + runner.priv_info_dim
        context = warmup.OffPolicyWarmupContext(
            torch.zeros(runner.num_envs, width, device=runner.device),
            torch.zeros(runner.num_envs, device=runner.device),
            runner.batch_size,
            replay_batch=self.pipeline.warmup(),
            **self._schedule,
        )
        generators = warmup.capture_rng_state(runner.device)
        try:
            # Built-in actors have nothing to warm up, and FlashSAC's would keep the noise it drew.
            if runner.algo_type not in worker.BUILT_IN:
                self._choose(context.inference_observations, context.inference_dones, warming=True)
            if hasattr(self._learner, "prepare_for_collection"):
                self._learner.prepare_for_collection(context)
            if runner.learner_prepare_hook is not None:
                runner.learner_prepare_hook(self._learner, context)
        finally:
            warmup.restore_rng_state(generators)

    def step(self, iteration: int) -> Statistics:
        runner, run = self._runner, self._run
        for _ in range(runner.env_steps_per_sync):
            self._tick()
        while self._stored < runner.train_start_threshold:
            run.log.logger.log_buffer_fill(self._stored, runner.train_start_threshold)
            self._tick()
        self._update_reward_statistics()
        rows = runner.tensor_runtime_settings.learner_sample_count
        with run.time("replay_batch_wait"):
            self.pipeline.start_prepare(iteration, rows)
        with run.time("learner_replay_sample"):
            batch = self.pipeline.sample_large_batch(iteration, rows)
        with run.time("train"):
            metrics = self._update(batch)
        self.pipeline.after_tick()
        self._learner.update_count += 1
        return self._statistics(metrics)

    def _tick(self) -> None:
        """Take the envs' latest step, set them off on the next, and only then store it."""
        run, device = self._run, self._runner.device
        with run.time("collector_wait"):
            step = run.collectors.wait()
        with run.time("inference"):
            with run.time("inference_h2d"):
                obs = step["last_obs"].to(device)
                if "priv_info" in step:
                    obs = torch.cat([obs, step["priv_info"].to(device)], dim=1)
                dones = (
                    step["dones"][:, 0].to(device) if "dones" in step else obs.new_zeros(len(obs))
                )
            with run.time("inference_forward"):
                actions = self._choose(obs, dones)
            with run.time("inference_d2h"):
                # A copy, as an actor may hand out a buffer that its next update changes.
                actions = actions.to(self._runner.collector_device, torch.float32, copy=True)
        began = time.perf_counter()
        with run.time("sync_coordination"):
            run.collectors.publish_rows({"actions": actions})
            run.collectors.request()
        released = time.perf_counter()
        if "actions" in step:
            self._store(step)
        self._tick_ms = {
            "inference_request_ms": 1000 * (released - began),
            "replay_write_ms": 1000 * (time.perf_counter() - released),
        }

    @torch.no_grad()
    def _choose(self, inputs: Tensor, dones: Tensor, warming: bool = False) -> Tensor:
        runner, adapter = self._runner, self._adapter
        obs, context = inputs[:, : runner.obs_dim], None
        if adapter is not None and adapter.actor_context_from_obs is not None:
            context = adapter.actor_context_from_obs(inputs, runner.obs_dim)
        elif inputs.shape[1] > runner.obs_dim:
            context = inputs[:, runner.obs_dim :]
        if runner.obs_normalization:
            obs = self._learner.obs_normalizer(obs, update=False)
        actor = self._learner.actor
        if warming and adapter is not None and adapter.warmup_actions is not None:
            return adapter.warmup_actions(actor, obs, dones, context)
        return worker.sample_offpolicy_actions(actor, runner.algo_type, obs, dones, context)

    def _store(self, step: Tensors) -> None:
        count, ingress = self._runner.num_envs, self._ingress
        # No more at once than ingress holds: nobody else would empty it.
        most = ingress.ingress_slot_rows * ingress.ingress_depth
        for start in range(0, count, most):
            rows: dict[str, Any] = {
                name: step[name][start : start + most, 0] for name in _TRANSITION
            }
            ingress.add_batch(**rows)
            with self._run.time("replay_ingress_h2d_submit"):
                self.pipeline.progress()
        self._stored += count

    def _update_reward_statistics(self) -> None:
        if getattr(self._learner, "reward_normalizer", None) is None:
            return
        self._rewards_seen, fresh = self.pipeline.read_committed_fields(
            ("rewards", "dones"), start_ptr=self._rewards_seen
        )
        if len(fresh["rewards"]):
            by_step = (-1, self._runner.num_envs)
            self._learner.update_reward_stats(*(values.view(by_step) for values in fresh.values()))

    def _update(self, batch: Tensors) -> dict[str, float]:
        learner = self._learner
        if getattr(learner, "use_update_cycle", False):
            learner.update_cycle(batch, read_metrics=False, **self._schedule)
            return learner.read_deferred_cycle_metrics()
        return _update_piecewise(learner, batch, **self._schedule)

    def _statistics(self, metrics: dict[str, float]) -> Statistics:
        ingress, collected = self.pipeline.ingress_diagnostics(), self._run.collected
        metrics |= {tag: ingress[key] * scale for tag, (key, scale) in _INGRESS_TAGS.items()}
        own = collected.step_ms("total_s") - collected.step_ms("env_s")
        return {
            "metrics": metrics,
            "counts": {"replay_size": min(self._stored, self._ingress.capacity)},
            "inference": dict(self.flight),
            "collector_ms": {
                **self._tick_ms,
                "learner_action_wait_ms": collected.step_ms("idle_s"),
                "metrics_publish_ms": collected.step_ms("report_s"),
                "transition_extract_ms": own - collected.step_ms("report_s"),
            },
        }


def _update_piecewise(
    learner: Any,
    batch: Tensors,
    updates_per_step: int,
    policy_frequency: int,
    target_frequency: int,
    policy_before_critic: bool,
) -> dict[str, float]:
    """For a user's learner that has the three update methods, and no `update_cycle`."""
    metrics: dict[str, float] = {}
    slices = zip(*(values.chunk(updates_per_step) for values in batch.values()), strict=True)
    for index, values in enumerate(slices):
        updates = [learner.update_critic]
        if index % policy_frequency == 0:
            updates.insert(0 if policy_before_critic else 1, learner.update_actor)
        for update in updates:
            metrics |= update(dict(zip(batch, values, strict=True)))
        if index % target_frequency == 0:
            learner.soft_update_target()
    return metrics
