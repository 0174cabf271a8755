"""Join the user's Ray cluster, or run a private one for as long as it is needed."""

import inspect
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from unilab.rl.runtime.ray.api import RayError, ray

CONNECT_TIMEOUT_S = 5.0

_PRIVATE_ENV = {
    # Despite its name, this keeps every listener on loopback on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_metrics_collection": "0",
    # A worker started ahead of time lacks our runtime_env, so it would never be used.
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_worker_prestart": "0",
}


@contextmanager
def loopback_only() -> Iterator[None]:
    """Ray nodes started in this block listen on, and talk to, this machine alone.

    With the dashboard and usage reporting off, Ray still starts its API server, which asks the
    metadata services of three clouds where it is running. No option stops that, so the server is
    not started; nor is the autoscaler, which has nothing to scale.
    """
    node = ray._private.node.Node
    with (
        _environment(_PRIVATE_ENV),
        mock.patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.object(node, "start_api_server"),
        mock.patch.object(node, "start_monitor"),
    ):
        yield


@contextmanager
def ray_session(address: str | None = None, **local_resources: Any) -> Iterator[None]:
    """Be connected to Ray inside the block, and leave things as they were found.

    In order: a connection that the caller already made, `address`, `RAY_ADDRESS`, or a private
    cluster with `local_resources` (`num_cpus`, `num_gpus`). Only the private one is shut down.
    """
    if ray.is_initialized():
        _check_same_cluster(address)
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    with ExitStack() as cleanup:
        cleanup.callback(_disconnect)
        with _own_sigterm_handler():
            if address == "local":
                _start_private(local_resources)
            else:
                _join(address)
        yield


def _start_private(resources: dict[str, Any]) -> None:
    # As with spawned processes, workers can import whatever this process can.
    import_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    with loopback_only(), _environment({"PYTHONPATH": import_path}):
        ray.init("local", include_dashboard=False, logging_level=logging.ERROR, **resources)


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


def _check_same_cluster(address: str | None) -> None:
    if address in (None, "auto"):
        return
    current = ray.get_runtime_context().gcs_address
    if address != current:
        raise RayError(
            f"this process is already connected to Ray at {current}, so it cannot join "
            f"{address!r}. Give no address to use the connection it has"
        )


def _disconnect() -> None:
    """Ray stops only the processes that `ray.init` started: a joined cluster keeps running."""
    can_wait = "wait_for_processes" in inspect.signature(ray.shutdown).parameters
    ray.shutdown(**({"wait_for_processes": True} if can_wait else {}))


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    """Unlike `mock.patch.dict`, never empties the environment under Ray's running threads."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        os.environ.update(before)
        for name in values.keys() - before.keys():
            os.environ.pop(name, None)


@contextmanager
def _own_sigterm_handler() -> Iterator[None]:
    """`ray.init` makes SIGTERM exit at once, which would cost a run its last checkpoint."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
