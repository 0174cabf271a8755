"""The targets and schedules of FlashSAC's update, as plain functions."""

import math
from collections.abc import Callable

from torch import Tensor

from unilab.rl.algos.common.categorical import bootstrap_mask, project


def build_lr_lambda(
    init_lr: float, peak_lr: float, end_lr: float, warmup_steps: int, decay_steps: int
) -> Callable[[int], float]:
    """The rate at each step as a multiple of `peak_lr`: a linear rise, then a cosine fall."""
    first, last = (rate / peak_lr if peak_lr > 0 else 1.0 for rate in (init_lr, end_lr))
    rise = max(int(warmup_steps), 0)
    fall = max(int(decay_steps) - rise, 1)

    def multiple(step: int) -> float:
        if step < rise:
            return first + (1.0 - first) * step / rise
        return last + (1.0 - last) * (1.0 + math.cos(math.pi * min((step - rise) / fall, 1.0))) / 2

    return multiple


def select_min_q_log_probs(next_q_values: Tensor, next_q_log_probs: Tensor) -> Tensor:
    """For each row, the distribution of the critic that values it least."""
    lowest = next_q_values.min(dim=0, keepdim=True).indices
    return next_q_log_probs.gather(0, lowest[..., None].expand_as(next_q_log_probs[:1]))[0]


def compute_categorical_td_target(
    support: Tensor,
    target_log_probs: Tensor,
    reward: Tensor,
    dones: Tensor,
    truncated: Tensor,
    actor_entropy: Tensor,
    gamma: float,
) -> Tensor:
    """The distribution of `reward + gamma * (Z - actor_entropy)` on `support`, (batch, bins)."""
    support = support.view(-1)
    carry = bootstrap_mask(dones.view(-1, 1), truncated.view(-1, 1)) * gamma
    returns = reward.view(-1, 1) + carry * (support - actor_entropy.view(-1, 1))
    # As in unilab-rl, where rounding can leave the highest return just short of the last atom.
    returns, lowest = returns.minimum(support[-1]), support[0]
    positions = (returns - lowest) / (support[1] - lowest).clamp_min(1e-8)
    return project(target_log_probs.exp(), positions)


def resolve_target_entropy(
    action_dim: int, target_sigma: float, target_entropy: float | None
) -> float:
    """`target_entropy`, or else the entropy of a Gaussian with deviation `target_sigma`."""
    if target_entropy is None:
        return action_dim * math.log(max(target_sigma, 1e-6) * math.sqrt(2.0 * math.pi * math.e))
    return float(target_entropy)
