"""One process's part of a run: its config, device and envs, and the algorithm that uses them."""

import copy
import json
import sys
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from unilab.process_context import visible_cuda_entries
from unilab.rl.contracts.env import EnvFactory
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.device import get_default_device, resolve_torch_device_alias
from unilab.rl.runtime.distributed import context
from unilab.rl.runtime.distributed.affinity import resolve_collector_cpu_ids
from unilab.rl.runtime.distributed.sync import DpParameterSync
from unilab.rl.runtime.nan_guard import NanGuardCfg
from unilab.rl.runtime.offpolicy.thread_budget import resolve_torch_thread_runtime
from unilab.rl.runtime.process.startup import import_quickly
from unilab.rl.runtime.seed import apply_training_seed, branch_seed, with_seed_moved
from unilab.training import simulator
from unilab.training.config.merge import Config
from unilab.training.config.record import SETTINGS_KEY, record_entries
from unilab.training.envs import env_factory_of, env_overrides_of
from unilab.training.monitor import Callback, Monitor
from unilab.training.plan import Plan
from unilab.training.run_folder import iterations_done

# Layers this narrow gain little from more threads, and crawl when those must share cores.
_NARROW_LAYER = 128
_MODULES = {"sac": "offpolicy", "flashsac": "offpolicy"}


def algorithm_of(cfg: Config) -> ModuleType:
    """Imported on demand, because rsl-rl takes seconds to load and SAC does not need it."""
    algo = cfg["algo"]["algo"]
    name = f"unilab.training.algorithms.{_MODULES.get(algo, algo)}"
    import_quickly([name])
    return sys.modules[name]


@dataclass(frozen=True)
class Job:
    """`cfg` is this rank's own copy, with its own seed."""

    cfg: Config
    folder: Path
    resume: str | None
    resumed_iterations: int
    rank: int
    device: str
    changed: frozenset[str]
    plan: Plan
    callback: Callback | None = None

    @classmethod
    def for_this_rank(cls, plan: Plan, folder: Path, callback: Callback | None = None) -> "Job":
        cfg, rank = copy.deepcopy(plan.cfg), context.current_dp_rank()
        move = partial(branch_seed, branch="rank", index=rank)
        cfg["algo"]["seed"], cfg["env"] = (
            move(cfg["algo"]["seed"]),
            with_seed_moved(cfg["env"], move),
        )
        resume = str(plan.checkpoint) if plan.checkpoint else None
        done = iterations_done(plan.state or {})
        device = device_of(cfg["training"])
        return cls(cfg, folder, resume, done, rank, device, plan.changed, plan, callback)

    @cached_property
    def env_factory(self) -> EnvFactory:
        return env_factory_of(self.plan, self.device)

    @cached_property
    def env_overrides(self) -> Config | None:
        return env_overrides_of(self.cfg)

    @property
    def has_new_learning_rate(self) -> bool:
        """Whether a resume must leave the rate that the checkpoint's schedule had adapted to."""
        is_fixed = self.cfg["algo"]["algorithm"]["schedule"] == "fixed"
        now_fixed = is_fixed and "algo.algorithm.schedule" in self.changed
        return now_fixed or "algo.algorithm.learning_rate" in self.changed

    @property
    def log_backend(self) -> str:
        return "no_print" if self.rank else self.cfg["training"]["logger"]

    @property
    def nan_guard(self) -> NanGuardCfg:
        if simulator.is_task(self.cfg):
            return NanGuardCfg()  # Its factory attaches the simulator's own guard.
        return NanGuardCfg(**self.cfg["training"]["nan_guard"])

    def threads(self) -> dict[str, Any]:
        algo, training = self.cfg["algo"], self.cfg["training"]
        budget = dict(training["torch_threads"])
        widths = (
            algo["critic"]["hidden_dims"] if "algorithm" in algo else [algo["critic_hidden_dim"]]
        )
        is_narrow = all(0 < width <= _NARROW_LAYER for width in widths)
        if budget["learner_num_threads"] == "auto" and is_narrow:
            budget["learner_num_threads"] = 1
        beside = "transport" in training and training["transport"] != "in_process"
        return resolve_torch_thread_runtime(budget, collector_runs_beside=beside)

    @cached_property
    def monitor(self) -> Monitor:
        return Monitor(self.plan, self.folder, self.device, self.rank, self.callback)

    def attach_to(self, runner: Any) -> None:
        """Watch the runner's iterations, and have its checkpoints hold their settings."""
        if self.monitor.is_needed:
            runner.after_iteration = self.monitor
            self.monitor.built_infinite = getattr(runner, "built_infinite", ())
        # A checkpoint holds no budget, so it keeps the count that one implies.
        algo = self.plan.public["algo"] | {"max_iterations": self.cfg["algo"]["max_iterations"]}
        settings = record_entries({"algo": algo}, self.plan.variables)
        runner.checkpoint_entries[SETTINGS_KEY] = json.loads(json.dumps(settings, default=str))
        runner.checkpoint_entries |= self.plan.env_marks

    def run(self, summary: dict[str, Any]) -> None:
        apply_training_seed(self.cfg["algo"]["seed"])
        algorithm_of(self.cfg).train(self, summary)
        if self.cfg["algo"]["algo"] != "grpo":
            self.monitor.conclude(summary)

    def iterations_left(self, completed: int) -> int:
        total = self.cfg["algo"]["max_iterations"]
        if completed >= total:
            raise SettingError(
                f"{self.resume} has trained {completed} iterations, and algo.max_iterations is "
                f"{total}: raise it to go on"
            )
        return total - completed

    def data_parallel(self) -> dict[str, Any]:
        """The arguments that make a collector-based runner one rank among several."""
        training = self.cfg["training"]
        size, cpus = training["world_size"], training["dp_collector_cpu_ids"]
        sync = None
        if size > 1:
            timeout_s = round(2 * training["stall_timeout_s"]) + 120
            folder = str(self.folder)
            sync = DpParameterSync.in_folder(folder, self.rank, size, self.device, timeout_s)
        pinned = resolve_collector_cpu_ids(size, self.rank, explicit=cpus) if cpus else None
        return {"dp_sync": sync, "collector_cpu_ids": pinned}


def device_of(training: Config) -> str:
    """The device that this process learns on."""
    device = resolve_torch_device_alias(training["device"] or get_default_device())
    if training["world_size"] == 1 or device == "cpu":
        return device
    if device not in ("cuda", "cuda:0") or not visible_cuda_entries():
        raise SettingError(
            f"ranks cannot share {device}: use training.device=cpu, or training.device=cuda "
            "with one GPU for each rank in CUDA_VISIBLE_DEVICES"
        )
    return "cuda:0"  # The launcher shows each rank one GPU.
