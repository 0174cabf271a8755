"""Checks an off-policy config's batch sizes before anything is built."""

from typing import Any

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.settings import RuntimeSettings


def resolve_runtime_settings(cfg: Any, *, algo_name: str, num_envs: int) -> RuntimeSettings:
    """The settings that a runner built from `cfg` would use. An error names the algorithm."""
    try:
        return RuntimeSettings.from_sections(
            cfg.get("algo") or {}, cfg.get("training") or {}, num_envs
        )
    except SettingError as error:
        raise SettingError(f"{algo_name}: {error}") from None
