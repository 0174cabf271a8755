"""The runner of SAC and FlashSAC: the envs take their next step while the learner updates."""

import itertools
import math
import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from unilab.rl.contracts.errors import SettingError
from unilab.rl.contracts.probe import ENV_TAG_KEY
from unilab.rl.logging import TraceRecorder
from unilab.rl.logging.metric_schema import METRIC_SCHEMA_VERSION
from unilab.rl.logging.runtime_manifest_schema import (
    RUNTIME_MANIFEST_SCHEMA_VERSION,
    validate_runtime_manifest,
)
from unilab.rl.runtime.async_runner import Run
from unilab.rl.runtime.collect.collector import CollectorJob, Tensors
from unilab.rl.runtime.collect.report import CollectorStatistics
from unilab.rl.runtime.ipc.replay_buffer import ReplayBuffer
from unilab.rl.runtime.ipc.replay_pipelines.device import (
    DeviceReplayPipeline,
    require_offpolicy_replay_device,
)
from unilab.rl.runtime.offpolicy import warmup, worker
from unilab.rl.runtime.offpolicy.actor_adapter import get_offpolicy_actor_adapter
from unilab.rl.runtime.offpolicy.runner import OffPolicyRunner
from unilab.rl.runtime.placement import (
    InferencePlacement,
    InferenceTransport,
    canonical_device,
    resolve_inference_placement,
)
from unilab.rl.runtime.replay.files import SAVED_REPLAY_MB, ReplayFiles
from unilab.rl.runtime.replay.reward_scale import RewardScale
from unilab.rl.runtime.run_folder.run_log import Iteration
from unilab.rl.runtime.settings import RuntimeSettings, positive_int
from unilab.rl.runtime.streams import MetricsReadback, Readback, upload

TRACE_FILE = "perfetto_offpolicy_timeline.json"
_DISPLAY_NAMES = {"sac": "SAC", "flashsac": "FlashSAC"}


class DoubleBufferOffPolicyRunner(OffPolicyRunner):
    """The envs are always exactly one step ahead, so timing never changes what is learnt.

    Replay lives on the learner's device. Other keywords are `OffPolicyRunner`'s.
    """

    def __init__(
        self,
        *,
        learner_prepare_hook: Callable[[Any, warmup.OffPolicyWarmupContext], None] | None = None,
        replay_pipeline_factory: Callable[..., DeviceReplayPipeline] | None = None,
        target_frequency: int = 1,
        policy_before_critic: bool = False,
        inference_placement: InferencePlacement | None = None,
        collector_tensor_native: bool | None = None,
        tensor_runtime_settings: RuntimeSettings | None = None,
        collector_metrics_interval: int | None = None,
        saved_replay_mb: float = SAVED_REPLAY_MB,
        scale_rewards: bool = False,
        **kwargs: Any,
    ) -> None:
        kwargs["device"] = require_offpolicy_replay_device(kwargs.get("device"))
        for name in ("num_envs", "batch_size", "updates_per_step"):
            if tensor_runtime_settings is not None:
                kwargs.setdefault(name, getattr(tensor_runtime_settings, name))
        super().__init__(**kwargs)
        self.saved_replay_mb, self.scale_rewards = saved_replay_mb, scale_rewards
        self.learner_prepare_hook = learner_prepare_hook
        self.replay_pipeline_factory = replay_pipeline_factory or DeviceReplayPipeline
        self.target_frequency = positive_int(target_frequency, "algo.target_frequency")
        self.policy_before_critic = bool(policy_before_critic)
        self.tensor_runtime_settings = self._settle_sizes(
            tensor_runtime_settings, collector_metrics_interval=collector_metrics_interval
        )
        self.inference_placement = inference_placement or resolve_inference_placement(
            learner_device=self.device,
            env_tensor_native=collector_tensor_native,
            algo_name=self.algo_type,
        )
        self._place_collector()
        self.runtime_manifest = self._describe()

    def _settle_sizes(self, given: RuntimeSettings | None, **limits: int | None) -> RuntimeSettings:
        sizes = {"batch_size": self.batch_size, "updates_per_step": self.updates_per_step}
        if given is None:
            return RuntimeSettings.from_sections(sizes, limits, self.num_envs)
        for name, value in {**sizes, **limits, "num_envs": self.num_envs}.items():
            if value not in (None, getattr(given, name)):
                raise SettingError(
                    f"{name} is {value}, but {getattr(given, name)} in tensor_runtime_settings"
                )
        return given

    def _place_collector(self) -> None:
        placement = self.inference_placement
        if canonical_device(placement.learner_device) != canonical_device(self.device):
            raise SettingError(
                f"inference_placement is for {placement.learner_device}, not for {self.device}"
            )
        if placement.mode is InferenceTransport.CUDA:
            # In one process, an env on the learner's GPU needs no copy and no second context.
            if not self.collection.allows_in_process:
                raise SettingError("CUDA inference needs training.transport=in_process")
            self.collection = replace(self.collection, transport="in_process")
            self.collector_device = self.env_device = placement.env_device

    def _describe(self) -> dict[str, Any]:
        settings, placement = self.tensor_runtime_settings, self.inference_placement
        on_gpu = placement.collector_tensor_native
        return {
            "schema_version": RUNTIME_MANIFEST_SCHEMA_VERSION,
            "inference_owner": "learner",
            "inference_transport": placement.manifest(),
            "collector_transport": self.collection.describe(),
            "collector_backend_device": placement.env_device if on_gpu else None,
            "collector_tensor_native": on_gpu,
            "collector_metrics_interval": settings.collector_metrics_interval,
            "learner_device": placement.learner_device,
            "sim_backend": self.sim_backend,
            "runtime_limits": settings.manifest(),
        }

    def learn(
        self,
        max_iterations: int = 1500,
        save_interval: int = 50,
        log_dir: str = "logs",
        logger_type: str = "tensorboard",
        resume_checkpoint: str | None = None,
    ) -> None:
        """Train until iteration `max_iterations`. A resumed run takes up its saved replay."""
        resumed = self._read_checkpoint(resume_checkpoint)
        run = Run(max_iterations, save_interval, os.fspath(log_dir), logger_type, resumed)
        interval = self.tensor_runtime_settings.collector_metrics_interval
        run.log.collected = CollectorStatistics(interval)
        if self.trace_enabled and self._is_first_rank:
            run.log.trace = TraceRecorder("offpolicy_learner")
            run.log.trace_thread_time = self.trace_thread_time
        if resumed and ENV_TAG_KEY in resumed:
            self.checkpoint_entries.setdefault(ENV_TAG_KEY, resumed[ENV_TAG_KEY])
        self._open_replay(run.log.trace)
        name = _DISPLAY_NAMES.get(self.algo_type, self.algo_type.upper())
        try:
            self._open_reward_scale(resumed)
            if resume_checkpoint:
                self._restore_replay(Path(resume_checkpoint).parent)
            self._train(run, self._collector_job(run), algo_name=name)
        finally:
            if self.last_run_summary is not None:
                self.last_run_summary |= self._conclude(run)
            self._replay.close()
            del self._replay  # Its memory is free for whatever follows.

    def _open_replay(self, trace: TraceRecorder | None) -> None:
        settings = self.tensor_runtime_settings
        self._rewards_seen, self._has_started = 0, False
        self._replay_files = ReplayFiles(self.checkpoint_entries.get(ENV_TAG_KEY))
        self._rows_saved, self._replay_saved_at = 0, time.monotonic()
        layout = ReplayBuffer(
            self.replay_buffer_n * self.num_envs,
            self.obs_dim,
            self.action_dim,
            self.device,
            critic_dim=self.critic_obs_dim,
            ingress_slot_rows=1,  # Steps go straight into replay, and its queue stays empty.
        )
        self._replay = self.replay_pipeline_factory(
            layout,
            device=self.device,
            sample_count=settings.learner_sample_count,
            base_seed=int(self.seed or 0),
            trace_recorder=trace,
            trace_cuda_events=self.trace_cuda_events,
        )

    def _restore_replay(self, folder: Path) -> None:
        rows = self._replay_files.load(folder, self.completed_iterations, self._replay.row_width)
        if rows is not None and len(rows) >= self.num_envs:
            self._replay.restore(rows[len(rows) % self.num_envs :])  # Whole steps of these envs.
            self._rewards_seen = self._rows_saved = self._replay.rows_added
            self._has_started = True

    def _save_experience(self, run: Run, *, is_last: bool) -> None:
        """Replay is large, so only the last checkpoint has it, and one every few minutes."""
        is_due = is_last or 0 < self.save_interval_s <= time.monotonic() - self._replay_saved_at
        most = int(self.saved_replay_mb * 2**20) // (4 * self._replay.row_width)
        has_checkpoint = run.last_checkpoint and self._is_first_rank
        if is_due and has_checkpoint and most > 0 and self._replay.rows_added > self._rows_saved:
            rows = self._replay.newest_rows(most)
            self._replay_files.save(Path(run.log_dir), self.completed_iterations, rows)
            self._rows_saved, self._replay_saved_at = self._replay.rows_added, time.monotonic()

    def _open_reward_scale(self, resumed: dict[str, Any] | None) -> None:
        self._reward_scale: RewardScale | None = None
        if resumed is not None and ("reward_scale" in resumed) != self.scale_rewards:
            raise SettingError(f"algo.scale_rewards must stay {not self.scale_rewards} on a resume")
        if not self.scale_rewards:
            return
        support = getattr(getattr(self.learner, "qnet", None), "q_support", None)
        if support is None or getattr(self.learner, "reward_normalizer", None) is not None:
            raise SettingError("algo.scale_rewards needs a critic like SAC's: set it to false")
        average = self.dp_sync and self.dp_sync.average
        self._reward_scale = RewardScale(support, self.learner.gamma, average)
        if resumed is not None:
            self._reward_scale.load_state_dict(resumed["reward_scale"])

    def _own_state(self) -> dict[str, Any]:
        return {"reward_scale": self._reward_scale.state_dict()} if self._reward_scale else {}

    @property
    def priv_info_dim(self) -> int:
        """How many columns the actor's adapter adds to each observation."""
        adapter = get_offpolicy_actor_adapter(self.algo_type)
        if adapter is None or adapter.resolve_priv_info is None:
            return 0
        return positive_int(getattr(self.learner, "priv_info_dim", None), "learner.priv_info_dim")

    def _collector_job(self, run: Run) -> CollectorJob:
        extra: dict[str, tuple[int, ...]] = {"next_obs": (1, self.obs_dim)}
        extra["next_critic"] = (1, self.critic_obs_dim)
        if self.priv_info_dim:
            extra["priv_info"] = (self.priv_info_dim,)
        return self._job(
            run,
            self.env_cfg_override,
            behaviour=partial(worker.GivenActions, self.algo_type),
            num_steps=1,
            extra_widths=extra,
            modules=self.actor_adapter_modules,
        )

    def _update_schedule(self) -> dict[str, Any]:
        names = ("updates_per_step", "policy_frequency", "target_frequency", "policy_before_critic")
        return {name: getattr(self, name) for name in names}

    def _begin(self, run: Run) -> None:
        """Ask for the first observations, and meanwhile warm everything up on zeros."""
        run.collectors.request()
        obs = torch.zeros(self.num_envs, self.obs_dim + self.priv_info_dim, device=self.device)
        dones = obs.new_zeros(self.num_envs)
        context = warmup.OffPolicyWarmupContext(
            obs,
            dones,
            self.batch_size,
            replay_batch=self._replay.warmup(),
            **self._update_schedule(),
        )
        generators = warmup.capture_rng_state(self.device)
        # Built-in actors have nothing to warm up, and FlashSAC's would keep the noise it drew.
        if self.algo_type not in worker.BUILT_IN:
            worker.choose_actions(self, obs, dones, warming=True)
        if hasattr(self.learner, "prepare_for_collection"):
            self.learner.prepare_for_collection(context)
        if self.learner_prepare_hook is not None:
            self.learner_prepare_hook(self.learner, context)
        warmup.restore_rng_state(generators)

    def _iterate(self, run: Run, iteration: int) -> Iteration:
        rows = self.tensor_runtime_settings.learner_sample_count
        # The batch is gathered as soon as this iteration's steps are stored.
        new_steps = self.env_steps_per_sync - (not self._has_started)
        steps = self._replay.rows_added // self.num_envs + new_steps
        needed = max(steps, math.ceil(self.train_start_threshold / self.num_envs)) * self.num_envs
        self._has_started = True
        timers: dict[str, float] = {}
        with run.log.time("replay_batch_wait"):
            self._replay.start_prepare(iteration, rows, needed)
        while True:
            actions = self._serve_step(run, timers)
            if (stored := self._replay.rows_added) >= needed:
                break
            if stored < self.train_start_threshold:
                run.log.logger.log_buffer_fill(stored, self.train_start_threshold)
            self._release(run, actions, timers)
        self._update_reward_statistics()
        with run.log.time("learner_replay_sample"):
            batch = self._replay.sample_large_batch(iteration, rows)
            if self._reward_scale:
                self._reward_scale.apply(batch)
        with run.log.time("train"), run.updates.fork():
            schedule = self._update_schedule()
            learner_metrics = MetricsReadback(
                worker.update_learner(self.learner, batch, **schedule)
            )
        self._release(run, actions, timers)
        self.learner.update_count += 1

        step_ms = run.log.collected.step_ms
        timers["learner_action_wait_ms"] = step_ms("idle_s")
        timers["metrics_publish_ms"] = reporting = step_ms("report_s")
        timers["transition_extract_ms"] = step_ms("total_s") - step_ms("env_s") - reporting
        counts: dict[str, float] = {
            "replay_size": min(stored, self.replay_buffer_n * self.num_envs)
        }
        own = {"counts": counts, "collector_ms": timers}
        return Iteration(learner_metrics, own)

    def _serve_step(self, run: Run, timers: dict[str, float]) -> Readback | None:
        """Take the envs' latest step, store it, and choose their next actions.

        Whichever side is idle gets its work first. If that is not the envs, because a GPU is
        still training, their actions are returned, to `_release` once it has its next update.
        """
        with run.log.time("collector_wait"):
            step = run.collectors.take()
        stepped, gpu_is_behind = "dones" in step, run.updates.is_busy
        if stepped and gpu_is_behind:
            self._store_step(run, step, timers)
        with run.log.time("inference"):
            with run.log.time("inference_h2d"):
                obs = upload(step["last_obs"], self.device)
                if "priv_info" in step:
                    obs = torch.cat([obs, upload(step["priv_info"], self.device)], dim=1)
                dones = (
                    upload(step["dones"][:, 0], self.device) if stepped else obs.new_zeros(len(obs))
                )
            with run.log.time("inference_forward"):
                run.updates.join()
                actions = worker.choose_actions(self, obs, dones, warming=False)
            with run.log.time("inference_d2h"):
                if gpu_is_behind and self.collector_device == "cpu":
                    return Readback(actions.float())
                # A copy, as an actor may hand out a buffer that its next update changes.
                actions = actions.to(self.collector_device, torch.float32, copy=True)
        self._send_actions(run, actions, timers)
        if stepped and not gpu_is_behind:
            self._store_step(run, step, timers)
        return None

    def _release(self, run: Run, actions: Readback | None, timers: dict[str, float]) -> None:
        if actions is not None:
            self._send_actions(run, actions.get(), timers)

    def _send_actions(self, run: Run, actions: torch.Tensor, timers: dict[str, float]) -> None:
        began = time.perf_counter()
        with run.log.time("sync_coordination"):
            run.collectors.publish_actions(actions)
            run.collectors.request()
        timers["inference_request_ms"] = 1000 * (time.perf_counter() - began)

    def _store_step(self, run: Run, step: Tensors, timers: dict[str, float]) -> None:
        began = time.perf_counter()
        names = step.keys() - {"last_obs", "last_critic", "priv_info"}
        with run.log.time("replay_ingress_h2d_submit"):
            self._replay.add({name: step[name][:, 0] for name in names})
        timers["replay_write_ms"] = 1000 * (time.perf_counter() - began)

    def _update_reward_statistics(self) -> None:
        update = getattr(self.learner, "update_reward_stats", None)
        names: tuple[str, ...] = ("rewards", "dones")
        if self._reward_scale:
            update, names = self._reward_scale.update, (*names, "truncated")
        elif getattr(self.learner, "reward_normalizer", None) is None:
            return
        if update is not None:
            self._rewards_seen, fresh = self._replay.read_committed_fields(
                names, start_ptr=self._rewards_seen
            )
            update(*(values.view(-1, self.num_envs) for values in fresh.values()))

    def _conclude(self, run: Run) -> dict[str, Any]:
        """Write the trace, and return what only off-policy summaries have."""
        trace_path = None
        if run.log.trace is not None:
            path = Path(self.trace_output_dir or run.log_dir, TRACE_FILE)
            # An earlier run's trace, or that of this run before a resume, stays.
            names = (path.with_suffix(f".{n}.json") if n > 1 else path for n in itertools.count(1))
            trace_path = str(run.log.trace.write_json(next(p for p in names if not p.exists())))
        manifest = self.runtime_manifest
        if run.log.collected.backend_diagnostics is not None:
            manifest["backend_diagnostics"] = run.log.collected.backend_diagnostics
        validate_runtime_manifest(manifest, completed=True)
        rows = self.tensor_runtime_settings.learner_sample_count * self._world_size
        return {
            "trace_path": trace_path,
            "metric_schema_version": METRIC_SCHEMA_VERSION,
            "runtime_manifest": dict(manifest),
            **run.log.pace(rows),
        }
