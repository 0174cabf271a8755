"""`algo.runtime_resolver` for PPO: a project's own choice of env wrapper and runner."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from unilab.rl.adapters.rsl_rl.vec_env import RslRlVecEnvAdapter
from unilab.rl.contracts.dotted import resolve_dotted
from unilab.rl.contracts.errors import SettingError


@dataclass(frozen=True)
class RslRlPPORuntime:
    """The classes to train with. No `runner_cls` leaves that choice to the caller."""

    wrapper_cls: type[RslRlVecEnvAdapter]
    runner_cls: type[Any] | None = None


def resolve_rsl_rl_ppo_runtime(
    rl_cfg: Mapping[str, Any], *, default_wrapper_cls: type[RslRlVecEnvAdapter]
) -> RslRlPPORuntime:
    """Call the config's resolver with the config, if it names one."""
    path = rl_cfg.get("runtime_resolver")
    if not path:
        if name := rl_cfg.get("runtime_impl"):
            raise SettingError(f"algo.runtime_impl={name!r} needs an algo.runtime_resolver")
        return RslRlPPORuntime(default_wrapper_cls)
    runtime = resolve_dotted(str(path), "algo.runtime_resolver", takes=("config",))(rl_cfg)
    wrapper_cls = getattr(runtime, "wrapper_cls", None)
    runner_cls = getattr(runtime, "runner_cls", None)
    if wrapper_cls is None or not isinstance(runner_cls, type | None):
        raise SettingError(
            f"algo.runtime_resolver {path!r} must return an object with a wrapper_cls and, "
            f"optionally, a class as runner_cls; it returned {runtime!r}"
        )
    return RslRlPPORuntime(wrapper_cls, runner_cls)
