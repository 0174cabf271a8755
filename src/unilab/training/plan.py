"""From what a user asks for to the full config of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.checkpoint import load_checkpoint
from unilab.rl.runtime.distributed.context import current_dp_rank
from unilab.training import envs, run_folder
from unilab.training.config import effect, schema
from unilab.training.config import grpo as grpo_settings
from unilab.training.config.algorithm import choose_algorithm
from unilab.training.config.budgets import lift_iteration_limit, without_unset_limit
from unilab.training.config.grpo import Function, Request
from unilab.training.config.merge import Config, load_config, merged, value_at
from unilab.training.config.record import hide_variables
from unilab.training.config.resume import changed_settings, settings_before, without_a_record
from unilab.training.config.script_defaults import script_defaults
from unilab.training.config.sources import key_of, read_settings
from unilab.training.config.spaces import refuse_idle_action_scale, settings_for_spaces
from unilab.training.config.stack import Stack, source_of_run, stack_sources
from unilab.training.env_identity import env_marks, env_settings


@dataclass(frozen=True)
class Plan:
    """A checked config, and the checkpoint to start from with its contents, if there is one.

    `public` is the config with references in place of the values of the environment `variables`,
    and with no `algo.max_iterations` if that follows from a budget.
    `changed` holds the keys of `algo:` that differ from the resumed run's.
    `env_object` is the env, if it was given as a function or a `VectorEnv`.
    `own_keys` are the settings that were written for this command, not for a script or another run.
    `env_marks` are the entries by which its checkpoints say which env they are of.
    `lacks_settings` says that nothing has stored the settings that trained the checkpoint.
    """

    cfg: Config
    checkpoint: Path | None = None
    state: dict[str, Any] | None = None
    public: Config = field(default_factory=dict)
    variables: list[str] = field(default_factory=list)
    changed: frozenset[str] = frozenset()
    request: Request = field(default_factory=Request)
    env_object: Any = None
    own_keys: frozenset[str] = frozenset()
    env_marks: dict[str, str] = field(default_factory=dict)
    lacks_settings: bool = False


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
    algo = choose_algorithm(algo, given, overrides, checkpoint, state)
    request = Request(model, prompts, reward)
    request.check_fits(algo, env or task)
    resumed = source_of_run(checkpoint, state) if checkpoint and state is not None else None
    # Now, as stacking takes a run's env out of its settings if another is named.
    earlier_env = env_settings(resumed.settings if resumed else {})
    stack = stack_sources(
        algo,
        resumed,
        given,
        overrides,
        env=env,
        task=task,
        config_dir=config_dir,
        algo_options=request.settings(),
    )
    own_keys = frozenset({*stack.keys_written_for_this_command(), *map(key_of, overrides)})
    before = [] if state is None else settings_before(algo, state, stack.resumed)
    layers = _layers(algo, stack, before, checkpoint, env_object)
    cfg = load_config(algo, layers)
    if algo == "appo":
        effect.refuse_ppos_models(cfg)
    if implied := _settings_for_env(algo, cfg, layers, env_object, state):
        layers.insert(0, implied)
        cfg = load_config(algo, layers)
    _finish(algo, cfg, needs_env)
    effect.refuse_idle_settings(cfg, stack.typed.settings, own_keys)
    if "env.action_scale" in own_keys and (named := _gymnasium_env(cfg, env_object)):
        refuse_idle_action_scale(cfg, named)
    is_lifted = lift_iteration_limit(cfg, layers, state or {})
    written = merged(layers)
    changed = changed_settings(before, cfg, checkpoint) if checkpoint else frozenset()
    public, variables = hide_variables(written, cfg)
    if is_lifted:  # Read back, the count would pass for the user's, and cut the budget short.
        public["algo"]["max_iterations"] = None
    marks = env_marks(earlier_env, written, public, env_object, state or {})
    return Plan(
        cfg,
        checkpoint,
        state,
        public,
        variables,
        changed,
        request,
        env_object,
        own_keys,
        marks,
        lacks_settings=bool(checkpoint and not resumed),
    )


def _layers(
    algo: str, stack: Stack, before: list[Config], checkpoint: Path | None, env_object: Any
) -> list[Config]:
    """All that goes over the command's defaults. Later layers win."""
    if current_dp_rank():  # Rank 0 hands on the whole env, to which the resumed run's must not add.
        before = [{k: v for k, v in old.items() if k not in ("env", "reward")} for old in before]
    new = [source.settings for source in (*stack.given, stack.typed)]
    layers = [*before, *new]
    if checkpoint and not stack.resumed:
        layers.insert(0, without_a_record(algo, checkpoint, layers))
    if algo == "grpo":
        return list(map(grpo_settings.in_standard_form, layers))
    layers = without_unset_limit([script_defaults(algo, stack.sources, layers), *layers])
    return layers if env_object is None else [*layers, _settings_for_object(env_object, new)]


def _settings_for_env(
    algo: str, cfg: Config, layers: list[Config], env_object: Any, state: Config | None
) -> Config:
    """What a Gymnasium env's spaces imply for a new run's models, or a checkpoint for the env."""
    if algo == "grpo" or not (named := _gymnasium_env(cfg, env_object)):
        return {}
    if state is None:
        return settings_for_spaces(cfg, merged(layers), named) if algo in ("ppo", "appo") else {}
    # The scale is the unit of the policy's outputs, in whichever env it acts.
    scale = "action_scale" not in cfg["env"] and envs.trained_action_scale(state)
    return {"env": {"action_scale": scale}} if scale else {}


def _gymnasium_env(cfg: Config, env_object: Any) -> Any:
    """The env's id, function or `VectorEnv`, or None if it is not Gymnasium's."""
    if env_object is None and envs.is_gymnasium_id(cfg):
        return cfg["training"]["task_name"]
    return env_object


def _finish(algo: str, cfg: Config, needs_env: bool) -> None:
    """Fill in what follows from other settings, and refuse what would have no effect."""
    cfg["algo"]["algo"] = algo
    if algo == "grpo":
        grpo_settings.complete(cfg, schema.GRPOTraining())
    if algo == "sac" and (section := cfg["algo"])["critic_obs_normalization"] is None:
        is_our_learner = not section["runtime_resolver"]
        section["critic_obs_normalization"] = section["obs_normalization"] and is_our_learner
    if needs_env or cfg["training"]["task_name"]:
        effect.check_env(cfg)


def _settings_for_object(env: Any, given: list[Config]) -> Config:
    if not (size := envs.vector_size(env)):
        return {}
    if (asked := value_at(merged(given), "algo.num_envs")) not in (None, size):
        raise SettingError(f"algo.num_envs is {asked}, and the VectorEnv holds {size} envs")
    return {"algo": {"num_envs": size}}
