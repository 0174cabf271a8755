"""Puts a run's sources of settings in order, and checks each before anything in it is used."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.checkpoint import IGNORED_BY_OLD_SAC, PROVENANCE_KEY, checkpoint_algorithm
from unilab.rl.runtime.distributed.context import current_dp_rank
from unilab.training import run_folder, simulator
from unilab.training.config import schema, trust
from unilab.training.config.merge import Config, leaves, merged, remove, setting_types, value_at
from unilab.training.config.record import literal
from unilab.training.config.script_defaults import DEFAULTS_KEY
from unilab.training.config.script_settings import refuse_scripts_switches, settings_of_script
from unilab.training.config.sources import (
    Source,
    key_of,
    parse_overrides,
    read_settings,
    stored_settings,
    task_source,
)
from unilab.training.config.tasks import compose_task
from unilab.training.envs import is_same_env

ENV_KEYS = ("task_name", "sim_backend", "collector_tensor_device")


class Stack(NamedTuple):
    """A run's sources, of which later ones win. `typed` is from the command's words and options."""

    resumed: Source | None
    given: list[Source]
    typed: Source

    @property
    def sources(self) -> list[Source]:
        return [*filter(None, [self.resumed]), *self.given, self.typed]

    def keys_written_for_this_command(self) -> set[str]:
        """Those of the words, and of any config that is neither a run's nor a script's."""
        own = [
            source
            for source in self.given
            if not (source.record or source.is_scripts)
            and source.settings.get(DEFAULTS_KEY) != "unilab-rl"
        ]
        return {key for source in (*own, self.typed) for key, _ in leaves(source.settings)}


def source_of_run(checkpoint: Path, state: Mapping[str, Any]) -> Source | None:
    """The record beside a checkpoint, or else the settings in it."""
    record = run_folder.record_of(checkpoint, state)
    if not record or not (source := read_settings(record, has_run=True)).record:
        return stored_settings(state, checkpoint)
    is_old_sac = PROVENANCE_KEY not in state and checkpoint_algorithm(state) == "sac"
    if source.is_scripts and is_old_sac and _is_stock(source.settings):
        for key in IGNORED_BY_OLD_SAC:
            remove(source.settings, key)
    return source


def _is_stock(settings: Config) -> bool:
    """Whether the suite's script built it. A project's own script or resolver may read any key."""
    return simulator.is_task(settings) and not value_at(settings, "algo.runtime_resolver")


def stack_sources(
    algo: str,
    resumed: Source | None,
    given: list[Source],
    words: Sequence[str],
    *,
    env: str | None,
    task: str | None,
    config_dir: str | Path | None,
    algo_options: Config,
) -> Stack:
    """The resumed run, then `task`, the `given` configs, and last the words and options."""
    theirs = [word for word in words if task and _is_for_hydra(word, algo, bool(resumed))]
    typed = parse_overrides([word for word in words if word not in theirs])
    if task:
        _give_way(given, theirs)
        ours = merged([*(source.settings for source in given if not source.record), typed])
        composed = task_source(compose_task(algo, task, config_dir, theirs, ours), task)
        # A run keeps its own settings, and takes only the env from a task.
        given = [Source(_env_part(composed.settings)) if resumed else composed, *given]
    if env:
        typed.setdefault("training", {})["task_name"] = literal(env)
    if algo_options:
        typed.setdefault("algo", {}).update(literal(algo_options))
    sources = Stack(resumed, given, Source(typed)).sources
    *checked, last = _checked(sources, resumed, algo, [*map(key_of, words)], task)
    return Stack(checked.pop(0) if resumed else None, checked, last)


def _is_for_hydra(word: str, algo: str, env_only: bool) -> bool:
    key = key_of(word)
    if key.startswith(("env.", "reward.")):
        return True
    is_ours = key == DEFAULTS_KEY or key in dict(setting_types(schema.root(algo)))
    return not (env_only or is_ours)


def _give_way(given: list[Source], words: Sequence[str]) -> None:
    """Hydra applies these words to the task, which lies under the configs. Words must win."""
    for word in words:
        merges = word.partition("=")[2].startswith("{") and not word.startswith("~")
        for key in dict(leaves(parse_overrides([word]))) if merges else [key_of(word)]:
            for source in given:
                above = (key[:at] for at, letter in enumerate(key) if letter == ".")
                if any(isinstance(value_at(source.settings, each), list) for each in above):
                    raise SettingError(f"{word} changes a list that {source.name} replaces")
                remove(source.settings, key)


def _env_part(settings: Config) -> Config:
    training = {k: v for k, v in settings.get("training", {}).items() if k in ENV_KEYS}
    return {"training": training} | {name: settings.get(name) for name in ("env", "reward")}


def _checked(
    sources: list[Source], resumed: Source | None, algo: str, typed: list[str], task: str | None
) -> list[Source]:
    """Nothing that a source names is imported before the records among them have been checked."""
    names = [value_at(source.settings, "training.task_name") for source in sources]
    final = next(filter(None, reversed(names)), None)
    for source, name in zip(sources, names, strict=True):
        if source.record and (task or name not in (None, final)):
            drops_arguments = source is resumed and (task or not is_same_env(str(name), str(final)))
            if drops_arguments and not task:
                again = merged([later.settings for later in sources[1:]])
                _warn_of_dropped_arguments(source, again, final)
            _forget_env(source.settings, arguments_too=bool(drops_arguments))
    # The other ranks read the record that rank 0 has just written.
    for index, source in enumerate([] if current_dp_rank() else sources):
        if source.record:
            later = [other.settings for other in sources[index + 1 :]]
            trust.check_record(source.settings, source.record, later)
    trust.reach_working_folder([source.settings for source in sources])
    results = []
    for source in sources:
        if source.is_scripts:
            if not source.record:
                refuse_scripts_switches(source.settings)
            own = typed if source.name == task else ()
            settings = settings_of_script(algo, source.settings, source.name, own)
            source = replace(source, settings=settings)
        results.append(source)
    return results


def _warn_of_dropped_arguments(run: Source, again: Config, env: object) -> None:
    arguments = value_at(run.settings, "env")
    if current_dp_rank() or not isinstance(arguments, dict):
        return
    # The scale stays with the policy.
    keys = (f"env.{name}" for name in arguments if name != "action_scale")
    if dropped := [key for key in keys if value_at(again, key) is None]:
        warnings.warn(
            f"{env} is not the run's env, so it does not get the run's {', '.join(dropped)}. Give "
            "again any that apply",
            stacklevel=2,
        )


def _forget_env(settings: Config, arguments_too: bool) -> None:
    """Another env has taken the place of a record's."""
    if arguments_too or simulator.is_task(settings):
        settings.pop("env", None)
    settings.pop("reward", None)
    if isinstance(training := settings.get("training"), dict):
        for name in ENV_KEYS:
            training.pop(name, None)
