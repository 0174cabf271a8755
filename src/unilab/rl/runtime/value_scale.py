"""A critic that learns at one pace whatever the size of the returns, as in PopArt.

For one update, its last layer and its targets are divided by the spread of the returns. Outside
that, values are in the env's units, so bootstrapping and checkpoints need know nothing of it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from unilab.rl.contracts.errors import SettingError

_SMALLEST_SCALE = 1e-8


def head_to_normalize(critic: Any, wanted: bool | None, has_own_update: bool) -> nn.Linear | None:
    """The critic's last layer, if the setting asks for it. None asks wherever it is safe.

    A project's own update might mix the scaled values with rewards, which are not scaled.
    """
    last = [None, *getattr(critic, "mlp", nn.Module()).children()][-1]
    head = last if type(last) is nn.Linear else None
    if wanted and head is None:
        raise SettingError(
            "algo.algorithm.normalize_value needs a critic whose `mlp` ends in a linear layer"
        )
    return head if wanted or (wanted is None and not has_own_update) else None


def start_at_zero(critic: Any, head: nn.Linear | None) -> None:
    """A new critic's random values would drown small rewards. A user's class may be pretrained."""
    model = getattr(critic, "_orig_mod", critic)
    if head is not None and type(model).__module__.startswith(("rsl_rl.", "unilab.rl.")):
        for weight in head.parameters():
            nn.init.zeros_(weight)


@contextmanager
def normalized_values(
    head: nn.Linear, returns: Tensor, values: Tensor, has_ranks: bool
) -> Iterator[Tensor]:
    """Yields the scale, by which the caller divides `returns` and `values`."""
    # The error counts too: returns that are all alike may still be far from the values.
    square = returns.var(correction=0) + (returns - values).mean().square()
    if has_ranks:
        torch.distributed.all_reduce(square)
        square /= torch.distributed.get_world_size()
    scale = square.sqrt().nan_to_num(1.0, 1.0).clamp(min=_SMALLEST_SCALE)
    weights = [weight.detach() for weight in head.parameters()]
    for weight in weights:
        weight /= scale
    try:
        yield scale
    finally:
        for weight in weights:
            weight *= scale
