"""The Gaussian and clipped terms of APPO's loss, as plain functions.

Clipping turns a last-digit difference into another gradient within a few updates. Seeded runs
therefore depend on the order of these operations: an algebraic tidy-up changes them. So does
`where` in place of `maximum`, which splits the gradient of a tie.
"""

import math

import torch
from torch import Tensor

_LOG_2PI = math.log(2.0 * math.pi)
MAX_LAG_WEIGHT = 2.0


def gaussian_log_prob(actions: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """The log density of each row of `actions` under a diagonal Gaussian."""
    score = (actions - mean) / std
    return (score * score).add(std.log(), alpha=2).add_(_LOG_2PI).sum(-1).mul_(-0.5)


def gaussian_entropy(std: Tensor) -> Tensor:
    return std.log().sum(-1).add_(0.5 * (1.0 + _LOG_2PI) * std.shape[-1])


def gaussian_kl(old_mean: Tensor, old_std: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """KL(old || new) averaged over rows, with a small guard inside the logarithm."""
    shift = old_mean - mean
    spread = (old_std * old_std).add_(shift * shift) / (std * std)
    return (std / old_std).add_(1e-5).log().add(spread, alpha=0.5).sub_(0.5).sum(-1).mean()


def impact_ratio(log_prob: Tensor, behavior_log_prob: Tensor, target_log_prob: Tensor) -> Tensor:
    """The policy against the likelier of the collector's and the target's (Luo et al., 2020)."""
    damping = (behavior_log_prob - target_log_prob).exp_().clamp_(max=1.0)
    return damping * (log_prob - behavior_log_prob).exp()


def lag_weight(behavior_log_prob: Tensor, target_log_prob: Tensor) -> Tensor:
    """Corrects for the collector's lag, apart from the clipped ratio (Hilton et al., 2022)."""
    return (target_log_prob - behavior_log_prob).exp_().clamp_(max=MAX_LAG_WEIGHT)


def clipped_surrogate(ratio: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """PPO's policy loss, which gains nothing from a ratio further than `clip` from one."""
    cost = -advantages
    return torch.maximum(cost * ratio, cost * ratio.clamp(1.0 - clip, 1.0 + clip)).mean()


def clipped_value_error(value: Tensor, target: Tensor, old_value: Tensor, clip: float) -> Tensor:
    """Squared error, which gains nothing from moving further than `clip` from `old_value`."""
    held = old_value + (value - old_value).clamp(-clip, clip) - target
    free = value - target
    return torch.maximum(free * free, held * held).mean()
