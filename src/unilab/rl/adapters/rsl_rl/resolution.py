"""`algo.runtime_resolver` for PPO: a project's own choice of env wrapper and runner."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from unilab.rl.adapters.rsl_rl.vec_env import RslRlVecEnvAdapter
from unilab.rl.contracts.dotted import call_runtime_resolver


@dataclass(frozen=True)
class RslRlPPORuntime:
    """The classes to train with. No `runner_cls` leaves that choice to the caller."""

    wrapper_cls: type[RslRlVecEnvAdapter]
    runner_cls: type[Any] | None = None


def resolve_rsl_rl_ppo_runtime(
    rl_cfg: Mapping[str, Any], *, default_wrapper_cls: type[RslRlVecEnvAdapter]
) -> RslRlPPORuntime:
    """Call the config's resolver with the config, if it names one."""
    wanted = "an object with a wrapper_cls and, optionally, a class as runner_cls"
    chosen = call_runtime_resolver(rl_cfg, wanted, _is_runtime)
    if chosen is None:
        return RslRlPPORuntime(default_wrapper_cls)
    return RslRlPPORuntime(chosen.wrapper_cls, getattr(chosen, "runner_cls", None))


def _is_runtime(chosen: Any) -> bool:
    has_wrapper = getattr(chosen, "wrapper_cls", None) is not None
    return has_wrapper and isinstance(getattr(chosen, "runner_cls", None), type | None)
