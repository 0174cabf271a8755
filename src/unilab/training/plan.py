"""From what a user asks for to the full config of a run."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.checkpoint import (
    CheckpointError,
    checkpoint_algorithm,
    load_checkpoint,
    why_it_cannot_load,
)
from unilab.rl.runtime.distributed.context import current_dp_rank
from unilab.training import envs, run_folder, simulator
from unilab.training.config import grpo as grpo_settings
from unilab.training.config import schema, trust
from unilab.training.config.architecture import rates_from_optimizers, settings_from_weights
from unilab.training.config.budgets import lift_iteration_limit
from unilab.training.config.grpo import Function, Request
from unilab.training.config.limits import refuse_idle_frequencies
from unilab.training.config.merge import (
    Config,
    leaves,
    load_config,
    merged,
    setting_types,
    value_at,
)
from unilab.training.config.record import hide_variables, literal
from unilab.training.config.resume import changed_settings
from unilab.training.config.script_defaults import DEFAULTS_KEY, script_defaults
from unilab.training.config.script_settings import refuse_scripts_switches, settings_of_script
from unilab.training.config.sources import (
    Source,
    key_of,
    parse_overrides,
    read_settings,
    stored_settings,
    task_source,
)
from unilab.training.config.spaces import settings_for_spaces
from unilab.training.config.tasks import compose_task

_ENV_KEYS = ("task_name", "sim_backend", "collector_tensor_device")


@dataclass(frozen=True)
class Plan:
    """A checked config, and the checkpoint to start from with its contents, if there is one.

    `public` is the config with references in place of the values of the environment `variables`.
    `changed` holds the keys of `algo:` that differ from the resumed run's.
    `env_object` is the env, if it was given as a function or a `VectorEnv`.
    """

    cfg: Config
    checkpoint: Path | None = None
    state: dict[str, Any] | None = None
    public: Config = field(default_factory=dict)
    variables: list[str] = field(default_factory=list)
    changed: frozenset[str] = frozenset()
    request: Request = field(default_factory=Request)
    env_object: Any = None


def plan_run(
    algo: str | None = None,
    env: envs.Env | None = None,
    *,
    task: str | None = None,
    config_dir: str | Path | None = None,
    model: str | Path | None = None,
    prompts: str | Path | None = None,
    reward: Function | Sequence[Function] | None = None,
    config: str | Path | Mapping[str, Any] | None = None,
    resume: str | Path | None = None,
    overrides: Sequence[str] = (),
    needs_env: bool = True,
) -> Plan:
    """Stack the defaults, the resumed run, `task`, `config` and `overrides`. Later ones win."""
    env_object = None if isinstance(env, str) else env
    env = None if env is None else envs.name_of(env)
    if task and env:
        raise SettingError("give --task or --env, not both")
    if config_dir and not task:
        raise SettingError("--config-dir says where to look for a --task, and there is none")
    given = [] if config is None else [read_settings(config)]
    checkpoint = None if resume is None else run_folder.find_checkpoint(resume)
    state = None if checkpoint is None else load_checkpoint(checkpoint)
    algo = _choose_algorithm(algo, given, overrides, checkpoint, state)
    request = Request(model, prompts, reward)
    request.check_fits(algo, env or task)
    record = checkpoint and run_folder.record_of(checkpoint)
    resumed = [read_settings(record)] if record else []
    if checkpoint and state and not record and (stored := stored_settings(state, checkpoint)):
        resumed = [stored]

    # A run keeps its own settings, and takes only the env from a task.
    theirs = [word for word in overrides if task and _is_for_hydra(word, algo, bool(resumed))]
    typed = parse_overrides([word for word in overrides if word not in theirs])
    if task:
        composed = task_source(compose_task(algo, task, config_dir, theirs, typed), task)
        given.insert(0, Source(_env_part(composed.settings)) if resumed else composed)
    if env:
        typed.setdefault("training", {})["task_name"] = literal(env)
    if flags := request.settings():
        typed.setdefault("algo", {}).update(literal(flags))
    sources = _checked(
        [*resumed, *given, Source(typed)],
        next(iter(resumed), None),
        algo,
        [*map(key_of, overrides)],
        task,
    )

    before = [source.settings for source in sources[: len(resumed)]]
    if checkpoint and state is not None:
        before.insert(0, _settings_in_checkpoint(algo, state, is_alone=not resumed))
        _refuse_another_runs_record(before, record)
    # Another rank is given the whole env by rank 0, and must not add the resumed run's to it.
    own = [{k: v for k, v in layer.items() if k not in ("env", "reward")} for layer in before]
    layers = [
        *(own if current_dp_rank() else before),
        *(source.settings for source in sources[len(resumed) :]),
    ]
    if checkpoint and not resumed:
        layers.insert(0, _without_a_record(algo, checkpoint, layers))
    if algo == "grpo":
        layers = list(map(grpo_settings.in_standard_form, layers))
    else:
        layers.insert(0, script_defaults(algo, sources, layers))
    if env_object is not None:
        layers.append(_settings_for_object(env_object, layers[1 + len(before) :]))
    cfg = load_config(algo, layers)
    if algo == "appo" and not cfg["algo"]["runtime_resolver"]:
        _refuse_ppos_models(cfg)
    is_gymnasium = env_object is not None or envs.is_gymnasium_id(cfg)
    if algo in ("ppo", "appo") and is_gymnasium and not checkpoint:
        named = cfg["training"]["task_name"] if env_object is None else env_object
        if implied := settings_for_spaces(cfg, merged(layers), named):
            layers.insert(0, implied)
            cfg = load_config(algo, layers)
    cfg["algo"]["algo"] = algo
    if algo == "grpo":
        grpo_settings.complete(cfg, schema.GRPOTraining())
    if needs_env or cfg["training"]["task_name"]:
        _check_env(cfg)
    refuse_idle_frequencies(cfg, typed)
    if value_at(typed, "training.eval_episodes") and not cfg["training"]["eval_interval"]:
        raise SettingError("training.eval_episodes has no effect without training.eval_interval")
    lift_iteration_limit(cfg, layers, state or {})
    written, changed = merged(layers), frozenset[str]()
    if checkpoint and state is not None:
        changed = changed_settings(before, written, cfg, checkpoint)
    return Plan(cfg, checkpoint, state, *hide_variables(written, cfg), changed, request, env_object)


def _choose_algorithm(
    algo: str | None,
    given: list[Source],
    words: Sequence[str],
    checkpoint: Path | None,
    state: Mapping[str, Any] | None,
) -> str:
    typed = parse_overrides([word for word in words if key_of(word) == "algo.algo"])
    layers = [*(source.settings for source in given), typed]
    named = [algo, *(value_at(layer, "algo.algo") for layer in layers)]
    names = sorted({str(name).lower() for name in named if name})
    if checkpoint and state is not None:
        algo = _algorithm_of(state, checkpoint)
        if others := set(names) - {algo}:
            raise CheckpointError(f"{checkpoint} was trained with {algo}, not {others.pop()}")
        return algo
    if len(names) > 1:
        raise SettingError(f"the command and its config name two algorithms: {' and '.join(names)}")
    if not names:
        raise SettingError("say which algorithm to use, as in --algo sac")
    return names[0]


def _algorithm_of(state: Mapping[str, Any], checkpoint: Path) -> str:
    # Networks of a project's own may well be compiled, and only its record can name them.
    obstacle = why_it_cannot_load(state)
    if obstacle and ("model_state_dict" in state or not run_folder.record_of(checkpoint)):
        raise CheckpointError(f"{checkpoint} does not load, as {obstacle}")
    if not (algo := checkpoint_algorithm(state)):
        raise CheckpointError(
            f"{checkpoint} is not a checkpoint of PPO, APPO, SAC, FlashSAC or GRPO"
        )
    for name, weight in leaves(state):
        is_actors = name.startswith(("actor.", "actor_state_dict.")) and hasattr(weight, "isnan")
        if is_actors and weight.isnan().any():  # SAC's actor would hide this behind zero actions.
            raise CheckpointError(f"{checkpoint} is of a run that diverged: {name} holds NaN")
    return algo.replace("_", "")


def _is_for_hydra(word: str, algo: str, env_only: bool) -> bool:
    key = key_of(word)
    if key.startswith(("env.", "reward.")):
        return True
    is_ours = key == DEFAULTS_KEY or key in dict(setting_types(schema.root(algo)))
    return not (env_only or is_ours)


def _env_part(settings: Config) -> Config:
    training = {k: v for k, v in settings.get("training", {}).items() if k in _ENV_KEYS}
    return {"training": training} | {name: settings.get(name) for name in ("env", "reward")}


def _checked(
    sources: list[Source], resumed: Source | None, algo: str, typed: list[str], task: str | None
) -> list[Source]:
    """Nothing that a source names is imported before the records among them have been checked."""
    names = [value_at(source.settings, "training.task_name") for source in sources]
    final = next(filter(None, reversed(names)), None)
    for source, name in zip(sources, names, strict=True):
        if source.record and (task or name not in (None, final)):
            _forget_env(source.settings, arguments_too=source is resumed)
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


def _forget_env(settings: Config, arguments_too: bool) -> None:
    """Another env has taken the place of a record's."""
    if arguments_too or simulator.is_task(settings):
        settings.pop("env", None)
    settings.pop("reward", None)
    if isinstance(training := settings.get("training"), dict):
        for name in _ENV_KEYS:
            training.pop(name, None)


def _settings_in_checkpoint(algo: str, state: Config, *, is_alone: bool) -> Config:
    settings: Config = {"algo": {}}
    # Networks of the user's own give nothing away: only their config can describe them.
    with suppress(LookupError, TypeError, AttributeError):
        settings = literal(settings_from_weights(algo, state))
    if is_alone:
        with suppress(LookupError, TypeError, ValueError):
            settings = merged([settings, rates_from_optimizers(algo, state)])
        from unilab.rl.runtime.seed import seed_of  # Not sooner, as it imports torch.

        if (seed := seed_of(state)) is not None:
            settings["algo"]["seed"] = seed
    return settings


def _refuse_another_runs_record(before: list[Config], record: Path | None) -> None:
    """Any other mismatch shows when the weights are loaded."""
    in_checkpoint, recorded = (value_at(before[at], "algo.actor.activation") for at in (0, -1))
    if in_checkpoint and recorded and in_checkpoint != recorded:
        raise SettingError(
            f"{record} is of another run: it says {recorded}, and the checkpoint {in_checkpoint}"
        )


def _without_a_record(algo: str, checkpoint: Path, layers: list[Config]) -> Config:
    lacks = f"{checkpoint} has no {run_folder.CONFIG_FILE} beside it"
    settings: Config = {}
    if algo in ("ppo", "appo"):
        if not (activation := value_at(merged(layers), "algo.actor.activation")):
            raise SettingError(
                f"{lacks}, and its weights do not show their activation. Name it, as in "
                "algo.actor.activation=elu, which is what rsl-rl and the stock configs use"
            )
        settings = {"algo": {"critic": {"activation": activation}}}
    warnings.warn(
        f"{lacks}. The networks' sizes come from its weights. Other settings take their defaults, "
        "unless you give them",
        stacklevel=3,
    )
    return settings


def _refuse_ppos_models(cfg: Config) -> None:
    for role in ("actor", "critic"):
        name = cfg["algo"][role]["class_name"]
        if name.replace(":", ".").rpartition(".")[2] in ("RNNModel", "CNNModel", "ImageModel"):
            raise SettingError(f"algo.{role}.class_name={name} is for PPO: APPO trains only MLPs")


def _settings_for_object(env: Any, given: list[Config]) -> Config:
    if not (size := envs.vector_size(env)):
        return {}
    if (asked := value_at(merged(given), "algo.num_envs")) not in (None, size):
        raise SettingError(f"algo.num_envs is {asked}, and the VectorEnv holds {size} envs")
    return {"algo": {"num_envs": size}}


def _check_env(cfg: Config) -> None:
    name = cfg["training"]["task_name"]
    if not name:
        raise SettingError("say which env to use, as in --env Pendulum-v1")
    keys = ("reward", *(f"training.{key}" for key in _ENV_KEYS[1:]))
    if not simulator.is_task(cfg) and (key := next((k for k in keys if value_at(cfg, k)), None)):
        raise SettingError(f"{key} is for a simulator's task, and {name} reads only env.*")
