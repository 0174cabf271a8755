"""The logger for runners whose collectors work beside the learner: APPO, SAC and FlashSAC."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unilab.rl.contracts.errors import SettingError
from unilab.rl.logging.base import BaseTrainingLogger
from unilab.rl.logging.metric_schema import MetricError, normalize_metric_map
from unilab.rl.logging.runtime_manifest_schema import check_schema_version

_TIMING_PROFILES = ("sac_family", "appo")


class OffPolicyLogger(BaseTrainingLogger):
    """Logs against env steps, once a collector has reported some, into `log_dir`.

    `timing_profile` picks the `Perf/` timers that the algorithm has. `options` are those of
    `BaseTrainingLogger`: `wandb_*` and `log_interval`.
    """

    def __init__(
        self,
        algo_name: str = "RL",
        max_iterations: int = 1500,
        num_envs: int = 4096,
        env_name: str = "",
        obs_dim: int = 0,
        action_dim: int = 0,
        num_gpus: int = 1,
        refresh_per_second: float = 2,
        log_dir: str | Path = "",
        log_backend: str = "tensorboard",
        *,
        timing_profile: str = "sac_family",
        **options: Any,
    ) -> None:
        if timing_profile not in _TIMING_PROFILES:
            raise SettingError(f"timing_profile must be one of {_TIMING_PROFILES}")
        if num_gpus < 1:
            raise SettingError(f"num_gpus must be at least 1, not {num_gpus}")
        self.obs_dim, self.action_dim, self.num_gpus = obs_dim, action_dim, num_gpus
        self.buffer_size = 0
        self.buffer_utilization = 0.0
        self.runtime_manifest: dict[str, Any] = {}
        self._timing_profile = timing_profile
        self._collector_scalars: dict[str, float] = {}
        self._own_scalars: dict[str, float] = {}
        self._training_started: float | None = None
        sizes = {"obs_dim": obs_dim, "action_dim": action_dim, "max_iterations": max_iterations}
        super().__init__(
            algo_name=algo_name,
            env_name=env_name,
            num_envs=num_envs,
            max_iterations=max_iterations,
            log_backend=log_backend,
            log_dir=log_dir,
            tensorboard_subdir=None,
            wandb_config=sizes,
            fixed_terminal_refresh=True,
            refresh_per_second=refresh_per_second,
            **options,
        )

    @property
    def total_steps(self) -> int:
        return self.progress.env_steps

    def start_training_timer(self) -> float:
        """Leave the warm-up out of the elapsed time. Returns when training began."""
        if self._training_started is None:
            self._training_started, self.progress.started = time.time(), time.monotonic()
        return self._training_started

    def log_status(self, status: str) -> None:
        """Say what the run is waiting for. It shows in a terminal until the next iteration."""
        self.progress.status = status

    def log_buffer_fill(self, current: int, target: int) -> None:
        self.buffer_size = current
        self.log_status(f"Filling the replay buffer: {current:,} of {target:,}")

    def log_collector(self, total_steps: int, buffer_size: int) -> None:
        self.progress.env_steps, self.buffer_size = int(total_steps), buffer_size

    def update_buffer_utilization(self, utilization: float) -> None:
        self.buffer_utilization = float(utilization)

    def update_timeout_rate(self, timeout_rate: float) -> None:
        self._collector_scalars["Episode/timeout_rate"] = float(timeout_rate)

    def update_collector_timing(self, timing_ms: Mapping[str, float]) -> None:
        """Take `rollout_ms`, and timers named as the `Perf/collector_` tags end."""
        scalars = {f"Perf/collector_{name}": ms for name, ms in timing_ms.items()}
        if "rollout_ms" in timing_ms:
            scalars["Perf/collection_time"] = scalars.pop("Perf/collector_rollout_ms") / 1000
        self._collector_scalars |= normalize_metric_map(scalars)

    def update_collector_inference(self, diagnostics: Mapping[str, float]) -> None:
        """Take counts named as the `Perf/collector_inference_` tags end."""
        if negative := [name for name, count in diagnostics.items() if count < 0]:
            raise MetricError(f"collector inference counts must be non-negative: {negative}")
        scalars = {f"Perf/collector_inference_{name}": n for name, n in diagnostics.items()}
        # The collector's timers already have this one.
        scalars.pop("Perf/collector_inference_wait_time_ms", None)
        self._collector_scalars |= normalize_metric_map(scalars)

    def update_own_scalars(self, scalars: Mapping[str, float]) -> None:
        """Take tags that a user's learner or env chose, and the schema need not have."""
        self._own_scalars = {tag: float(value) for tag, value in scalars.items()}

    def update_runtime_manifest(self, manifest: Mapping[str, Any]) -> None:
        if manifest.get("schema_version") is not None:
            check_schema_version(manifest["schema_version"])
        self.runtime_manifest.update(manifest)

    def log_step(
        self,
        iteration: int,
        metrics: Mapping[str, float] | None = None,
        return_mean_ep100: float | None = None,
        reward_components: Mapping[str, float] | None = None,
        train_time: float = 0.0,
        collector_wait_time: float = 0.0,
        replay_batch_wait_time: float = 0.0,
        learner_replay_stage_time: float = 0.0,
        learner_replay_sample_time: float = 0.0,
        sync_coordination_time: float = 0.0,
        replay_ingress_h2d_submit_time: float = 0.0,
        weight_sync_time: float = 0.0,
        inference_h2d_time: float = 0.0,
        inference_forward_time: float = 0.0,
        inference_d2h_time: float = 0.0,
        inference_time: float = 0.0,
        iteration_time: float | None = None,
        extra_info: Mapping[str, Any] | None = None,
    ) -> None:
        """Log one iteration, counted from one. Times are in seconds.

        Throughput comes from `extra_info`: `env_steps_per_sec`, or else `throughput_steps`.
        """
        seconds = {
            "learner_collector_wait": collector_wait_time,
            "learner_replay_sample": learner_replay_sample_time,
        }
        if self._timing_profile == "appo":
            seconds["learner_replay_stage"] = learner_replay_stage_time
            seconds["learner_weight_publish"] = weight_sync_time
        else:
            seconds |= {
                "learner_collector_release": sync_coordination_time,
                "learner_replay_batch_wait": replay_batch_wait_time,
                "learner_inference": inference_time,
                "learner_inference_h2d": inference_h2d_time,
                "learner_inference_forward": inference_forward_time,
                "learner_inference_d2h": inference_d2h_time,
                "replay_ingress_h2d_submit": replay_ingress_h2d_submit_time,
            }
        scalars = {
            **self._own_scalars,
            **self._training_scalars(metrics, return_mean_ep100, reward_components),
            **self._collector_scalars,
            **{f"Perf/{name}_ms": value * 1000 for name, value in seconds.items()},
            "Perf/learning_time": train_time,
        }
        extra_info = extra_info or {}
        if iteration_time:
            scalars["Perf/iteration_time"] = iteration_time
            if steps := extra_info.get("throughput_steps"):
                scalars["Perf/total_fps"] = steps / iteration_time
        if (pace := extra_info.get("env_steps_per_sec")) is not None:
            scalars["Perf/total_fps"] = float(pace)
        if self.total_steps:
            scalars["Train/iteration"] = iteration
        step = self.total_steps or iteration
        self._record(scalars, step=step, iteration=iteration, done=iteration)
