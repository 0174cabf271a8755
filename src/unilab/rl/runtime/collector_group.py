"""One or more collectors that look like one: split inputs, joined rollouts, one stall clock."""

import time
from collections.abc import Callable
from contextlib import ExitStack

import torch

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.collector import CollectorJob, Delivery, Tensors
from unilab.rl.runtime.collector_report import Report
from unilab.rl.runtime.settings import CollectionOptions
from unilab.rl.runtime.stall import StallError
from unilab.rl.runtime.transport import InProcessTransport, Transport
from unilab.rl.runtime.transport_shared import SharedMemoryTransport

POLL_S = 0.2
STARTUP_ALLOWANCE_S = 120.0


class CollectorGroup:
    """Collectors work only on request, which is all the back-pressure there is to manage.

    Every rollout's reports go to `on_reports`. `on_wait` is called while waiting, and may raise.
    """

    def __init__(
        self,
        job: CollectorJob,
        options: CollectionOptions,
        on_reports: Callable[[list[Report]], None],
        on_wait: Callable[[], None],
    ) -> None:
        if options.ray_collectors > job.num_envs:
            raise SettingError(
                f"training.ray.collectors is {options.ray_collectors}, "
                f"but there are only {job.num_envs} envs to share among them"
            )
        self.in_flight = 0
        self.failed = False
        self._jobs = job.split(options.ray_collectors or 1)
        self._timeout_s = options.stall_timeout_s
        self._on_reports, self._on_wait = on_reports, on_wait
        self._arrived: list[tuple[Tensors, Report]] = []
        self._transports = _start(self._jobs, options)

    def publish(self, inputs: Tensors) -> None:
        """Give every collector the same inputs."""
        for transport in self._transports:
            transport.publish(inputs)

    def publish_rows(self, inputs: Tensors) -> None:
        """Give each collector the rows of its own envs."""
        start = 0
        for job, transport in zip(self._jobs, self._transports, strict=True):
            rows, start = slice(start, start + job.num_envs), start + job.num_envs
            transport.publish({name: value[rows] for name, value in inputs.items()})

    def request(self) -> None:
        self.in_flight += 1
        for transport in self._transports:
            transport.request()

    def poll(self) -> Tensors | None:
        """The oldest rollout, if all collectors have their parts. It lasts until the next one."""
        while self.in_flight and len(self._arrived) < len(self._transports):
            delivery = self._receive(self._transports[len(self._arrived)], 0)
            if delivery is None:
                return None
            self._arrived.append(delivery)
        return self._join() if self.in_flight else None

    def wait(self) -> Tensors:
        """The oldest rollout, or `StallError`."""
        for transport in self._transports[len(self._arrived) :]:
            silent = starting = 0.0
            while True:
                self._on_wait()
                began = time.monotonic()
                if (delivery := self._receive(transport, POLL_S)) is not None:
                    break
                # Capped, so that time spent suspended (Ctrl-Z) is not taken for a stall.
                waited = min(time.monotonic() - began, 5 * POLL_S)
                if transport.running:
                    silent += waited
                else:
                    silent, starting = 0.0, starting + waited
                if max(silent, starting - STARTUP_ALLOWANCE_S) > self._timeout_s:
                    self.failed = True
                    raise StallError.of(transport.name, self._timeout_s)
            self._arrived.append(delivery)
        return self._join()

    def _receive(self, transport: Transport, timeout: float) -> Delivery | None:
        try:
            return transport.receive(timeout)
        except BaseException:
            self.failed = True
            raise

    def _join(self) -> Tensors:
        parts = [tensors for tensors, _ in self._arrived]
        self._on_reports([report for _, report in self._arrived])
        self._arrived, self.in_flight = [], self.in_flight - 1
        if len(parts) == 1:
            return parts[0]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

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
