"""The way into replay: transitions packed as rows, in a short queue that a pipeline empties."""

import time
from typing import Any

import torch

from unilab.rl.runtime.ipc.shared import SharedCounter, SharedTensor
from unilab.rl.runtime.ipc.tensor_rollout_ring_buffer import POLL_S

Tensor = torch.Tensor
_PTR, _SIZE, _CLOSED, _HIGH_WATER, _WAITS, _WAIT_NS, _CLOSED_RETURNS, _STOP_RETURNS = range(8)


class ReplayBuffer:
    """Bounded ingress for a `DeviceReplayPipeline`, which holds the `capacity` rows themselves.

    One writer adds rows, and waits while all `ingress_depth` slots are full. With ingress on the
    CPU, the writer may be another process.
    """

    DEFAULT_INGRESS_DEPTH = 2

    def __init__(
        self,
        capacity: int,
        obs_dim: int,
        action_dim: int,
        device: str,
        *,
        ingress_slot_rows: int,
        critic_dim: int = 0,
        ingress_depth: int = DEFAULT_INGRESS_DEPTH,
        ingress_device: str | torch.device = "cpu",
        require_completion_receipt: bool = True,
    ) -> None:
        if not 0 < ingress_slot_rows <= capacity or ingress_depth < 1:
            raise ValueError(
                f"replay ingress needs a positive depth and 1 to {capacity} rows in a slot; "
                f"got depth {ingress_depth} and {ingress_slot_rows} rows"
            )
        self.capacity, self.device = capacity, device
        self.ingress_slot_rows, self.ingress_depth = ingress_slot_rows, ingress_depth
        self.ingress_device = torch.device(ingress_device)
        self._needs_receipt = require_completion_receipt and self.ingress_device.type == "cuda"
        self._columns, self.storage_width = _lay_out_row(obs_dim, action_dim, critic_dim)
        shape = (ingress_depth, ingress_slot_rows, self.storage_width)
        on_host = self.ingress_device.type == "cpu"
        self._memory = SharedTensor(shape) if on_host else torch.empty(shape, device=ingress_device)
        self._row_counts = SharedTensor((ingress_depth,), torch.int64)
        self._state = SharedTensor((8,), torch.int64)
        self._published, self._committed = SharedCounter(), SharedCounter()
        self._published_rows = SharedCounter()
        self._taken = self._taken_rows = 0
        self._stop_event: Any = None

    @property
    def _slots(self) -> Tensor:
        return self._memory.tensor if isinstance(self._memory, SharedTensor) else self._memory

    @property
    def ptr(self) -> Tensor:
        """How many rows have ever reached replay, as a tensor of one element."""
        return self._state.tensor[_PTR : _PTR + 1]

    @property
    def size(self) -> Tensor:
        """How many rows replay holds now, as a tensor of one element."""
        return self._state.tensor[_SIZE : _SIZE + 1]

    @property
    def published_ptr(self) -> int:
        return self._published_rows.value

    @property
    def host_storage_bytes(self) -> int:
        return self._slots.nbytes if self._slots.is_cpu else 0

    def field_view(self, packed: Tensor, field_name: str) -> Tensor:
        return packed[:, self._columns[field_name]]

    def unpack(self, packed: Tensor) -> dict[str, Tensor]:
        return {name: packed[:, columns] for name, columns in self._columns.items()}

    def attach_stop_event(self, stop_event: Any) -> None:
        """Let a waiting writer give up once this event is set."""
        self._stop_event = stop_event

    def add(
        self,
        obs: Tensor,
        actions: Tensor,
        rewards: Tensor,
        next_obs: Tensor,
        dones: Tensor,
        truncated: Tensor,
        terminal_mask: Tensor | None = None,
        terminal_next_obs: Tensor | None = None,
        critic: Tensor | None = None,
        next_critic: Tensor | None = None,
        terminal_next_critic: Tensor | None = None,
        completion: Any = None,
    ) -> bool:
        """Queue transitions, slot by slot. False means that the buffer was closed or stopped.

        `dones` is terminated or truncated. Rows under `terminal_mask` take the terminal
        observations as their next ones. `completion` is an asynchronous simulator's receipt.
        """
        if completion is not None:
            completion.wait_before_read(None)
        elif self._needs_receipt:
            raise ValueError("CUDA ingress needs the step's completion receipt")
        next_obs = _ending_with(next_obs, terminal_next_obs, terminal_mask)
        parts = [obs, next_obs, actions, rewards, dones, truncated]
        if "critic" in self._columns:
            if critic is None or next_critic is None:
                raise ValueError("this replay buffer needs critic and next_critic")
            parts += [critic, _ending_with(next_critic, terminal_next_critic, terminal_mask)]
        count, slots = obs.shape[0], self._slots
        parts = [(part if part.ndim == 2 else part.reshape(count, -1)).to(slots) for part in parts]
        if (width := sum(part.shape[1] for part in parts)) != self.storage_width:
            raise ValueError(f"a transition has {width} values; replay has {self.storage_width}")
        for start in range(0, count, self.ingress_slot_rows):
            if not self._wait_for_slot():
                return False
            rows = slice(start, start + self.ingress_slot_rows)
            self._publish(parts if count <= self.ingress_slot_rows else [p[rows] for p in parts])
        return True

    add_batch = add

    def _publish(self, parts: list[Tensor]) -> None:
        slot, count = self._published.value % self.ingress_depth, len(parts[0])
        with torch.no_grad():
            torch.cat(parts, dim=1, out=self._slots[slot, :count])
        self._row_counts.tensor.numpy()[slot] = count
        self._published_rows.value += count
        self._published.value += 1
        state = self._state.tensor.numpy()
        state[_HIGH_WATER] = max(state[_HIGH_WATER], self._occupancy())

    def _occupancy(self) -> int:
        return self._published.value - self._committed.value

    def _wait_for_slot(self) -> bool:
        state, began = self._state.tensor.numpy(), 0
        while True:
            stopped = self._stop_event is not None and self._stop_event.is_set()
            if state[_CLOSED] or stopped or self._occupancy() < self.ingress_depth:
                break
            began = began or time.perf_counter_ns()
            time.sleep(POLL_S)
        if began:
            state[_WAITS] += 1
            state[_WAIT_NS] += time.perf_counter_ns() - began
        if state[_CLOSED] or stopped:
            state[_CLOSED_RETURNS if state[_CLOSED] else _STOP_RETURNS] += 1
            return False
        return True

    def take_published_ingress(self) -> tuple[int, int, int, Tensor] | None:
        """The oldest untaken slot, as (slot, first row's number, count, rows), if there is one."""
        if self._taken == self._published.value:
            return None
        slot, start = self._taken % self.ingress_depth, self._taken_rows
        count = int(self._row_counts.tensor.numpy()[slot])
        self._taken += 1
        self._taken_rows += count
        return slot, start, count, self._slots[slot, :count]

    def commit_ingress(self, *, slot: int, start: int, count: int) -> None:
        """Say that a taken slot's rows are in replay, which frees the slot."""
        state = self._state.tensor.numpy()
        if slot != self._committed.value % self.ingress_depth or start != state[_PTR]:
            raise RuntimeError("ingress slots must be committed in the order they were taken")
        state[_PTR], state[_SIZE] = start + count, min(start + count, self.capacity)
        self._committed.value += 1

    def ingress_diagnostics(self) -> dict[str, int | float]:
        state = self._state.tensor.tolist()
        published, committed = self._published.value, self._committed.value
        refused = state[_CLOSED_RETURNS] + state[_STOP_RETURNS]
        return {
            "ingress_depth": self.ingress_depth,
            "ingress_slot_rows": self.ingress_slot_rows,
            "published_sequence": published,
            "release_sequence": committed,
            "occupancy": published - committed,
            "high_water_occupancy": state[_HIGH_WATER],
            "backpressure_waits": state[_WAITS],
            "backpressure_wait_s": state[_WAIT_NS] / 1e9,
            "early_returns": refused,
            "dropped_batches": refused,
            "closed_returns": state[_CLOSED_RETURNS],
            "stop_returns": state[_STOP_RETURNS],
        }

    def close(self) -> None:
        """Refuse more rows, and release a waiting writer. The memory goes with its last user."""
        self._state.tensor[_CLOSED] = 1


def _lay_out_row(
    obs_dim: int, action_dim: int, critic_dim: int
) -> tuple[dict[str, slice | int], int]:
    widths: dict[str, int | None] = {"obs": obs_dim, "next_obs": obs_dim, "actions": action_dim}
    widths.update(rewards=None, dones=None, truncated=None)
    if critic_dim:
        widths.update(critic=critic_dim, next_critic=critic_dim)
    columns: dict[str, slice | int] = {}
    start = 0
    for name, width in widths.items():
        columns[name] = start if width is None else slice(start, start + width)
        start += width or 1
    return columns, start


def _ending_with(following: Tensor, terminal: Tensor | None, mask: Tensor | None) -> Tensor:
    if terminal is None or mask is None:
        return following
    return torch.where(mask.reshape(-1, 1).bool(), terminal, following)
