"""One rank's GRPO updates. Needs no Ray: with a process group, it sums gradients over the ranks."""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from unilab.rl.algos.grpo.batch import Batch, Episode, episodes_of, joined
from unilab.rl.algos.grpo.config import GrpoConfig
from unilab.rl.algos.grpo.loss import STATISTICS, TokenLoss, group_shares
from unilab.rl.algos.grpo.model import Model, as_model
from unilab.rl.algos.grpo.policy import PolicyError
from unilab.rl.algos.grpo.train_data import TrainData, concatenate, take
from unilab.rl.algos.grpo.weights import Weights, set_precision
from unilab.rl.contracts.sample import SampleError
from unilab.rl.runtime.router_replay.routing import select_routes, store_routes

Scored = list[tuple[Batch, TokenLoss]]


class GrpoLearner:
    def __init__(self, policy: nn.Module, config: GrpoConfig) -> None:
        self.device, self.mode = config.training.device, config.replay_mode
        self.settings, self.temperature = config.actor, config.rollout.temperature
        self.policy = policy
        self.model = as_model(policy if config.actor.fsdp else policy.to(self.device))
        self.model.prepare(
            replay=self.mode != "disabled", checkpointing=config.actor.gradient_checkpointing
        )
        self.reference: Model | None = None
        if config.actor.kl_loss_coef:
            self.reference = copy.deepcopy(self.model).requires_grad_(False)
            set_precision(self.reference, config.actor.dtype)
        if config.actor.fsdp:
            from unilab.rl.algos.grpo.sharding import ShardedWeights  # Slow to import.

            self.weights: Weights = ShardedWeights(self.model, config.actor, self.device)
            if self.reference is not None:
                self.weights.shard(self.reference)
        else:
            self.weights = Weights(self.model, config.actor, self.device)
        self.optimizer = self.weights.optimizer
        self.statistics: dict[str, float] = {}

    def train(self, steps: list[list[TrainData]]) -> list[dict[str, float]]:
        """Make one update per step of `shard_train_data`, and return each one's metrics."""
        scored = [self.score(step, on_policy=not at) for at, step in enumerate(steps)]
        return [self._update(step) for step in scored]

    @torch.no_grad()
    def score(self, micro_batches: list[TrainData], *, on_policy: bool = False) -> Scored:
        """Each batch of a step, with the routes to replay, and its loss function.

        `on_policy` promises that the weights stay as they are until `backward`, whose own pass
        then gives the old log-probs, and the routes of R2.
        """
        data = concatenate(micro_batches)
        data["shares"] = self._shares(data)
        data = self._worth_training(data)
        episodes = episodes_of(data, with_routes=self.mode == "R3")
        batches = list(self.model.batches(episodes, self.settings.max_tokens_per_gpu, self.device))
        scored = [(batch, self._loss_of(batch, data, episodes)) for batch in batches]
        scored += [
            self._idle_pass() for _ in range(self.weights.passes_for(len(scored)) - len(scored))
        ]
        for batch, loss in scored:
            if self.reference is not None:
                loss.reference = self.reference(replace(batch, routes=None), self.temperature)[0]
            if not on_policy:
                loss.old, taken, _ = self.model(batch, self.temperature)
                if self.mode == "R2":
                    batch.routes = store_routes(self._trainers_routes(taken)).to(self.device)
        return scored

    def backward(self, scored: Scored) -> float:
        """Leave the whole step's gradient on the masters, and return the whole step's loss."""
        self.optimizer.zero_grad()
        sums = torch.zeros(1 + len(STATISTICS), device=self.device)
        for batch, loss_of in scored:
            log_probs, taken, loss = self.model(batch, self.temperature, loss_of)
            if self.mode == "R2":
                self._trainers_routes(taken)
            self.weights.backward(loss)
            sums += torch.cat([loss.detach()[None], loss_of.statistics(log_probs)])
        self.weights.sum_gradients()
        total, tokens, *others = self._over_ranks(sums).tolist()
        self.statistics = {
            name: value / max(tokens, 1) for name, value in zip(STATISTICS[1:], others, strict=True)
        }
        if self.reference is None:
            del self.statistics["kl"]
        return total

    def get_state_dict(self) -> dict[str, Any]:
        """On the CPU, with the weights at their full precision."""
        state = {
            "policy": self.weights.state_of(self.policy),
            "optimizer": self.weights.optimizer_state(),
        }
        if self.reference is not None:
            state["reference"] = self.weights.state_of(self._reference_policy)
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.weights.check_fit(state)
        self.weights.load_into(self.policy, state["policy"])
        self.weights.load_optimizer(state["optimizer"])
        if self.reference is not None and "reference" in state:
            self.weights.load_into(self._reference_policy, state["reference"])

    def move_to(self, device: str) -> None:
        """Move weights and optimiser state, to lend the GPU to a colocated rollout engine."""
        self.weights.move_to(device)
        if self.reference is not None:
            self.reference.to(device)

    @property
    def _reference_policy(self) -> nn.Module:
        assert self.reference is not None
        return self.reference.get_submodule("policy")

    def _update(self, scored: Scored) -> dict[str, float]:
        loss = self.backward(scored)
        norm = self.weights.clip_gradients()
        if not math.isfinite(norm):
            raise PolicyError(f"the gradient is not finite (loss {loss}), so it was not applied")
        self.weights.step()
        self.optimizer.zero_grad()  # Generation can use the memory.
        return {"loss": loss, "grad_norm": norm, **self.statistics}

    def _shares(self, data: TrainData) -> list[float]:
        if self.settings.loss_agg_mode == "token-mean":
            own = torch.tensor(sum(map(sum, data["loss_masks"])), device=self.device)
            return [1 / max(int(self._over_ranks(own)), 1)] * len(data["tokens"])
        mask_sums = torch.tensor(data["group_mask_sums"], dtype=torch.float64)
        return group_shares(mask_sums, self.settings.global_batch_size).tolist()

    def _worth_training(self, data: TrainData) -> TrainData:
        """The samples that add to the loss. The others would cost a pass, and change nothing."""
        pairs = enumerate(zip(data["loss_masks"], data["rewards"], strict=True))
        penalised = self.reference is not None
        return take(data, [at for at, (mask, gain) in pairs if any(mask) and (gain or penalised)])

    def _loss_of(self, batch: Batch, data: TrainData, episodes: list[Episode]) -> TokenLoss:
        own = take(data, batch.episodes)
        counts = [len(episodes[at].trained) for at in batch.episodes]
        advantages, shares = (
            joined([np.repeat(np.array(own[name], dtype=np.float32), counts)], self.device)
            for name in ("rewards", "shares")
        )
        recorded = own.get("rollout_log_probs", [None] * len(counts))
        rollout = list(map(self._rollout_log_probs, recorded, own["loss_masks"], own["group_ids"]))
        return TokenLoss(
            self.settings, advantages, shares, joined(rollout, self.device), None, None
        )

    def _rollout_log_probs(self, recorded: Any, mask: list[int], group_id: int) -> np.ndarray:
        if recorded is not None and len(recorded) == len(mask):
            return np.asarray(recorded, dtype=np.float32)[np.flatnonzero(mask)]
        if self.settings.tis_imp_ratio_cap:
            raise SampleError(
                f"actor.tis_imp_ratio_cap needs rollout_log_probs for all {len(mask)} response "
                f"tokens of a sample of group {group_id}; masked tokens may have any number"
            )
        return np.full(sum(mask), np.nan, dtype=np.float32)

    def _idle_pass(self) -> tuple[Batch, TokenLoss]:
        """No targets, and so no loss: it keeps a rank in step with those that have more to do."""
        (batch,) = self.model.batches([Episode([0, 0], np.arange(0), None)], 2, self.device)
        nothing = torch.zeros(0, device=self.device)
        return batch, TokenLoss(self.settings, nothing, nothing, nothing, None, None)

    def _trainers_routes(self, taken: Tensor | None) -> Tensor | None:
        return select_routes("R2", rollout=None, trainer=taken)

    def _over_ranks(self, values: Tensor) -> Tensor:
        if dist.is_initialized():
            dist.all_reduce(values)
        return values
