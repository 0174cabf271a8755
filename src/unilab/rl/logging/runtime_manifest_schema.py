"""The fields of a runtime manifest that tools may rely on. Any others are free-form."""

from collections.abc import Callable, Mapping
from typing import Any

from unilab.rl.contracts.errors import UnilabError

RUNTIME_MANIFEST_SCHEMA_VERSION = 2


class ManifestError(UnilabError, ValueError):
    """A runtime manifest that breaks its schema."""


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


_KINDS: dict[str, Callable[[Any], bool]] = {
    "a bool": lambda value: isinstance(value, bool),
    "a mapping": lambda value: isinstance(value, Mapping),
    "null": lambda value: value is None,
    "a non-empty string": _is_name,
    "a non-empty string or null": lambda value: value is None or _is_name(value),
    "a positive integer": lambda value: type(value) is int and value > 0,
}

# A run that failed early may lack these.
_FIELDS_OF_COMPLETED_RUNS = {
    "collector_metrics_interval": "a positive integer",
    "collector_backend_device": "a non-empty string or null",
}


def validate_runtime_manifest(manifest: Mapping[str, Any], *, completed: bool = False) -> None:
    """Check `manifest`. With `completed`, also ask for what a finished run must report."""
    if not isinstance(manifest, Mapping):
        raise TypeError(f"runtime_manifest must be a mapping, not {type(manifest).__name__}")
    check_schema_version(manifest.get("schema_version"))
    for key, kind in _FIELDS_OF_COMPLETED_RUNS.items():
        if completed and key not in manifest:
            raise ManifestError(f"runtime_manifest.{key} is required")
        if completed or manifest.get(key) is not None:
            _field(manifest, kind, key)
    if manifest.get("backend_diagnostics") is not None:
        _check_backend(manifest, "backend_diagnostics")


def check_schema_version(version: Any) -> None:
    """Refuse a manifest of another version."""
    if type(version) is not int or version != RUNTIME_MANIFEST_SCHEMA_VERSION:
        raise ManifestError(
            f"runtime_manifest.schema_version must be {RUNTIME_MANIFEST_SCHEMA_VERSION}, "
            f"not {version!r}"
        )


def _check_backend(manifest: Mapping[str, Any], section: str) -> None:
    """Whatever is unavailable or switched off must say why."""
    _field(manifest, "a mapping", section)
    if not _field(manifest, "a bool", section, "available"):
        _field(manifest, "a non-empty string or null", section, "backend_type")
        _field(manifest, "a non-empty string", section, "unavailable_reason")
        return
    _field(manifest, "a non-empty string", section, "backend_type")
    for name in _field(manifest, "a mapping", section, "diagnostics"):
        feature = (section, "diagnostics", name)
        _field(manifest, "a mapping", *feature)
        _field(manifest, "a bool", *feature, "requested")
        enabled = _field(manifest, "a bool", *feature, "enabled")
        _field(manifest, "null" if enabled else "a non-empty string", *feature, "disable_reason")


def _field(manifest: Mapping[str, Any], kind: str, *path: str) -> Any:
    value: Any = manifest
    for key in path:
        value = value.get(key)
    if not _KINDS[kind](value):
        raise ManifestError(f"runtime_manifest.{'.'.join(path)} must be {kind}, not {value!r}")
    return value
