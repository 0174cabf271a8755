"""The runner of SAC and FlashSAC: the envs take their next step while the learner updates."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from unilab.rl.contracts.errors import SettingError
from unilab.rl.logging import TraceRecorder
from unilab.rl.logging.metric_schema import METRIC_SCHEMA_VERSION
from unilab.rl.logging.runtime_manifest_schema import (
    RUNTIME_MANIFEST_SCHEMA_VERSION,
    validate_runtime_manifest,
)
from unilab.rl.runtime.async_runner import Run
from unilab.rl.runtime.collector import CollectorJob
from unilab.rl.runtime.ipc.replay_buffer import ReplayBuffer
from unilab.rl.runtime.ipc.replay_pipelines.device import (
    DeviceReplayPipeline,
    require_offpolicy_replay_device,
)
from unilab.rl.runtime.offpolicy.actor_adapter import get_offpolicy_actor_adapter
from unilab.rl.runtime.offpolicy.cycle import OffPolicyCycle
from unilab.rl.runtime.offpolicy.runner import OffPolicyRunner
from unilab.rl.runtime.offpolicy.warmup import OffPolicyWarmupContext
from unilab.rl.runtime.offpolicy.worker import GivenActions
from unilab.rl.runtime.placement import (
    InferencePlacement,
    InferenceTransport,
    canonical_device,
    resolve_inference_placement,
)
from unilab.rl.runtime.run_log import CollectorStatistics, Stopwatch
from unilab.rl.runtime.settings import RuntimeSettings, positive_int

TRACE_FILE = "perfetto_offpolicy_timeline.json"
_DISPLAY_NAMES = {"sac": "SAC", "flashsac": "FlashSAC"}


class DoubleBufferOffPolicyRunner(OffPolicyRunner):
    """Keeps replay on the learner's device. Other keywords are `OffPolicyRunner`'s."""

    def __init__(
        self,
        *,
        replay_prefetch_mode: str = "one_tick",
        learner_prepare_hook: Callable[[Any, OffPolicyWarmupContext], None] | None = None,
        replay_pipeline_factory: Callable[..., DeviceReplayPipeline] | None = None,
        target_frequency: int = 1,
        policy_before_critic: bool = False,
        inference_placement: InferencePlacement | None = None,
        collector_tensor_native: bool | None = None,
        tensor_runtime_settings: RuntimeSettings | None = None,
        inference_slot_capacity: int | None = None,
        inference_epoch: int = 0,
        collector_metrics_interval: int | None = None,
        **kwargs: Any,
    ) -> None:
        if replay_prefetch_mode != "one_tick":
            raise SettingError(f"replay_prefetch_mode must be one_tick, not {replay_prefetch_mode}")
        kwargs["device"] = require_offpolicy_replay_device(kwargs.get("device"))
        for name in ("num_envs", "batch_size", "updates_per_step"):
            if tensor_runtime_settings is not None:
                kwargs.setdefault(name, getattr(tensor_runtime_settings, name))
        super().__init__(**kwargs)
        self.learner_prepare_hook = learner_prepare_hook
        self.replay_pipeline_factory = replay_pipeline_factory or DeviceReplayPipeline
        self.target_frequency = positive_int(target_frequency, "algo.target_frequency")
        self.policy_before_critic = bool(policy_before_critic)
        self.tensor_runtime_settings = self._settle_sizes(
            tensor_runtime_settings,
            inference_slot_capacity=inference_slot_capacity,
            collector_metrics_interval=collector_metrics_interval,
        )
        self.inference_placement = inference_placement or resolve_inference_placement(
            learner_device=self.device,
            env_tensor_native=collector_tensor_native,
            algo_name=self.algo_type,
        )
        self._place_collector()
        self.inference_epoch = inference_epoch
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
            self.collector_device = placement.env_device

    def _describe(self) -> dict[str, Any]:
        settings, placement = self.tensor_runtime_settings, self.inference_placement
        on_gpu = placement.collector_tensor_native
        return {
            "schema_version": RUNTIME_MANIFEST_SCHEMA_VERSION,
            "inference_owner": "learner",
            "inference_epoch": self.inference_epoch,
            "inference_transport": placement.manifest(),
            "inference_ring_capacity": settings.inference_slot_capacity,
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
        """Train until iteration `max_iterations`. A resumed run fills its replay anew."""
        self.completed_iterations, self.last_run_summary = 0, None
        run = Run(max_iterations, save_interval, os.fspath(log_dir), logger_type)
        if resume_checkpoint is not None:
            run.resumed = self._read_checkpoint(resume_checkpoint)
        trace = None
        if self.trace_enabled and self._is_first_rank:
            trace = TraceRecorder("offpolicy_learner")
        run.time = Stopwatch(trace, self.trace_thread_time)
        run.collected = CollectorStatistics(self.tensor_runtime_settings.collector_metrics_interval)
        cycle = OffPolicyCycle(self, run, *self._build_replay(trace))
        name = _DISPLAY_NAMES.get(self.algo_type, self.algo_type.upper())
        try:
            self._train(run, self._collector_job(run), cycle, algo_name=name)
        finally:
            if self.last_run_summary is not None:
                self.last_run_summary |= self._conclude(run, cycle, trace)
            cycle.pipeline.close()

    def _build_replay(
        self, trace: TraceRecorder | None
    ) -> tuple[ReplayBuffer, DeviceReplayPipeline]:
        settings = self.tensor_runtime_settings
        ingress = ReplayBuffer(
            self.replay_buffer_n * self.num_envs,
            self.obs_dim,
            self.action_dim,
            self.device,
            critic_dim=self.critic_obs_dim,
            ingress_slot_rows=settings.replay_ingress_slot_rows,
            ingress_depth=settings.replay_ingress_depth,
            ingress_device=self.inference_placement.ring_device,
            require_completion_receipt=False,
        )
        return ingress, self.replay_pipeline_factory(
            ingress,
            device=self.device,
            sample_count=settings.learner_sample_count,
            base_seed=int(self.seed or 0),
            trace_recorder=trace,
            trace_cuda_events=self.trace_cuda_events,
        )

    @property
    def priv_info_dim(self) -> int:
        """How many columns the actor's adapter adds to each observation."""
        adapter = get_offpolicy_actor_adapter(self.algo_type)
        if adapter is None or adapter.resolve_priv_info is None:
            return 0
        return positive_int(getattr(self.learner, "priv_info_dim", None), "learner.priv_info_dim")

    def _collector_job(self, run: Run) -> CollectorJob:
        extra = {"next_obs": (1, self.obs_dim), "next_critic": (1, self.critic_obs_dim)}
        return self._job(
            run,
            env_factory=self.env_factory,
            behaviour=partial(GivenActions, self.algo_type),
            num_steps=1,
            obs_dim=self.obs_dim,
            action_dim=self.action_dim,
            critic_dim=self.critic_obs_dim,
            extra_widths={**extra, "priv_info": (self.priv_info_dim,)}
            if self.priv_info_dim
            else extra,
            max_in_flight=self.tensor_runtime_settings.inference_slot_capacity,
            modules=self.actor_adapter_modules,
        )

    def _conclude(
        self, run: Run, cycle: OffPolicyCycle, trace: TraceRecorder | None
    ) -> dict[str, Any]:
        """Write the trace, and return what only off-policy summaries have."""
        trace_path = None
        if trace is not None:
            folder = self.trace_output_dir or run.log_dir
            trace_path = str(trace.write_json(os.path.join(folder, TRACE_FILE)))
        manifest = self.runtime_manifest
        manifest["inference_flight"] = cycle.flight
        manifest["replay_ingress"] = cycle.pipeline.ingress_diagnostics()
        if run.collected.backend_diagnostics is not None:
            manifest["backend_diagnostics"] = run.collected.backend_diagnostics
        validate_runtime_manifest(manifest, completed=True)
        rows = self.tensor_runtime_settings.learner_sample_count * self._world_size
        return {
            "trace_path": trace_path,
            "metric_schema_version": METRIC_SCHEMA_VERSION,
            "runtime_manifest": dict(manifest),
            **run.log.pace(rows),
        }
