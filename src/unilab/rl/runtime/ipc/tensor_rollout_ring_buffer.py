"""A bounded queue of rollouts in shared memory, for one writer and one reader."""

from collections.abc import Mapping
from typing import Any

import torch

from unilab.rl.runtime.ipc.shared import POLL_S, SharedCounter, SharedTensor
from unilab.rl.runtime.process.reaper import wait_until


def rollout_shapes(
    num_envs: int, num_steps: int, obs_dim: int, action_dim: int, critic_dim: int = 0
) -> dict[str, tuple[int, ...]]:
    """The fields of one rollout, env first."""
    steps = (num_envs, num_steps)
    shapes: dict[str, tuple[int, ...]] = {"actions": (*steps, action_dim)}
    shapes.update(dict.fromkeys(("log_probs", "rewards", "dones", "truncated"), steps))
    for group, width in (("obs", obs_dim), ("critic", critic_dim)):
        if width:
            shapes[group] = (*steps, width)
            shapes[f"last_{group}"] = (num_envs, width)
    return shapes


class TensorRolloutRingBuffer:
    """A slot is never reused before its reader has finished, so a rollout cannot be torn."""

    def __init__(
        self,
        num_envs: int,
        num_steps: int,
        obs_dim: int,
        action_dim: int,
        *,
        critic_dim: int = 0,
        num_slots: int = 4,
        create: bool = True,
        shm_name_prefix: Mapping[str, str] | None = None,
        extra_shapes: Mapping[str, tuple[int, ...]] | None = None,
    ) -> None:
        if min(num_envs, num_steps, obs_dim, action_dim, num_slots) < 1 or critic_dim < 0:
            raise ValueError("the dimensions of a rollout ring must be positive")
        if not create and shm_name_prefix is None:
            raise ValueError("attaching to a rollout ring needs its names, as shm_name_prefix")
        self.num_envs, self.num_steps, self.num_slots = num_envs, num_steps, num_slots
        self.obs_dim, self.action_dim, self.critic_dim = obs_dim, action_dim, critic_dim
        self.slot_shapes = rollout_shapes(num_envs, num_steps, obs_dim, action_dim, critic_dim)
        self.slot_shapes.update(extra_shapes or {})

        def name_of(part: str) -> str | None:
            return None if create or shm_name_prefix is None else shm_name_prefix[part]

        fields = {
            field: SharedTensor((num_slots, *shape), name=name_of(field))
            for field, shape in self.slot_shapes.items()
        }
        self._write_ptr = SharedCounter(name_of("write_ptr"))
        self._read_ptr = SharedCounter(name_of("read_ptr"))
        self._parts = {**fields, "write_ptr": self._write_ptr, "read_ptr": self._read_ptr}
        self._slots = [
            {field: memory.tensor[slot] for field, memory in fields.items()}
            for slot in range(num_slots)
        ]

    @property
    def name(self) -> dict[str, str]:
        """What another process passes as `shm_name_prefix` to attach."""
        return {part: memory.name for part, memory in self._parts.items()}

    def attach_sync_primitives(self, write_ptr: Any, read_ptr: Any) -> None:
        """Count in these instead: another ring's counters, or two `multiprocessing.Value`s."""
        self._write_ptr, self._read_ptr = write_ptr, read_ptr

    @property
    def write_slot(self) -> int:
        return self._write_ptr.value % self.num_slots

    @property
    def write_buffer(self) -> dict[str, torch.Tensor]:
        """The next slot to fill. While every slot is unread, this waits for the reader."""
        wait_until(lambda: self.available() < self.num_slots, poll_s=POLL_S)
        return dict(self._slots[self.write_slot])

    def signal_write_done(self) -> None:
        self._write_ptr.value += 1

    def available(self) -> int:
        return self._write_ptr.value - self._read_ptr.value

    def wait_for_data(self, timeout: float = 60.0) -> bool:
        return wait_until(self.available, timeout, POLL_S)

    @property
    def read_slot(self) -> int:
        return self._read_ptr.value % self.num_slots

    def read_tensor_views(self) -> dict[str, torch.Tensor]:
        """The oldest unread rollout, borrowed until `advance_read`."""
        return dict(self._slots[self.read_slot])

    def advance_read(self) -> None:
        if self.available():
            self._read_ptr.value += 1

    def close(self) -> None:
        for memory in self._parts.values():
            memory.close()

    cleanup = close
