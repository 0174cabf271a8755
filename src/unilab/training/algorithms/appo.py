"""APPO: collectors run the policy while the learner trains."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from unilab.rl.algos.appo.resolution import resolve_appo_runtime
from unilab.rl.contracts.driver import EnvDriver
from unilab.rl.runtime.device import resolve_torch_device_alias
from unilab.rl.runtime.process.startup import import_quickly
from unilab.rl.runtime.settings import CollectionOptions
from unilab.training.job import Job
from unilab.training.plan import Plan
from unilab.training.playback import Actor, load_weights, play_policy


def train(job: Job, summary: dict[str, Any]) -> None:
    algo, training = job.cfg["algo"], job.cfg["training"]
    collector_device = training["collector_device"]
    runner = resolve_appo_runtime(algo, default_play_fn=lambda *_: None).runner_cls(
        env_name=training["task_name"],
        env_cfg_overrides=job.env_overrides or {},
        rl_cfg=algo,
        env_factory=job.env_factory,
        device=job.device,
        collector_device=collector_device and resolve_torch_device_alias(collector_device),
        num_envs=algo["num_envs"],
        steps_per_env=algo["steps_per_env"],
        replay_queue_size=training["replay_queue_size"],
        seed=algo["seed"],
        resume_path=job.resume,
        nan_guard_cfg=job.nan_guard,
        log_interval=training["log_interval"],
        collection=CollectionOptions.from_config(training),
        torch_thread_runtime=job.threads(),
        **job.data_parallel(),
    )
    job.attach_to(runner)
    runner.restarts_learning_rate = job.has_new_learning_rate
    runner.save_interval_s = training["save_interval_s"]
    try:
        iterations = job.iterations_left(runner.completed_iterations)
        runner.learn(iterations, algo["save_interval"], str(job.folder), job.log_backend)
    finally:
        summary |= runner.last_run_summary or {}
        runner.close()


def play(plan: Plan, env: Any) -> Iterator[tuple[Tensor, Tensor]]:
    model = _load_model(plan, env)
    from unilab.rl.algos.appo.models import as_input

    return play_policy(EnvDriver(env), lambda obs, _: model(as_input(obs)))


def actor_of(plan: Plan, env: Any) -> Actor:
    model = _load_model(plan, env)
    from unilab.training.algorithms.rsl_rl_actor import RslRlActor

    return RslRlActor(model, {"policy": ["obs"]}, env.obs_groups_spec)


def _load_model(plan: Plan, env: Any) -> Any:
    # Not at the top: training loads rsl-rl while its collector does, and saves a second.
    import_quickly(["rsl_rl.models"])
    from unilab.rl.algos.appo.models import build_models

    driver = EnvDriver(env)
    dims = driver.obs_dim, driver.critic_dim, driver.action_dim
    actor, _ = build_models(plan.cfg["algo"], *dims, "cpu")
    load_weights(actor, plan, "actor")
    return actor
