"""Where settings come from: YAML files, the records of earlier runs, and `key=value` words."""

import io
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.checkpoint import PROVENANCE_KEY, load_record, map_config, without_retired
from unilab.rl.runtime.run_folder.log_folder import checkpoints
from unilab.rl.runtime.settings import as_plain
from unilab.training import simulator
from unilab.training.config import schema
from unilab.training.config.merge import Config, nested, setting_types, value_at
from unilab.training.config.record import SETTINGS_KEY, literal, settings_in
from unilab.training.run_folder import FORMAT_KEY, check_format, user_path

MAX_YAML_BYTES = 1 << 20
MAX_YAML_VALUES = 20_000
MAX_DEPTH = 32
# No runner of unilab-rl starts without one of these in its `algo:` section.
_RUNNERS_SECTIONS = ("actor", "policy", "algo_params")


@dataclass(frozen=True)
class Source:
    """Settings from one source.

    `is_scripts` says that they were written for a training script, so they also hold its own keys
    and leave out its defaults. `record` is the file that they came from, if a run stored it.
    `has_scripts_defaults` is for settings that only leave out a script's defaults.
    """

    settings: Config
    name: str = "the config"
    is_scripts: bool = False
    record: Path | None = None
    has_scripts_defaults: bool = False


def read_settings(source: str | Path | Mapping[str, Any], *, has_run: bool = False) -> Source:
    """A mapping, or a YAML or JSON file, which may be the `run_config.json` of any run.

    `has_run` says that it lies beside a checkpoint. It is then empty if it holds no section
    of settings, as when a script has stored only its command line.
    """
    if not isinstance(source, str | Path):
        return _written_by_hand(as_plain(source), "the config")
    path = user_path(source)
    if path.suffix.lower() != ".json":
        with path.open("rb") as file:
            return _written_by_hand(_parse_yaml(file.read(MAX_YAML_BYTES + 1), path), str(path))
    record = load_record(path)
    json.loads(path.read_bytes(), object_pairs_hook=partial(_refuse_repeats, path))
    record.pop(PROVENANCE_KEY, None)  # The mapper adds it beside any old path.
    if "config" not in record and not path.match("run_config*.json"):
        return _written_by_hand(_checked_size(record, path), str(path))
    check_format(record, path)
    is_old, stored = FORMAT_KEY not in record, record.get("config", record)
    if not _has_section(stored, "algo") and _has_section(stored, *_RUNNERS_SECTIONS):
        stored = {"algo": stored}
    if has_run and is_old and not _has_section(stored, "algo", "training", "env"):
        return Source({})
    is_runners = _has_section(_checked_size(stored, path).get("algo"), *_RUNNERS_SECTIONS)
    # The command writes another layout, so whatever trained with this was a script.
    has_run = has_run or bool(checkpoints(path.parent))
    if "config" not in record and not (has_run and is_runners):
        # Its unknown keys are refused: the script may have built its networks from them.
        settings = _in_current_layout(literal(stored), path)
        return Source(settings, str(path), record=path, has_scripts_defaults=has_run)
    record = record | {"config": stored}
    settings = _in_current_layout(settings_in(record), path, has_run=is_old)
    if isinstance(training := settings.get("training"), dict):
        training.pop("log_dir", None)  # That folder is taken.
    _turn_off_later_features(settings)
    algo = value_at(settings, "algo.algo")
    if is_old and algo not in schema.ALGORITHMS and (algo or not is_runners):
        raise SettingError(f"{path} is of a {algo!r} run, not {', '.join(schema.ALGORITHMS)}")
    return Source(settings, str(path), is_old, path)


def _has_section(settings: Any, *names: str) -> bool:
    return any(isinstance(value_at(settings, name), dict) for name in names)


def stored_settings(state: Mapping[str, Any], checkpoint: Path) -> Source | None:
    """The `algo:` section that a checkpoint holds. It is trusted no more than a record is."""
    if (stored := state.get(SETTINGS_KEY)) is None:
        return None
    if not isinstance(value_at(stored, "config.algo"), dict):
        raise SettingError(f"{checkpoint} has damaged settings")
    settings = settings_in(_checked_size(stored, checkpoint))
    settings = _in_current_layout({"algo": settings["algo"]}, checkpoint)
    _turn_off_later_features(settings)
    return Source(settings, str(checkpoint), record=checkpoint)


def _turn_off_later_features(settings: Config) -> None:
    """A run that was stored before a setting existed goes on without it."""
    algo = value_at(settings, "algo.algo")
    if algo == "sac":
        settings["algo"].setdefault("critic_obs_normalization", False)
        settings["algo"].setdefault("scale_rewards", False)
    elif algo in ("ppo", "appo") and isinstance(value_at(settings, "algo.algorithm"), dict):
        settings["algo"]["algorithm"].setdefault("center_value", False)
        settings["algo"]["algorithm"].setdefault("normalize_value", False)
        if algo == "appo":
            settings["algo"]["algorithm"].setdefault("objective", "impact")


def task_source(composed: Config, name: str) -> Source:
    """A config of the simulator suite's. Its scripts take the best device unless told another."""
    settings = _in_current_layout(composed, name)
    settings.setdefault("training", {}).setdefault("device", None)
    return Source(settings, name, is_scripts=True)


def key_of(word: str) -> str:
    return word.lstrip("+~").partition("=")[0]


def parse_overrides(words: Sequence[str]) -> Config:
    """Words such as `algo.gamma=0.9` as nested settings."""
    kinds = {key: k for algo in schema.ALGORITHMS for key, k in setting_types(schema.root(algo))}
    values: Config = {}
    for word in words:
        key, equals, text = word.lstrip("+").partition("=")
        if not (all(key.split(".")) and equals and text):
            raise SettingError(f"{word!r} is not a setting: write KEY=VALUE, with no spaces")
        values.pop(key, None)  # The last word wins, also over a section that came between.
        values[key] = _parse_value(text, kinds.get(key), key)
    try:
        return nested(values)
    except (OmegaConfBaseException, ValueError, TypeError) as error:
        key = getattr(error, "full_key", "") or "KEY=VALUE"
        raise SettingError(f"{key}: {str(error).splitlines()[0]}") from None


def _parse_value(text: str, kind: Any, key: str) -> Any:
    """As Hydra reads it. What Hydra would refuse, such as an unquoted `é` or `,`, is YAML."""
    if kind in (str, str | None) and text != "null" and text[0] not in "'\"":
        return text
    if kind in (int, float) or re.fullmatch(r"0|-?[1-9][0-9]*", text):
        for number in (int, float):
            with suppress(ValueError):
                return number(text)
    if text in ("true", "false", ".inf", "-.inf", ".nan"):
        return yaml.safe_load(text)
    # Hydra takes a tenth of a second to import, which most commands can do without.
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    with suppress(HydraException, RecursionError):
        parsed = OverridesParser.create().parse_override(f"value={text}")
        if not parsed.is_sweep_override():
            return _checked_size({"value": parsed.value()}, key)["value"]
    return _parse_yaml(f"value: {text}".encode(), key).get("value")


def _written_by_hand(settings: Config, name: str) -> Source:
    if value_at(settings, "training.play_only") is not None and simulator.is_task(settings):
        return task_source(settings, name)  # As Hydra's `--cfg job` prints it.
    settings = _in_current_layout(settings, name)
    update = value_at(settings, "algo.algorithm")
    if isinstance(update, dict) and {"vtrace_clip_rho", "vtrace_clip_c"} <= update.keys():
        update.setdefault("objective", "impact")  # It spells V-trace out, so it means it.
    if isinstance(update, dict) and "normalize_value" in update:
        update.setdefault("center_value", False)  # It says how values are treated, and means that.
    algo = settings.get("algo")
    if isinstance(algo, dict) and {"obs_normalization", "scale_rewards"} <= algo.keys():
        algo.setdefault("critic_obs_normalization", False)  # The same for SAC's inputs.
    return Source(settings, name)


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
            v.values() if isinstance(v, dict) else v
            for v in level
            if isinstance(v, dict | list | tuple)
        ]
        count += sum(map(len, groups))
        if count > MAX_YAML_VALUES:
            raise SettingError(f"{source} holds more than the limit of {MAX_YAML_VALUES:,} values")
        level = [value for group in groups for value in group]
    if level:
        raise SettingError(f"{source} is nested deeper than the limit of {MAX_DEPTH}")
    return settings


def _in_current_layout(settings: Config, source: Path | str, *, has_run: bool = False) -> Config:
    """Old paths are mapped, and PPO's single `policy:` section becomes `actor:` and `critic:`."""
    settings = without_retired(map_config(settings))
    if isinstance(training := settings.get("training"), dict):
        # Null asks for the default, but as a device it asks for the best one.
        settings["training"] = {k: v for k, v in training.items() if v is not None or k == "device"}
    if isinstance(value_at(settings, "algo.policy"), dict):
        from unilab.rl.adapters.rsl_rl.config import (
            POLICY_KEYS_READ,
            UNUSED_ALGORITHM_KEYS,
            normalize_ppo_train_cfg,
        )

        if simulator.is_task(settings) and isinstance(
            update := settings["algo"].get("algorithm"), dict
        ):
            for key in UNUSED_ALGORITHM_KEYS:  # Every stock config has them.
                update.pop(key, None)
        if has_run:  # Whatever else it asked for, unilab-rl read only these.
            policy = settings["algo"]["policy"]
            settings["algo"]["policy"] = {k: policy[k] for k in POLICY_KEYS_READ if k in policy}
        try:
            settings["algo"] = normalize_ppo_train_cfg(settings["algo"])
        except (AttributeError, TypeError, ValueError) as error:
            raise SettingError(f"{source}: algo.policy cannot be read: {error}") from None
        settings["algo"].pop("empirical_normalization", None)
    return settings
