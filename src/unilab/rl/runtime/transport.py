"""How a learner reaches a collector, and the simplest way: in its own process."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Protocol, TypeVar

from unilab.rl.contracts.errors import StallError, UnilabError
from unilab.rl.runtime.collector import Collector, CollectorJob, Delivery, Tensors
from unilab.rl.runtime.watchdog import watchdog

T = TypeVar("T")


class CollectorError(UnilabError, RuntimeError):
    """A collector raised an exception, or its process died."""


class Transport(Protocol):
    """The learner's handle on one collector. It answers requests in order, and only requests."""

    name: str
    running: bool
    """False while its process starts, which does not count as stalling."""

    def publish(self, inputs: Tensors) -> None:
        """Set the inputs of the rollouts that have not begun."""

    def request(self) -> None:
        """Ask for one rollout, without waiting."""

    def receive(self, timeout: float) -> Delivery | None:
        """The oldest answer, if it comes in time. Its tensors last until the next `receive`."""

    def close(self) -> None:
        """End the collector, even a hung one. Safe to call again."""


class InProcessTransport:
    """Collects when the learner asks for the answer, so a seeded run repeats exactly.

    The env and the policy draw from the learner's random generators.
    """

    running = True

    def __init__(self, job: CollectorJob, stall_timeout_s: float) -> None:
        self.name = f"collector {job.index} (in the learner's process)"
        self._job, self._timeout_s = job, stall_timeout_s
        self._collector: Collector | None = None
        self._inputs: Tensors | None = None
        self._busy_since = math.inf
        self._cleanup = ExitStack()
        self._cleanup.enter_context(watchdog(self._find_stall))

    def publish(self, inputs: Tensors) -> None:
        # No copy: runners publish again after changing these, and before they receive.
        self._inputs = dict(inputs)

    def request(self) -> None:
        pass

    def receive(self, timeout: float) -> Delivery:
        if self._collector is None:
            behaviour = self._job.behaviour(self._job)
            self._collector = self._watched(Collector, self._job, behaviour)
            self._cleanup.callback(self._watched, self._collector.close)
        return self._watched(self._collector.collect, self._inputs)

    def close(self) -> None:
        self._cleanup.close()

    def _watched(self, work: Callable[..., T], *args: object) -> T:
        self._busy_since = time.monotonic()
        try:
            return work(*args)
        finally:
            self._busy_since = math.inf

    def _find_stall(self) -> StallError | None:
        late = time.monotonic() - self._busy_since > self._timeout_s
        return stalled(self, self._timeout_s) if late else None


def stalled(transport: Transport, timeout_s: float) -> StallError:
    return StallError(
        f"{transport.name} stalled: it gave nothing for {timeout_s:g} s. "
        "If the env is only slow, raise training.stall_timeout_s."
    )
