"""Log-probs from hidden states, a few rows of logits at a time.

Logits are the largest tensor of a pass. A token's loss depends on its own log-prob alone, so each
chunk's gradient is taken at once, and no logits are kept or computed twice.
"""

from dataclasses import dataclass, replace
from typing import Any, cast

import torch
from torch import Tensor

from unilab.rl.algos.grpo.language.products import linear
from unilab.rl.algos.grpo.model import Objective, at_least_float32

# With fewer, going over the weights would take longer than multiplying by them.
_ROWS_PER_CHUNK = {"cpu": 384, "cuda": 1024}


@dataclass(frozen=True)
class Head:
    """`cap * tanh(scale * linear(hidden) / cap)`, where most models have neither scale nor cap."""

    weight: Tensor
    bias: Tensor | None
    scale: float
    cap: float | None

    def logits(self, hidden: Tensor) -> Tensor:
        logits = linear(hidden, self.weight, self.bias)
        if self.scale != 1:
            logits = logits * self.scale
        return (logits / self.cap).tanh() * self.cap if self.cap else logits

    def score(
        self, hidden: Tensor, targets: Tensor, temperature: float, objective: Objective | None
    ) -> tuple[Tensor, Tensor | None]:
        """The targets' log-probs, and the objective's sum over them, which has the gradient."""
        trained = [p for p in (self.weight, self.bias) if p is not None and p.requires_grad]
        # Leaves of our own, so that no hook of a parameter sees the gradient of a mere chunk.
        leaves: dict[Any, Tensor] = {p: p.detach().requires_grad_() for p in trained}
        own = replace(
            self, weight=leaves.get(self.weight, self.weight), bias=leaves.get(self.bias, self.bias)
        )
        size = _ROWS_PER_CHUNK[hidden.device.type]
        chunks = [chunk.requires_grad_() for chunk in map(Tensor.detach, hidden.split(size))]
        parts = [slice(at * size, (at + 1) * size) for at in range(len(chunks))]
        results = [
            own._score_chunk(chunk, targets[part, None], temperature, objective, part)
            for chunk, part in zip(chunks, parts, strict=True)
        ]
        log_probs, losses = (torch.cat(column) for column in zip(*results, strict=True))
        if objective is None:
            return log_probs, None
        by_hidden = torch.cat(cast(list[Tensor], [chunk.grad for chunk in chunks]))
        gradients = [by_hidden, *(leaf.grad for leaf in leaves.values())]
        return log_probs, _WithGradients.apply(losses.sum(), gradients, hidden, *trained)

    def _score_chunk(
        self,
        hidden: Tensor,
        targets: Tensor,
        temperature: float,
        objective: Objective | None,
        part: slice,
    ) -> tuple[Tensor, Tensor]:
        logits = self.logits(hidden)
        # In place, which no backward function minds: none of them needs the logits.
        values = at_least_float32(logits.detach())
        if temperature != 1:
            values /= temperature
        torch.log_softmax(values, dim=-1, out=values)
        log_probs = values.gather(1, targets)[:, 0]
        if objective is None:
            return log_probs, log_probs[:0]
        loss = objective(log_probs.requires_grad_(), part)
        slope = torch.autograd.grad(loss, log_probs)[0][:, None] / temperature
        # A log-prob's derivative by the logits: one at its token, less the probabilities.
        logits.backward(values.exp_().mul_(-slope).scatter_add_(1, targets, slope).to(logits.dtype))
        return log_probs.detach(), loss.detach()[None]


class _WithGradients(torch.autograd.Function):
    """Joins a value to the graph, given its gradient by each of its sources."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: list[Tensor], *_: Any) -> Tensor:
        ctx.gradients = gradients
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        return None, None, *(one.mul_(upstream[0]) for one in gradients)
