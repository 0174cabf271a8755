"""Getting an error out of a main thread that is stuck waiting for something else."""

import itertools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from unilab.rl.contracts.errors import UnilabError

POLL_S = 0.1
# Native code can block for good without ever letting Python handle a signal.
UNWIND_GRACE_S = 30.0

_pending: list[Exception] = []


@contextmanager
def watchdog(find_fault: Callable[[], Exception | None]) -> Iterator[None]:
    """Poll `find_fault` in the background, and raise what it returns inside the block.

    If the block has not ended `UNWIND_GRACE_S` later, print the fault and end the process.
    """
    ended = threading.Event()
    # Python runs signal handlers on the main thread only. SIGURG, because a late one is ignored
    # and because job schedulers have taken SIGUSR1 and SIGUSR2.
    can_interrupt = threading.current_thread() is threading.main_thread() and os.name == "posix"
    previous = signal.signal(signal.SIGURG, _raise_pending) if can_interrupt else None
    thread = threading.Thread(target=_watch, args=(find_fault, ended, can_interrupt), daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        if can_interrupt:
            signal.signal(signal.SIGURG, previous or signal.SIG_DFL)
        thread.join()
        _pending.clear()


def _raise_pending(*_: object) -> None:
    if _pending:
        raise _pending.pop()


def _watch(
    find_fault: Callable[[], Exception | None], ended: threading.Event, can_interrupt: bool
) -> None:
    while (fault := find_fault()) is None:
        if ended.wait(POLL_S):
            return
    if can_interrupt:
        _pending.append(fault)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)
    if not ended.wait(UNWIND_GRACE_S):
        print(f"Error: {fault}", file=sys.stderr, flush=True)
        os._exit(1)


class StallError(UnilabError, RuntimeError):
    """A worker stopped making progress."""

    @classmethod
    def of(cls, worker: str, timeout_s: float) -> "StallError":
        return cls(
            f"{worker} stalled: it gave nothing for {timeout_s:g} s. "
            "If the env is only slow, raise training.stall_timeout_s."
        )


class StallAlarm(ExitStack):
    """Raises `StallError` in a `watch()` block that outlasts `timeout_s`. Close it after use."""

    def __init__(self, worker: str, timeout_s: float) -> None:
        super().__init__()
        self._worker, self._timeout_s = worker, timeout_s
        self._polls: Iterator[int] | None = None
        self.enter_context(watchdog(self._find_stall))

    @contextmanager
    def watch(self) -> Iterator[None]:
        # Counted in polls, so that time spent suspended (Ctrl-Z) is not taken for a stall.
        self._polls = itertools.count()
        try:
            yield
        finally:
            self._polls = None

    def _find_stall(self) -> StallError | None:
        late = (polls := self._polls) is not None and next(polls) * POLL_S > self._timeout_s
        return StallError.of(self._worker, self._timeout_s) if late else None
