"""APPO's adaptive learning rate."""

from typing import Any

import torch

_LOWEST_RATE, _HIGHEST_RATE = 1e-5, 1e-2


def adapted_rate(rate: Any, kl: Any, desired_kl: float, kl_factor: float, lr_factor: float) -> Any:
    """The next rate. `rate` and `kl` are both numbers, or both tensors, which are never read."""
    pick: Any = torch.where if torch.is_tensor(rate) else lambda test, yes, no: yes if test else no
    too_far = kl > desired_kl * kl_factor
    too_near = (kl > 0) & (kl < desired_kl / kl_factor)
    slower, faster = rate / lr_factor, rate * lr_factor
    slower = pick(slower < _LOWEST_RATE, _LOWEST_RATE, slower)
    faster = pick(faster > _HIGHEST_RATE, _HIGHEST_RATE, faster)
    return pick(too_far, slower, pick(too_near, faster, rate))
