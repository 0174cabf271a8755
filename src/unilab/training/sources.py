"""Where settings come from: YAML files, the records of earlier runs, and `key=value` words."""

import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.checkpoint import load_record, map_config
from unilab.training import schema
from unilab.training.config import Config, setting_types, take_unknown
from unilab.training.run_folder import FORMAT_KEY, check_format

MAX_YAML_BYTES = 1 << 20
MAX_YAML_VALUES = 20_000
MAX_DEPTH = 32

# What ran when an old record says nothing, where today's default is another value.
_OLD_DEFAULTS: dict[str, Config] = {
    "appo": {"training": {"replay_queue_size": 3}},
    "sac": {"algo": {"algo_params": {"v_min": -20.0, "v_max": 20.0}}},
}


def read_settings(path: Path) -> Config:
    """The settings in a YAML or JSON file, which may be the `run_config.json` of any run."""
    if path.suffix.lower() != ".json":
        with path.open("rb") as file:
            return _in_current_layout(map_config(_parse_yaml(file.read(MAX_YAML_BYTES + 1), path)))
    record = load_record(path)
    if not isinstance(record.get("config"), dict):
        return _in_current_layout(map_config(_checked_size(record, path)))
    check_format(record, path)
    settings = _in_current_layout(_checked_size(record["config"], path))
    if isinstance(settings.get("training"), dict):
        settings["training"].pop("log_dir", None)  # That folder is taken.
    return settings if FORMAT_KEY in record else _from_old_record(settings, path)


def parse_overrides(words: Sequence[str]) -> Config:
    """Words such as `algo.gamma=0.9` as nested settings. Values are YAML, as in Hydra."""
    roots = [schema.root(algo) for algo in schema.ALGORITHMS]
    texts = {
        key for root in roots for key, kind in setting_types(root) if kind in (str, str | None)
    }
    settings = OmegaConf.create()
    for word in words:
        key, equals, text = word.lstrip("+").partition("=")
        if not (key and equals and text):
            raise SettingError(f"{word!r} is not a setting: write KEY=VALUE, with no spaces")
        # YAML would make 7 of a folder called 007, and drop what follows a # in a note.
        is_bare_text = key in texts and text != "null" and text[0] not in "'\""
        value = text if is_bare_text else _parse_yaml(f"value: {text}".encode(), key).get("value")
        try:
            OmegaConf.update(settings, key, value)
        except (OmegaConfBaseException, ValueError, TypeError) as error:
            raise SettingError(f"{word}: {str(error).splitlines()[0]}") from None
    return OmegaConf.to_container(settings)  # type: ignore[return-value]


def setting(layer: Mapping[str, Any], section: str, key: str) -> Any:
    """`section.key` of settings that have not been checked yet."""
    values = layer.get(section)
    return values.get(key) if isinstance(values, Mapping) else None


def _parse_yaml(data: bytes, source: Path | str) -> Config:
    if len(data) > MAX_YAML_BYTES:
        raise SettingError(f"{source} is larger than the limit of 1 MB")
    try:
        # OmegaConf copies what an alias points to, so measure first, with a parser that does not.
        _checked_size(yaml.safe_load(data) or {}, source)
        return OmegaConf.to_container(OmegaConf.load(io.BytesIO(data)))  # type: ignore[return-value]
    except RecursionError:
        raise SettingError(f"{source} is nested deeper than the limit of {MAX_DEPTH}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SettingError(f"{source}{line}: not valid YAML: {error.problem}") from None
    except SettingError:
        raise
    except (yaml.YAMLError, OmegaConfBaseException, ValueError) as error:
        raise SettingError(f"{source}: not valid YAML: {str(error).splitlines()[0]}") from None


def _checked_size(settings: Any, source: Path | str) -> Config:
    if not isinstance(settings, dict):
        raise SettingError(f"{source} must hold the sections `algo:` and `training:`")
    level: list[Any] = [settings]
    count = 0
    for _ in range(MAX_DEPTH + 1):
        groups = [
            v.values() if isinstance(v, dict) else v for v in level if type(v) in (dict, list)
        ]
        count += sum(map(len, groups))
        if count > MAX_YAML_VALUES:
            raise SettingError(f"{source} holds more than the limit of {MAX_YAML_VALUES:,} values")
        level = [value for group in groups for value in group]
    if level:
        raise SettingError(f"{source} is nested deeper than the limit of {MAX_DEPTH}")
    return settings


def _in_current_layout(settings: Config) -> Config:
    """PPO's single `policy:` section becomes `actor:` and `critic:`."""
    if isinstance(setting(settings, "algo", "policy"), dict):
        from unilab.rl.adapters.rsl_rl.config import normalize_ppo_train_cfg

        algo = normalize_ppo_train_cfg(settings["algo"])
        algo.pop("empirical_normalization", None)
        return {**settings, "algo": algo}
    return settings


def _from_old_record(settings: Config, path: Path) -> Config:
    """An old run's settings, less its simulator's. No person typed them, so none is a typo."""
    algo = setting(settings, "algo", "algo")
    if algo not in schema.ALGORITHMS:
        raise SettingError(f"{path} is of a {algo!r} run, not {', '.join(schema.ALGORITHMS)}")
    training = settings.get("training") or {}
    settings["training"] = {key: value for key, value in training.items() if value is not None}
    # A resolver may read any key of `algo:`, so then that section stays whole.
    kept = {"algo": settings.pop("algo")} if settings["algo"].get("runtime_resolver") else {}
    unknown = take_unknown(schema.root(algo), settings)
    if unknown:
        warnings.warn(
            f"{path} has settings that do not apply here: {', '.join(unknown)}", stacklevel=2
        )
    return OmegaConf.to_container(OmegaConf.merge(_OLD_DEFAULTS.get(algo, {}), settings, kept))  # type: ignore[return-value]
