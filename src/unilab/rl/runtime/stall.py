"""Fails a run whose env hangs in this very process."""

from __future__ import annotations

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from unilab.rl.contracts.errors import UnilabError

# Ignored by default, and not one that schedulers or test runners use.
_SIGNAL = signal.SIGURG
_EXIT_AFTER_S = 30.0


class StallError(UnilabError, RuntimeError):
    """A worker stopped making progress."""

    @classmethod
    def of(cls, worker: str, timeout_s: float) -> StallError:
        return cls(
            f"{worker} stalled: it gave nothing for {timeout_s:g} s. "
            "If the env is only slow, raise training.stall_timeout_s."
        )


class StallAlarm:
    """Raises `StallError` inside a `watch()` block that outlasts `timeout_s`. Close it after use.

    Where Python cannot raise, in native code or off the main thread, the process exits instead.
    """

    def __init__(self, worker: str, timeout_s: float) -> None:
        self._error = StallError.of(worker, timeout_s)
        self._timeout_s, self._deadline = timeout_s, math.inf
        self._closed = threading.Event()
        self._on_main = threading.current_thread() is threading.main_thread()
        self._previous: Any = signal.signal(_SIGNAL, self._raise) if self._on_main else None
        self._watched = threading.get_ident()
        threading.Thread(target=self._patrol, name="stall alarm", daemon=True).start()

    @contextmanager
    def watch(self) -> Iterator[None]:
        self._deadline = time.monotonic() + self._timeout_s
        try:
            yield
        finally:
            self._deadline = math.inf

    def close(self) -> None:
        if self._on_main and not self._closed.is_set():
            signal.signal(_SIGNAL, self._previous or signal.SIG_DFL)
        self._closed.set()

    def _raise(self, *_: object) -> None:
        if time.monotonic() > self._deadline:
            raise self._error

    def _patrol(self) -> None:
        while not self._closed.wait(min(self._timeout_s / 4, 1.0)):
            late = time.monotonic() - self._deadline
            if late > _EXIT_AFTER_S:
                print(self._error, file=sys.stderr, flush=True)
                os._exit(1)
            if late > 0 and self._on_main:
                signal.pthread_kill(self._watched, _SIGNAL)
