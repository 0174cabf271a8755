"""What each rank of a data-parallel run changes in, or refuses from, the shared config."""

from typing import Any

from unilab.rl.runtime.distributed.context import rank_local_cuda_device, refuse_device_list
from unilab.rl.runtime.seed import check_seed


def reject_removed_device_config(devices_cfg: Any) -> None:
    """Refuse a config that still sets `training.devices`."""
    refuse_device_list(devices_cfg)


def apply_dp_rank_config(cfg: Any, rank: int) -> str | None:
    """Give this rank its own `algo.seed`, and return its GPU, or None if it has none."""
    device = rank_local_cuda_device(rank=rank)
    if rank and cfg.algo.seed is not None:
        cfg.algo.seed = check_seed(cfg.algo.seed, "algo.seed") + rank
    return device
