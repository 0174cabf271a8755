import pickle
import random
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unilab.rl.runtime.dp_schedule import build_dp_schedule


def schedule(
    lengths, groups=None, *, size=None, budget=None, fixed=None, balance=False, **parallel
):
    args = SimpleNamespace(
        use_dynamic_batch_size=fixed is None,
        max_tokens_per_gpu=budget,
        micro_batch_size=fixed,
        balance_data=balance,
    )
    groups = list(range(len(lengths))) if groups is None else groups
    size = len(set(groups)) if size is None else size
    return build_dp_schedule(
        args, {"dp_size": 1, **parallel}, lengths, global_batch_size=size, group_indices=groups
    )


def batches_of(result, rank=0):
    partitions, micro_batch_indices, _, _ = result
    return [[partitions[rank][at] for at in batch] for batch in micro_batch_indices[rank]]


def plain_first_fit(lengths, budget):
    batches = []
    for sample, length in enumerate(lengths):
        fitting = (b for b in batches if sum(lengths[s] for s in b) + length <= budget)
        if (batch := next(fitting, None)) is None:
            batches.append(batch := [])
        batch.append(sample)
    return batches


@given(
    samples=st.lists(st.tuples(st.integers(0, 40), st.integers(0, 25)), min_size=12, max_size=80),
    size=st.integers(1, 8),
    budget=st.integers(1, 50),
    ranks=st.integers(1, 4),
    cp_size=st.integers(1, 2),
    vpp_size=st.integers(1, 2),
    balance=st.booleans(),
)
def test_invariants(samples, size, budget, ranks, cp_size, vpp_size, balance):
    lengths, groups = map(list, zip(*samples, strict=True))
    order = list(dict.fromkeys(groups))
    steps = [order[at : at + size] for at in range(0, len(order) - size + 1, size)]
    members = [[s for g in step for s, own in enumerate(groups) if own == g] for step in steps]
    multiple = ranks * (2 if vpp_size > 1 else 1)
    packed = [len(plain_first_fit([lengths[s] for s in m], budget * cp_size)) for m in members]
    needed = [-(-count // multiple) * multiple for count in packed]
    options = {"size": size, "budget": budget, "balance": balance, "dp_size": ranks}
    options |= {"cp_size": cp_size, "vpp_size": vpp_size, "microbatch_group_size_per_vp_stage": 2}
    if not steps or any(need > len(m) for need, m in zip(needed, members, strict=True)):
        with pytest.raises(ValueError, match="global_batch_size"):
            schedule(lengths, groups, **options)
        return

    result = schedule(lengths, groups, **options)
    assert result.num_microbatches == [need // ranks for need in needed]
    assert result.global_batch_sizes == [size] * len(steps)
    assert result.dropped_groups == len(order) % size
    remaining = [iter(batches_of(result, rank)) for rank in range(ranks)]
    for expected, count in zip(members, result.num_microbatches, strict=True):
        batches = [next(share) for share in remaining for _ in range(count)]
        assert sorted(s for batch in batches for s in batch) == sorted(expected)
        for batch in batches:
            assert batch
            assert len(batch) == 1 or sum(lengths[s] for s in batch) <= budget * cp_size
    for rank, share in enumerate(remaining):
        assert next(share, None) is None
        tiles = [at for batch in result.micro_batch_indices[rank] for at in batch]
        assert tiles == list(range(len(result.partitions[rank])))


@given(st.lists(st.integers(0, 30), min_size=1, max_size=150), st.integers(1, 40))
def test_packing_is_exactly_first_fit(lengths, budget):
    assert batches_of(schedule(lengths, budget=budget)) == plain_first_fit(lengths, budget)


def test_the_fullest_micro_batch_is_halved_to_serve_every_rank():
    result = schedule([5, 3, 2, 4, 4], budget=10, dp_size=3)
    assert [batches_of(result, rank) for rank in range(3)] == [[[0]], [[3, 4]], [[1, 2]]]


def test_fixed_micro_batches_are_dealt_in_turn():
    result = schedule([9] * 8, fixed=2, dp_size=2)
    assert result == ([[0, 1, 4, 5], [2, 3, 6, 7]], [[[0, 1], [2, 3]]] * 2, [2], [8])


def test_balancing_evens_out_tokens():
    lengths = [random.Random(seed).randint(1, 1000) for seed in range(200)]
    result = schedule(lengths, fixed=1, dp_size=4, balance=True)
    tokens = [sum(lengths[sample] for sample in partition) for partition in result.partitions]
    assert max(tokens) - min(tokens) <= 5


def test_ties_are_dealt_as_slime_deals_them():
    assert schedule([2] * 4, fixed=1, dp_size=2, balance=True).partitions == [[0, 3], [1, 2]]


def test_dropped_groups_are_counted_and_logged(caplog):
    result = schedule([1] * 6, [7, 3, 7, 9, 3, 9], size=2, budget=10)
    assert result.partitions == [[0, 2, 1, 4]]
    assert result.dropped_groups == pickle.loads(pickle.dumps(result)).dropped_groups == 1
    assert "last 1 of 3 groups" in caplog.text


def test_numpy_input_gives_the_same_schedule():
    lengths, groups = [5, 3, 2, 4, 4], [1, 1, 0, 2, 0]
    options = {"budget": 7, "dp_size": 2, "balance": True}
    assert schedule(np.array(lengths), np.array(groups), **options) == schedule(
        lengths, groups, **options
    )


@pytest.mark.parametrize(
    ("lengths", "options", "message"),
    [
        ([1, 1], {"budget": 9, "size": 3}, "2 groups cannot fill"),
        ([], {"budget": 9, "size": 1}, "0 groups cannot fill"),
        ([1, 1], {"budget": 9, "dp_size": 3}, "multiple of 3"),
        ([1] * 6, {"fixed": 2, "dp_size": 2}, "3 micro-batches"),
        ([1], {}, "max_tokens_per_gpu"),
        ([1], {"fixed": 0}, "micro_batch_size"),
        ([1], {"budget": 9, "size": 0}, "global_batch_size"),
        ([1], {"budget": 9, "dp_size": 0}, "dp_size"),
        ([1, 1], {"budget": 9, "groups": [0]}, "2 lengths for 1"),
        ([1, 1], {"budget": 9, "groups": [None, None]}, "None"),
        ([1, -1], {"budget": 9}, "-1 tokens"),
    ],
)
def test_impossible_requests_are_value_errors(lengths, options, message):
    with pytest.raises(ValueError, match=message):
        schedule(lengths, **options)
