"""APPO's runner: collectors fill the next rollouts while the learner trains on the last."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from unilab.rl.algos.appo.staging import TensorRolloutStagingPool
from unilab.rl.algos.common.state import forget_first_rate
from unilab.rl.contracts.env import EnvFactory
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.async_runner import AsyncRunner, Run
from unilab.rl.runtime.collect.collector import Behaviour, CollectorJob, Tensors
from unilab.rl.runtime.ipc.tensor_rollout_ring_buffer import rollout_shapes
from unilab.rl.runtime.nan_guard import NanGuardCfg
from unilab.rl.runtime.offpolicy.actor_adapter import import_actor_adapter_modules
from unilab.rl.runtime.offpolicy.resolution import resolve_actor_adapter_modules
from unilab.rl.runtime.placement import canonical_device
from unilab.rl.runtime.run_folder.run_log import Iteration
from unilab.rl.runtime.seed import apply_training_seed
from unilab.rl.runtime.settings import as_plain, positive_int
from unilab.rl.runtime.streams import Metrics, MetricsReadback
from unilab.rl.runtime.value_scale import start_at_zero

# The learner and the models are imported late throughout: rsl-rl takes over a second to load,
# which the learner and its collector can then spend at the same time.


class APPORunner(AsyncRunner):
    """Trains on the newest `replay_queue_size` rollouts, of which at least one is always new.

    Collectors never run further ahead than that, so no step is dropped. `options` are
    `AsyncRunner`'s, such as `collection` and `dp_sync`.
    """

    #: Whether a resume goes back to the configured learning rate, from the one it had adapted to.
    restarts_learning_rate = False

    def __init__(
        self,
        env_name: str,
        env_cfg_overrides: Mapping[str, Any] | None,
        rl_cfg: Mapping[str, Any],
        env_factory: EnvFactory,
        device: str | None = None,
        collector_device: str | None = None,
        sim_backend: str = "mujoco",
        num_envs: int = 1024,
        steps_per_env: int = 24,
        replay_queue_size: int = 3,
        seed: int | None = None,
        resume_path: str | None = None,
        nan_guard_cfg: NanGuardCfg | None = None,
        nan_guard_factory: Callable[..., Any] | None = None,
        log_interval: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(
            env_name,
            env_cfg_overrides,
            as_plain(rl_cfg),
            device=device,
            collector_device=collector_device,
            sim_backend=sim_backend,
            num_envs=num_envs,
            seed=seed,
            nan_guard_cfg=nan_guard_cfg,
            nan_guard_factory=nan_guard_factory,
            log_interval=log_interval,
            **options,
        )
        self.resume_path = resume_path
        self.steps_per_env = positive_int(steps_per_env, "algo.steps_per_env")
        self.replay_queue_size = positive_int(replay_queue_size, "replay_queue_size")
        self.staging_pool_size = self.replay_queue_size
        self._read_checkpoint(resume_path)  # Now as well: callers read `completed_iterations`.
        self._measure_env(env_factory, env_cfg_overrides or None)
        # A second process would take turns with this one on the GPU, and copy every step twice.
        self._shares_gpu = self._env_is_on_learners_gpu() and self.collection.transport is None
        if self._shares_gpu:
            self.collection = replace(self.collection, transport="in_process")
        self.critic_dim = self.critic_input_dim = self.critic_obs_dim
        named = {name for group in (self.rl_cfg.get("obs_groups") or {}).values() for name in group}
        if others := sorted(named - {"policy", "critic"}):
            raise SettingError(f"APPO's obs_groups can only be policy and critic, not {others}")
        self.rl_cfg["obs_groups"] = {
            "actor": {"policy": self.obs_dim},
            "critic": {"policy": self.critic_dim},
        }

    def _env_is_on_learners_gpu(self) -> bool:
        devices = {*map(canonical_device, (self.device, self.collector_device, self.env_device))}
        return [one.type for one in devices] == ["cuda"] and self.collection.allows_in_process

    def _uses_graphs(self) -> bool:
        return self._algorithm().get("use_whole_cycle_cuda_graph") is not False

    def _build_learner(self) -> Any:
        from unilab.rl.algos.appo import discrete, learner, models
        from unilab.rl.algos.common.discrete import CategoricalDistribution

        apply_training_seed(self.seed)
        dims = (self.obs_dim, self.critic_dim, self.action_dim)
        actor, critic = models.build_models(self.rl_cfg, *dims, self.device)
        is_discrete = isinstance(getattr(actor, "distribution", None), CategoricalDistribution)
        learner_cls = discrete.DiscreteAPPOLearner if is_discrete else learner.APPOLearner
        built = learner_cls(actor, critic, device=self.device, **self._algorithm())
        start_at_zero(critic, built.head_for("normalize_value"))
        return built

    def _algorithm(self) -> dict[str, Any]:
        """The learner's keywords: the `algorithm:` section, or without one, those beside it."""
        if "algorithm" in self.rl_cfg:
            return {"enable_compile": None, **(self.rl_cfg["algorithm"] or {})}
        from unilab.rl.algos.appo.learner import APPOLearner

        names = inspect.signature(APPOLearner).parameters.keys() - {"actor", "critic", "device"}
        return {"enable_compile": None, **{k: v for k, v in self.rl_cfg.items() if k in names}}

    def learn(
        self,
        max_iterations: int = 1500,
        save_interval: int = 50,
        log_dir: str = "logs",
        logger_type: str = "tensorboard",
    ) -> None:
        """Train for `max_iterations`, numbered on from the checkpoint if there is one."""
        resumed = self._read_checkpoint(self.resume_path)
        if resumed is not None and self.restarts_learning_rate:
            forget_first_rate(resumed["optimizer"])
        last = self.completed_iterations + max_iterations
        run = Run(last, save_interval, os.fspath(log_dir), logger_type, resumed)
        dims = (self.obs_dim, self.action_dim, self.critic_dim)
        self._staging = TensorRolloutStagingPool(
            capacity=self.staging_pool_size,
            num_envs=self.num_envs,
            slot_shapes=rollout_shapes(self.num_envs, self.steps_per_env, *dims),
            device=self.device,
        )
        job = self._job(
            run,
            self.env_cfg_overrides or None,
            behaviour=partial(
                _behaviour, self.rl_cfg, self._algorithm().get("gamma", 0.99), self._uses_graphs()
            ),
            num_steps=self.steps_per_env,
            max_in_flight=self.staging_pool_size,
            preload=("rsl_rl.models",),
            modules=resolve_actor_adapter_modules(self.rl_cfg, None),
        )
        import_actor_adapter_modules(job.modules)
        self._train(run, job, algo_name="APPO", timing_profile="appo")

    def _begin(self, run: Run) -> None:
        _publish_weights(run)
        for _ in range(self._staging.capacity):
            run.collectors.request()

    def _iterate(self, run: Run, iteration: int) -> Iteration:
        time, collected = run.log.time, run.log.collected
        fresh = self._collect_during_update(run) if self._shares_gpu else self._take_rollouts(run)
        if iteration < run.last_iteration:
            for _ in range(fresh):
                run.collectors.request()
        with time("learner_replay_sample"):
            batch = self._staging.batch()
        if self._shares_gpu:
            with time("weight_sync"):
                _publish_weights(run, copy=True)
            with time("train"), run.updates.fork():
                metrics = MetricsReadback(_train(run.learner, batch))
        else:
            with time("train"):
                metrics = MetricsReadback(_train(run.learner, batch))
            with time("weight_sync"):
                _publish_weights(run)
        counts = dict.fromkeys(("Train/ring_available_slots", "Train/rollouts_read"), float(fresh))
        rollout_ms = collected.step_ms("total_s") * self.steps_per_env
        timers = {"mlp_infer_ms": collected.step_ms("act_s"), "rollout_ms": rollout_ms}
        return Iteration(metrics, {"metrics": counts, "collector_ms": timers})

    def _take_rollouts(self, run: Run) -> int:
        """Stage one new rollout and any others that are ready. Returns how many."""
        fresh = 0
        while run.collectors.in_flight:
            with run.log.time("collector_wait"):
                rollout = run.collectors.take(wait=not fresh)
            if not rollout:
                break
            with run.log.time("learner_replay_stage"):
                self._staging.stage_tensor_views(rollout)
            fresh += 1
        return fresh

    def _collect_during_update(self, run: Run) -> int:
        """As a collector apart would: one rollout, and more for as long as the GPU still trains."""
        rollouts: list[Tensors] = []
        with run.log.time("collector_wait"):
            while run.collectors.in_flight and (not rollouts or run.updates.is_busy):
                rollouts.append(run.collectors.take())
                run.collectors.settle()
        with run.log.time("learner_replay_stage"):
            run.updates.join()
            for rollout in rollouts:
                self._staging.stage_tensor_views(rollout)
        return len(rollouts)


def _train(learner: Any, batch: Tensors) -> Metrics:
    if hasattr(learner, "train_on"):
        return learner.train_on(batch)
    learner.process_batch(batch)
    return learner.update(batch)


def _publish_weights(run: Run, copy: bool = False) -> None:
    """With `copy`, the collector may read them while the next update changes the originals."""
    from unilab.rl.algos.appo.models import weights_of

    weights = weights_of(run.learner.actor, run.learner.critic)
    run.collectors.publish({name: x.clone() for name, x in weights.items()} if copy else weights)


def _behaviour(
    rl_cfg: Mapping[str, Any], gamma: float, use_graph: bool, job: CollectorJob
) -> Behaviour:
    from unilab.rl.algos.appo.behaviour import PolicyBehaviour

    return PolicyBehaviour(rl_cfg, gamma, job, use_graph)
