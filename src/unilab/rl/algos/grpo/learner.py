"""One rank's GRPO updates. Needs no Ray: with a process group, it sums gradients over the ranks."""

from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from unilab.rl.algos.grpo.batch import Batch, padded_batches
from unilab.rl.algos.grpo.config import GrpoConfig
from unilab.rl.algos.grpo.loss import clipped_token_losses, group_mean_loss
from unilab.rl.algos.grpo.policy import PolicyError, run_policy
from unilab.rl.algos.grpo.train_data import TrainData
from unilab.rl.runtime.router_replay.routing import select_routes, store_routes


class GrpoLearner:
    def __init__(self, policy: nn.Module, config: GrpoConfig) -> None:
        self.device, self.mode = config.training.device, config.replay_mode
        self.settings = config.actor
        self.policy = policy.to(self.device)
        self.parameters = [p for p in policy.parameters() if p.requires_grad]
        self.optimizer = torch.optim.Adam(self.parameters, lr=config.actor.lr, fused=True)

    def train(self, steps: list[list[TrainData]]) -> list[dict[str, float]]:
        """Make one update per step of `shard_train_data`, and return each one's loss and norm."""
        scored = [self.score(step) for step in steps]
        return [self._update(step) for step in scored]

    @torch.no_grad()
    def score(self, micro_batches: list[TrainData]) -> list[tuple[Batch, Tensor]]:
        """The old-log-prob pass: each batch, with the routes to replay, and its log-probs."""
        self.policy.eval()
        budget, scored = self.settings.max_tokens_per_gpu, []
        for data in micro_batches:
            for batch in padded_batches(data, budget, self.device, with_routes=self.mode == "R3"):
                log_probs, taken = self._log_probs(batch)
                recorded = None if taken is None else store_routes(taken).to(self.device)
                routes = select_routes(self.mode, rollout=batch.routes, trainer=recorded)
                scored.append((replace(batch, routes=routes), log_probs))
        return scored

    def backward(self, scored: list[tuple[Batch, Tensor]]) -> float:
        """Leave the whole step's gradient on the policy, and return the whole step's loss."""
        self.policy.train()
        # Zeros, not None: Adam must treat an idle expert alike however the samples were split.
        for parameter in self.parameters:
            parameter.grad = torch.zeros_like(parameter)
        parts = []
        for batch, old_log_probs in scored:
            # Masked before the exponential, so that an overflow on padding cannot reach a gradient.
            log_probs = torch.where(batch.loss_masks, self._log_probs(batch)[0], old_log_probs)
            losses = clipped_token_losses(
                log_probs, old_log_probs, batch.advantages, self.settings.clip_ratio
            )
            loss = group_mean_loss(
                losses, batch.loss_masks, batch.group_mask_sums, self.settings.global_batch_size
            )
            loss.backward()
            parts.append(loss.detach())
        total = torch.stack(parts).sum()
        if dist.is_initialized():
            tensors = [total, *(parameter.grad for parameter in self.parameters)]
            for work in [dist.all_reduce(tensor, async_op=True) for tensor in tensors]:
                work.wait()
        return total.item()

    def get_state_dict(self) -> dict[str, Any]:
        return {"policy": self.policy.state_dict(), "optimizer": self.optimizer.state_dict()}

    def move_to(self, device: str) -> None:
        """Move weights and optimiser state, to lend the GPU to a colocated rollout engine."""
        self.optimizer.zero_grad()
        self.policy.to(device)
        # Loading puts the state on its parameter's device.
        self.optimizer.load_state_dict(self.optimizer.state_dict())

    def _update(self, scored: list[tuple[Batch, Tensor]]) -> dict[str, float]:
        loss = self.backward(scored)
        norm = nn.utils.clip_grad_norm_(self.parameters, self.settings.max_grad_norm)
        if not norm.isfinite():
            raise PolicyError(f"the gradient is not finite (loss {loss}), so it was not applied")
        self.optimizer.step()
        return {"loss": loss, "grad_norm": norm.item()}

    def _log_probs(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        logits, taken = run_policy(self.policy, batch.inputs, batch.routes)
        return logits.log_softmax(dim=-1).gather(-1, batch.targets[..., None])[..., 0], taken
