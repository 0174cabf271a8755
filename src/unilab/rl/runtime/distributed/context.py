"""This process's place in a data-parallel run, as its launcher wrote it in the environment."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from unilab.process_context import CUDA_VISIBLE_DEVICES, visible_cuda_entries
from unilab.rl.contracts.errors import SettingError

UNILAB_DP_RANK = "UNILAB_DP_RANK"
UNILAB_DP_WORLD_SIZE = "UNILAB_DP_WORLD_SIZE"
UNILAB_DP_LOG_DIR = "UNILAB_DP_LOG_DIR"


def _read_count(name: str, smallest: int) -> int:
    text = os.environ.get(name, "").strip() or str(smallest)
    if not text.isdecimal() or int(text) < smallest:
        raise SettingError(f"${name} must be a whole number from {smallest} up, not {text!r}")
    return int(text)


def current_dp_rank() -> int:
    """The rank that `DpRankSupervisor` gave this process, else 0."""
    return _read_count(UNILAB_DP_RANK, 0)


def current_dp_world_size() -> int:
    """How many ranks `DpRankSupervisor` runs, else 1."""
    return _read_count(UNILAB_DP_WORLD_SIZE, 1)


def current_torch_distributed_rank() -> int:
    """The rank that torchrun gave this process, else 0."""
    return _read_count("RANK", 0)


def current_torch_distributed_local_rank() -> int:
    """This process's number on its own machine, else 0. It is not a CUDA index."""
    return _read_count("LOCAL_RANK", 0)


def current_torch_distributed_world_size() -> int:
    """How many ranks torchrun runs, else 1."""
    return _read_count("WORLD_SIZE", 1)


def check_world_size(world_size: int) -> None:
    if world_size < 1:
        raise SettingError(f"world_size must be at least 1, not {world_size}")


def check_rank(rank: int, world_size: int | None = None) -> None:
    """Refuse a rank that the run does not have."""
    if rank < 0:
        raise SettingError(f"a rank must be non-negative, not {rank}")
    if world_size is not None and rank >= world_size:
        raise SettingError(f"rank {rank} is out of range for world_size={world_size}")


def refuse_device_list(devices: object) -> None:
    """A list of CUDA indices cannot describe UUIDs or MIG slices, so none is taken."""
    if devices is not None and devices not in ([], ()):
        raise SettingError(
            f"training.devices was removed: list one GPU for each rank in {CUDA_VISIBLE_DEVICES}"
        )


def resolve_dp_rendezvous_path(log_dir: str, *, rank: int) -> str:
    """The file through which ranks find each other, which lies in rank 0's log folder."""
    check_rank(rank)
    folder = os.environ.get(UNILAB_DP_LOG_DIR) if rank else log_dir
    if folder is None:
        raise SettingError(f"rank {rank} cannot find rank 0: ${UNILAB_DP_LOG_DIR} is not set")
    return os.path.join(folder, ".dp_rendezvous")


def rank_local_cuda_device(
    *, rank: int = 0, current_visible_devices: str | None = None
) -> str | None:
    """`cuda:0` if this rank sees one GPU, whatever its number; None if no GPU is its own."""
    check_rank(rank)
    entries = visible_cuda_entries(current_visible_devices)
    if len(entries) > 1:
        raise SettingError(
            f"a rank must see exactly one GPU, but {CUDA_VISIBLE_DEVICES} is {','.join(entries)}"
        )
    if entries:
        return "cuda:0"
    if current_visible_devices is not None or CUDA_VISIBLE_DEVICES in os.environ:
        return None
    if rank or max(current_dp_world_size(), current_torch_distributed_world_size()) > 1:
        return None  # With none listed, all ranks would see the same GPU.
    import torch  # Only here, so that launchers start without it.

    return "cuda:0" if torch.cuda.is_available() and torch.cuda.device_count() == 1 else None


def selected_visible_entries(
    *, world_size: int, current_visible_devices: str | None = None
) -> tuple[str, ...]:
    """One distinct GPU for each rank, in rank order."""
    entries = visible_cuda_entries(current_visible_devices)
    check_world_size(world_size)
    if len(entries) != world_size:
        raise SettingError(
            f"{CUDA_VISIBLE_DEVICES} must name exactly one GPU for each of {world_size} ranks, "
            f"and names {len(entries)}"
        )
    if len(set(entries)) < world_size:
        raise SettingError(f"{CUDA_VISIBLE_DEVICES} has duplicate entries: {','.join(entries)}")
    return entries


def single_machine_defaults() -> dict[str, str]:
    """Variables that keep collectives on loopback, where the user has not set them."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    defaults = {
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        # NCCL's direct transports hang on some drivers.
        "NCCL_P2P_DISABLE": "1",
        "NCCL_SHM_DISABLE": "1",
    }
    return {name: value for name, value in defaults.items() if name not in os.environ}


@contextmanager
def exported(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the length of a block."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
