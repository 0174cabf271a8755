"""The life of a run whose collectors work beside its learner: start, loop, save and stop."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from unilab.rl.contracts.errors import SettingError, UnilabError
from unilab.rl.logging import OffPolicyLogger
from unilab.rl.runtime import checkpoint
from unilab.rl.runtime.collector import CollectorJob
from unilab.rl.runtime.collector_group import CollectorGroup
from unilab.rl.runtime.device import get_default_device
from unilab.rl.runtime.nan_guard import NanGuardCfg
from unilab.rl.runtime.offpolicy.thread_budget import learner_threads, resolve_torch_thread_runtime
from unilab.rl.runtime.run_log import (
    CollectorStatistics,
    RunLog,
    Statistics,
    Stopwatch,
    pool_over_ranks,
)
from unilab.rl.runtime.seed import (
    apply_training_seed,
    capture_generators,
    derive_worker_seed,
    restore_generators,
)
from unilab.rl.runtime.settings import CollectionOptions, positive_int
from unilab.rl.runtime.stop import StopSignals
from unilab.rl.runtime.transport import CollectorError

# Keeps the seeds of a resumed run apart from those of its first part, and of other ranks.
_RESUME_STRIDE = 7_919


class Cycle(Protocol):
    """An algorithm's iteration."""

    def start(self) -> None:
        """Called once the run has its learner and collectors."""

    def step(self, iteration: int) -> Statistics:
        """Collect, then update. If collecting raises, the learner must be as it was."""


@dataclass
class Run:
    """What the iterations of one `learn` call share."""

    last_iteration: int
    save_interval: int
    log_dir: str
    logger_type: str
    resumed: dict[str, Any] | None = None
    time: Stopwatch = field(default_factory=Stopwatch)
    collected: CollectorStatistics = field(default_factory=CollectorStatistics)
    last_checkpoint: str | None = None
    saved_iteration: int = 0
    learner: Any = field(init=False)
    collectors: CollectorGroup = field(init=False)
    log: RunLog = field(init=False)


class _StopRequested(Exception):
    """Leaves a wait for collectors."""


class AsyncRunner(ABC):
    """The base of the APPO and off-policy runners. A subclass's `learn` calls `_train`."""

    def __init__(
        self,
        env_name: str,
        env_cfg_overrides: Mapping[str, Any] | None,
        rl_cfg: dict[str, Any],
        *,
        device: str | None = None,
        collector_device: str | None = None,
        sim_backend: str = "mujoco",
        num_envs: int = 4096,
        seed: int | None = None,
        nan_guard_cfg: NanGuardCfg | None = None,
        nan_guard_factory: Callable[..., Any] | None = None,
        log_interval: int = 1,
        collection: CollectionOptions | None = None,
        torch_thread_runtime: Mapping[str, Any] | None = None,
        collector_cpu_ids: Sequence[int] | None = None,
        dp_sync: Any = None,
    ) -> None:
        self.env_name, self.env_cfg_overrides, self.rl_cfg = env_name, env_cfg_overrides, rl_cfg
        self.sim_backend, self.seed, self.log_interval = sim_backend, seed, log_interval
        self.num_envs = positive_int(num_envs, "algo.num_envs")
        self.nan_guard_cfg, self.nan_guard_factory = nan_guard_cfg, nan_guard_factory
        self.collection = collection or CollectionOptions()
        self.device = device or self._get_default_device()
        on_ray = self.collection.ray_collectors > 0
        self.collector_device = collector_device or ("cpu" if on_ray else self.device)
        self.torch_thread_runtime, self.collector_cpu_ids = torch_thread_runtime, collector_cpu_ids
        self.dp_sync = dp_sync
        self._synced_learner: Any = None
        self.completed_iterations = 0
        self.last_run_summary: dict[str, Any] | None = None

    def _get_default_device(self) -> str:
        return get_default_device()

    @abstractmethod
    def _build_learner(self) -> Any: ...

    @abstractmethod
    def learn(
        self, max_iterations: int, save_interval: int = 50, log_dir: str = "logs"
    ) -> None: ...

    def close(self) -> None:
        """Leave the data-parallel group. Collectors have already ended with `learn`."""
        if self._synced_learner is not None:
            # First, as NCCL cannot shut down while a CUDA graph holds one of its calls.
            self._synced_learner.set_gradient_sync(None)
            self._synced_learner = None
        if self.dp_sync is not None:
            self.dp_sync.close()

    @property
    def _is_first_rank(self) -> bool:
        return self.dp_sync is None or self.dp_sync.rank == 0

    @property
    def _world_size(self) -> int:
        return 1 if self.dp_sync is None else self.dp_sync.world_size

    def _read_checkpoint(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Load a checkpoint to resume, and count on from its iteration."""
        state = checkpoint.load_checkpoint(path)
        # Older files have the count only as `update_count` (off-policy) or in their names (APPO).
        named = re.fullmatch(r"model_(\d+)", Path(path).stem)
        count = state.get("iteration", state.get("update_count", int(named[1]) if named else 0))
        if type(count) is not int or count < 0:
            raise checkpoint.CheckpointError(f"{path} has {count!r} as its iteration")
        self.completed_iterations = count
        return state

    def _job(self, run: Run, **fields: Any) -> CollectorJob:
        """The collectors' job, given the fields that depend on the algorithm."""
        override = dict(self.env_cfg_overrides or {})
        if self.collector_cpu_ids is not None:
            override["cpu_ids"] = list(self.collector_cpu_ids)
        dump_dir = self.nan_guard_cfg.output_dir if self.nan_guard_cfg else None
        beside = self.collection.transport != "in_process"
        job = CollectorJob(
            env_cfg_override=override,
            num_envs=self.num_envs,
            device=str(self.collector_device),
            first_env=self.dp_sync.rank * self.num_envs if self.dp_sync else 0,
            first_step=_earlier_steps(run) // (self.num_envs * self._world_size),
            seed=derive_worker_seed(self.seed),
            threads=self.torch_thread_runtime
            or resolve_torch_thread_runtime(None, collector_runs_beside=beside),
            nan_guard_cfg=self.nan_guard_cfg,
            nan_guard_factory=self.nan_guard_factory,
            dump_dir=os.path.abspath(dump_dir or os.path.join(run.log_dir, "nan_dumps")),
            **fields,
        )
        return job.reseeded(self.completed_iterations * _RESUME_STRIDE)

    def _train(self, run: Run, job: CollectorJob, cycle: Cycle, **logger_options: Any) -> None:
        """Run to `run.last_iteration`. However this ends, no collector outlives it."""
        if run.last_iteration % 1 or run.last_iteration < self.completed_iterations:
            raise SettingError(
                f"max_iterations is {run.last_iteration!r}, and must be a whole number no lower "
                f"than the {self.completed_iterations} iterations already done"
            )
        self.last_run_summary, run.saved_iteration = None, self.completed_iterations
        run.log = RunLog(self._open_logger(run, job, logger_options), _earlier_steps(run))
        status = "failed"
        with StopSignals() as stop, learner_threads(job.threads), ExitStack() as stack:
            stack.callback(lambda: self._summarise(run, status))
            # Collectors start first, to do their imports while the learner does its own.
            run.collectors = stack.enter_context(closing(self._start_collectors(run, job, stop)))
            stack.callback(run.log.logger.close)
            self._prepare_learner(run)
            cycle.start()
            try:
                self._loop(run, cycle, stop)
            except CollectorError:
                status = "collector_died"
                raise
            finished = self.completed_iterations == run.last_iteration
            unsaved = self.completed_iterations > run.saved_iteration
            if unsaved or (finished and run.last_checkpoint is None):
                self._save(run)
            status = "completed" if finished else "interrupted"
            run.log.logger.finish(title="Training finished" if finished else "Training stopped")
        if stop.requested or not finished:
            stop.reraise()

    def _open_logger(self, run: Run, job: CollectorJob, options: dict[str, Any]) -> OffPolicyLogger:
        if self._is_first_rank:
            try:
                os.makedirs(run.log_dir, exist_ok=True)
            except OSError as error:
                raise SettingError(f"the log folder cannot be made: {error}") from error
        return OffPolicyLogger(
            max_iterations=run.last_iteration,
            num_envs=self.num_envs * self._world_size,
            env_name=self.env_name,
            obs_dim=job.obs_dim,
            action_dim=job.action_dim,
            num_gpus=self._world_size,
            log_dir=run.log_dir,
            log_backend=run.logger_type if self._is_first_rank else "no_print",
            log_interval=self.log_interval,
            **options,
        )

    def _start_collectors(self, run: Run, job: CollectorJob, stop: StopSignals) -> CollectorGroup:
        def on_wait() -> None:
            # Ranks stop together at the end of an iteration, or the others would wait for ever.
            if stop.requested and self.dp_sync is None:
                raise _StopRequested

        return CollectorGroup(
            job, self.collection, lambda reports: run.collected.add(reports, job.num_envs), on_wait
        )

    def _prepare_learner(self, run: Run) -> None:
        run.learner = self._build_learner()
        if run.resumed is not None:
            run.learner.load_state_dict(run.resumed)
            if self._is_first_rank and "rng" in run.resumed:
                restore_generators(run.resumed["rng"], self.device)
            else:
                offset = self.completed_iterations * _RESUME_STRIDE
                apply_training_seed(derive_worker_seed(self.seed, offset + 1))
        if self.dp_sync is not None:
            self.dp_sync.start()
            self.dp_sync.broadcast_from_rank0(run.learner.dp_initial_sync())
            run.learner.set_gradient_sync(self.dp_sync.allreduce_gradients)
            self._synced_learner = run.learner

    def _loop(self, run: Run, cycle: Cycle, stop: StopSignals) -> None:
        run.log.logger.start(status="Waiting for the first steps")
        while self.completed_iterations < run.last_iteration:
            try:
                with run.time("iteration"):
                    statistics = cycle.step(self.completed_iterations + 1)
            except _StopRequested:
                return
            except BaseException:
                self._save_after_failure(run)
                raise
            self.completed_iterations += 1
            stopping = self._report(run, statistics, stop.requested)
            if run.save_interval > 0 and self.completed_iterations % run.save_interval == 0:
                self._save(run)
            if stopping:
                return

    def _report(self, run: Run, own: Statistics, stopping: bool) -> bool:
        """Log an iteration, and say whether any rank has been asked to stop."""
        if stopping or self.completed_iterations == run.last_iteration:
            run.collected.flush()
        statistics = run.collected.take()
        statistics["seconds"] = run.time.take()
        statistics["counts"] = {"env_steps": run.collected.env_steps, "stops": stopping}
        for group, numbers in own.items():
            statistics.setdefault(group, {}).update(numbers)
        if self.dp_sync is not None:
            seconds, calls = self.dp_sync.take_gradient_sync_metrics()
            statistics["metrics"]["Perf/dp_gradient_sync_ms_per_rank"] = seconds * 1000
            statistics["metrics"]["Perf/dp_gradient_sync_calls_per_rank"] = calls
            statistics = pool_over_ranks(statistics, self.dp_sync)
        run.log.write(self.completed_iterations, statistics)
        return statistics["counts"]["stops"] > 0

    def _save_after_failure(self, run: Run) -> None:
        """Keep the finished iterations if a collector failed, as the learner is then whole."""
        if run.collectors.failed and self.completed_iterations > run.saved_iteration:
            with suppress(UnilabError):  # The first fault is the one to report.
                self._save(run)

    def _save(self, run: Run) -> None:
        if not self._is_first_rank:
            return
        path = os.path.join(run.log_dir, f"model_{self.completed_iterations}.pt")
        progress = {
            "iteration": self.completed_iterations,
            "total_env_steps": run.log.total_steps,
            "rng": capture_generators(self.device),
            checkpoint.PROVENANCE_KEY: checkpoint.provenance(run.resumed),
        }
        checkpoint.save_checkpoint(path, {**run.learner.get_state_dict(), **progress})
        run.last_checkpoint, run.saved_iteration = path, self.completed_iterations
        run.log.logger.log_save(path)

    def _summarise(self, run: Run, status: str) -> None:
        run.log.logger.close()
        self.last_run_summary = {
            "status": status,
            "completed_iterations": self.completed_iterations,
            "last_checkpoint": run.last_checkpoint,
            **run.log.summary(),
        }


def _earlier_steps(run: Run) -> int:
    return int((run.resumed or {}).get("total_env_steps", 0))
