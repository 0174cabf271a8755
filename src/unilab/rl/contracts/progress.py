"""What a runner tells its `after_iteration` hook."""

from collections.abc import Callable
from typing import Any, NamedTuple


class IterationEnd(NamedTuple):
    """The counts include those before a resume. Only `checkpoint()` waits for a GPU."""

    iteration: int
    env_steps: int
    mean_return: float | None
    is_last: bool
    checkpoint: Callable[[], dict[str, Any]]


# Returns whether to end the run here, as a completed one. With ranks, all need a hook, or none.
IterationHook = Callable[[IterationEnd], bool]
