"""Extension points name their code as `module:attribute` or `module.attribute`."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from unilab.rl.contracts.errors import SettingError

_ONLY_IN_SCRIPT = (
    ". Other ranks, Ray's collectors and later commands do not run your script: move it to a module"
)


def resolve_dotted(path: str, setting: str, takes: tuple[str, ...] = ()) -> Any:
    """Import what `path` names. `setting` is where the user wrote it, for the error.

    With `takes`, it must be a function that those arguments can be passed to, by position.
    """
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        cause = _ONLY_IN_SCRIPT if path.startswith(("__main__:", "__main__.")) else ""
        raise SettingError(f"{setting}: cannot import {path!r}: {error}{cause}") from error
    if takes:
        try:
            with suppress(ValueError):  # Native functions may have no signature to check.
                inspect.signature(found).bind(*takes)
        except TypeError:
            wanted = ", ".join(takes)
            raise SettingError(f"{setting}: {path!r} must be a function of ({wanted})") from None
    return found


def make_named_env(path: str, num_envs: int, overrides: Mapping[str, Any] | None = None) -> Any:
    """Call the env factory that `path` names. A worker can be sent the path, even of a lambda."""
    return resolve_dotted(path, "env", takes=("num_envs", "overrides"))(num_envs, overrides)


def call_runtime_resolver(
    rl_cfg: Mapping[str, Any], wanted: str, is_valid: Callable[[Any], bool]
) -> Any:
    """What the `algo:` section's resolver makes of that section, or None if it names none."""
    path = rl_cfg.get("runtime_resolver")
    if not path:
        if name := rl_cfg.get("runtime_impl"):
            raise SettingError(f"algo.runtime_impl is {name!r}, and needs algo.runtime_resolver")
        return None
    runtime = resolve_dotted(str(path), "algo.runtime_resolver", takes=("config",))(rl_cfg)
    if not is_valid(runtime):
        raise SettingError(f"algo.runtime_resolver {path!r} must return {wanted}, not {runtime!r}")
    return runtime
