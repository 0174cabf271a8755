"""Lets `algo.runtime_resolver` swap APPO's runner for a user's own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from unilab.rl.algos.appo import runner
from unilab.rl.contracts.dotted import call_runtime_resolver


@dataclass(frozen=True)
class APPORuntime:
    """The class that trains, and the function that plays a checkpoint."""

    runner_cls: type[Any]
    play_fn: Callable[..., str | None]


def resolve_appo_runtime(
    rl_cfg: Mapping[str, Any], *, default_play_fn: Callable[..., str | None]
) -> APPORuntime:
    """Call the resolver that the `algo:` section names, or else choose `APPORunner`."""
    chosen = call_runtime_resolver(
        rl_cfg, "an object with a runner_cls", lambda it: bool(getattr(it, "runner_cls", None))
    )
    if chosen is None:
        return APPORuntime(runner.APPORunner, default_play_fn)
    return APPORuntime(chosen.runner_cls, getattr(chosen, "play_fn", None) or default_play_fn)
