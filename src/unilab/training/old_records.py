"""The settings in a `run_config.json` that a script of unilab-rl wrote."""

import warnings
from pathlib import Path

from omegaconf import OmegaConf

from unilab.rl.contracts.errors import SettingError
from unilab.training import schema
from unilab.training.config import Config, is_for_users_code, nested, take_unknown, value_at

# FlashSAC read these from `algo.algo_params`, or else from `algo`. The schema has one place each.
_BELONG_IN_ALGO = ("target_frequency", "policy_before_critic")
_BELONG_IN_PARAMS = (
    *("decay_step", "replay_min_weight", "replay_num_buckets"),
    *("actor_normalize_parameters", "critic_normalize_parameters"),
)


def settings_of_old_run(settings: Config, path: Path) -> Config:
    """What trained the run, less its simulator's keys. Nobody typed these, so none is a typo."""
    if (algo := value_at(settings, "algo.algo")) not in schema.ALGORITHMS:
        raise SettingError(f"{path} is of a {algo!r} run, not {', '.join(schema.ALGORITHMS)}")
    if algo == "flashsac":
        _move_to_their_places(settings["algo"])
    root = schema.root(algo)
    unknown = take_unknown(root, settings)
    kept = {key: value for key, value in unknown.items() if is_for_users_code(key, settings, root)}
    if dropped := ", ".join(key for key in unknown if key not in kept):
        warnings.warn(f"{path} has settings that do not apply here: {dropped}", stacklevel=2)
    return OmegaConf.to_container(OmegaConf.merge(settings, nested(kept)))  # type: ignore[return-value]


def _move_to_their_places(algo: Config) -> None:
    params = algo["algo_params"] = algo.get("algo_params") or {}
    if isinstance(params, dict):
        algo |= {key: params.pop(key) for key in _BELONG_IN_ALGO if key in params}
        for key in algo.keys() & _BELONG_IN_PARAMS:
            params.setdefault(key, algo.pop(key))
