"""The shared parts on their own, with a second process that writes as fast as it can."""

import multiprocessing
import os
import sys
import threading
from contextlib import closing

import pytest
import torch

from unilab.rl.runtime.ipc.parent_watchdog import install_parent_watchdog
from unilab.rl.runtime.ipc.replay_buffer import ReplayBuffer
from unilab.rl.runtime.ipc.replay_pipelines.device import DeviceReplayPipeline
from unilab.rl.runtime.ipc.shared import SharedTensor
from unilab.rl.runtime.ipc.tensor_rollout_ring_buffer import TensorRolloutRingBuffer
from unilab.rl.runtime.ipc.weight_sync import SharedWeightSync

ROUNDS = 150
RING = (8, 16, 3, 2)
SHAPES = {"first": (300, 300), "scalar": (), "last": (5,)}


def write_everything(ring_names, weights_name, ingress):
    ring = TensorRolloutRingBuffer(*RING, num_slots=2, create=False, shm_name_prefix=ring_names)
    weights = SharedWeightSync(SHAPES, create=False, shm_name=weights_name)
    for number in range(1, ROUNDS + 1):
        for field in ring.write_buffer.values():
            field.fill_(number)
        ring.signal_write_done()
        weights.write_weights({name: torch.full(shape, number) for name, shape in SHAPES.items()})
    rows = torch.arange(float(ROUNDS))
    assert ingress.add_batch(*[rows[:, None]] * 2, rows, rows[:, None], rows, rows)


def test_a_fast_writer_neither_tears_nor_overtakes_its_reader():
    ring, weights = TensorRolloutRingBuffer(*RING, num_slots=2), SharedWeightSync(SHAPES)
    ingress = ReplayBuffer(ROUNDS, 1, 1, "cpu", ingress_slot_rows=4)
    pipeline = DeviceReplayPipeline(ingress, device="cpu", sample_count=1)
    arguments = (ring.name, weights.name, ingress)
    writer = multiprocessing.get_context("spawn").Process(
        target=write_everything, args=arguments, daemon=True
    )
    writer.start()
    copy = {name: torch.empty(shape) for name, shape in SHAPES.items()}
    for number in range(1, ROUNDS + 1):
        assert ring.wait_for_data(120)
        version = weights.read_weights_into(copy)
        assert all((value == version).all() for value in copy.values())
        assert all((field == number).all() for field in ring.read_tensor_views().values())
        ring.advance_read()
    pipeline.start_prepare(1, 1, min_snapshot_ptr=ROUNDS)
    pipeline.wait_until_ready(1, 1)
    writer.join()
    assert writer.exitcode == 0
    assert not ring.wait_for_data(0)
    stored = pipeline.read_committed_fields(("rewards",), start_ptr=0)[1]["rewards"]
    assert stored.tolist() == list(range(ROUNDS))
    assert pipeline.ingress_diagnostics()["high_water_occupancy"] <= 2


@pytest.mark.parametrize("anonymous", [True, False])
def test_closing_removes_the_name_and_keeps_views_valid(monkeypatch, anonymous):
    if not anonymous:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    owner = SharedTensor((3,))
    other = SharedTensor((3,), name=owner.name)
    owner.tensor += 2
    other.close()
    assert os.path.exists(owner.name)
    owner.close()
    assert not os.path.exists(owner.name)
    assert other.tensor.tolist() == [2, 2, 2]


def test_the_watchdog_asks_for_a_stop_once_its_parent_is_another():
    assert install_parent_watchdog(parent_pid=os.getpid()) is None
    stop = threading.Event()
    install_parent_watchdog(stop, parent_pid=-1, grace_period=10**6)
    assert stop.wait(60)


def test_a_ring_counts_in_the_callers_own_values():
    ring = TensorRolloutRingBuffer(2, 3, 4, 1)
    written, read = multiprocessing.RawValue("l"), multiprocessing.RawValue("l")
    ring.attach_sync_primitives(written, read)
    ring.signal_write_done()
    ring.signal_write_done()
    ring.advance_read()
    assert (written.value, read.value, ring.available()) == (2, 1, 1)
    ring.cleanup()


@pytest.mark.cuda(only="stand-in")
def test_weights_leave_a_gpu_with_one_wait():
    waits = sys.modules["standin_cuda"].SYNCS
    values = {"first": torch.randn(300, 300), "scalar": torch.tensor(7), "last": torch.randn(5)}
    on_gpu = {name: value.cuda() for name, value in values.items()} | {"last": values["last"]}
    with closing(SharedWeightSync(SHAPES)) as weights:
        before = waits.total()
        weights.write_weights(on_gpu)
        assert waits.total() - before == 1
        weights.read_weights_into(copy := {k: torch.empty(shape) for k, shape in SHAPES.items()})
    torch.testing.assert_close(copy, values, rtol=0, atol=0, check_dtype=False)
