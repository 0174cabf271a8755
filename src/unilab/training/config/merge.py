"""Merging layers of settings over an algorithm's typed defaults."""

import copy
import dataclasses
import inspect
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.distributed.context import refuse_device_list
from unilab.training.config import schema
from unilab.training.config.hints import explain_unknown
from unilab.training.config.limits import check_combinations, check_value
from unilab.training.config.record import literal

Config = dict[str, Any]

_MOST_KEYS_LISTED = 12
_FREE_SECTIONS = ("env", "reward")


def load_config(algo: str, layers: Sequence[Config]) -> Config:
    """The defaults of `algo` under `layers`, of which later ones win, as checked plain data."""
    root = schema.root(algo)
    try:
        layers = copy.deepcopy(layers)
        # Before merging, so that a layer's empty heading cannot erase an earlier one's section.
        extras = [take_unknown(root, layer) for layer in layers]
        for unknown in extras:
            refuse_device_list(unknown.pop("training.devices", None))
        given: Any = OmegaConf.to_container(OmegaConf.merge({}, *layers))
        cfg: Any = OmegaConf.to_container(OmegaConf.merge(root, given), resolve=True)
        keys = dict.fromkeys(key for unknown in extras for key in unknown)
        _refuse_unknown(algo, [key for key in keys if not is_for_users_code(key, cfg, root)])
        _drop_gaussian_defaults(cfg, given, root)
        if keys:
            cfg = OmegaConf.to_container(
                OmegaConf.merge(literal(cfg), *map(nested, extras)), resolve=True
            )
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise SettingError(f"{error.full_key or 'config'}: {cause}") from None
    for key, _ in setting_types(root):
        check_value(key, value_at(cfg, key))
    check_combinations(cfg)
    return cfg


def merged(layers: Sequence[Config]) -> Config:
    """The layers as one, unchecked and with nothing interpolated."""
    result: Config = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(result.get(key), dict) and isinstance(value, dict | None):
                value = merged([result[key], value or {}])
            result[key] = value
    return result


def take_unknown(section: type, values: Config, prefix: str = "") -> Config:
    """Remove from `values` what the dataclass `section` lacks, and return it by dotted key."""
    kinds = {field.name: field.type for field in dataclasses.fields(section)}
    unknown = {}
    for name, value in list(values.items()):
        kind, key = kinds.get(name), f"{prefix}{name}"
        is_section = dataclasses.is_dataclass(kind)
        if kind is None:
            unknown[key] = values.pop(name)
        elif value is None and (is_section or key in _FREE_SECTIONS):
            del values[name]  # A heading with nothing under it.
        elif is_section and isinstance(value, dict):
            unknown |= take_unknown(kind, value, f"{key}.")  # type: ignore[arg-type]
        elif is_section or (key in _FREE_SECTIONS and not isinstance(value, dict)):
            raise SettingError(f"{key} is a section: set a key in it, as in {key}.KEY=VALUE")
        # OmegaConf would pass over the first of these, and report the second without its key.
        elif value == "???":
            raise SettingError(f"{key} is marked ??? and needs a value")
        elif isinstance(value, dict) and "dict" not in str(kind):
            raise SettingError(f"{key} is a setting, not a section")
        elif kind in (int, int | None, list[int]):
            values[name] = _as_count(value)
    return unknown


def _as_count(value: Any) -> Any:
    """`1e4` is a float to every parser, and a count to people."""
    if isinstance(value, list):
        return list(map(_as_count, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def setting_types(section: type, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The dotted key and type of every setting."""
    for field in dataclasses.fields(section):
        if dataclasses.is_dataclass(field.type):
            yield from setting_types(field.type, f"{prefix}{field.name}.")  # type: ignore[arg-type]
        else:
            yield prefix + field.name, field.type


def value_at(cfg: Any, key: str) -> Any:
    """The value of a dotted key in settings, which need not have been checked yet."""
    for name in filter(None, key.split(".")):
        cfg = cfg.get(name) if isinstance(cfg, Mapping) else None
    return cfg


def remove(cfg: Any, key: str) -> None:
    """Take a dotted key out of settings, if it is there."""
    section, _, name = key.rpartition(".")
    if isinstance(holder := value_at(cfg, section), MutableMapping) and name in holder:
        del holder[name]


def leaves(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value in nested mappings, with its dotted key."""
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def nested(values: Mapping[str, Any]) -> Config:
    """Sections made from dotted keys."""
    sections = OmegaConf.create()
    for key, value in values.items():
        OmegaConf.update(sections, key, value)
    return OmegaConf.to_container(sections)  # type: ignore[return-value]


def is_for_users_code(key: str, cfg: Config, root: type) -> bool:
    """Whether a resolver, or a class that the config names, is there to read an unknown key."""
    if key.startswith("algo.") and value_at(cfg, "algo.runtime_resolver"):
        return True
    return _class_takes(key, cfg, root)


def _class_takes(key: str, cfg: Config, root: type) -> bool:
    section, _, name = key.rpartition(".")
    default = value_at(dataclasses.asdict(root()), f"{section}.class_name")
    if not default:
        return False
    from rsl_rl.utils import resolve_callable  # Slow to import, and seldom needed here.

    try:
        named = resolve_callable(value_at(cfg, f"{section}.class_name") or default)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise SettingError(f"{section}.class_name: {error}") from error
    # A user's class may have a use for any keyword. Ours and rsl-rl's hand them to their bases.
    for cls in getattr(named, "__mro__", [named]):
        parameters = inspect.signature(cls).parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        if name in parameters or not takes_any:
            return name in parameters
        if not cls.__module__.startswith(("unilab.", "rsl_rl.")):
            return True
    return False


def _drop_gaussian_defaults(cfg: Config, given: Config, root: type) -> None:
    """Another kind of distribution takes other arguments."""
    key = "algo.actor.distribution_cfg"
    named = value_at(given, f"{key}.class_name") and value_at(cfg, f"{key}.class_name")
    if named and not named.startswith("rsl_rl.modules.distribution.Gaussian"):
        for name in value_at(cfg, key).keys() - value_at(given, key).keys():
            if "Gaussian" not in named or not _class_takes(f"{key}.{name}", cfg, root):
                del value_at(cfg, key)[name]


def _refuse_unknown(algo: str, keys: list[str]) -> None:
    if not keys:
        return
    known = {name: list(dict(setting_types(schema.root(name)))) for name in schema.ALGORITHMS}
    lines = [explain_unknown(algo, key, known) for key in keys[:_MOST_KEYS_LISTED]]
    if len(keys) > _MOST_KEYS_LISTED:
        lines.append(f"and {len(keys) - _MOST_KEYS_LISTED} more unknown keys")
    raise SettingError("\n".join(lines))
