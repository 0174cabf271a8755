"""The way into replay: transitions packed as rows, in a short queue that a pipeline empties."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unilab.rl.runtime.ipc.shared import POLL_S, SharedTensor
from unilab.rl.runtime.process.reaper import wait_until

# Shared by the writer and the reader. `published` and `committed` count slots.
_NAMES = (
    *("ptr", "size", "published_rows", "published", "committed", "high_water"),
    *("waits", "wait_ns", "closed", "closed_returns", "stop_returns"),
)
_COUNTERS = np.dtype([(name, np.int64) for name in _NAMES])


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
        self._state = SharedTensor((len(_NAMES),), torch.int64)
        self._taken = self._taken_rows = 0
        self._stop_event: Any = None

    @property
    def _slots(self) -> Tensor:
        return self._memory.tensor if isinstance(self._memory, SharedTensor) else self._memory

    @property
    def _counters(self) -> Any:
        """The live counters, by name. Those that hand over a slot are used under the lock."""
        return self._state.tensor.numpy().view(_COUNTERS)[0]

    @property
    def ptr(self) -> Tensor:
        """How many rows have ever reached replay, as a tensor of one element."""
        return self._state.tensor[0:1]

    @property
    def size(self) -> Tensor:
        """How many rows replay holds now, as a tensor of one element."""
        return self._state.tensor[1:2]

    @property
    def published_ptr(self) -> int:
        return int(self._counters["published_rows"])

    @property
    def host_storage_bytes(self) -> int:
        return self._slots.nbytes if self._slots.is_cpu else 0

    def field_view(self, packed: Tensor, field_name: str) -> Tensor:
        return packed[:, self._columns[field_name]]

    def unpack(self, packed: Tensor) -> dict[str, Tensor]:
        return {name: packed[:, columns] for name, columns in self._columns.items()}

    def parts_of_rows(self, fields: Mapping[str, Tensor]) -> list[Tensor]:
        """The fields of some transitions as matrices, which side by side are their rows."""
        parts = [fields[name] for name in self._columns]
        parts = [part if part.ndim == 2 else part.reshape(len(part), -1) for part in parts]
        if (width := sum(part.shape[1] for part in parts)) != self.storage_width:
            raise ValueError(f"a transition has {width} values; replay has {self.storage_width}")
        return parts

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
        fields = {"obs": obs, "next_obs": next_obs, "actions": actions, "rewards": rewards}
        fields |= {"dones": dones, "truncated": truncated}
        if "critic" in self._columns:
            if critic is None or next_critic is None:
                raise ValueError("this replay buffer needs critic and next_critic")
            next_critic = _ending_with(next_critic, terminal_next_critic, terminal_mask)
            fields |= {"critic": critic, "next_critic": next_critic}
        count, slots = obs.shape[0], self._slots
        parts = [part.to(slots) for part in self.parts_of_rows(fields)]
        for start in range(0, count, self.ingress_slot_rows):
            if not self._wait_for_slot():
                return False
            rows = slice(start, start + self.ingress_slot_rows)
            self._publish(parts if count <= self.ingress_slot_rows else [p[rows] for p in parts])
        return True

    add_batch = add

    def _publish(self, parts: list[Tensor]) -> None:
        counters, count = self._counters, len(parts[0])
        slot = int(counters["published"]) % self.ingress_depth
        with torch.no_grad():
            torch.cat(parts, dim=1, out=self._slots[slot, :count])
        self._row_counts.tensor.numpy()[slot] = count
        with self._state.locked():
            counters["published_rows"] += count
            counters["published"] += 1
            occupancy = counters["published"] - counters["committed"]
        counters["high_water"] = max(counters["high_water"], occupancy)

    def _wait_for_slot(self) -> bool:
        counters = self._counters

        def refused() -> bool:
            return counters["closed"] or (self._stop_event and self._stop_event.is_set())

        def settled() -> bool:
            with self._state.locked():
                occupancy = counters["published"] - counters["committed"]
            return occupancy < self.ingress_depth or refused()

        if not settled():
            began = time.perf_counter_ns()
            wait_until(settled, poll_s=POLL_S)
            counters["waits"] += 1
            counters["wait_ns"] += time.perf_counter_ns() - began
        if refused():
            counters["closed_returns" if counters["closed"] else "stop_returns"] += 1
            return False
        return True

    def take_published_ingress(self) -> tuple[int, int, int, Tensor] | None:
        """The oldest untaken slot, as (slot, first row's number, count, rows), if there is one."""
        if self._taken == self._counters["published"]:
            return None
        slot, start = self._taken % self.ingress_depth, self._taken_rows
        with self._state.locked():
            count = int(self._row_counts.tensor.numpy()[slot])
        self._taken += 1
        self._taken_rows += count
        return slot, start, count, self._slots[slot, :count]

    def commit_ingress(self, *, slot: int, start: int, count: int) -> None:
        """Say that a taken slot's rows are in replay, which frees the slot."""
        counters = self._counters
        if slot != counters["committed"] % self.ingress_depth or start != counters["ptr"]:
            raise RuntimeError("ingress slots must be committed in the order they were taken")
        with self._state.locked():
            counters["ptr"], counters["size"] = start + count, min(start + count, self.capacity)
            counters["committed"] += 1

    def ingress_diagnostics(self) -> dict[str, int | float]:
        with self._state.locked():
            state = dict(zip(_NAMES, self._counters.item(), strict=True))
        refused = state["closed_returns"] + state["stop_returns"]
        return {
            "ingress_depth": self.ingress_depth,
            "ingress_slot_rows": self.ingress_slot_rows,
            "published_sequence": state["published"],
            "release_sequence": state["committed"],
            "occupancy": state["published"] - state["committed"],
            "high_water_occupancy": state["high_water"],
            "backpressure_waits": state["waits"],
            "backpressure_wait_s": state["wait_ns"] / 1e9,
            "early_returns": refused,
            "dropped_batches": refused,
            "closed_returns": state["closed_returns"],
            "stop_returns": state["stop_returns"],
        }

    def close(self) -> None:
        """Refuse more rows, and release a waiting writer. The memory goes with its last user."""
        self._counters["closed"] = 1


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
