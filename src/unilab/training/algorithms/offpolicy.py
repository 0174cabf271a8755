"""SAC and FlashSAC: the learner acts, and trains from replay."""

import importlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from torch import Tensor

from unilab.rl.contracts.driver import EnvDriver
from unilab.rl.contracts.errors import SettingError
from unilab.training.config import Config
from unilab.training.job import Job
from unilab.training.plan import Plan
from unilab.training.playback import load_weights, play_policy

_OURS = ("world_size", "sim_backend", "collector_tensor_device")


def train(job: Job, summary: dict[str, Any]) -> None:
    algo = job.cfg["algo"]
    training = {key: value for key, value in job.cfg["training"].items() if key not in _OURS}
    training["nvtx_profile_ranges"] = training["nvtx_profile_ranges"] or None
    runner = _builders(job.cfg).build_double_buffer_runner(
        {"algo": algo, "training": training},
        env_factory=job.env_factory,
        env_cfg_override=job.env_overrides,
        device=job.device,
        nan_guard_cfg=job.nan_guard,
        torch_thread_runtime=job.threads(),
        **job.data_parallel(),
    )
    try:
        job.iterations_left(job.resumed_iterations)
        runner.learn(
            algo["max_iterations"],
            save_interval=algo["save_interval"],
            log_dir=str(job.folder),
            logger_type=job.log_backend,
            resume_checkpoint=job.resume,
        )
    finally:
        summary |= runner.last_run_summary or {}
        runner.close()


def play(plan: Plan, env: Any) -> Iterator[tuple[Tensor, Tensor]]:
    driver = EnvDriver(env)
    dims = driver.obs_dim, driver.critic_dim, driver.action_dim
    learner = _builders(plan.cfg).build_learner(plan.cfg, *dims, "cpu")
    if not hasattr(learner.actor, "explore"):
        raise SettingError("to be evaluated, an actor needs explore(obs, deterministic=True)")
    load_weights(learner.actor, plan, "actor")
    load_weights(learner.obs_normalizer, plan, "obs_normalizer")
    return play_policy(
        driver, lambda obs: learner.actor.explore(learner.normalize_obs(obs), deterministic=True)
    )


def _builders(cfg: Config) -> ModuleType:
    package = "flash_sac" if cfg["algo"]["algo"] == "flashsac" else "sac"
    return importlib.import_module(f"unilab.rl.algos.{package}.double_buffer")
