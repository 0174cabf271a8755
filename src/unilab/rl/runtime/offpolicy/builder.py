"""Builds an off-policy learner and its runner from a config's `algo:` and `training:` sections."""

import inspect
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from unilab.rl.contracts.env import EnvFactory
from unilab.rl.contracts.errors import SettingError
from unilab.rl.contracts.probe import probe_env_contract
from unilab.rl.runtime.checkpoint import without_retired
from unilab.rl.runtime.distributed.context import refuse_device_list
from unilab.rl.runtime.ipc.replay_pipelines.device import require_offpolicy_replay_device
from unilab.rl.runtime.nan_guard import NanGuardCfg
from unilab.rl.runtime.offpolicy import resolution
from unilab.rl.runtime.offpolicy.actor_adapter import import_actor_adapter_modules
from unilab.rl.runtime.offpolicy.double_buffer_runner import DoubleBufferOffPolicyRunner
from unilab.rl.runtime.offpolicy.thread_budget import resolve_torch_thread_runtime
from unilab.rl.runtime.placement import InferencePlacement, resolve_inference_placement
from unilab.rl.runtime.seed import apply_training_seed
from unilab.rl.runtime.settings import CollectionOptions, RuntimeSettings, as_plain

# These belong directly under `algo:`, and win there. For any other, `algo.algo_params` wins.
_PACE = ("seed", "replay_buffer_n", "learning_starts", "policy_frequency")
_MODEL = ("gamma", "tau", "actor_lr", "critic_lr", "num_atoms", "use_layer_norm")
_TOP_LEVEL = (*_PACE, *_MODEL, "actor_hidden_dim", "critic_hidden_dim", "obs_normalization")
_TRACE = ("trace_enabled", "trace_output_dir", "trace_thread_time", "trace_cuda_events")
# Read whole by other parts of the runtime, or by the script that calls `learn`.
_READ_ELSEWHERE = {
    "algo": "num_envs batch_size updates_per_step runtime_resolver runtime_impl "
    "actor_adapter_modules algo algo_log_name max_iterations save_interval load_run checkpoint "
    "resume",
    "training": "transport stall_timeout_s ray nan_guard torch_threads inference_transport "
    "collector_metrics_interval device logger log_dir log_root dp_collector_cpu_ids",
}


class OffPolicyConfig:
    """Hands out a config's values, and remembers which it has not been asked for."""

    def __init__(self, cfg: Any) -> None:
        sections = without_retired({name: as_plain(cfg.get(name)) for name in ("algo", "training")})
        self.algo, self.training = sections["algo"], sections["training"]
        refuse_device_list(self.training.get("devices"))
        if self.training.get("inference_request_timeout_sec"):
            raise SettingError(
                "training.inference_request_timeout_sec was removed: use training.stall_timeout_s"
            )
        self.runtime = resolution.resolve_custom_offpolicy_runtime(as_plain(self.algo))
        self.adapter_modules = resolution.resolve_actor_adapter_modules(self.algo, self.runtime)
        import_actor_adapter_modules(self.adapter_modules)
        self._unread = {"algo": dict(self.algo), "training": dict(self.training)}
        self._unread["algo.algo_params"] = dict(self._unread["algo"].pop("algo_params", None) or {})
        self._read: dict[str, Any] = {}

    def from_algo(self, keys: Iterable[str]) -> dict[str, Any]:
        """The values of those `keys` that are set, under `algo:` or its `algo_params:`."""
        found = {}
        for key in keys:
            places = ["algo.algo_params", "algo"][:: -1 if key in _TOP_LEVEL else 1]
            place = next((place for place in places if key in self._unread[place]), None)
            if place is not None and key not in self._read:
                self._read[key] = self._unread[place].pop(key)
            if self._read.get(key) is not None:
                found[key] = self._read[key]
        return found

    def from_training(self, keys: Iterable[str]) -> dict[str, Any]:
        values = {key: self._unread["training"].pop(key, None) for key in keys}
        return {key: value for key, value in values.items() if value is not None}

    def unread(self) -> list[str]:
        return [
            f"{section}.{key}"
            for section, values in self._unread.items()
            for key, value in values.items()
            if key not in _READ_ELSEWHERE.get(section, "").split()
            and not key.startswith("wandb_")
            and value not in (None, {}, [])
            # A resolver is given the whole section, and may read any of it.
            and (section == "training" or self.runtime is None)
        ]

    def build_learner(
        self, default: type[Any], obs_dim: int, critic_obs_dim: int, action_dim: int, device: str
    ) -> Any:
        """A `default`, or the resolver's class, with each keyword of `default` that is set."""
        given = {"obs_dim": obs_dim, "critic_obs_dim": critic_obs_dim, "action_dim": action_dim}
        names = [name for name in inspect.signature(default).parameters if name != "device"]
        options = self.from_algo(name for name in names if name not in given)
        options |= self.from_training({"use_amp", "nvtx_profile_ranges"}.intersection(names))
        if not options.get("critic_obs_normalization"):  # A resolver's class may not take it.
            options.pop("critic_obs_normalization", None)
        runtime = self.runtime or resolution.OffPolicyRuntime()
        options |= runtime.build_model_kwargs(obs_dim=obs_dim, critic_obs_dim=critic_obs_dim)
        return (runtime.learner_cls or default)(device=device, **{**given, **options})

    def placement(
        self, device: str, env_device: str, collection: CollectionOptions, name: str
    ) -> InferencePlacement:
        """An env on the GPU stays there, unless its collector was told to run apart."""
        asked = self.training.get("inference_transport")
        on_gpu = env_device.startswith("cuda") and device.startswith("cuda")
        stays = on_gpu and (asked is not None or collection.allows_in_process)
        return resolve_inference_placement(
            learner_device=device,
            transport=asked,
            tensor_runtime_device=env_device if stays else None,
            env_tensor_native=stays,
            algo_name=name,
        )

    def nan_guard(self) -> NanGuardCfg:
        section = self.training.get("nan_guard") or {}
        if unknown := sorted(set(section) - {field.name for field in fields(NanGuardCfg)}):
            raise SettingError(f"training.nan_guard has no setting {', '.join(unknown)}")
        return NanGuardCfg(**section)


def build_runner(
    config: OffPolicyConfig,
    algo_type: str,
    learner_cls: type[Any],
    *,
    env_factory: EnvFactory,
    env_cfg_override: Mapping[str, Any] | None = None,
    device: str | None = None,
    nan_guard_cfg: NanGuardCfg | None = None,
    torch_thread_runtime: Mapping[str, Any] | None = None,
    **options: Any,
) -> DoubleBufferOffPolicyRunner:
    """`options` are the runner's. Keys that nothing reads are named in one warning."""
    device = require_offpolicy_replay_device(device)
    algo, training = config.algo, config.training
    settings = RuntimeSettings.from_sections(algo, training, algo.get("num_envs"))
    collection = CollectionOptions.from_config(training)
    options |= config.from_algo(
        (*_PACE, "target_frequency", "policy_before_critic", "scale_rewards")
    )
    options |= config.from_training(
        (*_TRACE, "sim_backend", "env_steps_per_sync", "log_interval", "saved_replay_mb")
    )

    apply_training_seed(options.get("seed"))
    probe = probe_env_contract(env_factory, env_cfg_override)
    placement = config.placement(device, probe.device, collection, algo_type)
    beside = collection.transport != "in_process" and not placement.collector_tensor_native
    threads = torch_thread_runtime or resolve_torch_thread_runtime(
        training.get("torch_threads"), collector_runs_beside=beside
    )
    dims = (probe.obs_dim, probe.critic_obs_dim, probe.action_dim)
    runtime = config.runtime or resolution.OffPolicyRuntime()
    runner = DoubleBufferOffPolicyRunner(
        learner=config.build_learner(learner_cls, *dims, device),
        env_name=config.from_training(["task_name"]).get("task_name", ""),
        algo_type=runtime.algo_type or algo_type,
        env_factory=env_factory,
        env_cfg_override=env_cfg_override,
        probe=probe,
        device=device,
        collection=collection,
        inference_placement=placement,
        tensor_runtime_settings=settings,
        torch_thread_runtime=threads,
        nan_guard_cfg=nan_guard_cfg or config.nan_guard(),
        actor_adapter_modules=config.adapter_modules,
        learner_prepare_hook=runtime.learner_prepare_hook,
        **config.from_algo(["obs_normalization"]),
        **options,
    )
    if (seconds := config.from_training(["save_interval_s"]).get("save_interval_s")) is not None:
        runner.save_interval_s = seconds
    if unread := config.unread():
        warnings.warn(f"the runner does not read {', '.join(unread)}", stacklevel=3)
    return runner
