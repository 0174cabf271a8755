"""Join the user's Ray cluster, or run a private one for as long as it is needed."""

import inspect
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

from unilab.rl.runtime.ray.api import RayError, ray
from unilab.rl.runtime.ray.private import private_ray

CONNECT_TIMEOUT_S = 5.0
# A minute after it loses its head, Ray ends this process without a word. A run must save first.
HEAD_GRACE_S = 15.0


class HeadWatch:
    """Notices that the head of the connected cluster has gone, which no call to Ray would say."""

    def __init__(self) -> None:
        self.address, self.is_lost = ray.get_runtime_context().gcs_address, False
        self._ended = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._ended.set()

    def _watch(self) -> None:
        last_answer = time.monotonic()
        while not self._ended.wait(HEAD_GRACE_S / 5) and not self.is_lost:
            try:
                _knock(self.address)
                last_answer = time.monotonic()
            except OSError:
                self.is_lost = time.monotonic() - last_answer > HEAD_GRACE_S


def _knock(address: str) -> None:
    target = urlsplit(address if "://" in address else f"//{address}")
    if not (target.hostname and target.port):
        raise ValueError("expected HOST:PORT or auto")
    socket.create_connection((target.hostname, target.port), CONNECT_TIMEOUT_S).close()


@contextmanager
def ray_session(address: str | None = None, **local_resources: Any) -> Iterator[None]:
    """Be connected to Ray inside the block, and leave things as they were found.

    In order: a connection that the caller already made, `address`, `RAY_ADDRESS`, or a private
    cluster with `local_resources` (`num_cpus`, `num_gpus`). Only the private one is shut down.
    """
    if ray.is_initialized():
        now = None if address in (None, "auto") else ray.get_runtime_context().gcs_address
        if now not in (None, address):
            raise RayError(
                f"this process is already connected to Ray at {now}, so it cannot join "
                f"{address!r}. Give no address to use the connection it has"
            )
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    with ExitStack() as cleanup:
        cleanup.callback(_disconnect)
        on_sigterm = signal.getsignal(signal.SIGTERM)
        if address == "local":
            cleanup.enter_context(private_ray(local_resources))
        else:
            _join(address)
        # `ray.init` makes SIGTERM exit at once, which would cost a run its last checkpoint.
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)
        yield


def _join(address: str) -> None:
    try:
        if address != "auto":
            _knock(address)  # Ray retries a dead address for minutes.
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise RayError(f"cannot join the Ray cluster at {address!r}: {error}") from error


def _disconnect() -> None:
    """Ray stops only the processes that `ray.init` started: a joined cluster keeps running."""
    can_wait = "wait_for_processes" in inspect.signature(ray.shutdown).parameters
    ray.shutdown(**({"wait_for_processes": True} if can_wait else {}))
