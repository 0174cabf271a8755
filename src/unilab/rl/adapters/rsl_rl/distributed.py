"""What each rank of a data-parallel PPO run does before and after rsl-rl trains."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
import torch.distributed as dist

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.distributed import context
from unilab.rl.runtime.distributed.sync import DpParameterSync, backend_for, leave_process_group
from unilab.rl.runtime.seed import check_seed

# Rank 0 saves and logs while the others wait for it in a collective.
_COLLECTIVE_TIMEOUT_S = 1800


def apply_rsl_rl_rank_seed(cfg: Any, rank: int) -> int:
    """Make `cfg.algo.seed` this rank's own, and return it."""
    context.check_rank(rank)
    cfg.algo.seed = check_seed(cfg.algo.seed, "algo.seed") + rank
    return int(cfg.algo.seed)


def resolve_rsl_rl_device(
    *,
    configured_device: str | None,
    devices: Sequence[int] | None = None,
    world_size: int,
    local_rank: int,
    default_device: str,
) -> str:
    """The device to train on. Among several ranks that is the CPU or the rank's own `cuda:0`."""
    context.refuse_device_list(devices)
    context.check_rank(local_rank, world_size)
    if world_size == 1:
        return configured_device or default_device
    if configured_device not in (None, "cpu", "cuda", "cuda:0"):
        raise SettingError(
            f"training.device={configured_device} cannot be shared by {world_size} ranks: "
            "choose GPUs with CUDA_VISIBLE_DEVICES"
        )
    if configured_device == "cpu":
        return "cpu"
    device = context.rank_local_cuda_device(rank=local_rank)
    if device is None and (configured_device or default_device).startswith("cuda"):
        raise SettingError("each rank needs a GPU of its own: list them in CUDA_VISIBLE_DEVICES")
    return device or "cpu"


def ppo_samples_per_iteration(*, num_envs: int, num_steps_per_env: int, world_size: int) -> int:
    """How many env steps all ranks together take in one iteration."""
    return num_envs * num_steps_per_env * world_size


def join_process_group(device: str) -> tuple[int, int, int]:
    """Join the other ranks, if a launcher made any. Returns rank, local rank and world size."""
    supervised = context.current_dp_world_size() > 1
    if supervised:
        rank = local_rank = context.current_dp_rank()
        world_size = context.current_dp_world_size()
    else:
        rank = context.current_torch_distributed_rank()
        local_rank = context.current_torch_distributed_local_rank()
        world_size = context.current_torch_distributed_world_size()
    if world_size == 1:
        return 0, 0, 1
    context.check_rank(rank, world_size)
    if dist.is_initialized():
        return rank, local_rank, world_size
    log_dir = os.environ.get(context.UNILAB_DP_LOG_DIR, "")
    # Our launchers' ranks meet through a file, so that no port is open to the network.
    if supervised or (log_dir and os.environ.get("MASTER_ADDR") == "127.0.0.1"):
        DpParameterSync.in_folder(log_dir, rank, world_size, device, _COLLECTIVE_TIMEOUT_S).start()
    else:
        if (where := torch.device(device)).type == "cuda":
            torch.cuda.set_device(where.index or 0)
        dist.init_process_group(backend_for(device), rank=rank, world_size=world_size)
    return rank, local_rank, world_size


def finish_rsl_rl_distributed(*, training_succeeded: bool) -> None:
    """Leave the process group, after waiting for the other ranks if all went well."""
    if dist.is_available() and dist.is_initialized():
        try:
            if training_succeeded:
                dist.barrier()
        finally:
            leave_process_group()


def rsl_rl_single_process_topology() -> AbstractContextManager[None]:
    """A block in which a new runner sees no other ranks, for playback after they have gone."""
    sizes = dict.fromkeys(("WORLD_SIZE", context.UNILAB_DP_WORLD_SIZE), "1")
    ranks = dict.fromkeys(("RANK", "LOCAL_RANK", context.UNILAB_DP_RANK), "0")
    return context.exported(sizes | ranks)
