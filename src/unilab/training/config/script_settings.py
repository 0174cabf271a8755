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

# Where a composed task lists the keys that its interpolations read.
INTERPOLATED_KEY = "_interpolated"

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
    r"|training\.(replay_prefetch_mode|replay_ingress_\w+|inference_request_timeout_sec)"
)
_FOR_PLAYBACK = (
    r"training\.(no_play|play_\w+|cam_\w+|render_\w+|sim2sim_strict|export_onnx)"
    r"|interactive|viser|play_profile"
)
_RESUME = "give the run's folder to --resume"
# What a script would act on unless it has one of these values, and what to do here instead.
_SCRIPTS_SWITCHES: dict[str, tuple[tuple[Any, ...], str]] = {
    "algo.load_run": (("-1", -1), _RESUME),
    "algo.resume": ((False,), _RESUME),
    "algo.resume_path": ((), _RESUME),
    "training.play_only": ((False,), "use `unilab eval`"),
    "training.cuda_process_sharing": ((), "start CUDA's MPS daemon yourself"),
}
# The values at which a script does as this command does.
_IDLE = {key: idle for key, (idle, _) in _SCRIPTS_SWITCHES.items()} | {
    "training.devices": ([],),
    "training.inference_slot_capacity": (1,),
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
    interpolated = settings.pop(INTERPOLATED_KEY, ())
    is_task = simulator.is_task(settings)
    unread = {} if is_task else _take_simulators(settings)
    if is_task and value_at(settings, "training.log_root"):
        # The script then has no folder for the algorithm, and its play would miss a run in one.
        settings.setdefault("algo", {})["algo_log_name"] = "."
    root = schema.root(algo)
    unknown = take_unknown(root, settings)
    if algo == "ppo" and (steps := unknown.pop("training.num_timesteps", None)):
        if "algo.max_iterations" in typed and "training.num_timesteps" in typed:
            raise SettingError("give algo.max_iterations or training.num_timesteps, not both")
        _count_iterations(settings, steps)
    kept = {key: value for key, value in unknown.items() if is_for_users_code(key, settings, root)}
    unread |= {key: value for key, value in unknown.items() if key not in kept}
    if is_task:
        unread = {k: v for k, v in unread.items() if not _is_harmless(k, v, interpolated)}
    _refuse_idle_words(algo, typed, kept, unread)
    if is_task:
        unread = {
            key: value
            for key, value in unread.items()
            if key.startswith(("algo.", "training."))
            and value not in (None, {})
            and not re.fullmatch(_INERT, key)
        }
    if unread:
        listed = ", ".join(unread)
        warnings.warn(f"{source} has settings that do not apply here: {listed}", stacklevel=2)
    return OmegaConf.to_container(OmegaConf.merge(settings, nested(kept)))  # type: ignore[return-value]


def _is_harmless(key: str, value: Any, interpolated: Collection[str]) -> bool:
    """Whether a key that training does not read asks for nothing, or has acted through another."""
    is_idle = key in _IDLE and value in (None, *_IDLE[key])
    is_used = any(_is_in(read, [key]) for read in interpolated)
    return is_idle or is_used or bool(re.fullmatch(_FOR_PLAYBACK, key))


def _refuse_idle_words(algo: str, typed: Collection[str], kept: Config, unread: Config) -> None:
    known = dict(setting_types(schema.root(algo)))
    for key in typed:
        is_read = key in kept or _is_in(key, known)
        was_dropped = key.startswith("algo.algorithm.") and not is_read
        # Only a `policy:` section takes its normalisers from this key.
        is_outranked = key == "algo.empirical_normalization" and "algo.policy" in unread
        if was_dropped or is_outranked or _is_in(key, unread):
            raise SettingError(f"{key} has no effect on {algo}")


def _is_in(key: str, sections: Collection[str]) -> bool:
    return any(f"{key}.".startswith(f"{name}.") for name in sections)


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
