"""What GRPO asks of a policy, and the one way that it calls one."""

from typing import Protocol

import torch
from torch import Tensor

from unilab.rl.contracts.errors import UnilabError
from unilab.rl.runtime.router_replay.config import RouterReplayError
from unilab.rl.runtime.router_replay.routing import UNRECORDED


class PolicyError(UnilabError, RuntimeError):
    """A policy that breaks the protocol, or whose numbers are no longer finite."""


class Policy(Protocol):
    """A causal `torch.nn.Module`: what it gives at a position ignores later tokens and padding."""

    def __call__(self, tokens: Tensor, routes: Tensor | None, /) -> tuple[Tensor, Tensor | None]:
        """From `[batch, time]` tokens to `[batch, time, vocabulary]` logits and the routes taken.

        Routes are `[batch, time, layers, top_k]`, or None for a dense model. When `routes` is
        given, each layer passes its slice to `route_tokens`.
        """


def run_policy(
    policy: Policy, tokens: Tensor, routes: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """Call the policy, and make sure that it took the routes it was given."""
    output = policy(tokens, routes)
    if not (
        isinstance(output, tuple) and len(output) == 2 and output[0].shape[:-1] == tokens.shape
    ):
        raise PolicyError(
            "a policy must return (logits, routes), with logits of shape "
            "[batch, time, vocabulary]; a dense model returns None for routes"
        )
    logits, taken = output
    if routes is not None and not _follows(taken, routes):
        raise RouterReplayError(
            f"the policy did not follow the {tuple(routes.shape)} routes that it was given: pass "
            "each layer's slice to route_tokens, and return the experts that come back"
        )
    return logits, taken


def _follows(taken: Tensor | None, routes: Tensor) -> bool:
    if taken is None or taken.shape != routes.shape:
        return False
    return bool(((taken == routes) | (routes == UNRECORDED)).all())


def pad_tokens(sequences: list[list[int]], width: int, device: torch.device | str) -> Tensor:
    """Pad on the right, where a causal policy cannot see it."""
    return torch.tensor([[*row, *[0] * (width - len(row))] for row in sequences], device=device)
