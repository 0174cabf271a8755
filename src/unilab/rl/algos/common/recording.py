"""What a step must know about being recorded, as a CUDA graph or as a tape on the CPU."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import Tensor

Tensors = dict[str, Tensor]
Step = Callable[[Tensors], Tensors]
Work = Callable[[], object]

_thread = threading.local()


@contextmanager
def interrupted_by(interrupt: Callable[[Work], None] | None) -> Iterator[None]:
    """Hand a recorder the work that steps in this block give to `on_host`."""
    before, _thread.interrupt = getattr(_thread, "interrupt", None), interrupt
    try:
        yield
    finally:
        _thread.interrupt = before


def is_recording() -> bool:
    return getattr(_thread, "interrupt", None) is not None


def on_host(work: Work) -> None:
    """Do `work` that no recording can hold, such as a collective or a branch on a tensor's value.

    A replay calls it again at this point, so it must write its results in place.
    """
    if is_recording():
        _thread.interrupt(work)
    else:
        work()
