"""What every off-policy runner is given: a learner, an env, and how to pace the two."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from unilab.rl.contracts.env import EnvFactory
from unilab.rl.contracts.errors import SettingError
from unilab.rl.contracts.probe import EnvContractProbe
from unilab.rl.runtime.async_runner import AsyncRunner
from unilab.rl.runtime.nan_guard import NanGuardCfg
from unilab.rl.runtime.offpolicy.actor_adapter import import_actor_adapter_modules
from unilab.rl.runtime.settings import positive_int


class OffPolicyRunner(AsyncRunner):
    """One iteration steps every env `env_steps_per_sync` times, then makes `updates_per_step`.

    `replay_buffer_n` and `learning_starts` count steps of each env. `probe` saves building an env
    to measure it, and `options` are `AsyncRunner`'s.
    """

    def __init__(
        self,
        learner: Any,
        env_name: str,
        algo_type: str,
        env_factory: EnvFactory,
        num_envs: int = 4096,
        replay_buffer_n: int = 1024,
        batch_size: int = 8192,
        learning_starts: int = 0,
        updates_per_step: int = 8,
        policy_frequency: int = 4,
        env_steps_per_sync: int = 1,
        device: str | None = None,
        obs_normalization: bool = False,
        sim_backend: str = "mujoco",
        env_cfg_override: Mapping[str, Any] | None = None,
        seed: int | None = None,
        trace_enabled: bool = False,
        trace_output_dir: str | None = None,
        trace_thread_time: bool = False,
        trace_cuda_events: bool = True,
        nan_guard_cfg: NanGuardCfg | None = None,
        nan_guard_factory: Callable[..., Any] | None = None,
        torch_thread_runtime: Mapping[str, Any] | None = None,
        actor_adapter_modules: Iterable[str] | None = None,
        log_interval: int = 1,
        *,
        probe: EnvContractProbe | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            env_name,
            env_cfg_override,
            {},
            device=device,
            collector_device="cpu",
            sim_backend=sim_backend,
            num_envs=num_envs,
            seed=seed,
            nan_guard_cfg=nan_guard_cfg,
            nan_guard_factory=nan_guard_factory,
            log_interval=log_interval,
            torch_thread_runtime=torch_thread_runtime,
            **options,
        )
        self.learner, self.algo_type, self.obs_normalization = learner, algo_type, obs_normalization
        self.env_cfg_override = env_cfg_override
        self.replay_buffer_n = positive_int(replay_buffer_n, "algo.replay_buffer_n")
        self.batch_size = positive_int(batch_size, "algo.batch_size")
        self.updates_per_step = positive_int(updates_per_step, "algo.updates_per_step")
        self.policy_frequency = positive_int(policy_frequency, "algo.policy_frequency")
        self.env_steps_per_sync = positive_int(env_steps_per_sync, "training.env_steps_per_sync")
        self.learning_starts = max(int(learning_starts), 0)
        self.train_start_threshold = max(batch_size, self.learning_starts * num_envs)
        if self.train_start_threshold > replay_buffer_n * num_envs:
            raise SettingError(
                f"learning would never start: algo.batch_size and algo.learning_starts ask for "
                f"{self.train_start_threshold:,} transitions, and algo.replay_buffer_n x "
                f"algo.num_envs keeps only {replay_buffer_n * num_envs:,}"
            )
        self.trace_enabled, self.trace_output_dir = trace_enabled, trace_output_dir
        self.trace_thread_time, self.trace_cuda_events = trace_thread_time, trace_cuda_events
        self.actor_adapter_modules = tuple(actor_adapter_modules or ())
        import_actor_adapter_modules(self.actor_adapter_modules)
        self._measure_env(env_factory, env_cfg_override, probe)

    def _build_learner(self) -> Any:
        return self.learner
