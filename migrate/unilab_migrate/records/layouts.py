"""Tell what a file is by its keys: old checkpoints store neither a version nor an algorithm."""

from typing import Any

_ALGORITHM_KEYS = (
    ("sac", {"actor", "qnet", "qnet_target"}),
    ("flash_sac", {"actor", "critic", "target_critic", "temperature"}),
    ("appo", {"actor", "critic", "optimizer"}),
    ("ppo", {"actor_state_dict", "critic_state_dict"}),
    ("ppo", {"model_state_dict", "optimizer_state_dict", "iter"}),  # before rsl-rl 4
    ("grpo", {"policy", "optimizer", "iteration"}),
)
_ALGORITHM_NAMES = {
    "sac": "SAC",
    "flash_sac": "FlashSAC",
    "appo": "APPO",
    "ppo": "PPO",
    "grpo": "GRPO",
}
_RECORD_KEYS = (
    ("rollout dump", {"rollout_id", "samples"}),
    ("train data dump", {"rollout_id", "rollout_data"}),
    ("run config", {"run", "config"}),
    ("run summary", {"status", "algo"}),
    ("trainer config", {"actor_rollout_ref"}),
)


def checkpoint_algorithm(state: Any) -> str | None:
    """`ppo`, `appo`, `sac`, `flash_sac` or `grpo`; None for anything but their checkpoint."""
    return _first_match(state, _ALGORITHM_KEYS)


def why_it_cannot_load(state: Any) -> str | None:
    """What keeps the library's own networks from taking a checkpoint that can be read."""
    if not checkpoint_algorithm(state):
        return None
    if "model_state_dict" in state:
        return "it is in the layout of rsl-rl 3 or older"
    parts = [part for part in state.values() if isinstance(part, dict)]
    if any("_orig_mod." in str(key) for part in parts for key in part):
        return "it was saved from compiled networks: remove `_orig_mod.` from its keys"
    return None


def describe_layout(record: Any, is_tensor_file: bool) -> str:
    """A few words for people, such as `SAC checkpoint` or `run config`."""
    algorithm = checkpoint_algorithm(record) if is_tensor_file else None
    if algorithm:
        return f"{_ALGORITHM_NAMES[algorithm]} checkpoint"
    return _first_match(record, _RECORD_KEYS) or ("torch file" if is_tensor_file else "record")


def _first_match(record: Any, layouts: tuple[tuple[str, set[str]], ...]) -> str | None:
    if not isinstance(record, dict):
        return None
    return next((name for name, keys in layouts if keys <= record.keys()), None)
