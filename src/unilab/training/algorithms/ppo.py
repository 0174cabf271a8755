"""PPO: rsl-rl's runner, logging through our logger."""

import copy
import inspect
import io
import re
import time
from collections.abc import Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    contextmanager,
    nullcontext,
    redirect_stdout,
)
from functools import partial
from typing import Any

from rsl_rl.algorithms import PPO
from torch import Tensor

from unilab.rl.adapters.rsl_rl.distributed import finish_rsl_rl_distributed
from unilab.rl.adapters.rsl_rl.resolution import resolve_rsl_rl_ppo_runtime
from unilab.rl.adapters.rsl_rl.runner import TrainingStateOnPolicyRunner
from unilab.rl.adapters.rsl_rl.vec_env import RslRlVecEnvAdapter, get_policy_obs_dims
from unilab.rl.contracts.errors import SettingError
from unilab.rl.contracts.probe import ENV_KEY, describe_env
from unilab.rl.logging import OnPolicyLogger
from unilab.rl.logging.events import discard_from
from unilab.rl.logging.metric_schema import RSL_RL_6_TAGS
from unilab.rl.runtime.collect.group import STARTUP_ALLOWANCE_S
from unilab.rl.runtime.nan_guard import attach_nan_guard
from unilab.rl.runtime.offpolicy.thread_budget import learner_threads
from unilab.rl.runtime.process.watchdog import StallAlarm
from unilab.rl.runtime.seed import apply_training_seed, resumed_seed, with_seed_moved
from unilab.rl.runtime.value_scale import (
    centered_values,
    head_for,
    normalized_values,
    start_at_zero,
)
from unilab.training import simulator
from unilab.training.algorithms.rsl_rl_actor import RslRlActor
from unilab.training.config.merge import Config, value_at
from unilab.training.config.spaces import is_image_model
from unilab.training.job import Job
from unilab.training.plan import Plan
from unilab.training.playback import Actor

# What a project's wrapper overrides in order to change observations or actions.
_WRAPPER_HOOKS = ("step", "get_observations", "_policy_obs", "_obs_to_tensordict")
# `train` applies these around the algorithm, which does not know them.
_VALUE_SETTINGS = ("center_value", "normalize_value")


def train(job: Job, summary: dict[str, Any]) -> None:
    algo, training = job.cfg["algo"], job.cfg["training"]
    move = partial(resumed_seed, iterations=job.resumed_iterations)
    try:
        with ExitStack() as stack:
            if job.resume:  # Or the envs would start the first part's episodes again.
                apply_training_seed(move(algo["seed"]))
            with _stall_limit(job, STARTUP_ALLOWANCE_S):
                env = job.env_factory(algo["num_envs"], with_seed_moved(job.env_overrides, move))
            stack.callback(_close, job, env)
            attach_nan_guard(env, job.nan_guard)
            _refuse_ambiguous_groups(job.plan, env)
            runner = _build_runner(algo, env, str(job.folder), job.device, _stall_limit(job))
            _check_recurrent_models(runner, algo, is_new=not job.resume)
            _fit_value_head(runner, algo["algorithm"])
            job.attach_to(runner)
            runner.checkpoint_entries[ENV_KEY] = describe_env(env)
            runner.stall_timeout_s = training["stall_timeout_s"]
            runner.autosave.interval_s = training["save_interval_s"]
            runner.nan_dump_dir = training["nan_guard"]["output_dir"] or runner.nan_dump_dir
            if job.resume:
                apply_training_seed(algo["seed"])  # By this, the runner goes on or branches off.
                runner.keep_own_seed = True
                runner.load(job.resume)
                if job.has_new_learning_rate:
                    runner.set_learning_rate(algo["algorithm"]["learning_rate"])
            with learner_threads(job.threads()):
                _learn(job, runner, summary)
    finally:
        finish_rsl_rl_distributed(training_succeeded=summary["status"] == "completed")


@contextmanager
def _stall_limit(job: Job, allowance_s: float = 0) -> Iterator[None]:
    seconds = job.cfg["training"]["stall_timeout_s"] + allowance_s
    with StallAlarm(f"the env of PPO rank {job.rank}", seconds) as alarm, alarm.watch():
        yield


def _close(job: Job, env: Any) -> None:
    with _stall_limit(job):
        env.close()


def play(plan: Plan, env: Any) -> Iterator[tuple[Tensor, Tensor]]:
    runner = _load_runner(plan, env)
    policy, obs = runner.get_inference_policy(), runner.env.get_observations()
    while True:
        obs, reward, done, _ = runner.env.step(policy(obs))
        policy.reset(done)
        yield reward, done


def actor_of(plan: Plan, env: Any) -> Actor:
    runtime = resolve_rsl_rl_ppo_runtime(plan.cfg["algo"], default_wrapper_cls=RslRlVecEnvAdapter)
    for hook in _WRAPPER_HOOKS:
        if getattr(runtime.wrapper_cls, hook, None) is not getattr(RslRlVecEnvAdapter, hook):
            raise SettingError(
                f"the run's env wrapper has a {hook} of its own, which the policy would lack "
                "outside it. `unilab eval` can still play the run"
            )
    runner, widths = _load_runner(plan, env), env.obs_groups_spec
    flat = [name for name in widths if name != "critic"]
    is_flat = runner.env.policy_obs_mode == "flat"
    sources = {"actor": ["obs"], "policy": flat if is_flat else ["obs"], "critic": ["critic"]}
    inputs = {name: sources[name] for name in runner.cfg["obs_groups"]["actor"]}
    return RslRlActor(runner.get_inference_policy(), inputs, widths)


def _load_runner(plan: Plan, env: Any) -> Any:
    _refuse_ambiguous_groups(plan, env)
    algo = plan.cfg["algo"] | {"torch_compile_mode": None}
    groups = algo["obs_groups"] or {}
    if "critic" in groups.get("critic", ()) and "critic" not in env.obs_groups_spec:
        algo["obs_groups"] = groups | {"critic": ["policy"]}  # Only the actor has to fit the env.
    runner = _build_runner(algo, env, None, "cpu", nullcontext())
    runner.is_for_playback = True
    # A project's `load` may have only rsl-rl's arguments, or restore the state by itself.
    parameters = inspect.signature(runner.load).parameters.values()
    can_skip = any(
        p.name == "restore_training_state" or p.kind is p.VAR_KEYWORD for p in parameters
    )
    options = {"restore_training_state": False} if can_skip else {}
    runner.load(str(plan.checkpoint), load_cfg={"actor": True}, **options)
    return runner


def _refuse_ambiguous_groups(plan: Plan, env: Any) -> None:
    """Weights show only the width of their input, so they would load for the wrong group."""
    if not plan.lacks_settings or value_at(plan.cfg, "algo.obs_groups.actor"):
        return
    widths = env.obs_groups_spec
    if widths.get("critic") == get_policy_obs_dims(widths)[1]:
        raise SettingError(
            f"{plan.checkpoint} does not say which observations its networks read, and the env's "
            "policy and critic groups have the same width. Name them, as in "
            "'algo.obs_groups={actor:[policy],critic:[critic]}', which is the usual choice"
        )


def _build_runner(
    algo: Config, env: Any, log_dir: str | None, device: str, during_reset: AbstractContextManager
) -> Any:
    runtime = resolve_rsl_rl_ppo_runtime(algo, default_wrapper_cls=RslRlVecEnvAdapter)
    runner_cls: type = runtime.runner_cls or TrainingStateOnPolicyRunner
    if issubclass(TrainingStateOnPolicyRunner, runner_cls):
        runner_cls = TrainingStateOnPolicyRunner
    elif not issubclass(runner_cls, TrainingStateOnPolicyRunner):
        # Built on rsl-rl's own runner. Ours goes between the two, to keep saves and loads safe.
        runner_cls = type(runner_cls.__name__, (runner_cls, TrainingStateOnPolicyRunner), {})
    cfg = copy.deepcopy(algo)
    critic = "critic" if "critic" in env.obs_groups_spec else "policy"
    cfg["obs_groups"] = {"actor": ["policy"], "critic": [critic]} | (cfg["obs_groups"] or {})
    _check_rsl_rl_can(cfg)
    for name in _VALUE_SETTINGS:
        del cfg["algorithm"][name]
    cfg["save_interval"] = cfg["save_interval"] or cfg["max_iterations"]
    with during_reset:
        wrapped = runtime.wrapper_cls(env, device=device)
    wrapped.keeps_bytes = all(is_image_model({"algo": cfg}, role) for role in ("actor", "critic"))
    try:
        with redirect_stdout(io.StringIO()):  # rsl-rl prints both networks.
            return runner_cls(wrapped, cfg, log_dir, device)
    except (ImportError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise SettingError(f"PPO cannot be built from the algo: section: {error}") from error


def _check_recurrent_models(runner: Any, algo: Config, *, is_new: bool) -> None:
    """rsl-rl builds an LSTM for any name but GRU, and deals whole envs out to minibatches."""
    for role in ("actor", "critic") if is_new else ():
        kind = str(algo[role].get("rnn_type", "lstm"))
        is_rsl_rls = re.fullmatch(r"(rsl_rl\..*)?RNNModel", algo[role]["class_name"])
        if is_rsl_rls and kind.lower() not in ("lstm", "gru"):
            raise SettingError(f"algo.{role}.rnn_type must be lstm or gru, not {kind}")
    models = (getattr(runner.alg, role, None) for role in ("actor", "critic"))
    batches, envs = algo["algorithm"]["num_mini_batches"], runner.env.num_envs
    if batches > envs and any(getattr(model, "is_recurrent", False) for model in models):
        raise SettingError(
            f"a recurrent model needs an env for each minibatch, and algo.num_envs={envs} is below "
            f"algo.algorithm.num_mini_batches={batches}"
        )


def _fit_value_head(runner: Any, settings: Config) -> None:
    alg, update = runner.alg, runner.alg.update
    has_own_update = getattr(update, "__func__", None) is not PPO.update
    to_center, to_scale = (
        head_for(name, getattr(alg, "critic", None), settings[name], has_own_update)
        for name in _VALUE_SETTINGS
    )
    if not (to_center or to_scale):
        return
    start_at_zero(alg.critic, to_scale)

    def fitted_update() -> Any:
        returns, values = alg.storage.returns, alg.storage.values
        if to_center:
            values.copy_(centered_values(to_center, returns, values, runner.is_distributed))
        if not to_scale:
            return update()
        with normalized_values(to_scale, returns, values, runner.is_distributed) as scale:
            returns /= scale
            values /= scale
            return update()

    alg.update = fitted_update


def _check_rsl_rl_can(algo: Config) -> None:
    if algo["torch_compile_mode"] and not hasattr(PPO, "compile"):
        raise SettingError("algo.torch_compile_mode needs rsl-rl 5.1 or later")
    if not algo["algorithm"]["share_cnn_encoders"]:
        del algo["algorithm"]["share_cnn_encoders"]  # A project's own class need not know it.


def _learn(job: Job, runner: Any, summary: dict[str, Any]) -> None:
    algo, training = job.cfg["algo"], job.cfg["training"]
    iterations = job.iterations_left(runner.completed_iterations)
    if runner.completed_iterations and job.rank == 0:  # Before the new event file is opened.
        discard_from(job.folder, runner.completed_iterations)
    logger = OnPolicyLogger(
        max_iterations=algo["max_iterations"],
        num_envs=algo["num_envs"] * training["world_size"],
        num_steps=algo["num_steps_per_env"],
        env_name=training["task_name"],
        log_dir=job.folder,
        log_backend=job.log_backend,
        tensorboard_subdir=None,
        log_interval=training["log_interval"],
    )
    logger.continue_from(runner.completed_iterations, runner.total_env_steps)
    relay = _Relay(runner.logger, logger) if job.rank == 0 else None
    started = time.monotonic()
    logger.start()
    try:
        runner.learn(iterations, init_at_random_ep_len=True)
        summary["status"] = "completed"
    except simulator.run_complete() as end:
        if training["world_size"] > 1:  # The other ranks are waiting in mid-iteration.
            raise
        summary |= dict(end.summary)
        summary |= {"status": "completed", "stopped_by": "env", "completion_reason": end.reason}
    finally:
        logger.log_save(runner.last_checkpoint or "")
        logger.finish(
            title=f"Training {'finished' if summary['status'] == 'completed' else 'stopped'}"
        )
        summary |= {
            "completed_iterations": runner.completed_iterations,
            "total_env_steps": runner.total_env_steps,
            "final_mean_reward": logger.progress.scalars.get("Train/mean_reward"),
            "best_mean_reward": relay and relay.best_return,
            "mean_episode_length": logger.progress.scalars.get("Train/mean_episode_length"),
            "last_checkpoint": runner.last_checkpoint,
            "training_wall_time_sec": time.monotonic() - started,
        }


class _Relay:
    """Stands in for the writer and the console of rsl-rl's logger, and passes its scalars on."""

    def __init__(self, source: Any, target: OnPolicyLogger) -> None:
        self.best_return: float | None = None
        self._target = target
        self._scalars: dict[str, float] = {}
        self._log = source.log
        source.log = self._log_iteration
        # rsl-rl's own set-up would also copy the diff of the enclosing git repository into the run.
        source.init_logging_writer = lambda: setattr(source, "writer", self)
        source.logger_type = "tensorboard"  # Up to 5.3, only that set-up defines this.

    def add_scalar(self, tag: str, value: Any, _step: int) -> None:
        if not tag.endswith("/time"):  # The same curve again, against seconds.
            self._scalars[RSL_RL_6_TAGS.get(tag, tag)] = float(value)

    def _log_iteration(self, **entry: Any) -> None:
        self._scalars = {}
        with redirect_stdout(io.StringIO()):
            self._log(**entry)
        self._target.log_scalars(entry["it"], self._scalars)
        returns = (self.best_return, self._scalars.get("Train/mean_reward"))
        self.best_return = max((value for value in returns if value is not None), default=None)
