"""The life of a run whose collectors work beside its learner: start, loop, save and stop."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from unilab.rl.contracts.env import EnvFactory
from unilab.rl.contracts.errors import SettingError, UnilabError
from unilab.rl.contracts.probe import ENV_KEY, EnvContractProbe, probe_env_contract
from unilab.rl.contracts.progress import IterationEnd, IterationHook
from unilab.rl.logging import OffPolicyLogger
from unilab.rl.runtime import checkpoint
from unilab.rl.runtime.collect.collector import CollectorJob
from unilab.rl.runtime.collect.group import CollectorGroup, StopRequested
from unilab.rl.runtime.collect.transport import CollectorError
from unilab.rl.runtime.device import get_default_device
from unilab.rl.runtime.nan_guard import NanGuardCfg
from unilab.rl.runtime.offpolicy.thread_budget import learner_threads, resolve_torch_thread_runtime
from unilab.rl.runtime.process.startup import exit_quickly, import_quickly
from unilab.rl.runtime.process.stop import StopSignals
from unilab.rl.runtime.run_folder import log_folder
from unilab.rl.runtime.run_folder.autosave import SAVE_INTERVAL_S, Autosave
from unilab.rl.runtime.run_folder.lock import locked
from unilab.rl.runtime.run_folder.run_log import Iteration, RunLog
from unilab.rl.runtime.seed import (
    RESUME_STRIDE,
    apply_training_seed,
    capture_generators,
    derive_worker_seed,
    restore_generators,
    resumed_seed,
    seed_of,
)
from unilab.rl.runtime.settings import CollectionOptions, positive_int, with_entries
from unilab.rl.runtime.streams import UpdateStream


@dataclass
class Run:
    """What the iterations of one `learn` call share."""

    last_iteration: int
    save_interval: int
    log_dir: str
    logger_type: str
    resumed: dict[str, Any] | None
    last_checkpoint: str | None = None
    saved_iteration: int = 0
    learner: Any = field(init=False)
    collectors: CollectorGroup = field(init=False)
    updates: UpdateStream = field(init=False)
    autosave: Autosave = field(init=False)

    def __post_init__(self) -> None:
        self.log = RunLog(int((self.resumed or {}).get("total_env_steps", 0)))


class AsyncRunner(ABC):
    """The base of the APPO and off-policy runners. A subclass's `learn` calls `_train`."""

    save_interval_s = SAVE_INTERVAL_S
    after_iteration: IterationHook | None = None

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
        #: Plain data that each checkpoint also holds.
        self.checkpoint_entries: dict[str, Any] = {}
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

    def _begin(self, run: Run) -> None:
        """Set the collectors to work, once the run has them and its learner."""
        raise NotImplementedError

    def _iterate(self, run: Run, iteration: int) -> Iteration:
        """Collect, then update. If collecting raises, the learner must be as it was."""
        raise NotImplementedError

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

    def _measure_env(
        self,
        env_factory: EnvFactory,
        overrides: Mapping[str, Any] | None,
        probe: EnvContractProbe | None = None,
    ) -> None:
        """Seed this process and learn the env's sizes, from `probe` if the caller has made one."""
        apply_training_seed(self.seed)
        probe = probe or probe_env_contract(env_factory, overrides)
        self.env_factory, self.action_dim = env_factory, probe.action_dim
        self.obs_dim, self.critic_obs_dim = probe.obs_dim, probe.critic_obs_dim
        self.env_device = probe.device
        self.checkpoint_entries[ENV_KEY] = probe.description

    def _read_checkpoint(self, path: str | os.PathLike[str] | None) -> dict[str, Any] | None:
        """Load the checkpoint, if there is one, and count on from its iteration."""
        self.completed_iterations, self.last_run_summary = 0, None
        if not path:
            return None
        state = checkpoint.load_checkpoint(path)
        # Older files have the count only as `update_count` (off-policy) or in their names (APPO).
        named = log_folder.number_of(Path(path)) or 0
        count = state.get("iteration", state.get("update_count", named))
        if type(count) is not int or count < 0:
            raise checkpoint.CheckpointError(f"{path} has {count!r} as its iteration")
        self.completed_iterations = count
        return state

    def _job(self, run: Run, overrides: Mapping[str, Any] | None, **fields: Any) -> CollectorJob:
        """The collectors' job, given the fields that depend on the algorithm."""
        if self.collector_cpu_ids is not None:
            overrides = with_entries(overrides, cpu_ids=list(self.collector_cpu_ids))
        dump_dir = self.nan_guard_cfg.output_dir if self.nan_guard_cfg else None
        beside = self.collection.transport != "in_process"
        job = CollectorJob(
            env_factory=self.env_factory,
            env_cfg_override=overrides,
            obs_dim=self.obs_dim,
            action_dim=self.action_dim,
            critic_dim=self.critic_obs_dim,
            num_envs=self.num_envs,
            device=str(self.collector_device),
            env_device=self.env_device,
            first_env=self.dp_sync.rank * self.num_envs if self.dp_sync else 0,
            first_step=run.log.earlier_steps // (self.num_envs * self._world_size),
            seed=derive_worker_seed(self.seed),
            threads=self.torch_thread_runtime
            or resolve_torch_thread_runtime(None, collector_runs_beside=beside),
            nan_guard_cfg=self.nan_guard_cfg,
            nan_guard_factory=self.nan_guard_factory,
            dump_dir=os.path.abspath(dump_dir or os.path.join(run.log_dir, "nan_dumps")),
            **fields,
        )
        return job.reseeded(partial(resumed_seed, iterations=self.completed_iterations))

    def _train(self, run: Run, job: CollectorJob, **logger_options: Any) -> None:
        """Run to `run.last_iteration`. However this ends, no collector outlives it."""
        if run.last_iteration % 1 or run.last_iteration < self.completed_iterations:
            raise SettingError(
                f"max_iterations is {run.last_iteration!r}, and must be a whole number no lower "
                f"than the {self.completed_iterations} iterations already done"
            )
        status, run.saved_iteration = "failed", self.completed_iterations
        run.autosave = Autosave(self.save_interval_s)
        with StopSignals() as stop, learner_threads(job.threads), ExitStack() as stack:
            if self._is_first_rank:
                stack.enter_context(locked(Path(run.log_dir)))
                self._claim_folder(run)
            stack.callback(lambda: self._summarise(run, status))
            # Collectors start first, to do their imports while the learner does its own.
            # Ranks stop only between iterations, or the others would wait for ever.
            run.collectors = CollectorGroup(
                job, self.collection, run.log.collected, lambda: stop.requested and not self.dp_sync
            )
            stack.callback(run.collectors.close)
            import_quickly(job.preload)
            exit_quickly()
            run.log.logger = self._open_logger(run, job, logger_options)
            stack.callback(run.log.logger.close)
            run.log.log_interval = max(int(self.log_interval), 1)
            run.updates = UpdateStream(self.device)
            stack.callback(run.updates.join)
            self._prepare_learner(run)
            self._begin(run)
            try:
                self._loop(run, stop)
            except CollectorError:
                status = "collector_died"
                raise
            finally:
                run.log.flush()
            finished = self.completed_iterations == run.last_iteration
            unsaved = self.completed_iterations > run.saved_iteration
            if unsaved or (finished and run.last_checkpoint is None):
                self._save(run)
            self._save_experience(run, is_last=True)
            status = "completed" if finished else "interrupted"
            run.log.logger.finish(title="Training finished" if finished else "Training stopped")
        if stop.requested or not finished:
            stop.reraise()

    def _claim_folder(self, run: Run) -> None:
        folder, done = Path(run.log_dir), self.completed_iterations
        # An off-policy runner has its settings in its learner's attributes, not in `rl_cfg`.
        learner = getattr(getattr(self, "learner", None), "__dict__", {})
        settings = self.env_name, self.env_cfg_overrides, self.num_envs, self.seed, self.rl_cfg
        log_folder.claim(folder, None if run.resumed is None else done, (*settings, learner))
        if run.log.earlier_steps:
            from unilab.rl.logging.events import discard_from  # Collectors never need protobuf.

            discard_from(folder, run.log.earlier_steps + 1)
        if done == run.last_iteration and (saved := log_folder.checkpoints(folder).get(done)):
            run.last_checkpoint = str(saved)

    def _open_logger(self, run: Run, job: CollectorJob, options: dict[str, Any]) -> OffPolicyLogger:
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

    def _prepare_learner(self, run: Run) -> None:
        run.learner = self._build_learner()
        if run.resumed is not None:
            run.learner.load_state_dict(run.resumed)
            same_seed = self.seed in (None, seed_of(run.resumed))
            if same_seed and self._is_first_rank and "rng" in run.resumed:
                restore_generators(run.resumed["rng"], self.device)
            else:
                offset = self.completed_iterations * RESUME_STRIDE
                apply_training_seed(derive_worker_seed(self.seed, offset + 1))
        if self.dp_sync is not None:
            self.dp_sync.start()
            self.dp_sync.broadcast_from_rank0(run.learner.dp_initial_sync())
            run.learner.set_gradient_sync(self.dp_sync.allreduce_gradients)
            self._synced_learner = run.learner

    def _loop(self, run: Run, stop: StopSignals) -> None:
        run.log.logger.start(status="Waiting for the first steps")
        stopping = False
        while self.completed_iterations < run.last_iteration and not stopping:
            iteration = self.completed_iterations + 1
            is_last = iteration == run.last_iteration
            is_logged = is_last or iteration % run.log.log_interval == 0
            try:
                with run.log.time("iteration"):
                    outcome = self._iterate(run, iteration)
                self.completed_iterations = iteration
                run.log.count_steps(self._world_size)
                if self._hook_ends_run(run):
                    run.last_iteration = run.log.logger.max_iterations = iteration
                    is_last = is_logged = True
                if is_logged or stop.requested:
                    run.collectors.settle()
            except StopRequested:
                return
            except BaseException as error:
                # Unless an optimiser has stepped in this iteration, keep what is finished.
                lost_rank = self.dp_sync and self.dp_sync.lost_rank_before_update(error)
                if run.collectors.failed or lost_rank or self.completed_iterations == iteration:
                    with suppress(UnilabError):  # The first fault is the one to report.
                        if self.completed_iterations > run.saved_iteration:
                            self._save(run)
                        self._save_experience(run, is_last=True)
                raise
            if stop.requested or is_last:
                run.log.collected.flush()
            stopping = run.log.end_iteration(
                iteration, outcome, is_logged, stop.requested, self.dp_sync
            )
            if run.save_interval > 0 and iteration % run.save_interval == 0:
                self._save(run)
            run.autosave.save_if_due(lambda: self._save(run))

    def _hook_ends_run(self, run: Run) -> bool:
        if self.after_iteration is None:
            return False
        if self.dp_sync is not None:  # APPO's ranks may have taken different numbers of rollouts.
            own = {"steps": run.log.collected.env_steps}
            pooled = self.dp_sync.allreduce_statistics(total=own)["steps"]
            run.log.total_steps = run.log.earlier_steps + int(pooled)
        done, steps = self.completed_iterations, run.log.total_steps
        mean_return = run.log.summary()["final_mean_reward"]
        checkpoint_now = partial(self._checkpoint, run)
        ends = self.after_iteration(
            IterationEnd(done, steps, mean_return, done == run.last_iteration, checkpoint_now)
        )
        if self.dp_sync is None:
            return ends
        return self.dp_sync.allreduce_statistics(total={"ends": ends})["ends"] > 0

    def _save(self, run: Run) -> str | None:
        if self._is_first_rank:
            path = os.path.join(run.log_dir, f"model_{self.completed_iterations}.pt")
            self._write_checkpoint(run, path)
            run.autosave.note_save(path)
            self._save_experience(run, is_last=False)
        return run.last_checkpoint

    def _save_experience(self, run: Run, *, is_last: bool) -> None:  # noqa: B027
        """Save what has been collected, if the runner keeps any."""

    def _own_state(self) -> dict[str, Any]:
        """What a checkpoint holds of the runner's, beside the learner's."""
        return {}

    def _checkpoint(self, run: Run) -> dict[str, Any]:
        run.updates.join()
        seed = seed_of(run.resumed or {}) if self.seed is None else self.seed
        progress = {
            "iteration": self.completed_iterations,
            "total_env_steps": run.log.total_steps,
            "seed": seed if seed is None else int(seed),
            "rng": capture_generators(self.device),
            checkpoint.PROVENANCE_KEY: checkpoint.provenance(run.resumed),
            **checkpoint.activations_in(self.rl_cfg),
            **self.checkpoint_entries,
            **self._own_state(),
        }
        return {**run.learner.get_state_dict(), **progress}

    def _write_checkpoint(self, run: Run, path: str) -> None:
        checkpoint.save_checkpoint(path, self._checkpoint(run))
        run.last_checkpoint, run.saved_iteration = path, self.completed_iterations
        run.log.logger.log_save(path)

    def _summarise(self, run: Run, status: str) -> None:
        self.last_run_summary = {
            "status": status,
            "completed_iterations": self.completed_iterations,
            "last_checkpoint": run.last_checkpoint,
            **run.log.summary(),
        }
