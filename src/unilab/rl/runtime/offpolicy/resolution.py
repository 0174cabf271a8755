"""Lets `algo.runtime_resolver` swap parts of an off-policy run for a user's own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from unilab.rl.contracts.dotted import call_runtime_resolver
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.offpolicy.warmup import OffPolicyWarmupContext


@dataclass(frozen=True)
class OffPolicyRuntime:
    """What a resolver returns. A field left alone keeps the algorithm's own."""

    learner_cls: type[Any] | None = None
    algo_type: str | None = None
    actor_kwargs: dict[str, Any] = field(default_factory=dict)
    actor_adapter_modules: tuple[str, ...] = ()
    learner_prepare_hook: Callable[[Any, OffPolicyWarmupContext], None] | None = None

    def build_model_kwargs(self, *, obs_dim: int, critic_obs_dim: int) -> dict[str, Any]:
        """More keywords for the learner. Override it where they depend on the env."""
        return dict(self.actor_kwargs)


def resolve_custom_offpolicy_runtime(rl_cfg: Mapping[str, Any]) -> OffPolicyRuntime | None:
    """Call the resolver that the `algo:` section names, if it names one."""
    return call_runtime_resolver(
        rl_cfg, "an OffPolicyRuntime", lambda chosen: isinstance(chosen, OffPolicyRuntime)
    )


def resolve_actor_adapter_modules(
    rl_cfg: Mapping[str, Any], runtime: OffPolicyRuntime | None
) -> tuple[str, ...]:
    """The config's adapter modules and then the runtime's, each once."""
    listed = rl_cfg.get("actor_adapter_modules") or ()
    modules = [listed] if isinstance(listed, str) else list(listed)
    modules += runtime.actor_adapter_modules if runtime else ()
    if not all(isinstance(module, str) and module for module in modules):
        raise SettingError(f"algo.actor_adapter_modules must be module names, not {modules}")
    return tuple(dict.fromkeys(modules))
