"""Fails a run whose env hangs in this very process."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from unilab.rl.contracts.errors import UnilabError
from unilab.rl.runtime.watchdog import POLL_S, watchdog


class StallError(UnilabError, RuntimeError):
    """A worker stopped making progress."""

    @classmethod
    def of(cls, worker: str, timeout_s: float) -> StallError:
        return cls(
            f"{worker} stalled: it gave nothing for {timeout_s:g} s. "
            "If the env is only slow, raise training.stall_timeout_s."
        )


class StallAlarm:
    """Raises `StallError` in a `watch()` block that outlasts `timeout_s`. Close it after use."""

    def __init__(self, worker: str, timeout_s: float) -> None:
        self._worker, self._timeout_s = worker, timeout_s
        self._polls: list[int] | None = None
        self._cleanup = ExitStack()
        self._cleanup.enter_context(watchdog(self._find_stall))

    @contextmanager
    def watch(self) -> Iterator[None]:
        self._polls = [0]
        try:
            yield
        finally:
            self._polls = None

    def close(self) -> None:
        self._cleanup.close()

    def _find_stall(self) -> StallError | None:
        # Counted in polls, so that time spent suspended (Ctrl-Z) is not taken for a stall.
        if (polls := self._polls) is None:
            return None
        polls[0] += 1
        late = (polls[0] - 1) * POLL_S > self._timeout_s
        return StallError.of(self._worker, self._timeout_s) if late else None
