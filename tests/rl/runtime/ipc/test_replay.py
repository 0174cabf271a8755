import threading

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from unilab.rl.algos.flash_sac.replay import AgeBiasedReplayPipeline, sample_biased_replay_indices
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.ipc.replay_buffer import ReplayBuffer
from unilab.rl.runtime.ipc.replay_pipelines.device import (
    DeviceReplayPipeline,
    require_offpolicy_replay_device,
)

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def add_numbered(ingress, first, count, **options):
    """Transitions whose every field is their number."""
    numbers = torch.arange(first, first + count).float()
    wide = numbers[:, None].expand(-1, 2)
    return ingress.add_batch(wide, numbers[:, None], numbers, wide, numbers, numbers, **options)


def filled(capacity, counts, cls=DeviceReplayPipeline, device="cpu", **options):
    ingress = ReplayBuffer(capacity, 2, 1, device, ingress_slot_rows=max(capacity // 2, 1))
    pipeline = cls(ingress, device=device, **options)
    for count in counts:
        assert add_numbered(ingress, ingress.published_ptr, count)
        pipeline.progress()
    return ingress, pipeline


@pytest.mark.parametrize("device", DEVICES)
@given(counts=st.lists(st.integers(1, 6), min_size=1, max_size=8))
def test_replay_is_the_newest_rows_in_order(device, counts):
    ingress, pipeline = filled(7, counts, device=device, sample_count=400)
    total = sum(counts)
    kept = list(range(max(total - 7, 0), total))
    end, fields = pipeline.read_committed_fields(("rewards",), start_ptr=0)
    assert (end, int(ingress.size), fields["rewards"].tolist()) == (total, len(kept), kept)
    batch = pipeline.sample_large_batch(1, 400)
    assert set(batch["rewards"].tolist()) == set(kept)
    assert all((batch["rewards"] == field.view(400, -1).T).all() for field in batch.values())


def test_a_batch_depends_on_seed_and_tick_and_outlives_the_next():
    def rewards(pipeline, tick):
        return pipeline.sample_large_batch(tick, 32)["rewards"]

    one, two = (filled(100, [100], sample_count=32, base_seed=5)[1] for _ in range(2))
    generator = torch.get_rng_state()
    third = rewards(one, 3)
    assert not torch.equal(third, rewards(one, 4))
    assert torch.equal(third, rewards(two, 3))
    assert torch.equal(torch.get_rng_state(), generator)


def test_terminal_observations_replace_the_next_ones():
    ingress, pipeline = filled(8, [], sample_count=1)
    ended = torch.tensor([False, True])
    add_numbered(ingress, 0, 2, terminal_mask=ended, terminal_next_obs=torch.full((2, 2), 9.0))
    following = pipeline.read_committed_fields(("next_obs",), start_ptr=0)[1]["next_obs"]
    assert following.tolist() == [[0, 0], [9, 9]]


def test_a_writer_with_no_room_gives_up_when_stopped():
    ingress, stop = ReplayBuffer(8, 2, 1, "cpu", ingress_slot_rows=1), threading.Event()
    ingress.attach_stop_event(stop)
    assert add_numbered(ingress, 0, 2)
    threading.Timer(0.01, stop.set).start()
    assert not add_numbered(ingress, 2, 1)
    assert (ingress.published_ptr, ingress.ingress_diagnostics()["stop_returns"]) == (2, 1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("options", "oldest_first"),
    [
        ({"decay_step": 4, "num_buckets": 0}, [0.1, 0.25, 0.5, 0.75]),
        ({"decay_step": -4, "num_buckets": 0}, [1, 0.85, 0.6, 0.35]),
        ({"decay_step": 4, "num_buckets": 2}, [0.1, 0.1, 0.5, 0.5]),
        ({"decay_step": 1, "min_weight": 0}, [1, 1, 1, 1]),
        ({}, [1, 1, 1, 1]),
    ],
)
def test_age_bias_follows_its_weights_after_the_ring_wraps(device, options, oldest_first):
    draws = 40_000
    _, pipeline = filled(4, [3, 4], AgeBiasedReplayPipeline, device, sample_count=draws, **options)
    counts = pipeline.sample_large_batch(1, draws)["rewards"].long().bincount()[3:]
    expected = [weight / sum(oldest_first) for weight in oldest_first]
    assert (counts / draws).tolist() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("decay_step", "num_buckets", "legacy"),
    [
        (300, 0, [338, 271, 179, 326, 251, 294]),
        (300, 7, [206, 226, 102, 276, 302, 316]),
        (-300, 64, [241, 955, 749, 169, 916, 45]),
    ],
)
def test_biased_draws_are_those_of_unilab_rl_1_4_15(decay_step, num_buckets, legacy):
    rows = sample_biased_replay_indices(
        visible_size=1000,
        capacity=1000,
        current_ptr=2345,
        sample_count=6,
        decay_step=decay_step,
        min_weight=0.1,
        num_buckets=num_buckets,
        device=torch.device("cpu"),
        generator=torch.Generator().manual_seed(0),
    )
    assert rows.tolist() == legacy


def test_replay_lives_on_cpu_cuda_or_mps():
    assert require_offpolicy_replay_device("cpu") == "cpu"
    with pytest.raises(SettingError, match="cpu, cuda or mps"):
        require_offpolicy_replay_device("meta")
