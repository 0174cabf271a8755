"""The Gaussian and clipped terms of APPO's loss, as plain functions."""

from __future__ import annotations

import math

import torch
from torch import Tensor

_LOG_SQRT_2PI = 0.5 * math.log(2.0 * math.pi)


def gaussian_log_prob(actions: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """The log density of each row of `actions` under a diagonal Gaussian."""
    score = (actions - mean) / std
    surprise = torch.addcmul(std.log(), score, score, value=0.5).sum(-1)
    return torch.rsub(surprise, -_LOG_SQRT_2PI * actions.shape[-1])


def gaussian_entropy(std: Tensor) -> Tensor:
    return std.log().sum(-1) + (0.5 + _LOG_SQRT_2PI) * std.shape[-1]


def gaussian_kl(old_mean: Tensor, old_std: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """KL(old || new) averaged over rows, with the guard that rsl-rl puts inside the logarithm."""
    shift = old_mean - mean
    spread = torch.addcmul(old_std * old_std, shift, shift)
    terms = (std / old_std + 1e-5).log().addcdiv(spread, std * std, value=0.5)
    return (terms - 0.5).sum() / len(mean)


def clipped_surrogate(ratio: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """PPO's policy loss, which gains nothing from a ratio further than `clip` from one."""
    cost = -advantages
    return _mean_of_worse(cost * ratio, cost * ratio.detach().clamp(1.0 - clip, 1.0 + clip))


def clipped_value_error(value: Tensor, target: Tensor, old_value: Tensor, clip: float) -> Tensor:
    """Squared error, which gains nothing from moving further than `clip` from `old_value`."""
    error = value - target
    held_error = value.detach().clamp(old_value - clip, old_value + clip) - target
    return _mean_of_worse(error * error, held_error * held_error)


def _mean_of_worse(loss: Tensor, clipped_loss: Tensor) -> Tensor:
    # Where the clipped loss is worse it is also constant, so it needs no gradient of its own.
    return torch.where(clipped_loss > loss, clipped_loss, loss).mean()
