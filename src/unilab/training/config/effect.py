"""Settings that are valid alone, and that this algorithm, env or device would not act on."""

import dataclasses
import re
import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any

from unilab.rl.contracts.errors import SettingError
from unilab.training import simulator
from unilab.training.config import schema
from unilab.training.config.merge import Config, leaves, setting_types, value_at
from unilab.training.config.stack import ENV_KEYS

_UPDATE, _PARAMS = "algo.algorithm.", "algo.algo_params."
# The last parts of keys, the setting that they depend on, and what that must be for them to act.
_NEEDS: list[tuple[str, str, str]] = [
    ("policy_frequency target_frequency", "algo.updates_per_step", "above 1"),
    ("desired_kl adaptive_kl_factor adaptive_lr_factor", f"{_UPDATE}schedule", "adaptive"),
    ("vtrace_clip_rho vtrace_clip_c", f"{_UPDATE}objective", "impact"),
    ("lam", f"{_UPDATE}objective", "decoupled"),
    ("share_cnn_encoders", "algo.actor.class_name", "a CNN"),
    ("alpha_lr target_entropy_ratio", f"{_PARAMS}use_autotune", "true"),
    ("normalized_g_max", f"{_PARAMS}normalize_reward", "true"),
    ("replay_min_weight replay_num_buckets", f"{_PARAMS}decay_step", "set"),
    ("temp_target_sigma", f"{_PARAMS}temp_target_entropy", "null"),
    ("compile_full_objectives", f"{_PARAMS}use_compile", "true or null"),
    ("amp_dtype", "training.use_amp", "true"),
    ("nvtx_profile_ranges", "algo.algo", "sac"),
    ("eval_episodes", "training.eval_interval", "set"),
    ("trace_output_dir trace_thread_time", "training.trace_enabled", "true"),
    ("buffer_size max_envs_to_dump", "training.nan_guard.enabled", "true"),
    ("wandb_project wandb_entity wandb_group wandb_job_type", "training.logger", "wandb"),
    ("wandb_name wandb_tags wandb_notes wandb_mode", "training.logger", "wandb"),
]
_TESTS: dict[str, Callable[[Any], bool]] = {
    "true": bool,
    "set": bool,
    "null": lambda value: value is None,
    "true or null": lambda value: value is not False,
    "above 1": lambda value: value > 1,
    "a CNN": lambda name: not name.endswith(("MLPModel", "RNNModel")),
}
_CUDA_SWITCHES = (
    r"algo\.(algo_params|algorithm)\."
    r"(use_compile|enable_compile|compile_full_objectives|use_whole_cycle_cuda_graph)"
    r"|training\.(use_amp|nvtx_profile_ranges)|rollout\.use_cuda_graph"
)


def refuse_idle_settings(cfg: Config, typed: Config, own_keys: Collection[str]) -> None:
    """Refuse a `KEY=VALUE` word that would not act, or such an `algo:` key of the user's own file.

    That file may hold defaults, and the settings of a feature that a word turns off for this run.
    """
    if cfg["algo"].get("runtime_resolver"):  # Its classes may read any setting in their own way.
        return
    _refuse_unread_groups(cfg, value_at(typed, "algo.obs_groups") or {})
    root = schema.root(cfg["algo"]["algo"])
    defaults, known = dataclasses.asdict(root()), dict(setting_types(root))
    words = {key for key, _ in leaves(typed)}
    for key in sorted(known.keys() & (words | {k for k in own_keys if k.startswith("algo.")})):
        name, value = key.rpartition(".")[2], value_at(cfg, key)
        # Typed, a frequency is meant to act even at its default. At 1 it skips nothing.
        is_frequency = name.endswith("_frequency")
        is_default = value == value_at(defaults, key) and not (is_frequency and key in words)
        if not value or is_default or (is_frequency and value == 1):
            continue
        for names, other, wanted in _NEEDS:
            is_off_for_this_run = other in words and key not in words
            if name not in names.split() or other not in known or is_off_for_this_run:
                continue
            actual = value_at(cfg, other)
            if not (_TESTS[wanted](actual) if wanted in _TESTS else actual == wanted):
                raise SettingError(f"{key} has no effect unless {other} is {wanted}")


def _refuse_unread_groups(cfg: Config, groups: Collection[str]) -> None:
    """rsl-rl passes over a set that it does not know. Only a project's own class may read one."""
    roles = ("actor", "critic", "algorithm")
    classes = (str(value_at(cfg, f"algo.{role}.class_name")) for role in roles)
    if all(re.fullmatch(r"\w+|(rsl_rl|unilab\.rl)\..*", name) for name in classes):
        for name in sorted(set(groups) - {"actor", "critic", "rnd_state"}):
            raise SettingError(f"algo.obs_groups takes actor, critic and rnd_state, not {name}")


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
