"""Lets `algo.runtime_resolver` swap APPO's runner for a user's own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from unilab.rl.algos.appo import runner
from unilab.rl.contracts.dotted import resolve_dotted
from unilab.rl.contracts.errors import SettingError


@dataclass(frozen=True)
class APPORuntime:
    """The class that trains, and the function that plays a checkpoint."""

    runner_cls: type[Any]
    play_fn: Callable[..., str | None]


def resolve_appo_runtime(
    rl_cfg: Mapping[str, Any], *, default_play_fn: Callable[..., str | None]
) -> APPORuntime:
    """Call the resolver that the `algo:` section names, or else choose `APPORunner`."""
    path = rl_cfg.get("runtime_resolver")
    if not path:
        return APPORuntime(runner.APPORunner, default_play_fn)
    chosen = resolve_dotted(str(path), "algo.runtime_resolver", takes=("config",))(rl_cfg)
    if getattr(chosen, "runner_cls", None) is None:
        raise SettingError(
            f"algo.runtime_resolver {path!r} gave {chosen!r}, which has no runner_cls"
        )
    return APPORuntime(chosen.runner_cls, getattr(chosen, "play_fn", None) or default_play_fn)
