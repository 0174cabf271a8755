"""A critic that learns at one pace whatever the level and size of the returns, as in PopArt.

Before an update, its bias takes up its mean error. During one, its last layer and its targets are
divided by the spread of the returns. Outside that, values are in the env's units, so bootstrapping
and checkpoints need know nothing of it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from unilab.rl.contracts.errors import SettingError

_SMALLEST_SCALE = 1e-8


def head_for(
    setting: str, critic: Any, wanted: bool | None, has_own_update: bool
) -> nn.Linear | None:
    """The critic's last layer, if the setting asks for it. None asks wherever it is safe.

    A project's own update might mix the changed values with rewards, which stay as they are.
    """
    last = [None, *getattr(critic, "mlp", nn.Module()).children()][-1]
    head = last if type(last) is nn.Linear else None
    if setting == "center_value" and head is not None and head.bias is None:
        head = None
    if wanted and head is None:
        layer = "a linear layer with a bias" if setting == "center_value" else "a linear layer"
        raise SettingError(f"algo.algorithm.{setting} needs a critic whose `mlp` ends in {layer}")
    return head if wanted or (wanted is None and not has_own_update) else None


def start_at_zero(critic: Any, head: nn.Linear | None) -> None:
    """A new critic's random values would drown small rewards. A user's class may be pretrained."""
    model = getattr(critic, "_orig_mod", critic)
    if head is not None and type(model).__module__.startswith(("rsl_rl.", "unilab.rl.")):
        for weight in head.parameters():
            nn.init.zeros_(weight)


def centered_values(head: nn.Linear, returns: Tensor, values: Tensor, has_ranks: bool) -> Tensor:
    """Move the critic's bias by its mean error, and return `values` moved likewise.

    Left to gradients, a ReLU network builds that level from the size of its inputs. Where rewards
    are all alike, the policy then learns from that slope alone, and stops exploring.
    """
    if not head.bias.requires_grad:
        return values
    error = _mean_over_ranks((returns - values).mean(), has_ranks).nan_to_num(0.0, 0.0, 0.0)
    head.bias.detach().add_(error)
    return values + error


@contextmanager
def normalized_values(
    head: nn.Linear, returns: Tensor, values: Tensor, has_ranks: bool
) -> Iterator[Tensor]:
    """Yields the scale, by which the caller divides `returns` and `values`."""
    # The error counts too: returns that are all alike may still be far from the values.
    square = returns.var(correction=0) + (returns - values).mean().square()
    scale = _mean_over_ranks(square, has_ranks).sqrt()
    scale = scale.nan_to_num(1.0, 1.0).clamp(min=_SMALLEST_SCALE)
    weights = [weight.detach() for weight in head.parameters()]
    for weight in weights:
        weight /= scale
    try:
        yield scale
    finally:
        for weight in weights:
            weight *= scale


def _mean_over_ranks(value: Tensor, has_ranks: bool) -> Tensor:
    if has_ranks:
        torch.distributed.all_reduce(value)
        value /= torch.distributed.get_world_size()
    return value
