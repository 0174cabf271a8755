"""Rewards rescaled so that returns of any size fill a categorical critic's fixed range."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from unilab.rl.runtime.checkpoint import CheckpointError

# How much of the range the largest return so far takes. The rest is room for a better policy.
_FILL = 0.6


class RewardScale:
    """Maps each value `Q` to `middle + scale * (Q - centre / (1 - gamma))`, which ranks alike.

    `centre` is the mean of the first rewards, and `scale` falls as larger returns are seen. A
    terminal step makes up for the offset of the steps that it cuts off, so that ending an episode
    is worth what it was. `average` pools a tensor over the ranks.
    """

    def __init__(
        self, support: Tensor, gamma: float, average: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        low, high = support.flatten()[[0, -1]].tolist()
        self._middle, self._reach = (low + high) / 2, _FILL * (high - low) / 2
        self._gamma, self._average = gamma, average or (lambda value: value)
        self._horizon = gamma / (1 - gamma) if gamma < 1 else 0.0
        self._centre: Tensor | None = None
        self._largest, self._returns = support.new_zeros(()), support.new_zeros(())
        self._own_largest = self._largest

    def update(self, rewards: Tensor, dones: Tensor, truncated: Tensor) -> None:
        """Take new steps, with a row for each step and a column for each env."""
        if self._centre is None:
            self._centre = self._average(rewards.mean()) * (self._gamma < 1)
        for shifted, done in zip(self._shifted(rewards, dones, truncated), dones, strict=True):
            returns = shifted.add(self._returns, alpha=self._gamma)
            self._own_largest = self._own_largest.maximum(returns.abs().max())
            self._returns = returns.addcmul(returns, done, value=-1)
        self._largest = self._average(self._own_largest)

    def apply(self, batch: Mapping[str, Tensor]) -> None:
        """Rescale a batch in place."""
        rewards, ends = batch["rewards"], (batch["dones"], batch["truncated"])
        scale = torch.where(self._largest > 0, self._reach / self._largest, 1.0)
        torch.mul(self._shifted(rewards, *ends), scale, out=rewards)
        if self._middle:
            rewards += self._middle * (1 - self._gamma + self._gamma * _terminated(*ends))

    def _shifted(self, rewards: Tensor, dones: Tensor, truncated: Tensor) -> Tensor:
        assert self._centre is not None
        shifted = rewards - self._centre
        return shifted.addcmul_(_terminated(dones, truncated), self._centre, value=-self._horizon)

    def state_dict(self) -> dict[str, Tensor | None]:
        return {"centre": self._centre, "largest": self._largest}

    def load_state_dict(self, state: Any) -> None:
        try:
            self._largest = self._own_largest = state["largest"].to(self._largest).reshape(())
            if state["centre"] is not None:
                self._centre = state["centre"].to(self._largest).reshape(())
        except (AttributeError, LookupError, RuntimeError, TypeError) as error:
            raise CheckpointError(f"the checkpoint's reward scale is damaged: {error}") from error


def _terminated(dones: Tensor, truncated: Tensor) -> Tensor:
    return dones.addcmul(dones, truncated, value=-1)
