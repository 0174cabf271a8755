"""Where settings come from: YAML files, the records of earlier runs, and `key=value` words."""

import io
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.checkpoint import load_record, map_config
from unilab.rl.runtime.settings import as_plain
from unilab.training import schema
from unilab.training.config import Config, nested, setting_types, value_at
from unilab.training.old_records import settings_of_old_run
from unilab.training.run_folder import FORMAT_KEY, check_format, user_path

MAX_YAML_BYTES = 1 << 20
MAX_YAML_VALUES = 20_000
MAX_DEPTH = 32


class Source(NamedTuple):
    """Settings from one source. `is_old_record` says that a script of unilab-rl ran with them."""

    settings: Config
    is_old_record: bool = False
    is_own_record: bool = False


def read_settings(source: str | Path | Mapping[str, Any]) -> Source:
    """A mapping, or a YAML or JSON file, which may be the `run_config.json` of any run."""
    if not isinstance(source, str | Path):
        return Source(_in_current_layout(as_plain(source), "config"))
    path = user_path(source)
    if path.suffix.lower() != ".json":
        with path.open("rb") as file:
            return Source(
                _in_current_layout(_parse_yaml(file.read(MAX_YAML_BYTES + 1), path), path)
            )
    record = load_record(path)
    json.loads(path.read_bytes(), object_pairs_hook=partial(_refuse_repeats, path))
    if "config" not in record:
        return Source(_in_current_layout(_checked_size(record, path), path))
    check_format(record, path)
    settings = _in_current_layout(_checked_size(record["config"], path), path)
    if isinstance(training := settings.get("training"), dict):
        training.pop("log_dir", None)  # That folder is taken.
    if FORMAT_KEY in record:
        return Source(settings, is_own_record=True)
    return Source(settings_of_old_run(settings, path), is_old_record=True)


def parse_overrides(words: Sequence[str]) -> Config:
    """Words such as `algo.gamma=0.9` as nested settings. Values are YAML, as in Hydra."""
    kinds = {key: k for algo in schema.ALGORITHMS for key, k in setting_types(schema.root(algo))}
    values: Config = {}
    for word in words:
        key, equals, text = word.lstrip("+").partition("=")
        if not (all(key.split(".")) and equals and text):
            raise SettingError(f"{word!r} is not a setting: write KEY=VALUE, with no spaces")
        # YAML would make 8 of the seed or folder 010, and drop what follows a # in a note.
        is_bare = (
            kinds.get(key) in (int, str, str | None) and text != "null" and text[0] not in "'\""
        )
        values.pop(key, None)  # The last word wins, also over a section that came between.
        values[key] = text if is_bare else _parse_yaml(f"value: {text}".encode(), key).get("value")
    try:
        return nested(values)
    except (OmegaConfBaseException, ValueError, TypeError) as error:
        key = getattr(error, "full_key", "") or "KEY=VALUE"
        raise SettingError(f"{key}: {str(error).splitlines()[0]}") from None


def _refuse_repeats(path: Path, pairs: list[tuple[str, Any]]) -> None:
    """JSON's readers let the last of a repeated key win, where YAML's refuse it."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise SettingError(f"{path} sets {key!r} twice in one section: keep one of them")


def _parse_yaml(data: bytes, source: Path | str) -> Config:
    if len(data) > MAX_YAML_BYTES:
        raise SettingError(f"{source} is larger than the limit of 1 MB")
    try:
        # OmegaConf copies what an alias points to, so measure first, with a parser that does not.
        _checked_size(yaml.safe_load(data), source)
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


def _in_current_layout(settings: Config, source: Path | str) -> Config:
    """Old paths are mapped, and PPO's single `policy:` section becomes `actor:` and `critic:`."""
    settings = map_config(settings)
    if isinstance(training := settings.get("training"), dict):
        # Null asks for the default, but as a device it asks for the best one.
        settings["training"] = {k: v for k, v in training.items() if v is not None or k == "device"}
    if isinstance(value_at(settings, "algo.policy"), dict):
        from unilab.rl.adapters.rsl_rl.config import normalize_ppo_train_cfg

        try:
            settings["algo"] = normalize_ppo_train_cfg(settings["algo"])
        except (AttributeError, TypeError, ValueError) as error:
            raise SettingError(f"{source}: algo.policy cannot be read: {error}") from None
        settings["algo"].pop("empirical_normalization", None)
    return settings
