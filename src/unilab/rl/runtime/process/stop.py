"""Turns Ctrl-C, SIGTERM and SIGHUP into a request, so that a run can save before it ends."""

from __future__ import annotations

import signal
import threading
from typing import Any, NoReturn

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class StopSignals:
    """Inside this context the first signal only sets `requested`, and Ctrl-C after it interrupts.

    SIGTERM may come twice, from a scheduler and from a launcher, so it never interrupts.
    A SIGHUP that is being ignored, as under `nohup`, stays so.
    Python delivers signals to the main thread alone; on any other, this does nothing.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self._previous: dict[int, Any] = {}

    @property
    def requested(self) -> bool:
        return self.received is not None

    def __enter__(self) -> StopSignals:
        if threading.current_thread() is threading.main_thread():
            under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
            wanted = [n for n in STOP_SIGNALS if not (n == signal.SIGHUP and under_nohup)]
            self._previous = {number: signal.signal(number, self._note) for number in wanted}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _frame: object) -> None:
        if self.received is None:
            self.received = number
        elif number == signal.SIGINT:
            raise KeyboardInterrupt

    def reraise(self) -> NoReturn:
        """End as the signal would have, so that no caller takes the run for complete."""
        if self.received == signal.SIGINT:
            raise KeyboardInterrupt
        raise SystemExit(128 + (self.received or signal.SIGTERM))
