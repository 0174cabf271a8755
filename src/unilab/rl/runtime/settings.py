"""Validated settings of the runners, read from plain mappings or OmegaConf nodes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from unilab.rl.contracts.errors import SettingError

TRANSPORTS = ("shared_memory", "in_process")
# Each `training.` limit's name in the manifest, its default and its maximum.
_LIMITS = {
    "inference_slot_capacity": ("inference_ring_capacity", 1, 16),
    "collector_metrics_interval": ("collector_metrics_interval", 1, 10_000),
    "replay_ingress_depth": ("replay_ingress_depth", 2, 16),
}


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


@dataclass(frozen=True)
class RuntimeSettings:
    """The sizes of an off-policy run's queues and batches. `configured_*` is what a config gave."""

    inference_slot_capacity: int
    collector_metrics_interval: int
    replay_ingress_depth: int
    replay_ingress_slot_rows: int
    batch_size: int
    updates_per_step: int
    num_envs: int
    configured_batch_size: int | None = None
    configured_updates_per_step: int | None = None
    configured_inference_slot_capacity: int | None = None
    configured_collector_metrics_interval: int | None = None
    configured_replay_ingress_depth: int | None = None
    configured_replay_ingress_slot_rows: int | None = None

    def __post_init__(self) -> None:
        for name in ("num_envs", "batch_size", "updates_per_step"):
            positive_int(getattr(self, name), f"algo.{name}")
        for name, (_, _, maximum) in self._limits(self.num_envs).items():
            positive_int(getattr(self, name), f"training.{name}", maximum)
        for name in (*self._limits(self.num_envs), "batch_size", "updates_per_step"):
            configured = getattr(self, f"configured_{name}")
            if configured not in (None, getattr(self, name)):
                raise SettingError(f"{name} is {getattr(self, name)}, but was set to {configured}")

    @staticmethod
    def _limits(num_envs: int) -> dict[str, tuple[str, int, int]]:
        rows = "replay_ingress_slot_rows"
        return {**_LIMITS, rows: (rows, num_envs, num_envs)}

    @classmethod
    def from_sections(
        cls, algo: Mapping[str, Any], training: Mapping[str, Any], num_envs: Any
    ) -> RuntimeSettings:
        values: dict[str, Any] = {}
        for name in ("batch_size", "updates_per_step"):
            values[name] = values[f"configured_{name}"] = algo.get(name)
        for name, (_, default, _) in cls._limits(num_envs).items():
            given = values[f"configured_{name}"] = training.get(name)
            values[name] = default if given is None else given
        return cls(num_envs=num_envs, **values)

    @property
    def learner_sample_count(self) -> int:
        return self.batch_size * self.updates_per_step

    def manifest(self) -> dict[str, dict[str, Any]]:
        limits: dict[str, dict[str, Any]] = {
            label: {
                "configured": getattr(self, f"configured_{name}"),
                "default": default,
                "effective": getattr(self, name),
                "maximum": maximum,
            }
            for name, (label, default, maximum) in self._limits(self.num_envs).items()
        }
        limits["learner_sampling"] = {
            "effective_batch_size": self.batch_size,
            "effective_updates_per_step": self.updates_per_step,
            "effective_rows_per_sync": self.learner_sample_count,
        }
        return limits
