"""The settings of `unilab train --algo grpo`: the library's, with defaults for a language model."""

import copy
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf

from unilab.rl.algos.grpo.config import ActorConfig, RolloutConfig, load_grpo_config
from unilab.rl.contracts.errors import SettingError
from unilab.training.config.record import literal

Function = str | Callable[..., Any]

# A CPU is at full speed on few tokens, and a pass takes memory for each.
_TOKENS_PER_PASS = {"cpu": 1024, "cuda": 4096}
_PLACEMENT = ("colocate", "offload_train", "offload_rollout", "ray")
_FOR_ENVS = (
    "sim_backend",
    "collector_tensor_device",
    "world_size",
    "stall_timeout_s",
    "nan_guard",
)


@dataclass
class GRPO:
    algo: str = ""
    algo_log_name: str | None = None
    seed: int = 1
    model: str = ""
    prompts: str = ""
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)
    reward: list[str] = field(default_factory=list)
    reward_args: dict[str, Any] = field(default_factory=dict)
    rollout_function: str | None = None
    max_iterations: int = 100
    save_interval: int = 100
    logged_completions: int = 4


@dataclass
class Actor(ActorConfig):
    lr: float = 1e-6
    # One update for each round of rollouts, and a size that suits the device.
    global_batch_size: int | None = None  # type: ignore[assignment]
    max_tokens_per_gpu: int | None = None  # type: ignore[assignment]


SECTIONS = {"actor": Actor, "rollout": RolloutConfig}


@dataclass(frozen=True)
class Request:
    """What `--model`, `--prompts` and `--reward` say. From Python, a reward may be a function."""

    model: str | Path | None = None
    prompts: str | Path | None = None
    reward: Function | Sequence[Function] | None = None

    def __post_init__(self) -> None:
        for name, what in (("model", "a name or a folder"), ("prompts", "the path of a file")):
            if not isinstance(value := getattr(self, name), str | os.PathLike | None):
                raise SettingError(f"{name} must be {what}, not a {type(value).__name__}")

    def check_fits(self, algo: str, env: object) -> None:
        if algo == "grpo" and env:
            raise SettingError("grpo has no env or task: give it --model, --prompts and --reward")
        if algo != "grpo" and (given := self.settings()):
            raise SettingError(f"--{next(iter(given))} applies to grpo, not {algo}")

    def rewards(self) -> list[tuple[str, Function]]:
        """Each reward with the name that the run records for it."""
        many = isinstance(self.reward, list | tuple)
        given: Any = self.reward if many else [] if self.reward is None else [self.reward]
        return [(one if isinstance(one, str) else _name_of(one), one) for one in given]

    def settings(self) -> dict[str, Any]:
        given = {name: os.fspath(v) for name in ("model", "prompts") if (v := getattr(self, name))}
        names = [name for name, _ in self.rewards()]
        return given | ({"reward": names} if names else {})


def in_standard_form(layer: dict[str, Any]) -> dict[str, Any]:
    """A layer of settings without verl's prefix, and with a list where it has one text for one."""
    layer = copy.deepcopy(layer)
    if isinstance(prefixed := layer.get("actor_rollout_ref"), dict):
        del layer["actor_rollout_ref"]
        layer = cast(dict[str, Any], OmegaConf.to_container(OmegaConf.merge(prefixed, layer)))
    for name, key in (("algo", "reward"), ("rollout", "stop")):
        if isinstance(section := layer.get(name), dict) and isinstance(section.get(key), str):
            section[key] = [section[key]]
    return layer


def complete(cfg: dict[str, Any], default_training: Any) -> None:
    """Check a merged config, and make its paths hold from any working folder."""
    algo, training = cfg["algo"], cfg["training"]
    for key, example in (("model", "HuggingFaceTB/SmolLM2-135M-Instruct"), ("prompts", "p.jsonl")):
        if not algo[key]:
            raise SettingError(f"say which {key} to use, as in --{key} {example}")
        if (path := Path(os.path.expanduser(algo[key]))).exists():
            algo[key] = os.path.abspath(path)
    if not (algo["reward"] or algo["rollout_function"]):
        raise SettingError("say which reward to use, as in --reward rewards:score")
    if any("\\n" in str(text) for text in cfg["rollout"]["stop"]):
        raise SettingError(
            r"rollout.stop holds a backslash and an n, not a line break. In bash or zsh write "
            r"""$'rollout.stop=["\n"]', or put "\n" in a YAML config"""
        )
    if algo["logged_completions"] < 0:
        raise SettingError("algo.logged_completions must be zero or more")
    name, defaults = Path(algo["prompts"]).stem, dataclasses.asdict(default_training)
    unused = [f"training.{key}" for key in _FOR_ENVS if training[key] != defaults[key]]
    if unused := unused + [section for section in ("env", "reward") if cfg[section]]:
        raise SettingError(f"{unused[0]} does not apply to grpo; docs/grpo.md has its settings")
    training["task_name"] = training["task_name"] or name
    load_grpo_config(runner_config(cfg, "cpu"))


def runner_config(cfg: Mapping[str, Any], device: str) -> dict[str, Any]:
    """The config of a `GrpoRunner`, with the defaults that depend on other settings."""
    actor, rollout = dict(cfg["actor"]), cfg["rollout"]
    defaults = {
        "global_batch_size": max(rollout["prompts"] * rollout["n"], 1),
        "max_tokens_per_gpu": _TOKENS_PER_PASS[device],
        "dtype": "float32" if device == "cpu" else "bfloat16",
    }
    actor |= {name: value for name, value in defaults.items() if actor[name] is None}
    training = {name: cfg["training"][name] for name in _PLACEMENT}
    training |= {"seed": cfg["algo"]["seed"], "device": device}
    return literal({"actor": actor, "rollout": rollout, "training": training})


def _name_of(function: Any) -> str:
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"
