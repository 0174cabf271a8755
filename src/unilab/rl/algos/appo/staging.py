"""The newest few rollouts, side by side on the learner's device."""

import math
from collections.abc import Mapping

import torch

from unilab.rl.runtime.memory import require_memory
from unilab.rl.runtime.streams import upload

_BATCH_NAMES = {"obs": "observations", "log_probs": "actions_log_prob"}
_WITHOUT_TIME = ("last_obs", "last_critic")


class TensorRolloutStagingPool:
    """Takes rollouts as (envs, steps, ...), and gives them as (steps, rollouts x envs, ...)."""

    def __init__(
        self,
        *,
        capacity: int,
        num_envs: int,
        slot_shapes: Mapping[str, tuple[int, ...]],
        device: str | torch.device,
    ) -> None:
        if capacity < 1 or any(shape[0] != num_envs for shape in slot_shapes.values()):
            raise ValueError("staging needs a capacity, and fields that each start with num_envs")
        self.capacity, self.num_envs, self.device = capacity, num_envs, torch.device(device)
        require_memory(
            4 * capacity * sum(math.prod(shape) for shape in slot_shapes.values()),
            self.device,
            what=f"Keeping {capacity} rollouts of {num_envs:,} envs",
            advice="Lower algo.num_envs, algo.steps_per_env or training.replay_queue_size",
        )
        self._versions, self._writes = [-1] * capacity, 0
        # Each is an env-first view of memory that is laid out as the learner reads it.
        self._fields: dict[str, torch.Tensor] = {}
        for name, (_, *rest) in slot_shapes.items():
            axis = _env_axis(name)
            shape = (*rest[:axis], capacity * num_envs, *rest[axis:])
            self._fields[name] = torch.empty(shape, device=device).movedim(axis, 0)

    @property
    def active_count(self) -> int:
        return min(self._writes, self.capacity)

    @property
    def slot_versions(self) -> tuple[int, ...]:
        """Which rollout, counting from 0, each slot holds; -1 for none."""
        return tuple(self._versions)

    def stage_tensor_views(self, raw_views: Mapping[str, torch.Tensor]) -> int:
        """Copy a rollout over the oldest, and return its slot."""
        slot = self._writes % self.capacity
        rows = slice(slot * self.num_envs, (slot + 1) * self.num_envs)
        expected = {name: tuple(field[rows].shape) for name, field in self._fields.items()}
        given = {name: tuple(view.shape) for name, view in raw_views.items()}
        if given != expected:
            raise ValueError(f"a rollout has the fields {given}, and should have {expected}")
        for name, view in raw_views.items():
            self._fields[name][rows].copy_(upload(view, self.device))
        self._versions[slot] = self._writes
        self._writes += 1
        return slot

    def batch(self) -> dict[str, torch.Tensor]:
        """Views of every rollout held, under the names that the learner reads."""
        if not self._writes:
            raise RuntimeError("no rollout has been staged yet")
        filled = self.active_count * self.num_envs
        return {
            _BATCH_NAMES.get(name, name): field[:filled].movedim(0, _env_axis(name))
            for name, field in self._fields.items()
        }


def _env_axis(field: str) -> int:
    return 0 if field in _WITHOUT_TIME else 1
