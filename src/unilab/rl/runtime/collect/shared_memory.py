"""A collector in a spawned process. Tensors go through shared memory, and messages down a pipe."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import traceback
from collections.abc import Mapping
from contextlib import closing, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import psutil
import torch

from unilab.rl.contracts.errors import SettingError, UnilabError
from unilab.rl.runtime.collect.collector import Collector, CollectorJob, Delivery, Tensors
from unilab.rl.runtime.collect.transport import CollectorError
from unilab.rl.runtime.ipc.parent_watchdog import install_parent_watchdog
from unilab.rl.runtime.ipc.tensor_rollout_ring_buffer import TensorRolloutRingBuffer
from unilab.rl.runtime.ipc.weight_sync import SharedWeightSync
from unilab.rl.runtime.offpolicy.thread_budget import torch_thread_env
from unilab.rl.runtime.process.stop import STOP_SIGNALS

EXIT_GRACE_S = 5.0


class SharedMemoryTransport:
    """Uses no semaphore or queue: those are files in /dev/shm, which a killed run would leave."""

    def __init__(self, job: CollectorJob) -> None:
        self.running = False
        self._ring = _open_ring(job)
        self._inputs: SharedWeightSync | None = None
        self._borrowed = False
        spawn = multiprocessing.get_context("spawn")
        self._pipe, theirs = spawn.Pipe()
        # Not a daemon, so that an env may start processes of its own.
        self._process = spawn.Process(
            target=_work, args=(job, self._ring.name, theirs, os.getpid()), name="collector"
        )
        with theirs, torch_thread_env(job.threads, role="collector"):
            self._start()
        self.name = f"collector {job.index} (process {self._process.pid})"

    def _start(self) -> None:
        # The child inherits the mask, so a Ctrl-C cannot hit it in the middle of its imports.
        resource_tracker.ensure_running()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self._process.start()
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise SettingError(
                f"the collector's process cannot be given its env factory and config: {error}. "
                "Use a top-level function, or training.transport=in_process."
            ) from error
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def publish(self, inputs: Tensors) -> None:
        if self._inputs is None:
            self._inputs = SharedWeightSync.from_state_dict(inputs)
            self._send((self._inputs.param_shapes, self._inputs.name))
        else:
            self._inputs.write_weights(inputs)

    def request(self) -> None:
        self._send(None)

    def _send(self, message: Any) -> None:
        with suppress(ConnectionError):  # The next `receive` says why it has gone.
            self._pipe.send(message)

    def receive(self, timeout: float) -> Delivery | None:
        if self._borrowed:
            self._ring.advance_read()
            self._borrowed = False
        # A child of the env's may keep the pipe open after the collector's death.
        alive = self._process.is_alive()
        if not self._pipe.poll(timeout if alive else 0):
            return None if alive else self._report_death()
        try:
            message = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._report_death()
        if message is None:
            self.running = True
            return self.receive(0)
        if isinstance(message, UnilabError):
            raise message
        if isinstance(message, str):
            raise CollectorError(f"{self.name} failed:\n{message.rstrip()}")
        fields, report = message
        views, self._borrowed = self._ring.read_tensor_views(), True
        return Delivery({name: views[name] for name in fields}, report)

    def _report_death(self) -> NoReturn:
        self._process.join(EXIT_GRACE_S)
        code = self._process.exitcode or 0
        how = f"exited with status {code}"
        if code < 0:
            how = f"was killed by signal {-code} ({signal.strsignal(-code)})"
        if code == -signal.SIGKILL:
            how += ", which often means that memory ran out"
        elif not self.running:
            how += ' as it started. Does the script train under `if __name__ == "__main__":`?'
        raise CollectorError(f"{self.name} {how}")

    def close(self) -> None:
        if self._pipe.closed:
            return
        family = []
        if self._process.is_alive():
            with suppress(psutil.NoSuchProcess):
                family = psutil.Process(self._process.pid).children(recursive=True)
        try:
            self._pipe.close()
            self._process.join(EXIT_GRACE_S)
        finally:
            if self._process.is_alive():
                for member in family:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
                self._process.kill()
                self._process.join()
            self._ring.close()
            if self._inputs is not None:
                self._inputs.close()


def _open_ring(
    job: CollectorJob, names: Mapping[str, str] | None = None
) -> TensorRolloutRingBuffer:
    return TensorRolloutRingBuffer(
        job.num_envs,
        job.num_steps,
        job.obs_dim,
        job.action_dim,
        critic_dim=job.critic_dim,
        num_slots=job.max_in_flight + 1,  # The learner may still be reading one more.
        create=names is None,
        shm_name_prefix=names,
        extra_shapes={name: (job.num_envs, *rest) for name, rest in job.extra_widths.items()},
    )


def _work(job: CollectorJob, ring: Mapping[str, str], pipe: Connection, parent: int) -> None:
    """The collector's process. It ends when the learner's end of the pipe closes."""
    for number in STOP_SIGNALS:  # The learner gets them too, and decides when to stop.
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    install_parent_watchdog(parent_pid=parent, grace_period=EXIT_GRACE_S)
    try:
        job.prepare_process()
        behaviour = job.behaviour(job)
        if _reply(pipe, None):
            with closing(Collector(job, behaviour)) as collector:
                _serve(collector, _open_ring(job, ring), pipe)
    except UnilabError as error:
        _reply(pipe, error)
    except Exception:
        _reply(pipe, traceback.format_exc())


def _serve(collector: Collector, ring: TensorRolloutRingBuffer, pipe: Connection) -> None:
    shared: SharedWeightSync | None = None
    inputs: Tensors | None = None
    version = 0
    while True:
        try:
            message = pipe.recv()
        except (EOFError, ConnectionError):
            return
        if message is not None:
            shared = SharedWeightSync(message[0], create=False, shm_name=message[1])
            continue
        if shared is not None and shared.version != version:
            inputs = {name: torch.empty(shape) for name, shape in shared.param_shapes.items()}
            version = shared.read_weights_into(inputs)
        tensors, report = collector.collect(inputs)
        slot = ring.write_buffer
        for name, value in tensors.items():
            slot[name].copy_(value)
        ring.signal_write_done()
        if not _reply(pipe, (list(tensors), report)):
            return


def _reply(pipe: Connection, message: Any) -> bool:
    """False if the learner has gone."""
    try:
        pipe.send(message)
    except ConnectionError:
        return False
    return True
