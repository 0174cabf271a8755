"""Draw one token for each row of logits."""

import torch
from torch import Tensor

from unilab.rl.algos.grpo.model import at_least_float32

# Rows whose probabilities stay in a CPU's cache from one pass over them to the next.
_CACHED_VALUES = 2**18


def draw_tokens(logits: Tensor, temperature: float, top_p: float) -> tuple[Tensor, Tensor]:
    """Tokens, and their log-probs at `temperature` before top-p. Temperature 0 takes the best.

    A token is in the nucleus if the likelier ones add up to less than `top_p`. Logits that are
    not finite give a log-prob that is not finite, so that nothing here has to wait for a GPU.
    """
    rows = max(_CACHED_VALUES // logits.shape[1], 1) if logits.is_cpu else len(logits)
    parts = [_draw(part, temperature, top_p) for part in logits.split(rows)]
    tokens, probs = (torch.cat(column)[:, 0] for column in zip(*parts, strict=True))
    return tokens, probs.log()


def _draw(logits: Tensor, temperature: float, top_p: float) -> tuple[Tensor, Tensor]:
    logits = at_least_float32(logits)
    probs = (logits if temperature in (0, 1) else logits / temperature).softmax(dim=-1)
    if temperature == 0:
        tokens = probs.argmax(dim=-1, keepdim=True)
    else:
        tokens = (_by_inversion if probs.is_cpu else _by_race)(probs, top_p)
    return tokens, probs.gather(1, tokens)


def _by_inversion(probs: Tensor, top_p: float) -> Tensor:
    """One random number a row, and no sort: a token outside the nucleus is drawn again."""
    totals = probs.cumsum(dim=-1)

    def draw() -> Tensor:
        points = (1 - torch.rand(len(probs), 1)) * totals[:, -1:]
        return torch.searchsorted(totals, points).clamp(max=probs.shape[1] - 1)

    tokens = draw()
    while top_p < 1:
        outside = (probs * (probs > probs.gather(1, tokens))).sum(-1, keepdim=True) >= top_p
        if not outside.any():
            break
        tokens = torch.where(outside, draw(), tokens)
    return tokens


def _by_race(probs: Tensor, top_p: float) -> Tensor:
    """The first of exponential clocks to ring, each at the rate of its token's probability."""
    if top_p < 1:
        ranked = probs.sort(dim=-1, descending=True).values
        outside = ranked.cumsum(dim=-1) - ranked >= top_p
        least = ranked.masked_fill(outside, 1).amin(dim=-1, keepdim=True)
        probs = probs * (probs >= least)
    return (probs / torch.empty_like(probs).exponential_()).argmax(dim=-1, keepdim=True)
