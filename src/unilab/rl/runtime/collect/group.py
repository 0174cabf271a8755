"""One or more collectors that look like one: split inputs, joined rollouts, one stall clock."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.collect.collector import CollectorJob, Delivery, Tensors
from unilab.rl.runtime.collect.report import CollectorStatistics
from unilab.rl.runtime.collect.shared_memory import SharedMemoryTransport
from unilab.rl.runtime.collect.transport import InProcessTransport, Transport
from unilab.rl.runtime.process.watchdog import StallError
from unilab.rl.runtime.settings import CollectionOptions

POLL_S = 0.2
STARTUP_ALLOWANCE_S = 120.0


class StopRequested(Exception):
    """Leaves a wait for collectors."""


class CollectorGroup:
    """Collectors work only on request, which is all the back-pressure there is to manage."""

    def __init__(
        self,
        job: CollectorJob,
        options: CollectionOptions,
        statistics: CollectorStatistics,
        should_stop: Callable[[], bool],
    ) -> None:
        if options.ray_collectors > job.num_envs:
            raise SettingError(
                f"training.ray.collectors is {options.ray_collectors}, "
                f"but there are only {job.num_envs} envs to share among them"
            )
        self.in_flight, self.failed = 0, False
        self._statistics, self._should_stop = statistics, should_stop
        self._timeout_s = options.stall_timeout_s
        self._arrived: list[Delivery] = []
        jobs = job.split(options.ray_collectors or 1)
        self._sizes = [part.num_envs for part in jobs]
        self._transports = _start(jobs, options)

    def publish(self, inputs: Tensors) -> None:
        """Give every collector the same inputs."""
        for transport in self._transports:
            transport.publish(inputs)

    def publish_actions(self, actions: torch.Tensor) -> None:
        """Give each collector the rows of its own envs."""
        for transport, rows in zip(self._transports, actions.split(self._sizes), strict=True):
            transport.publish({"actions": rows})

    def request(self) -> None:
        self.in_flight += 1
        for transport in self._transports:
            transport.request()

    def take(self, *, wait: bool = True) -> Tensors:
        """The oldest rollout, which lasts until the next. Without `wait`, empty if not ready."""
        for transport in self._transports[len(self._arrived) :]:
            with self._noting_failure():
                delivery = self._wait_for(transport) if wait else transport.receive(0)
            if delivery is None:
                return {}
            self._arrived.append(delivery)
        parts, reports = zip(*self._arrived, strict=True)
        self._arrived, self.in_flight = [], self.in_flight - 1
        self._statistics.add(reports, sum(self._sizes))
        if len(parts) == 1:
            return parts[0]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def settle(self) -> None:
        """Bring the statistics up to date, and raise any fault in the rollouts taken so far."""
        for transport in self._transports:
            if isinstance(transport, InProcessTransport):
                with self._noting_failure():
                    transport.settle()
        self._statistics.read_reports()

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.failed = True
            raise

    def _wait_for(self, transport: Transport) -> Delivery:
        silent = starting = 0.0
        while not self._should_stop():
            began = time.monotonic()
            if (delivery := transport.receive(POLL_S)) is not None:
                return delivery
            # Capped, so that time spent suspended (Ctrl-Z) is not taken for a stall.
            waited = min(time.monotonic() - began, 5 * POLL_S)
            if transport.running:
                silent += waited
            else:
                silent, starting = 0.0, starting + waited
            if max(silent, starting - STARTUP_ALLOWANCE_S) > self._timeout_s:
                raise StallError.of(transport.name, self._timeout_s)
        raise StopRequested

    def close(self) -> None:
        with ExitStack() as stack:
            for transport in self._transports:
                stack.callback(transport.close)


def _start(jobs: list[CollectorJob], options: CollectionOptions) -> list[Transport]:
    if options.ray_collectors:
        from unilab.rl.runtime.ray.collectors import start_collectors

        return list(start_collectors(jobs, options.ray_address))
    if options.transport == "in_process":
        return [InProcessTransport(job, options.stall_timeout_s) for job in jobs]
    return [SharedMemoryTransport(job) for job in jobs]
