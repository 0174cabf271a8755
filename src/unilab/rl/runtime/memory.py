"""Refuses, before a run starts, an allocation that would fail or swap days into it."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

from unilab.rl.contracts.errors import UnilabError
from unilab.rl.runtime.distributed.context import current_dp_world_size

USABLE_SHARE = 0.9
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class NotEnoughMemoryError(UnilabError, RuntimeError):
    """A buffer cannot fit on its device."""


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
    # Host pages count only once written, so each rank would see the same free memory.
    ranks = current_dp_world_size()
    free = psutil.virtual_memory().available // ranks
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            share = int(Path(limit).read_text()) // ranks
            free = min(free, share - psutil.Process().memory_info().rss)
    return max(free, 0)


def require_memory(needed: int, device: torch.device, *, what: str, advice: str) -> None:
    free = free_bytes(device)
    if needed > free * USABLE_SHARE:
        raise NotEnoughMemoryError(
            f"{what} needs {needed / 2**30:,.2f} GiB on {device}, but {free / 2**30:,.2f} GiB "
            f"is free, of which {USABLE_SHARE:.0%} may be used. {advice}."
        )
