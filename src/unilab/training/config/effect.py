"""Settings that are valid alone, and that this algorithm, env or device would not act on."""

import dataclasses
import re
import warnings
from collections.abc import Callable, Collection, Iterator

from unilab.rl.contracts.errors import SettingError
from unilab.training import simulator
from unilab.training.config import schema
from unilab.training.config.merge import Config, leaves, value_at
from unilab.training.config.stack import ENV_KEYS

_SEVERAL_UPDATES = "algo.updates_per_step above 1, as it counts the updates within an iteration"
# Keys, what they have no effect without, and the test for that.
_NEEDS: list[tuple[str, str, Callable[[Config], object]]] = [
    (
        r"algo\.(policy|target)_frequency",
        _SEVERAL_UPDATES,
        lambda cfg: cfg["algo"]["updates_per_step"] > 1,
    ),
    (
        r"training\.eval_episodes",
        "training.eval_interval",
        lambda cfg: cfg["training"]["eval_interval"],
    ),
    (r".*\.amp_dtype", "training.use_amp=true", lambda cfg: cfg["training"]["use_amp"]),
    (
        r".*\.compile_full_objectives",
        "algo.algo_params.use_compile",
        lambda cfg: cfg["algo"]["algo_params"]["use_compile"] is not False,
    ),
    (r"training\.nvtx_profile_ranges", "--algo sac", lambda cfg: cfg["algo"]["algo"] == "sac"),
    (
        r"training\.trace_(output_dir|thread_time)",
        "training.trace_enabled=true",
        lambda cfg: cfg["training"]["trace_enabled"],
    ),
    (
        r"training\.nan_guard\.(buffer_size|max_envs_to_dump)",
        "training.nan_guard.enabled=true",
        lambda cfg: cfg["training"]["nan_guard"]["enabled"],
    ),
    (
        r"training\.wandb_\w+",
        "training.logger=wandb",
        lambda cfg: cfg["training"]["logger"] == "wandb",
    ),
]
_CUDA_SWITCHES = (
    r"algo\.(algo_params|algorithm)\."
    r"(use_compile|enable_compile|compile_full_objectives|use_whole_cycle_cuda_graph)"
    r"|training\.(use_amp|nvtx_profile_ranges)|rollout\.use_cuda_graph"
)


def refuse_idle_words(cfg: Config, typed: Config) -> None:
    """A file may hold the settings of a feature that is off. A `KEY=VALUE` word is meant to act."""
    defaults = dataclasses.asdict(schema.root(cfg["algo"]["algo"])())
    for key, _ in leaves(typed):
        value = value_at(cfg, key)
        if not value or value == (1 if key.endswith("_frequency") else value_at(defaults, key)):
            continue
        for keys, needed, is_met in _NEEDS:
            if re.fullmatch(keys, key) and not is_met(cfg):
                raise SettingError(f"{key} has no effect without {needed}")


def turn_off_cuda_switches(configs: list[Config], own_keys: Collection[str], device: str) -> None:
    """Off CUDA, refuse the switches among `own_keys`, and turn off the rest in each of `configs`.

    Those others come from a stock config or a stored run, which must run on any machine.
    """
    keys = list(_idle_cuda_switches(configs[0], device))
    if own := [key for key in keys if key in own_keys]:
        raise SettingError(
            f"{own[0]} needs CUDA, and this run is on {device}: set it to false, or set "
            "training.device=cuda"
        )
    for key in keys:
        section, _, name = key.rpartition(".")
        for cfg in configs:
            value_at(cfg, section)[name] = False
    if keys:
        warnings.warn(f"off on {device}, as they need CUDA: {', '.join(keys)}", stacklevel=3)


def _idle_cuda_switches(cfg: Config, device: str) -> Iterator[str]:
    if device.startswith("cuda"):
        return
    dtype = value_at(cfg, "algo.algo_params.amp_dtype")
    has_amp = device.startswith("xpu") or (device.startswith("mps") and dtype == "bf16")
    for key, value in leaves(cfg):
        if re.fullmatch(_CUDA_SWITCHES, key) and value and not (has_amp and "use_amp" in key):
            yield key


def refuse_ppos_models(cfg: Config) -> None:
    if cfg["algo"]["runtime_resolver"]:
        return
    for role in ("actor", "critic"):
        name = cfg["algo"][role]["class_name"]
        if name.replace(":", ".").rpartition(".")[2] in ("RNNModel", "CNNModel", "ImageModel"):
            raise SettingError(f"algo.{role}.class_name={name} is for PPO: APPO trains only MLPs")


def check_env(cfg: Config) -> None:
    name = cfg["training"]["task_name"]
    if not name:
        raise SettingError("say which env to use, as in --env Pendulum-v1")
    keys = ("reward", *(f"training.{key}" for key in ENV_KEYS[1:]))
    if not simulator.is_task(cfg) and (key := next((k for k in keys if value_at(cfg, k)), None)):
        raise SettingError(f"{key} is for a simulator's task, and {name} reads only env.*")
