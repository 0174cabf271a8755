"""Every call into the simulator suite, which shares the package `unilab` with the add-on."""

import importlib
import importlib.util
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from omegaconf import OmegaConf

from unilab.rl.contracts.errors import SettingError
from unilab.training.config.merge import Config, value_at
from unilab.training.config.record import literal, with_text

_CHECKOUT = "src/unilab/"
# The suite's play compares these with its own config, which had a `policy:` section until 1.3.2.
_OLD_CONTRACT_KEYS = {
    "algo.policy.actor_hidden_dims": "algo.actor.hidden_dims",
    "algo.policy.critic_hidden_dims": "algo.critic.hidden_dims",
    "algo.empirical_normalization": "algo.actor.obs_normalization",
}


def is_task(settings: Config) -> bool:
    """Whether the env is one of the suite's. No Gymnasium id or factory is a plain word."""
    name = str(value_at(settings, "training.task_name"))
    return bool(value_at(settings, "training.sim_backend")) and name.isidentifier()


def package_folder() -> Path:
    """Where the suite is installed."""
    registry = importlib.util.find_spec("unilab.base.registry")
    if registry is None or registry.origin is None:
        raise SettingError(
            "simulator tasks need the simulator suite, `unilab<1.4`, with unilab-addon beside it "
            "in place of this package. For another env, use --env"
        )
    return Path(registry.origin).parents[1]


def register_envs() -> None:
    """Import the suite's tasks, and those that installed projects add."""
    _module("base.registry").ensure_registries()


def run_complete() -> tuple[type[Any], ...]:
    """For `except`: the suite's signal by which an env ends a run, if any env has imported it."""
    module = sys.modules.get("unilab.base.run_control")
    return (module.RunComplete,) if module else ()


def env_overrides(cfg: Config) -> Config:
    """The `env:` and `reward:` sections, as the suite's envs take them."""
    adapter = _module("base.config_adapter").BackendAdapter
    try:
        whole = adapter(OmegaConf.create(literal(cfg)), root_dir=Path.cwd())
        return with_text(whole.build_task_env_cfg_override(), lambda _, text: _installed(text))
    except (LookupError, TypeError, ValueError) as error:
        raise SettingError(f"the task {cfg['training']['task_name']}: {error}") from error


def contract_snapshot(cfg: Config) -> Config:
    """What the suite's play and export check a policy against."""
    sim2sim = _module("utils.sim2sim")
    snapshot = sim2sim.extract_contract_snapshot(literal(cfg))
    if cfg["algo"]["algo"] == "ppo" and _OLD_CONTRACT_KEYS.keys() <= set(sim2sim.SNAPSHOT_FIELDS):
        snapshot |= {old: value_at(cfg, new) for old, new in _OLD_CONTRACT_KEYS.items()}
        if "default" not in snapshot.get("algo.obs_groups", {}):
            snapshot.pop("algo.obs_groups", None)  # Rewritten since, so it would never match.
    return snapshot


@dataclass(frozen=True)
class TaskEnvFactory:
    """The `EnvFactory` of a registered task. It binds the device in the process that runs it."""

    name: str
    backend: str
    device: str
    tensor_device: str | None
    nan_guard: Mapping[str, Any]

    def __call__(self, num_envs: int, overrides: Mapping[str, Any] | None = None) -> Any:
        register_envs()
        registry, options = _module("base.registry"), dict(overrides or {})
        try:
            # Left alone, these envs seed themselves at random, and no run could be repeated.
            default = getattr(registry.materialize_env_config(self.name), "seed", 0)
            if options.get("seed", default) is None:
                import numpy as np

                options["seed"] = int(np.random.randint(2**31))
            env = registry.make(self.name, self.backend, self._with_device(options), num_envs)
        except (ImportError, LookupError, TypeError, ValueError) as error:
            raise SettingError(f"cannot make {self.name} on {self.backend}: {error}") from error
        # These envs take only a guard of the suite's own class.
        training = SimpleNamespace(nan_guard=SimpleNamespace(**self.nan_guard))
        _module("training.run").apply_env_nan_guard(env, training)
        return env

    def _with_device(self, overrides: Config) -> Config:
        devices = _module("base.process_device")
        device = self.device
        if device.startswith("cuda"):
            device = devices.configure_backend_process_device(self.backend, device) or device
        if hasattr(devices, "apply_backend_env_device_override"):  # From 1.1 on.
            overrides = devices.apply_backend_env_device_override(
                overrides, self.backend, learner_device=device
            )
        if self.tensor_device and hasattr(devices, "apply_manager_torch_device_override"):
            return devices.apply_manager_torch_device_override(
                overrides, self.backend, collector_tensor_device=self.tensor_device
            )
        if self.tensor_device not in (None, "cpu"):
            raise ValueError("training.collector_tensor_device needs the suite's 1.3.4 or later")
        return overrides


def _module(name: str) -> Any:
    package_folder()
    return importlib.import_module(f"unilab.{name}")


def _installed(text: str) -> str:
    """The suite's configs name its assets as seen from the root of its own checkout."""
    if text.startswith(_CHECKOUT) and not Path(text).exists():
        return str(package_folder() / text.removeprefix(_CHECKOUT))
    return text
