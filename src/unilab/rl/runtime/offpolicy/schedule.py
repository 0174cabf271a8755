"""The order of an off-policy iteration's updates."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor


class Update(NamedTuple):
    """A step of the `critic`, the `actor` or the `target`, on one of the minibatches."""

    role: str
    minibatch: int


@functools.cache
def plan_updates(
    updates_per_step: int, policy_frequency: int, target_frequency: int, policy_before_critic: bool
) -> tuple[Update, ...]:
    """The critic trains on every minibatch. The others follow on numbers 0, n, 2n and so on."""
    order = ("actor", "critic", "target") if policy_before_critic else ("critic", "actor", "target")
    frequencies = {"critic": 1, "actor": policy_frequency, "target": target_frequency}
    return tuple(
        Update(role, index)
        for index in range(updates_per_step)
        for role in order
        if index % frequencies[role] == 0
    )


def minibatches(batch: Mapping[str, Tensor], plan: Sequence[Update]) -> list[dict[str, Tensor]]:
    """`batch` cut into as many equal slices as `plan` trains on."""
    count = plan[-1].minibatch + 1
    rows = len(next(iter(batch.values()))) // count
    return [
        {name: column[index * rows : (index + 1) * rows] for name, column in batch.items()}
        for index in range(count)
    ]
