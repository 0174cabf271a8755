"""SAC and FlashSAC: the learner acts, and trains from replay."""

import importlib
from collections.abc import Iterator, Mapping
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from unilab.rl.contracts.driver import EnvDriver
from unilab.rl.contracts.env import EnvFactory
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.offpolicy.actor_adapter import get_offpolicy_actor_adapter
from unilab.rl.runtime.offpolicy.resolution import resolve_custom_offpolicy_runtime
from unilab.training.config.merge import Config
from unilab.training.job import Job
from unilab.training.plan import Plan
from unilab.training.playback import Actor, load_weights, play_policy

_OURS = (
    *("world_size", "sim_backend", "collector_tensor_device"),
    *("max_env_steps", "max_seconds", "eval_interval", "eval_episodes"),
)


def train(job: Job, summary: dict[str, Any]) -> None:
    algo = job.cfg["algo"]
    training = {key: value for key, value in job.cfg["training"].items() if key not in _OURS}
    training["nvtx_profile_ranges"] = training["nvtx_profile_ranges"] or None
    is_squashed = algo["algo_params"].get("use_tanh", True)
    runner = _builders(job.cfg).build_double_buffer_runner(
        {"algo": algo, "training": training},
        env_factory=partial(_make_bounded_env, job.env_factory) if is_squashed else job.env_factory,
        env_cfg_override=job.env_overrides,
        device=job.device,
        nan_guard_cfg=job.nan_guard,
        torch_thread_runtime=job.threads(),
        **job.data_parallel(),
    )
    job.attach_to(runner)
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
    learner, adapter = _load_learner(plan, driver)

    def act(obs: Tensor, critic: Tensor) -> Tensor:
        context = [] if adapter is None else _actor_context(adapter, obs, critic, env.state.info)
        return learner.actor.explore(learner.normalize_obs(obs), *context, deterministic=True)

    return play_policy(driver, act)


def actor_of(plan: Plan, env: Any) -> Actor:
    learner, adapter = _load_learner(plan, EnvDriver(env))
    if adapter is not None and adapter.resolve_priv_info is not None:
        raise SettingError(
            f"the {adapter.algo_type} actor takes privileged input from a running env, so it "
            "cannot act on observations alone"
        )
    return _Actor(learner)


class _Actor(Actor):
    def __init__(self, learner: Any) -> None:
        super().__init__()
        self.normalizer, self.actor = learner.obs_normalizer, learner.actor
        self._normalize = learner.normalize_obs

    def forward(self, groups: Mapping[str, Tensor], *state: Tensor) -> tuple[Tensor, ...]:
        return (self.actor.explore(self._normalize(groups["obs"]), deterministic=True),)


def _load_learner(plan: Plan, driver: EnvDriver) -> tuple[Any, Any]:
    """A learner with the checkpoint's actor and normaliser, and that actor's adapter."""
    dims = driver.obs_dim, driver.critic_dim, driver.action_dim
    learner = _builders(plan.cfg).build_learner(plan.cfg, *dims, "cpu")
    if not hasattr(learner.actor, "explore"):
        raise SettingError("to be evaluated, an actor needs explore(obs, deterministic=True)")
    load_weights(learner.actor, plan, "actor")
    load_weights(learner.obs_normalizer, plan, "obs_normalizer")
    runtime = resolve_custom_offpolicy_runtime(plan.cfg["algo"])
    return learner, get_offpolicy_actor_adapter((runtime and runtime.algo_type) or "")


def _actor_context(adapter: Any, obs: Tensor, critic: Tensor, info: Any) -> list[Tensor]:
    """The privileged input that an adapter's actor takes after its observation, if it has one."""
    if adapter.resolve_priv_info is None:
        return []
    found = torch.tensor(adapter.resolve_priv_info(obs.numpy(), critic.numpy(), info)).float()
    if adapter.actor_context_from_obs is None:
        return [found]
    return [adapter.actor_context_from_obs(torch.cat([obs, found], dim=1), obs.shape[1])]


def _make_bounded_env(factory: EnvFactory, num_envs: int, overrides: Any = None) -> Any:
    env = factory(num_envs, overrides)
    if getattr(env, "needs_action_scale", False):
        env.close()
        raise SettingError(
            "the env has actions with no bound, and this policy acts only in [-1, 1]. Say how far "
            "that should reach with env.action_scale, or GymnasiumVecEnv's action_scale"
        )
    return env


def _builders(cfg: Config) -> ModuleType:
    package = "flash_sac" if cfg["algo"]["algo"] == "flashsac" else "sac"
    return importlib.import_module(f"unilab.rl.algos.{package}.double_buffer")
