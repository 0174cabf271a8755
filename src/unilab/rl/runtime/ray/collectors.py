"""Ray as a transport for the collector loop. A collector that dies is replaced."""

import logging
import math
import threading
from collections import deque
from collections.abc import Callable
from concurrent import futures
from contextlib import ExitStack, closing
from dataclasses import replace

import click
import numpy as np
import torch

from unilab.rl.contracts.errors import SettingError, UnilabError
from unilab.rl.runtime.collect.collector import Collector, CollectorJob, Delivery, Tensors
from unilab.rl.runtime.collect.report import Report
from unilab.rl.runtime.collect.transport import CollectorError
from unilab.rl.runtime.ray.api import ray
from unilab.rl.runtime.ray.cluster import HeadWatch, ray_session
from unilab.rl.runtime.ray.placement import Placement, reserve
from unilab.rl.runtime.ray.plan import plan_gpus
from unilab.rl.runtime.streams import download

logger = logging.getLogger(__name__)

MAX_DEATHS_IN_A_ROW = 3
CLOSE_GRACE_S = 3.0

# NumPy crosses Ray without a pickle of each tensor's storage.
Arrays = dict[str, np.ndarray]


class CollectorActor:
    def prepare(self, job: CollectorJob) -> str:
        """Do the slow imports, which are not to be taken for a stall, and say where this is."""
        job.prepare_process()
        self.job, self.behaviour = job, job.behaviour(job)
        self.collector: Collector | None = None
        actor_id = str(ray.get_runtime_context().get_actor_id())
        return f"Ray actor {actor_id[:8]} on {ray.util.get_node_ip_address()}"

    def collect(self, inputs: Arrays | None) -> tuple[Arrays, Report]:
        self.collector = self.collector or Collector(self.job, self.behaviour)
        tensors, report = self.collector.collect(None if inputs is None else _tensors(inputs))
        return _arrays(tensors), report

    def close(self) -> None:
        if self.collector is not None:
            self.collector.close()


class RayTransport:
    """A thread hands the actor one request at a time. So a rollout takes the inputs that are
    newest when it begins, and a dead actor is replaced while the learner is busy."""

    def __init__(
        self,
        job: CollectorJob,
        placement: Placement,
        head: HeadWatch,
        on_close: Callable[[int], None],
    ) -> None:
        self._job, self._placement, self._on_close = job, placement, on_close
        self._head = head
        self._inputs: Arrays | None = None
        self._answers: deque[futures.Future[Delivery]] = deque()
        self._thread = futures.ThreadPoolExecutor(1, f"collector-{job.index}")
        self._lock, self._closed = threading.Lock(), False
        self._launch()

    def publish(self, inputs: Tensors) -> None:
        self._inputs = _arrays({name: value.detach().clone() for name, value in inputs.items()})

    def request(self) -> None:
        self._answers.append(self._thread.submit(self._collect))

    def receive(self, timeout: float) -> Delivery | None:
        if self._head.is_lost:
            raise CollectorError(f"the head of the Ray cluster, at {self._head.address}, has gone")
        if self._answers and futures.wait([self._answers[0]], timeout).done:
            return self._answers.popleft().result()
        return None

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
        self._thread.shutdown(wait=False, cancel_futures=True)
        if self._head.is_lost:  # Any call would now wait for it.
            self._on_close(self._job.index)
            return
        try:
            if self.running:
                ray.wait([self.actor.close.remote()], timeout=CLOSE_GRACE_S)
        finally:
            ray.kill(self.actor)
            self._thread.shutdown()
            self._on_close(self._job.index)

    def _launch(self) -> None:
        self.running, self.name = False, f"collector {self._job.index} (a Ray actor, starting)"
        self.actor = self._placement.start(self._job.index, CollectorActor)
        try:
            self._ready = self.actor.prepare.remote(self._job)
        except TypeError as error:
            reason = error.__cause__ or error
            raise SettingError(f"the env factory cannot be sent to a Ray actor: {reason}") from None

    def _collect(self) -> Delivery:
        for deaths in range(1, MAX_DEATHS_IN_A_ROW + 1):
            try:
                return self._ask()
            except ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, UnilabError):
                    raise error.cause from None
                raise CollectorError(f"{self.name} failed:\n{click.unstyle(str(error))}") from None
            except ray.exceptions.RayError as error:
                cause = click.unstyle(str(error)).strip()
                with self._lock:
                    if self._closed or deaths == MAX_DEATHS_IN_A_ROW:
                        break
                    logger.warning("%s died; starting another in its place", self.name)
                    ray.kill(self.actor)  # It may only be out of reach.
                    self._job = self._job.replacement()
                    self._launch()
        raise CollectorError(f"{self.name} died {deaths} times without delivering:\n{cause}")

    def _ask(self) -> Delivery:
        if not self.running:
            self.name = f"collector {self._job.index} ({ray.get(self._ready)})"
            self.running = True
        arrays, report = ray.get(self.actor.collect.remote(self._inputs))
        self._job = replace(self._job, first_step=self._job.first_step + report.steps)
        return Delivery(_tensors(arrays), report)


def start_collectors(jobs: list[CollectorJob], address: str | None) -> list[RayTransport]:
    """One transport per job. Closing the last one gives back what they held of the cluster."""
    held, still_open = ExitStack(), {job.index for job in jobs}

    def closed(index: int) -> None:
        still_open.discard(index)
        if not still_open:
            held.close()

    with ExitStack() as stack:
        stack.enter_context(ray_session(address, num_cpus=len(jobs)))
        head = stack.enter_context(closing(HeadWatch()))
        plan = plan_gpus(0, len(jobs), mode="rollout_only")
        reserved = reserve(plan, gpus_per_bundle=_gpu_share(jobs), is_lost=lambda: head.is_lost)
        placement = stack.enter_context(reserved)
        transports = [
            # An actor sees only the GPU that Ray gives it, whatever its number is here.
            RayTransport(
                replace(job, device=torch.device(job.device).type), placement, head, closed
            )
            for job in jobs
        ]
        held.push(stack.pop_all())
    return transports


def _gpu_share(jobs: list[CollectorJob]) -> float:
    """Collectors with a policy or an env on CUDA share the GPUs. Powers of two add up exactly."""
    if all(torch.device(name).type != "cuda" for name in (jobs[0].device, jobs[0].env_device)):
        return 0
    per_gpu = math.ceil(len(jobs) / max(ray.cluster_resources().get("GPU", 0), 1))
    return 1 / 2 ** math.ceil(math.log2(per_gpu))


def _arrays(tensors: Tensors) -> Arrays:
    return {name: value.float().numpy() for name, value in download(tensors).items()}


def _tensors(arrays: Arrays) -> Tensors:
    """Copies, since what Ray hands over is read-only."""
    return {name: torch.from_numpy(array.copy()) for name, array in arrays.items()}
