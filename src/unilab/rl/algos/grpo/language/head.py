"""Log-probs from hidden states, a few rows of logits at a time.

Logits are the largest tensor of a pass. A token's loss depends on its own log-prob alone, so each
chunk's gradient is taken at once, and no logits are kept or computed twice.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from unilab.rl.algos.grpo.model import Objective, at_least_float32

_LOGITS_PER_CHUNK = {"cpu": 2**23, "cuda": 2**25}
# With fewer, reading the weights would take longer than multiplying by them.
_FEWEST_ROWS = 128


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
            logits *= self.scale
        return logits.div_(self.cap).tanh_().mul_(self.cap) if self.cap else logits

    def score(
        self, hidden: Tensor, targets: Tensor, temperature: float, objective: Objective | None
    ) -> tuple[Tensor, Tensor | None]:
        """The targets' log-probs, and the objective's sum over them, which has the gradient."""
        sources = hidden, self.weight, self.bias
        wanted = [bool(objective) and x is not None and x.requires_grad for x in sources]
        gradients = [
            torch.zeros_like(x) if x is not None and is_wanted else None
            for x, is_wanted in zip(sources, wanted, strict=True)
        ]
        log_probs = at_least_float32(hidden.new_empty(len(hidden)))
        loss = log_probs.new_zeros(())
        rows = max(_LOGITS_PER_CHUNK[hidden.device.type] // len(self.weight), _FEWEST_ROWS)
        with torch.no_grad():
            for start in range(0, len(hidden), rows):
                part = slice(start, start + rows)
                picks, logits = targets[part, None], self.logits(hidden[part])
                cap_slope = 1 - (logits / self.cap).square() if self.cap and objective else None
                logits = at_least_float32(logits)
                if temperature != 1:
                    logits /= temperature
                logits = torch.log_softmax(logits, dim=-1, out=logits)
                log_probs[part] = logits.gather(1, picks)[:, 0]
                if objective is None:
                    continue
                own = log_probs[part].clone().requires_grad_()
                with torch.enable_grad():
                    value = objective(own, part)
                    slope = torch.autograd.grad(value, own)[0][:, None] * (self.scale / temperature)
                loss += value
                # A log-prob's derivative by the logits: one at its token, less the probabilities.
                by_logits = logits.exp_().mul_(-slope).scatter_add_(1, picks, slope)
                if cap_slope is not None:
                    by_logits *= cap_slope
                self._add_gradients(gradients, by_logits.to(hidden.dtype), hidden, part)
        return log_probs, _WithGradients.apply(loss, gradients, *sources) if objective else None

    def _add_gradients(
        self, gradients: list[Tensor | None], by_logits: Tensor, hidden: Tensor, part: slice
    ) -> None:
        by_hidden, by_weight, by_bias = gradients
        if by_hidden is not None:
            by_hidden[part] = by_logits @ self.weight
        if by_weight is not None:
            by_weight.addmm_(by_logits.T, hidden[part])
        if by_bias is not None:
            by_bias += by_logits.sum(dim=0)


class _WithGradients(torch.autograd.Function):
    """Joins a value to the graph, given its gradient by each of its sources."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: list[Tensor | None], *_: Any) -> Tensor:
        ctx.gradients = gradients
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        return None, None, *(None if one is None else one.mul_(upstream[0]) for one in gradients)
