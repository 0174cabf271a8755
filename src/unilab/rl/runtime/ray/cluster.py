"""Join the user's Ray cluster, or run a private one for as long as it is needed."""

import inspect
import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

from unilab.rl.runtime.ray.api import RayError, ray
from unilab.rl.runtime.ray.private import private_ray

CONNECT_TIMEOUT_S = 5.0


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
            # Ray retries a dead address for minutes.
            target = urlsplit(address if "://" in address else f"//{address}")
            if not (target.hostname and target.port):
                raise ValueError("expected HOST:PORT or auto")
            socket.create_connection((target.hostname, target.port), CONNECT_TIMEOUT_S).close()
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise RayError(f"cannot join the Ray cluster at {address!r}: {error}") from error


def _disconnect() -> None:
    """Ray stops only the processes that `ray.init` started: a joined cluster keeps running."""
    can_wait = "wait_for_processes" in inspect.signature(ray.shutdown).parameters
    ray.shutdown(**({"wait_for_processes": True} if can_wait else {}))
