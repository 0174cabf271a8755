"""How a learner reaches a collector, and the simplest way: in its own process."""

from typing import Protocol

from unilab.rl.contracts.errors import UnilabError
from unilab.rl.runtime.collect.collector import Collector, CollectorJob, Delivery, Tensors
from unilab.rl.runtime.process.watchdog import StallAlarm
from unilab.rl.runtime.seed import apply_training_seed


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

    Python's and NumPy's generators are seeded as a collector's process seeds them, so an env that
    draws from those has the same episodes. torch's generator is shared with the learner.
    """

    running = True

    def __init__(self, job: CollectorJob, stall_timeout_s: float) -> None:
        self.name = f"collector {job.index} (in the learner's process)"
        self._job = job
        self._alarm = StallAlarm(self.name, stall_timeout_s)
        self._collector: Collector | None = None
        self._inputs: Tensors | None = None

    def publish(self, inputs: Tensors) -> None:
        # No copy: runners publish again after changing these, and before they receive.
        self._inputs = dict(inputs)

    def request(self) -> None:
        pass

    def receive(self, timeout: float) -> Delivery:
        if self._collector is None:
            apply_training_seed(self._job.seed, torch_runtime=False)
            behaviour = self._job.behaviour(self._job)
            with self._alarm.watch():
                self._collector = Collector(self._job, behaviour)
        with self._alarm.watch():
            return self._collector.collect(self._inputs, settle=False)

    def settle(self) -> None:
        """Wait for the checks and reports that a collector on a GPU has put off."""
        if self._collector is not None:
            with self._alarm.watch():
                self._collector.settle()

    def close(self) -> None:
        collector, self._collector = self._collector, None
        try:
            if collector is not None:
                with self._alarm.watch():
                    collector.close()
        finally:
            self._alarm.close()
