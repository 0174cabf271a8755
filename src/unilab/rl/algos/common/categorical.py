"""The categorical Bellman backup (Bellemare et al., 2017), which both SAC variants use."""

import torch
from torch import Tensor


def bootstrap_mask(dones: Tensor, truncated: Tensor) -> Tensor:
    """1 where the return goes on past this step: the episode did, or only ran out of time."""
    return (1.0 - dones.float()).add_(truncated).clamp_(0.0, 1.0)


def project(probs: Tensor, positions: Tensor) -> Tensor:
    """Move each atom's mass to its new place on the support, shared between the nearest atoms.

    `positions` is (batch, atoms), counted in atoms. `probs` may have leading axes beyond those.
    """
    last = probs.shape[-1] - 1
    positions = positions.clamp(0, last)
    # Clamping again leaves room for an atom above, and keeps a NaN from becoming a wild index.
    below = positions.long().clamp_(0, last - 1)
    upper_mass, index = probs * (positions - below), below.expand_as(probs)
    projected = torch.zeros_like(upper_mass).scatter_add_(-1, index, probs - upper_mass)
    projected[..., 1:].scatter_add_(-1, index, upper_mass)
    return projected
