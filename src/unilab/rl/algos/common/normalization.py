"""Running statistics of observations and returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from unilab.rl.algos.common import ranks


def merge_moments_(
    running: tuple[Tensor, Tensor, Tensor], mean: Tensor, var: Tensor, count: int | Tensor
) -> None:
    """Fold a batch's moments into the `running` mean, variance and count (Chan et al., 1979)."""
    running_mean, running_var, running_count = running
    share = count / running_count.add_(count)
    shift = mean - running_mean
    running_mean.addcmul_(shift, share)
    running_var.lerp_(torch.addcmul(var, shift.square(), 1 - share), share)


class EmpiricalNormalization(nn.Module):
    """Standardises observations by the mean and deviation of all those seen so far."""

    _mean: Tensor
    _var: Tensor
    _std: Tensor
    count: Tensor

    def __init__(
        self, shape: int | Sequence[int], device: str | torch.device, eps: float = 1e-2
    ) -> None:
        super().__init__()
        self.eps = eps
        self.device = device
        for name, start in (("_mean", 0.0), ("_var", 1.0), ("_std", 1.0)):
            self.register_buffer(name, torch.empty(shape, device=device)[None].fill_(start))
        self.register_buffer("count", torch.zeros((), dtype=torch.long, device=device))

    @property
    def mean(self) -> Tensor:
        return self._mean[0].clone()

    @property
    def std(self) -> Tensor:
        return self._std[0].clone()

    @torch.no_grad()
    def forward(self, x: Tensor, center: bool = True, update: bool = True) -> Tensor:
        if update and self.training:
            self.update(x)
        return (x - self._mean if center else x) / (self._std + self.eps)

    @torch.no_grad()
    def update(self, x: Tensor) -> None:
        if len(x):
            self.update_from_moments(*batch_moments(x), len(x))

    @torch.no_grad()
    def update_from_moments(
        self, batch_mean: Tensor, batch_var: Tensor, batch_count: int | Tensor
    ) -> None:
        mean, var = (part.to(self._mean).view_as(self._mean) for part in (batch_mean, batch_var))
        count = batch_count.to(self.count) if isinstance(batch_count, Tensor) else int(batch_count)
        update_normalizer_(self, mean, var, count)


def update_normalizer_(normalizer: Any, mean: Tensor, var: Tensor, count: int | Tensor) -> None:
    """Show a batch's moments to our observation normaliser or rsl-rl's, which has its buffers."""
    merge_moments_((normalizer._mean, normalizer._var, normalizer.count), mean, var, count)
    torch.sqrt(normalizer._var, out=normalizer._std)


def batch_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and variance over the first axis. Two passes vectorise; `torch.var` there does not."""
    mean = x.mean(0)
    return mean, (x - mean).square_().mean(0)


@dataclass
class RunningMeanStd:
    """The moments of a stream of scalars. They change in place, for CUDA graphs to follow."""

    mean: Tensor
    var: Tensor
    count: Tensor

    @classmethod
    def create(cls, device: torch.device) -> "RunningMeanStd":
        mean, var, count = (torch.tensor(start, device=device) for start in ([0.0], [1.0], 1e-4))
        return cls(mean, var, count)

    def update(self, x: Tensor) -> None:
        if x.numel():
            var, mean = torch.var_mean(x.float(), correction=0)
            # The first count is tiny, and its weight would be lost in `merge_moments_`'s 1 - share.
            total, shift = self.count + x.numel(), mean - self.mean
            old, new = self.count / total, x.numel() / total
            self.var.addcmul_(shift.square(), new).mul_(old).addcmul_(var, new)
            self.mean.addcmul_(shift, new)
            self.count.copy_(total)

    def state_dict(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in vars(self).items()}

    def load_state_dict(self, state_dict: dict[str, Tensor]) -> None:
        for name, value in vars(self).items():
            value.copy_(state_dict[name])


class RewardNormalizer:
    """Scales rewards so that discounted returns have unit variance and stay within `g_max`."""

    def __init__(self, gamma: float, g_max: float, device: torch.device, eps: float = 1e-8) -> None:
        self.gamma, self.g_max, self.device, self.eps = gamma, g_max, device, eps
        self.rms = RunningMeanStd.create(device)
        self.g_r = torch.zeros(0, device=device)  # each env's discounted return so far
        self.g_r_max = torch.zeros((), device=device)

    def update_from_transitions(self, rewards: Tensor, dones: Tensor) -> None:
        """Take one step of every env, or a (steps, envs) run of them."""
        if not rewards.numel():
            return
        rewards, dones = (torch.atleast_2d(part.to(self.g_r)) for part in (rewards, dones))
        if self.g_r.shape != rewards.shape[-1:]:
            self.g_r = rewards.new_zeros(rewards.shape[-1])
        for reward, carry in zip(rewards, self.gamma * (1.0 - dones.clamp(0, 1)), strict=True):
            self.g_r.mul_(carry).add_(reward)
            self.g_r_max.clamp_(min=self.g_r.abs().max())
            self.rms.update(self.g_r)

    def normalize(self, rewards: Tensor) -> Tensor:
        least_scale = self.g_r_max / max(self.g_max, self.eps)
        return rewards / (self.rms.var + self.eps).sqrt_().clamp_(min=least_scale)

    def pool_across_ranks(self) -> None:
        """Give every rank the statistics of all, each keeping its share of the count."""
        mean, var, count = ranks.pooled_moments(self.rms.mean, self.rms.var, self.rms.count)
        (peaks,) = ranks.gather(self.g_r_max)
        self.rms.load_state_dict({"mean": mean, "var": var, "count": count / len(peaks)})
        self.g_r_max.copy_(peaks.max())

    def state_dict(self) -> dict[str, Any]:
        returns = {"g_r": self.g_r.clone(), "g_r_max": self.g_r_max.clone()}
        return {"rms": self.rms.state_dict(), **returns}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rms.load_state_dict(state_dict["rms"])
        self.g_r = state_dict["g_r"].to(self.g_r, copy=True)
        self.g_r_max.copy_(state_dict["g_r_max"])
