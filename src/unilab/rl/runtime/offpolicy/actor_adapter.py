"""The registry through which a user's package adds its own kind of off-policy actor."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from unilab.rl.contracts.dotted import resolve_dotted
from unilab.rl.contracts.errors import SettingError


@dataclass(frozen=True)
class OffPolicyActorAdapter:
    """Optional hooks for the actors of one `algo_type`.

    - `build_actor(obs_dim=, action_dim=, actor_hidden_dim=, ...)` makes the actor.
    - `sample_actions(actor, obs, previous_dones, context)` explores.
    - `resolve_priv_info(obs, critic, info)` runs in the collector, on NumPy arrays, and returns
      the learner's `priv_info_dim` more columns for each env.
    - `actor_context_from_obs(obs_and_priv_info, obs_dim)` picks `context` out of them.
    - `warmup_actions` stands in for `sample_actions` during warm-up.
    """

    algo_type: str
    build_actor: Callable[..., Any] | None = None
    sample_actions: Callable[..., Any] | None = None
    resolve_priv_info: Callable[..., Any] | None = None
    actor_context_from_obs: Callable[..., Any] | None = None
    warmup_actions: Callable[..., Any] | None = None


_ADAPTERS: dict[str, OffPolicyActorAdapter] = {}


def register_offpolicy_actor_adapter(adapter: OffPolicyActorAdapter) -> None:
    """Call this as your module is imported, and list the module in `actor_adapter_modules`."""
    if not isinstance(adapter, OffPolicyActorAdapter):
        raise TypeError(f"expected an OffPolicyActorAdapter, not {type(adapter).__name__}")
    if not adapter.algo_type:
        raise SettingError("an actor adapter needs an algo_type")
    if adapter.algo_type in _ADAPTERS:
        raise SettingError(f"an actor adapter for {adapter.algo_type!r} is already registered")
    _ADAPTERS[adapter.algo_type] = adapter


def get_offpolicy_actor_adapter(algo_type: str) -> OffPolicyActorAdapter | None:
    return _ADAPTERS.get(algo_type)


def import_actor_adapter_modules(modules: Iterable[str] | None) -> None:
    """Run these modules' registrations in this process. Workers do not inherit the learner's."""
    for module in modules or ():
        resolve_dotted(f"{module}:", "algo.actor_adapter_modules")
