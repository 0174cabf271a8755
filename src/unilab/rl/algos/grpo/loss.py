"""GRPO's loss: a clipped objective per token, averaged within each group."""

from dataclasses import dataclass

import torch
from torch import Tensor

from unilab.rl.algos.grpo.config import ActorConfig

# The sums over tokens that `TokenLoss.statistics` gives, in its order.
STATISTICS = ("tokens", "clip_fraction", "kl", "rollout_kl")


@dataclass
class TokenLoss:
    """The loss of one batch. Each tensor has an entry for each trained token.

    With no `old` log-probs the update is on-policy, and they are the policy's own. `rollout` is
    NaN where a sample has no log-probs.
    """

    settings: ActorConfig
    advantages: Tensor
    shares: Tensor
    rollout: Tensor
    old: Tensor | None
    reference: Tensor | None

    def __call__(self, log_probs: Tensor, part: slice) -> Tensor:
        old = log_probs.detach() if self.old is None else self.old[part]
        ratio = (log_probs - old).exp()
        advantages = self.advantages[part]
        losses = torch.maximum(-advantages * ratio, -advantages * self._clipped(ratio))
        if cap := self.settings.tis_imp_ratio_cap:
            losses = losses * (old - self.rollout[part]).exp().clamp(max=cap)
        if self.reference is not None:
            # Weighted by the ratio, the estimate also has the gradient of the divergence.
            divergence = ratio * _divergence(log_probs, self.reference[part])
            losses = losses + self.settings.kl_loss_coef * divergence
        return (losses * self.shares[part]).sum()

    def statistics(self, log_probs: Tensor) -> Tensor:
        ratio = (log_probs - (log_probs if self.old is None else self.old)).exp()
        columns = (
            torch.ones_like(log_probs),
            (self.advantages * self._clipped(ratio) < self.advantages * ratio).to(log_probs.dtype),
            _divergence(log_probs, log_probs if self.reference is None else self.reference),
            _divergence(self.rollout, log_probs).nan_to_num(),
        )
        return torch.stack(columns).sum(dim=1)

    def _clipped(self, ratio: Tensor) -> Tensor:
        settings = self.settings
        low, high = settings.clip_ratio_low, settings.clip_ratio_high
        return ratio.clamp(1 - (low or settings.clip_ratio), 1 + (high or settings.clip_ratio))


def _divergence(sampled: Tensor, other: Tensor) -> Tensor:
    """The k3 estimate of KL(sampled, other), from both log-probs of a token of the first."""
    return (other - sampled).expm1() - (other - sampled)


def group_mean_loss(
    token_losses: Tensor, loss_masks: Tensor, group_mask_sums: Tensor, global_batch_size: int
) -> Tensor:
    """These samples' part of a step's loss: the mean, over groups, of each group's token mean.

    Both denominators describe the whole step. The parts of all micro-batches on all ranks
    therefore add up to the same loss, however the samples fell.
    """
    per_sample = torch.where(loss_masks.bool(), token_losses, 0).sum(dim=-1)
    return (per_sample * group_shares(group_mask_sums, global_batch_size)).sum()


def group_shares(group_mask_sums: Tensor, global_batch_size: int) -> Tensor:
    """The weight in a step's loss of one token of each sample."""
    return 1 / (group_mask_sums.clamp(min=1) * global_batch_size)
