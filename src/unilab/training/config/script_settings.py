"""Settings that were written for a training script: a simulator's task, or an old run's record."""

import re
import warnings
from collections.abc import Collection
from typing import Any

from omegaconf import OmegaConf

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.distributed.context import refuse_device_list
from unilab.training import simulator
from unilab.training.config import schema
from unilab.training.config.merge import (
    Config,
    is_for_users_code,
    nested,
    setting_types,
    take_unknown,
    value_at,
)

# FlashSAC read these from `algo.algo_params`, or else from `algo`. The schema has one place each.
_BELONG_IN_ALGO = ("target_frequency", "policy_before_critic")
_BELONG_IN_PARAMS = (
    *("decay_step", "replay_min_weight", "replay_num_buckets"),
    *("actor_normalize_parameters", "critic_normalize_parameters"),
)
# Stock configs hold these, and none of them shapes the results.
_INERT = (
    r"algo\.(load_run|checkpoint|resume|resume_path|experiment_name|run_name|runner_class_name"
    r"|obs_groups|actor_lr|critic_lr|use_layer_norm|algo_params\.use_cuda_graph_\w+)"
)
_FOR_PLAYBACK = r"training\.(no_play|play_\w+|cam_\w+|render_\w+|sim2sim_strict|export_onnx)"
_RESUME = "give the run's folder to --resume"
# What a script would act on unless it has one of these values, and what to do here instead.
_SCRIPTS_SWITCHES: dict[str, tuple[tuple[Any, ...], str]] = {
    "algo.load_run": (("-1", -1), _RESUME),
    "algo.resume": ((False,), _RESUME),
    "algo.resume_path": ((), _RESUME),
    "training.play_only": ((False,), "use `unilab eval`"),
    "training.cuda_process_sharing": ((), "start CUDA's MPS daemon yourself"),
}


def refuse_scripts_switches(settings: Config) -> None:
    """Refuse what asks the suite's script for something other than a new run."""
    refuse_device_list(value_at(settings, "training.devices"))
    for key, (idle, advice) in _SCRIPTS_SWITCHES.items():
        if value_at(settings, key) not in (None, *idle):
            raise SettingError(f"{key} is for the simulator's own script: {advice}")


def settings_of_script(
    algo: str, settings: Config, source: object, typed: Collection[str] = ()
) -> Config:
    """What trains, less the script's own keys. Only those in `typed` can be mistakes."""
    if algo == "flashsac" and isinstance(settings.get("algo"), dict):
        _move_to_their_places(settings["algo"])
    is_task = simulator.is_task(settings)
    unread = {} if is_task else _take_simulators(settings)
    root = schema.root(algo)
    unknown = take_unknown(root, settings)
    if algo == "ppo" and (steps := unknown.pop("training.num_timesteps", None)):
        if "algo.max_iterations" in typed and "training.num_timesteps" in typed:
            raise SettingError("give algo.max_iterations or training.num_timesteps, not both")
        _count_iterations(settings, steps)
    kept = {key: value for key, value in unknown.items() if is_for_users_code(key, settings, root)}
    unread |= {key: value for key, value in unknown.items() if key not in kept}
    known = dict(setting_types(root))
    for key in typed:
        is_ours = key.startswith(("algo.", "training.")) and not re.fullmatch(_FOR_PLAYBACK, key)
        is_read = key in kept or any(f"{key}.".startswith(f"{name}.") for name in known)
        was_dropped = key.startswith("algo.algorithm.") and not is_read
        if was_dropped or (is_ours and any(f"{key}.".startswith(f"{name}.") for name in unread)):
            raise SettingError(f"{key} has no effect on {algo}")
    if is_task:
        unread = {
            key: value
            for key, value in unread.items()
            if key.startswith("algo.") and value != {} and not re.fullmatch(_INERT, key)
        }
    if unread:
        listed = ", ".join(unread)
        warnings.warn(f"{source} has settings that do not apply here: {listed}", stacklevel=2)
    return OmegaConf.to_container(OmegaConf.merge(settings, nested(kept)))  # type: ignore[return-value]


def _take_simulators(settings: Config) -> Config:
    taken = {"reward": settings.pop("reward", None)}
    if isinstance(training := settings.get("training"), dict):
        for name in ("sim_backend", "collector_tensor_device"):
            taken[f"training.{name}"] = training.pop(name, None)
    return {key: value for key, value in taken.items() if value}


def _count_iterations(settings: Config, steps: Any) -> None:
    algo, ranks = settings["algo"], value_at(settings, "training.world_size") or 1
    try:
        each = algo["num_envs"] * algo["num_steps_per_env"] * ranks
        algo["max_iterations"] = max(1, int(steps / each))
    except (LookupError, TypeError, ArithmeticError):
        raise SettingError(f"training.num_timesteps={steps} gives no count of iterations") from None


def _move_to_their_places(algo: Config) -> None:
    params = algo["algo_params"] = algo.get("algo_params") or {}
    if isinstance(params, dict):
        algo |= {key: params.pop(key) for key in _BELONG_IN_ALGO if key in params}
        for key in algo.keys() & _BELONG_IN_PARAMS:
            params.setdefault(key, algo.pop(key))
