"""Sharing the machine's CPUs between the collectors of a data-parallel run."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.distributed.context import check_rank

_SETTING = "training.dp_collector_cpu_ids"
_CPU_FOLDER = Path("/sys/devices/system/cpu")


def resolve_collector_cpu_ids(
    world_size: int,
    rank: int,
    cpu_count: int | None = None,
    explicit: Sequence[Sequence[int]] | None = None,
) -> list[int] | None:
    """The CPUs that only this rank's collector uses, or None when there is nothing to share.

    `explicit` lists each rank's CPUs. Otherwise CPUs 0 to `cpu_count` are cut into equal runs or,
    by default, the cores that this process may use are dealt out whole, SMT siblings together.
    """
    check_rank(rank, world_size)
    if explicit:
        return _checked_partition(explicit, world_size)[rank]
    if world_size == 1:
        return None
    if cpu_count is None:
        cores = _usable_cores()
    else:
        cores = [[cpu] for cpu in range(cpu_count - cpu_count % world_size)]
    if len(cores) < world_size:
        raise SettingError(
            f"{world_size} ranks need a CPU core each, and there are {cpu_count or len(cores)}"
        )
    first, last = (edge * len(cores) // world_size for edge in (rank, rank + 1))
    return [cpu for core in cores[first:last] for cpu in core]


def _checked_partition(explicit: Sequence[Sequence[int]], world_size: int) -> list[list[int]]:
    if len(explicit) != world_size or not all(isinstance(part, Sequence) for part in explicit):
        raise SettingError(f"{_SETTING} needs one list of CPUs for each of {world_size} ranks")
    partition = [list(part) for part in explicit]
    if not all(partition):
        raise SettingError(f"{_SETTING} has an empty list: every rank needs a CPU")
    cpus = [cpu for part in partition for cpu in part]
    if invalid := [cpu for cpu in cpus if type(cpu) is not int or cpu < 0]:
        raise SettingError(f"{_SETTING} takes non-negative integers, not {invalid[0]!r}")
    if shared := [cpu for cpu, uses in Counter(cpus).items() if uses > 1]:
        raise SettingError(f"the lists in {_SETTING} overlap on CPU {shared[0]}")
    return partition


def usable_cpus() -> Sequence[int]:
    """The CPUs in this process's affinity mask."""
    has_mask = hasattr(os, "sched_getaffinity")
    return sorted(os.sched_getaffinity(0)) if has_mask else range(os.cpu_count() or 1)


def _usable_cores() -> list[list[int]]:
    """The usable CPUs, grouped by physical core."""
    cores: dict[str, list[int]] = {}
    for cpu in usable_cpus():
        siblings = _CPU_FOLDER / f"cpu{cpu}/topology/thread_siblings_list"
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), []).append(cpu)
    return list(cores.values())
