"""GRPO's loss: a clipped objective per token, averaged within each group."""

import torch
from torch import Tensor


def clipped_token_losses(
    log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip_ratio: float
) -> Tensor:
    """PPO's pessimistic loss for `[samples, tokens]` log-probs and `[samples]` advantages."""
    ratio = (log_probs - old_log_probs).exp()
    clipped = ratio.clamp(1 - clip_ratio, 1 + clip_ratio)
    return torch.maximum(-advantages[:, None] * ratio, -advantages[:, None] * clipped)


def group_mean_loss(
    token_losses: Tensor, loss_masks: Tensor, group_mask_sums: Tensor, global_batch_size: int
) -> Tensor:
    """These samples' part of a step's loss: the mean, over groups, of each group's token mean.

    Both denominators describe the whole step. The parts of all micro-batches on all ranks
    therefore add up to the same loss, however the samples fell.
    """
    per_sample = torch.where(loss_masks.bool(), token_losses, 0).sum(dim=-1)
    return (per_sample / group_mask_sums.clamp(min=1)).sum() / global_batch_size
