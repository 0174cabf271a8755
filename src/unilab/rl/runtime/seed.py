"""Seeding, and saving and restoring, the global random generators."""

import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.settings import with_entries

_NUMPY_SEED_LIMIT = 2**32
# Keeps the seeds of a resumed run apart from those of its earlier parts.
RESUME_STRIDE = 7_919


def check_seed(seed: Any, setting: str = "seed") -> int:
    """`seed` as an integer that every generator accepts."""
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= int(seed) == float(seed) < _NUMPY_SEED_LIMIT:
            return int(seed)
    raise SettingError(f"{setting} must be a non-negative integer below 2**32, not {seed!r}")


def derive_worker_seed(base_seed: int | None, worker_index: int = 0) -> int | None:
    """A seed for one worker, distinct from its parent's and its siblings'."""
    if base_seed is None:
        return None
    if worker_index < 0:
        raise SettingError(f"worker_index must be non-negative, not {worker_index}")
    return (int(base_seed) + 1 + int(worker_index)) % _NUMPY_SEED_LIMIT


def resumed_seed(seed: int | None, iterations: int) -> int | None:
    """The seed of the envs after a resume from that many iterations."""
    return derive_worker_seed(seed, iterations * RESUME_STRIDE) if iterations else seed


def branch_seed(seed: int | None, branch: str, index: int) -> int | None:
    """The seed of a rank, collector or the like, unrelated to any other's. Number 0 keeps `seed`.

    Adding an offset would not do: offsets of ranks and of their collectors add up alike.
    """
    if seed is None or not index:
        return seed
    entropy = np.random.SeedSequence([abs(seed), index, *branch.encode()])
    return int(entropy.generate_state(1)[0]) // 2  # Room is left for an env that counts up.


def with_seed_moved(overrides: Any, move: Callable[[int], int | None]) -> Any:
    """An env's overrides, with their `seed` moved if they give one."""
    seed = overrides.get("seed") if overrides else None
    if type(seed) is not int or (moved := move(seed)) == seed:
        return overrides
    return with_entries(overrides, seed=moved)


def apply_training_seed(
    seed: int | None, *, torch_runtime: bool = True, cuda: bool = True
) -> int | None:
    """Seed Python, NumPy and torch, and return the seed. None leaves them alone."""
    if seed is None:
        return None
    seed = check_seed(seed)
    random.seed(seed)
    np.random.seed(seed)
    if torch_runtime:
        # torch.manual_seed reaches every accelerator whatever `cuda` says, and runs seeded with
        # `cuda=False` have always relied on that.
        torch.manual_seed(seed)
    return seed


def capture_generators(device: str | torch.device = "cpu") -> dict[str, Any]:
    """Every global generator's state, in types that a `weights_only` load accepts."""
    numpy_state: dict[str, Any] = dict(np.random.get_state(legacy=False))
    numpy_state["state"]["key"] = numpy_state["state"]["key"].tolist()
    state = {"python": random.getstate(), "numpy": numpy_state, "cpu": torch.get_rng_state()}
    device = torch.device(device)
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


@contextmanager
def kept_generators(device: str | torch.device = "cpu") -> Iterator[None]:
    """Whatever the block draws or seeds, the global generators go on as they would have."""
    state = capture_generators(device)
    try:
        yield
    finally:
        restore_generators(state, device)


def seed_of(checkpoint: Mapping[str, Any]) -> int | None:
    """The seed that it records, or else the one that its generators grew from, if they had one."""
    # A script may have stored entries of its own under these names.
    with suppress(SettingError, LookupError, TypeError, RuntimeError):
        if "seed" in checkpoint:
            return check_seed(checkpoint["seed"])
        if isinstance(state := checkpoint.get("rng"), Mapping):
            return _grown_from(state)
    return None


def has_another_seed(state: Mapping[str, Any]) -> bool:
    """Whether this process was given a seed, and not the one that `state` grew from."""
    return _chosen(torch.initial_seed()) not in (None, _grown_from(state))


def _grown_from(state: Mapping[str, Any]) -> int | None:
    return _chosen(torch.Generator().set_state(state["cpu"]).initial_seed())


def _chosen(seed: int) -> int | None:
    # Unseeded, torch draws a number far beyond the seeds that people choose.
    return seed if seed < _NUMPY_SEED_LIMIT else None


def restore_generators(state: Mapping[str, Any], device: str | torch.device = "cpu") -> None:
    """Undo every draw since `capture_generators`. A device that it did not see is left alone."""
    version, words, spare = state["python"]
    random.setstate((version, tuple(words), spare))
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["cpu"])
    device = torch.device(device)
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type], device)
