"""Tell what a file is by its keys: old checkpoints store neither a version nor an algorithm."""

import re
from typing import Any

from unilab_migrate.records.provenance import PROVENANCE_KEY
from unilab_migrate.records.tree import value_at

_CHECKPOINT_KEYS = (
    ("FastTD3", {"actor", "qnet", "qnet_target", "actor_target"}),
    ("SAC", {"actor", "qnet", "qnet_target"}),
    ("FlashSAC", {"actor", "critic", "target_critic", "temperature"}),
    ("APPO", {"actor", "critic", "optimizer"}),
    ("PPO", {"actor_state_dict", "critic_state_dict"}),
    ("PPO", {"model_state_dict", "optimizer_state_dict", "iter"}),  # before rsl-rl 4
    ("GRPO", {"policy", "optimizer", "iteration"}),
)
UNKNOWN_TENSORS = "torch file"
_ALGORITHMS = {"SAC": "sac", "FlashSAC": "flash_sac", "APPO": "appo", "PPO": "ppo", "GRPO": "grpo"}
_REMOVED_ALGORITHMS = ("td3", "warpsac")
# From rsl-rl 5 on, the deviation is under `distribution.`.
_RSL_RL_4_ACTOR = r"(log_)?std|(mlp|obs_normalizer|rnn|cnns)\..+"
_RSL_RL_ACTOR = r"(mlp|obs_normalizer|rnn|cnns|distribution)\..+"
# The weights of the actors that the library builds.
_STOCK_ACTORS = {
    "SAC": r"action_(scale|bias)|(net\.\d+|fc_mu|fc_logstd)\.\w+",
    "FlashSAC": r"zeta_cdf|(embedder|encoder|post_norm|predictor)\..+",
    "APPO": _RSL_RL_ACTOR,
    "PPO": _RSL_RL_ACTOR,
}
# SAC's, and that of PPO and APPO.
_HORA_ACTORS = (
    {"priv_encoder.0.weight", "action_mean_head.weight"},
    {"shared.priv_encoder.net.0.weight", "shared.mu_head.weight"},
)
_RECORD_KEYS = (
    ("train data dump", {"rollout_id", "dp_shards"}),
    ("train data dump", {"rollout_id", "rollout_data"}),
    ("rollout dump", {"rollout_id", "samples"}),
    ("run config", {"run", "config"}),
    ("run summary", {"status", "algo"}),
    ("trainer config", {"actor_rollout_ref"}),
)


def checkpoint_algorithm(state: Any) -> str | None:
    """`ppo`, `appo`, `sac`, `flash_sac` or `grpo`; None for anything but their checkpoint."""
    return _ALGORITHMS.get(_first_match(state, _CHECKPOINT_KEYS))


def why_it_cannot_load(state: Any, *, has_own_networks: bool = False) -> str | None:
    """What keeps the library from taking a checkpoint that can be read.

    With `has_own_networks`, the names of its weights may be any.
    """
    name = _first_match(state, _CHECKPOINT_KEYS)
    if name not in _ALGORITHMS:
        return f"{name} has no successor" if name else None
    if "model_state_dict" in state:
        return "it is in the layout of rsl-rl 3 or older"
    actor = _actor_of(state)
    for key, weight in actor.items():
        if _holds_nan(weight):  # SAC's actor would hide this behind zero actions.
            return f"it is of a run that diverged: the actor's {key} holds NaN"
    if has_own_networks:
        return None
    parts = [part for part in state.values() if isinstance(part, dict)]
    if any("_orig_mod." in str(key) for part in parts for key in part):
        return "it was saved from compiled networks: remove `_orig_mod.` from its keys"
    is_rsl_rls = all(re.fullmatch(_RSL_RL_4_ACTOR, str(key)) for key in actor)
    if is_rsl_rls and actor.keys() & {"std", "log_std"} and PROVENANCE_KEY not in state:
        return "it is in the layout of rsl-rl 4"
    if any(keys <= actor.keys() for keys in _HORA_ACTORS) and PROVENANCE_KEY not in state:
        return "it holds HORA's networks, which need the classes of sharpa_rl_unilab or a copy"
    return None


def needs_own_networks(state: Any) -> bool:
    """Whether a checkpoint's actor has weights that none of the library's has."""
    stock = _STOCK_ACTORS.get(_first_match(state, _CHECKPOINT_KEYS))
    return stock is not None and not all(re.fullmatch(stock, str(key)) for key in _actor_of(state))


def why_its_run_cannot_load(record: Any) -> str | None:
    """The same for a run's config. Nothing else tells WarpSAC's checkpoints from FlashSAC's."""
    algo = value_at(record, "config.algo.algo")
    is_removed = isinstance(algo, str) and algo in _REMOVED_ALGORITHMS
    return f"this library has no {algo}" if is_removed else None


def describe_layout(record: Any, is_tensor_file: bool) -> str:
    """A few words for people, such as `SAC checkpoint` or `run config`."""
    if is_tensor_file and (name := _first_match(record, _CHECKPOINT_KEYS)):
        return f"{name} checkpoint"
    return _first_match(record, _RECORD_KEYS) or (UNKNOWN_TENSORS if is_tensor_file else "record")


def _actor_of(state: dict[Any, Any]) -> dict[Any, Any]:
    actor = state.get("actor_state_dict", state.get("actor"))
    return actor if isinstance(actor, dict) else {}


def _holds_nan(weight: Any) -> bool:
    try:
        return hasattr(weight, "isnan") and bool(weight.isnan().any())
    except RuntimeError:  # torch cannot tell for some layouts, or for a tensor with no data
        return False


def _first_match(record: Any, layouts: tuple[tuple[str, set[str]], ...]) -> str:
    present = record.keys() if isinstance(record, dict) else set()
    return next((name for name, keys in layouts if keys <= present), "")
