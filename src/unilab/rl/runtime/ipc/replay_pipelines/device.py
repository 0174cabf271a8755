"""Replay storage on the learner's device, and the batches sampled from it."""

import time
from collections.abc import Mapping
from typing import Any

import torch

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.device import get_default_device
from unilab.rl.runtime.ipc.replay_buffer import ReplayBuffer
from unilab.rl.runtime.ipc.shared import POLL_S
from unilab.rl.runtime.memory import require_memory
from unilab.rl.runtime.process.reaper import wait_until
from unilab.rl.runtime.streams import upload

Batch = dict[str, torch.Tensor]


def require_offpolicy_replay_device(device: str | None) -> str:
    """The given or default device, provided that replay can live on it."""
    name = str(device or get_default_device())
    if name.partition(":")[0] not in ("cpu", "cuda", "mps"):
        raise SettingError(f"off-policy training runs on cpu, cuda or mps, not on {name!r}")
    return name


class DeviceReplayPipeline:
    """A ring of rows, and two batches: one is trained on while the next is gathered.

    On CUDA every copy and gather is queued on the current stream, so the host never waits.
    """

    def __init__(
        self,
        replay_buffer: ReplayBuffer,
        *,
        device: str,
        sample_count: int,
        base_seed: int = 0,
        trace_recorder: Any = None,
        trace_cuda_events: bool = True,
    ) -> None:
        self._replay_buffer = replay_buffer
        self._device = torch.device(require_offpolicy_replay_device(device))
        self._capacity, self._sample_count = replay_buffer.capacity, sample_count
        self._base_seed = base_seed
        self._trace, self._trace_cuda = trace_recorder, trace_cuda_events
        width = replay_buffer.storage_width
        require_memory(
            (self._capacity + 2 * sample_count) * width * 4,
            self._device,
            what=f"Replay ({self._capacity:,} transitions of {width * 4:,} bytes, "
            f"and two batches of {sample_count:,})",
            advice="Lower algo.replay_buffer_n or algo.num_envs",
        )
        self._storage = torch.empty(self._capacity, width, device=self._device)
        self._packed = torch.zeros(2, sample_count, width, device=self._device).unbind()
        self._batches = [replay_buffer.unpack(rows) for rows in self._packed]
        self._generator = torch.Generator(self._device)
        self._cold = self._ptr = self._needed_ptr = 0
        self._tick: int | None = None
        self._gathered = False

    @property
    def rows_added(self) -> int:
        return self._ptr

    def add(self, transitions: Mapping[str, torch.Tensor]) -> None:
        """Store transitions directly. The buffer's queue is for a writer in another process."""
        self._store(torch.cat(self._replay_buffer.parts_of_rows(transitions), dim=1))
        self._gather_if_due()

    @property
    def row_width(self) -> int:
        return self._storage.shape[1]

    def newest_rows(self, most: int) -> torch.Tensor:
        """A copy on the CPU, oldest first."""
        count = min(most, self._ptr, self._capacity)
        start = (self._ptr - count) % self._capacity
        head = self._storage[start : start + count]
        return torch.cat([head.cpu(), self._storage[: count - len(head)].cpu()])

    def restore(self, rows: torch.Tensor) -> None:
        """Store rows that `newest_rows` gave, as many of the newest as fit."""
        self._store(rows[-self._capacity :].to(self._device))

    def progress(self, *, wait: bool = False) -> bool:
        """Store all published rows, leaving none to `wait` for. Say whether there were any."""
        before = self._ptr
        while (taken := self._replay_buffer.take_published_ingress()) is not None:
            slot, start, count, rows = taken
            self._store(rows)
            self._replay_buffer.commit_ingress(slot=slot, start=start, count=count)
        self._gather_if_due()
        return self._ptr > before

    def _gather_if_due(self) -> None:
        if self._tick is not None and not self._gathered and self._ptr >= self._needed_ptr:
            self._gather(self._tick)

    def _store(self, rows: torch.Tensor) -> None:
        rows, offset = upload(rows, self._device), self._ptr % self._capacity
        fits = min(len(rows), self._capacity - offset)
        self._storage[offset : offset + fits] = rows[:fits]
        if fits < len(rows):
            self._storage[: len(rows) - fits] = rows[fits:]
        self._ptr += len(rows)

    def _sample_indices(self, visible_size: int) -> torch.Tensor:
        """Which rows of the ring make up the next batch: uniform here."""
        return torch.randint(
            visible_size, (self._sample_count,), generator=self._generator, device=self._device
        )

    def _gather(self, tick_id: int) -> None:
        began = time.perf_counter_ns()
        # Seeded by tick, so that sampling survives a resume and moves no other draw.
        self._generator.manual_seed(self._base_seed + tick_id)
        indices = self._sample_indices(min(self._ptr, self._capacity))
        torch.index_select(self._storage, 0, indices, out=self._packed[self._cold])
        self._gathered = True
        if self._trace is not None:
            if self._trace_cuda and self._device.type == "cuda":
                torch.cuda.synchronize(self._device)
            self._trace.add_slice(
                "replay/gather", category="replay", start_ns=began, end_ns=time.perf_counter_ns()
            )

    def start_prepare(
        self, tick_id: int, sample_count: int, min_snapshot_ptr: int | None = None
    ) -> bool:
        """Gather a tick's batch once `min_snapshot_ptr` rows have come. False if already asked."""
        if sample_count != self._sample_count:
            raise ValueError(f"batches have {self._sample_count} rows here, not {sample_count}")
        if self._tick == tick_id:
            return False
        if self._tick is not None:
            raise RuntimeError(f"the batch of tick {self._tick} has not been taken yet")
        self._tick, self._gathered = tick_id, False
        self._needed_ptr = max(min_snapshot_ptr or 0, 1)
        self.progress()
        return True

    def batch_ready(self, tick_id: int, sample_count: int) -> bool:
        if not self._gathered:
            self.progress()
        return self._gathered and (tick_id, sample_count) == (self._tick, self._sample_count)

    def wait_until_ready(self, tick_id: int, sample_count: int) -> bool:
        self.start_prepare(tick_id, sample_count)
        return wait_until(lambda: self.batch_ready(tick_id, sample_count), poll_s=POLL_S)

    def sample_large_batch(self, tick_id: int, sample_count: int) -> Batch:
        """A tick's batch. It stays as it is until the tick after next is prepared."""
        self.wait_until_ready(tick_id, sample_count)
        batch = dict(self._batches[self._cold])
        self._cold, self._tick, self._gathered = 1 - self._cold, None, False
        return batch

    def after_tick(self) -> None:
        """Store what arrived during an update."""
        self.progress()

    def read_committed_fields(
        self, field_names: tuple[str, ...], *, start_ptr: int
    ) -> tuple[int, Batch]:
        """The number of rows so far, and copies of the ones kept since `start_ptr`, in order."""
        self.progress()
        first = min(max(start_ptr, self._ptr - self._capacity), self._ptr)
        rows = torch.arange(first, self._ptr, device=self._device) % self._capacity
        view = self._replay_buffer.field_view
        return self._ptr, {name: view(self._storage, name)[rows] for name in field_names}

    def warmup(self) -> Batch:
        """A batch of zeros, laid out like the real ones."""
        self._packed[self._cold].zero_()
        self._gathered = False
        return dict(self._batches[self._cold])

    def ingress_diagnostics(self) -> dict[str, int | float]:
        return self._replay_buffer.ingress_diagnostics()

    def close(self) -> None:
        self._replay_buffer.close()
