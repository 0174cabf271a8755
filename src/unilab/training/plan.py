"""From what a user asks for to the full config of a run."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.checkpoint import CheckpointError, checkpoint_algorithm, load_checkpoint
from unilab.rl.runtime.settings import as_plain
from unilab.training import run_folder
from unilab.training.architecture import settings_from_weights
from unilab.training.config import Config, load_config
from unilab.training.sources import parse_overrides, read_settings, setting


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
    asked = [parse_overrides(overrides)]
    if isinstance(config, str | Path):
        asked.insert(0, read_settings(Path(config).expanduser()))
    elif config is not None:
        asked.insert(0, as_plain(config))
    named = {algo, *(setting(layer, "algo", "algo") for layer in asked)}
    inherited: list[Config] = []
    checkpoint = state = None
    if resume is not None:
        checkpoint = run_folder.find_checkpoint(resume)
        state = load_checkpoint(checkpoint)
        trained_with = _algorithm_of(state, checkpoint)
        if others := named - {None, trained_with}:
            raise CheckpointError(
                f"{checkpoint} was trained with {trained_with}, not {others.pop()}"
            )
        named = {trained_with}
        inherited = _inherited_settings(trained_with, checkpoint, state, env)
    chosen = [{"training": {"task_name": env}}] if env else []
    cfg = load_config(_the_algorithm(named), [*inherited, *asked, *chosen])
    if not cfg["training"]["task_name"]:
        raise SettingError("say which env to use, as in --env Pendulum-v1")
    return Plan(cfg, checkpoint, state)


def _the_algorithm(named: set[Any]) -> str:
    names = sorted(str(name) for name in named if name)
    if len(names) > 1:
        raise SettingError(f"the command and its config name two algorithms: {' and '.join(names)}")
    if not names:
        raise SettingError("say which algorithm to use, as in --algo sac")
    return names[0]


def _algorithm_of(state: Mapping[str, Any], checkpoint: Path) -> str:
    if "model_state_dict" in state:
        raise CheckpointError(f"{checkpoint} is in the layout of rsl-rl 3 or older")
    if algo := checkpoint_algorithm(state):
        return algo.replace("_", "")
    raise CheckpointError(f"{checkpoint} is not a checkpoint of PPO, APPO, SAC or FlashSAC")


def _inherited_settings(
    algo: str, checkpoint: Path, state: Mapping[str, Any], env: str | None
) -> list[Config]:
    try:
        layers = [settings_from_weights(algo, state)]
    except (KeyError, TypeError, AttributeError):
        layers = []  # Networks of the user's own: only their config can describe them.
    record = checkpoint.with_name(run_folder.CONFIG_FILE)
    if not record.exists():
        assumed = ", and ELU is assumed as their activation" if algo in ("ppo", "appo") else ""
        warnings.warn(
            f"{checkpoint} has no {record.name} beside it. The networks' sizes come from its "
            f"weights{assumed}. Other settings take their defaults, unless you give them",
            stacklevel=3,
        )
        return layers
    recorded = read_settings(record)
    if env and env != setting(recorded, "training", "task_name"):
        recorded.pop("env", None)  # Those were arguments of the other env.
    return [*layers, recorded]
