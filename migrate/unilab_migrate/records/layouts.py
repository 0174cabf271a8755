"""Tell what a file is by its keys: old checkpoints store neither a version nor an algorithm."""

from typing import Any

_CHECKPOINT_KEYS = (
    ("FastTD3", {"actor", "qnet", "qnet_target", "actor_target"}),
    ("SAC", {"actor", "qnet", "qnet_target"}),
    ("FlashSAC", {"actor", "critic", "target_critic", "temperature"}),
    ("APPO", {"actor", "critic", "optimizer"}),
    ("PPO", {"actor_state_dict", "critic_state_dict"}),
    ("PPO", {"model_state_dict", "optimizer_state_dict", "iter"}),  # before rsl-rl 4
    ("GRPO", {"policy", "optimizer", "iteration"}),
)
_ALGORITHMS = {"SAC": "sac", "FlashSAC": "flash_sac", "APPO": "appo", "PPO": "ppo", "GRPO": "grpo"}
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


def why_it_cannot_load(state: Any) -> str | None:
    """What keeps the library's own networks from taking a checkpoint that can be read."""
    name = _first_match(state, _CHECKPOINT_KEYS)
    if name not in _ALGORITHMS:
        return f"{name} has no successor" if name else None
    if "model_state_dict" in state:
        return "it is in the layout of rsl-rl 3 or older"
    parts = [part for part in state.values() if isinstance(part, dict)]
    if any("_orig_mod." in str(key) for part in parts for key in part):
        return "it was saved from compiled networks: remove `_orig_mod.` from its keys"
    return None


def describe_layout(record: Any, is_tensor_file: bool) -> str:
    """A few words for people, such as `SAC checkpoint` or `run config`."""
    if is_tensor_file and (name := _first_match(record, _CHECKPOINT_KEYS)):
        return f"{name} checkpoint"
    return _first_match(record, _RECORD_KEYS) or ("torch file" if is_tensor_file else "record")


def _first_match(record: Any, layouts: tuple[tuple[str, set[str]], ...]) -> str:
    present = record.keys() if isinstance(record, dict) else set()
    return next((name for name, keys in layouts if keys <= present), "")
