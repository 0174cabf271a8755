"""Validated settings of the runners, read from plain mappings or OmegaConf nodes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from unilab.rl.contracts.errors import SettingError

TRANSPORTS = ("shared_memory", "in_process")
_MAX_METRICS_INTERVAL = 10_000


def _is_node(section: Any) -> bool:
    return type(section).__module__.startswith("omegaconf")


def with_entries(section: Any, **entries: Any) -> Mapping[str, Any]:
    """A copy with more entries. An OmegaConf node stays one, as its reader may use attributes."""
    merged = {**(section or {}), **entries}
    return type(section)(merged) if _is_node(section) else merged


def as_plain(section: Any) -> dict[str, Any]:
    """A deep copy of a config section in plain dicts and lists, with interpolations resolved."""
    if _is_node(section):
        from omegaconf import OmegaConf  # Its user has imported it; others need not.

        section = OmegaConf.to_container(section, resolve=True)
    return {
        key: as_plain(value) if isinstance(value, Mapping) else value
        for key, value in (section or {}).items()
    }


def own_copy(value: Any) -> Any:
    """New dicts and lists around the same objects, for an env that pops or changes its settings."""
    if type(value) is dict:
        return {key: own_copy(item) for key, item in value.items()}
    return list(map(own_copy, value)) if type(value) is list else value


def positive_int(value: Any, setting: str, maximum: int | None = None) -> int:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or value < 1 or (maximum is not None and value > maximum):
        bound = "" if maximum is None else f" no greater than {maximum}"
        raise SettingError(f"{setting} must be a positive integer{bound}, not {value!r}")
    return int(value)


@dataclass(frozen=True)
class CollectionOptions:
    """Where collectors run, and how long one may stay silent. No `transport` means the default."""

    transport: str | None = None
    stall_timeout_s: float = 300.0
    ray_collectors: int = 0
    ray_address: str | None = None

    def __post_init__(self) -> None:
        if self.transport not in (None, *TRANSPORTS):
            raise SettingError(
                f"training.transport must be {' or '.join(TRANSPORTS)}, not {self.transport!r}"
            )
        timeout = self.stall_timeout_s
        if type(timeout) not in (int, float) or not 0 < timeout <= math.inf:
            raise SettingError(
                f"training.stall_timeout_s must be a positive number, not {timeout!r}"
            )
        if self.ray_collectors:
            positive_int(self.ray_collectors, "training.ray.collectors")
            if self.transport == "in_process":
                raise SettingError("choose training.ray.collectors or transport=in_process")
        elif self.ray_address:
            raise SettingError("training.ray.address needs training.ray.collectors")

    @property
    def allows_in_process(self) -> bool:
        return self.transport != "shared_memory" and not self.ray_collectors

    def describe(self) -> str:
        return "ray" if self.ray_collectors else self.transport or "shared_memory"

    @classmethod
    def from_config(cls, training: Any) -> CollectionOptions:
        """Read the `training:` section."""
        section = as_plain(training)
        ray = section.get("ray") or {}
        if unknown := sorted(set(ray) - {"collectors", "address"}):
            raise SettingError(f"training.ray takes collectors and address, not {unknown}")
        timeout = section.get("stall_timeout_s")
        return cls(
            transport=section.get("transport"),
            stall_timeout_s=cls.stall_timeout_s if timeout is None else timeout,
            ray_collectors=ray.get("collectors") or 0,
            ray_address=ray.get("address"),
        )


@dataclass(frozen=True, kw_only=True)
class RuntimeSettings:
    """The sizes of an off-policy run's batches, and the steps between its episode statistics."""

    batch_size: int
    updates_per_step: int
    num_envs: int
    collector_metrics_interval: int = 1

    def __post_init__(self) -> None:
        for name in ("num_envs", "batch_size", "updates_per_step"):
            positive_int(getattr(self, name), f"algo.{name}")
        interval = self.collector_metrics_interval
        positive_int(interval, "training.collector_metrics_interval", _MAX_METRICS_INTERVAL)

    @classmethod
    def from_sections(
        cls, algo: Mapping[str, Any], training: Mapping[str, Any], num_envs: Any
    ) -> RuntimeSettings:
        values: dict[str, Any] = {key: algo.get(key) for key in ("batch_size", "updates_per_step")}
        if (interval := training.get("collector_metrics_interval")) is not None:
            values["collector_metrics_interval"] = interval
        return cls(num_envs=num_envs, **values)

    @property
    def learner_sample_count(self) -> int:
        return self.batch_size * self.updates_per_step

    def manifest(self) -> dict[str, dict[str, Any]]:
        return {
            "learner_sampling": {
                "effective_batch_size": self.batch_size,
                "effective_updates_per_step": self.updates_per_step,
                "effective_rows_per_sync": self.learner_sample_count,
            }
        }
