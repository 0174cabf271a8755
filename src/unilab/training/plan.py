"""From what a user asks for to the full config of a run."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.checkpoint import CheckpointError, checkpoint_algorithm, load_checkpoint
from unilab.training import run_folder
from unilab.training.architecture import settings_from_weights
from unilab.training.config import Config, leaves, load_config, value_at
from unilab.training.script_defaults import is_for_a_script, script_defaults
from unilab.training.sources import Source, parse_overrides, read_settings


@dataclass(frozen=True)
class Plan:
    """A checked config, and the checkpoint to start from with its contents, if there is one."""

    cfg: Config
    checkpoint: Path | None = None
    state: dict[str, Any] | None = None


def plan_run(
    algo: str | None = None,
    env: str | None = None,
    *,
    config: str | Path | Mapping[str, Any] | None = None,
    resume: str | Path | None = None,
    overrides: Sequence[str] = (),
) -> Plan:
    """Stack the defaults, the resumed run's settings, `config` and `overrides`. Later ones win."""
    sources = [] if config is None else [read_settings(config)]
    asked = [*(source.settings for source in sources), parse_overrides(overrides)]
    named = [algo, *(value_at(layer, "algo.algo") for layer in asked)]
    names = sorted({str(name).lower() for name in named if name})
    layers: list[Config] = []
    checkpoint = state = None
    if resume is not None:
        checkpoint = run_folder.find_checkpoint(resume)
        state = load_checkpoint(checkpoint)
        algo = _algorithm_of(state, checkpoint)
        if others := set(names) - {algo}:
            raise CheckpointError(f"{checkpoint} was trained with {algo}, not {others.pop()}")
        # Networks of the user's own give nothing away: only their config can describe them.
        with suppress(LookupError, TypeError, AttributeError):
            layers.append(settings_from_weights(algo, state))
        sources.append(recorded := _recorded_settings(algo, checkpoint, state, env))
        layers.append(recorded.settings)
    elif len(names) == 1:
        (algo,) = names
    elif names:
        raise SettingError(f"the command and its config name two algorithms: {' and '.join(names)}")
    else:
        raise SettingError("say which algorithm to use, as in --algo sac")
    layers += [*asked, {"training": {"task_name": env}}] if env else asked
    if any(is_for_a_script(algo, source) for source in sources):
        layers.insert(0, script_defaults(algo, layers))
    cfg = load_config(algo, layers)
    cfg["algo"]["algo"] = algo
    if not cfg["training"]["task_name"]:
        raise SettingError("say which env to use, as in --env Pendulum-v1")
    return Plan(cfg, checkpoint, state)


def _algorithm_of(state: Mapping[str, Any], checkpoint: Path) -> str:
    if "model_state_dict" in state:
        raise CheckpointError(f"{checkpoint} is in the layout of rsl-rl 3 or older")
    if not (algo := checkpoint_algorithm(state)):
        raise CheckpointError(f"{checkpoint} is not a checkpoint of PPO, APPO, SAC or FlashSAC")
    for name, weight in leaves(state):
        is_actors = name.startswith(("actor.", "actor_state_dict.")) and hasattr(weight, "isnan")
        if is_actors and weight.isnan().any():  # SAC's actor would hide this behind zero actions.
            raise CheckpointError(f"{checkpoint} is of a run that diverged: {name} holds NaN")
    return algo.replace("_", "")


def _recorded_settings(algo: str, checkpoint: Path, state: Config, env: str | None) -> Source:
    record = checkpoint.with_name(run_folder.CONFIG_FILE)
    if not record.exists():
        unknown = algo in ("ppo", "appo") and "activations" not in state
        assumed = ", and ELU is assumed as their activation" if unknown else ""
        warnings.warn(
            f"{checkpoint} has no {record.name} beside it. The networks' sizes come from its "
            f"weights{assumed}. Other settings take their defaults, unless you give them",
            stacklevel=3,
        )
        from unilab.rl.runtime.seed import seed_of  # Not sooner, as it imports torch.

        return Source({} if (seed := seed_of(state)) is None else {"algo": {"seed": seed}})
    recorded = read_settings(record)
    if env and env != value_at(recorded.settings, "training.task_name"):
        recorded.settings.pop("env", None)  # Those were arguments of the other env.
    return recorded
