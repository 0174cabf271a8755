"""Decide which step, rank and micro-batch trains each sample."""

import heapq
import logging
from collections.abc import Hashable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from unilab.rl.contracts.errors import UnilabError
from unilab.rl.runtime.settings import positive_int

logger = logging.getLogger(__name__)

MicroBatch = list[int]


class ScheduleError(UnilabError, ValueError):
    """The samples cannot be shared out under these settings."""


class _Tables(NamedTuple):
    partitions: list[list[int]]  # per rank: its samples
    micro_batch_indices: list[list[MicroBatch]]  # per rank: positions in its partition
    num_microbatches: list[int]  # per step: how many each rank runs
    global_batch_sizes: list[int]  # per step: how many groups it holds


class DpSchedule(_Tables):
    """Unpacks into the four tables. `dropped_groups` were too few to fill a last step."""

    dropped_groups = 0


def build_dp_schedule(
    args: Any,
    train_parallel_config: Mapping[str, Any],
    total_lengths: Sequence[int],
    *,
    global_batch_size: int,
    group_indices: Sequence[Hashable],
) -> DpSchedule:
    """Cut groups into steps, steps into micro-batches, and deal those evenly to the ranks.

    `args` has `use_dynamic_batch_size`, `balance_data`, and `max_tokens_per_gpu` (dynamic) or
    `micro_batch_size` (fixed). `train_parallel_config` has `dp_size`, and optionally `cp_size`,
    `vpp_size` and `microbatch_group_size_per_vp_stage`. `group_indices` holds each `group_id`.
    """
    ranks = positive_int(train_parallel_config.get("dp_size"), "dp_size")
    multiple = ranks
    if (train_parallel_config.get("vpp_size") or 1) > 1:
        key = "microbatch_group_size_per_vp_stage"
        multiple *= positive_int(train_parallel_config.get(key), key)
    if len(total_lengths) != len(group_indices):
        raise ScheduleError(f"{len(total_lengths)} lengths for {len(group_indices)} group ids")
    if min(total_lengths, default=0) < 0:
        raise ScheduleError(f"a sample cannot be {min(total_lengths)} tokens long")
    steps, dropped = _steps(group_indices, positive_int(global_batch_size, "global_batch_size"))

    schedule = DpSchedule([[] for _ in range(ranks)], [[] for _ in range(ranks)], [], [])
    schedule.dropped_groups = dropped
    for samples in steps:
        if args.use_dynamic_batch_size:
            budget = positive_int(args.max_tokens_per_gpu, "max_tokens_per_gpu")
            budget *= positive_int(train_parallel_config.get("cp_size", 1), "cp_size")
            batches = _first_fit(samples, total_lengths, budget)
            _split_up_to_multiple(batches, total_lengths, multiple)
        else:
            size = positive_int(args.micro_batch_size, "micro_batch_size")
            batches = [samples[start : start + size] for start in range(0, len(samples), size)]
        if len(batches) % multiple:
            raise ScheduleError(
                f"step {len(schedule.num_microbatches)} has {len(samples)} samples in "
                f"{len(batches)} micro-batches, but {ranks} ranks need a multiple of {multiple} "
                "micro-batches. Change global_batch_size or the size of a micro-batch"
            )
        if args.balance_data:
            shares = _balance(batches, total_lengths, ranks)
        else:
            shares = [batches[rank::ranks] for rank in range(ranks)]
        _append_step(schedule, shares, global_batch_size)
    return schedule


def _steps(group_ids: Sequence[Hashable], size: int) -> tuple[list[list[int]], int]:
    """The samples of each step, groups in first-seen order, and how many groups are left over."""
    members: dict[Hashable, list[int]] = {}
    for sample, group_id in enumerate(group_ids):
        members.setdefault(group_id, []).append(sample)
    if None in members:
        raise ScheduleError("group_indices holds None: fill unset ids with resolve_group_ids")
    if len(members) < size:
        raise ScheduleError(f"{len(members)} groups cannot fill a step of global_batch_size={size}")
    groups = list(members.values())
    dropped = len(groups) % size
    if dropped:
        logger.warning(
            "Dropped the last %d of %d groups: a step takes %d", dropped, len(groups), size
        )
    starts = range(0, len(groups) - dropped, size)
    return [list(chain.from_iterable(groups[at : at + size])) for at in starts], dropped


def _tokens(samples: list[int], lengths: Sequence[int]) -> int:
    return sum([lengths[sample] for sample in samples])


def _first_fit(samples: list[int], lengths: Sequence[int], budget: int) -> list[MicroBatch]:
    """Put each sample into the earliest micro-batch with room for it, in O(log n) each.

    `room` is a binary tree of maxima over the free tokens of all batches but the newest. Most
    samples go to the newest, and never touch the tree.
    """
    # Two neighbouring batches always hold more than one budget, which bounds their number.
    most = min(len(samples), 2 * int(_tokens(samples, lengths)) // budget + 2)
    first_leaf = 1 << most.bit_length()
    room = [-1] * (2 * first_leaf)
    batches: list[MicroBatch] = []
    newest: MicroBatch = []
    newest_room = -1
    for sample in samples:
        length = lengths[sample]
        if length <= room[1]:
            node = 1
            while node < first_leaf:
                node += node
                if room[node] < length:
                    node += 1
            batches[node - first_leaf].append(sample)
            free = room[node] - length
        elif length <= newest_room:
            newest.append(sample)
            newest_room -= length
            continue
        else:
            node, free = first_leaf + max(len(batches) - 1, 0), newest_room
            newest, newest_room = [sample], budget - length
            batches.append(newest)
        while node and room[node] != free:
            room[node] = free
            if room[node ^ 1] > free:
                free = room[node ^ 1]
            node >>= 1
    return batches


def _split_up_to_multiple(batches: list[MicroBatch], lengths: Sequence[int], multiple: int) -> None:
    """Halve the fullest micro-batches until their count is a multiple, or none can be halved."""
    if len(batches) % multiple == 0:
        return

    def entry(position: int) -> tuple[bool, int, int]:
        batch = batches[position]
        return len(batch) == 1, -_tokens(batch, lengths), -position

    fullest = [entry(position) for position in range(len(batches))]
    heapq.heapify(fullest)
    while len(batches) % multiple and not fullest[0][0]:
        position = -fullest[0][2]
        longest, second, *others = sorted(batches[position], key=lengths.__getitem__, reverse=True)
        kept, moved, lead = [longest], [second], lengths[longest] - lengths[second]
        for sample in others:
            (moved if lead > 0 else kept).append(sample)
            lead += -lengths[sample] if lead > 0 else lengths[sample]
        batches[position] = kept
        batches.append(moved)
        heapq.heapreplace(fullest, entry(position))
        heapq.heappush(fullest, entry(len(batches) - 1))


def _balance(
    batches: list[MicroBatch], lengths: Sequence[int], ranks: int
) -> list[list[MicroBatch]]:
    """Equal counts and near-equal tokens per rank, by Karmarkar and Karp's differencing method.

    A partial deal is a sorted list of shares, one per rank: (tokens, first batch, batches). The two
    most uneven deals are joined, heaviest share to lightest, until one is left.
    """
    singles = sorted((_tokens(batch, lengths), at, [at]) for at, batch in enumerate(batches))

    def most_uneven_first(deal: list[tuple[int, int, list[int]]]) -> tuple[Any, ...]:
        # The tie-breaks give slime's deal, so that a migrated run keeps each sample on its rank.
        tokens, lead, share = deal[-1]
        return deal[0][0] - tokens, -tokens, -len(share), -lead, deal

    uneven = [most_uneven_first(singles[at : at + ranks]) for at in range(0, len(singles), ranks)]
    heapq.heapify(uneven)
    while len(uneven) > 1:
        first, second = heapq.heappop(uneven)[-1], heapq.heappop(uneven)[-1]
        joined = []
        for (tokens, lead, share), (more, _, other) in zip(first, reversed(second), strict=True):
            if len(share) < len(other):  # Extending the longer list keeps this n log n.
                share, other = other, share
            share += other
            joined.append((tokens + more, lead, share))
        heapq.heappush(uneven, most_uneven_first(sorted(joined)))
    return [[batches[at] for at in sorted(share)] for _, _, share in reversed(uneven[0][-1])]


def _append_step(schedule: DpSchedule, shares: list[list[MicroBatch]], groups: int) -> None:
    schedule.num_microbatches.append(len(shares[0]))
    schedule.global_batch_sizes.append(groups)
    for rank, share in enumerate(shares):
        partition, positions = schedule.partitions[rank], schedule.micro_batch_indices[rank]
        for batch in share:
            start = len(partition)
            partition += batch
            positions.append(list(range(start, len(partition))))
