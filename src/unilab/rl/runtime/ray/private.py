"""A Ray of our own: it stays on loopback, and ends with this process however that ends."""

import functools
import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import psutil

from unilab.rl.runtime.distributed.context import exported
from unilab.rl.runtime.ray.api import ray

_PRIVATE_ENV = {
    # Despite its name, this keeps every listener on loopback on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_metrics_collection": "0",
    # Like a spawned process, an actor sees GPUs that it did not reserve, and keeps its priority.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_worker_niceness": "0",
    # A worker started ahead of time lacks our runtime_env, so it would never be used.
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_worker_prestart": "0",
}
# Its input ends when its parent does. The start time tells a process from a later one of its id.
_REAPER = """
import contextlib, sys
sys.stdin.read()
import psutil
for pid, started in (owner.split("=") for owner in sys.argv[1:]):
    with contextlib.suppress(psutil.Error):
        if abs((process := psutil.Process(int(pid))).create_time() - float(started)) < 2:
            process.kill()
"""


@contextmanager
def loopback_only() -> Iterator[None]:
    """Ray nodes started in this block listen on, and talk to, this machine alone.

    With the dashboard and usage reporting off, Ray still starts its API server, which asks the
    metadata services of three clouds where it is running. No option stops that, so the server is
    not started; nor is the autoscaler, which has nothing to scale.
    """
    node = ray._private.node.Node
    with (
        exported(_PRIVATE_ENV),
        mock.patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.object(node, "start_api_server"),
        mock.patch.object(node, "start_monitor"),
    ):
        yield


def start_private(resources: dict[str, Any]) -> set[psutil.Process]:
    """Start Ray on this machine, and return its processes."""
    before = set(psutil.Process().children(recursive=True))
    # As with spawned processes, workers can import whatever this process can.
    import_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    # Out of our process group, Ray outlives a SIGTERM to it and can be left in good order.
    services = ray._private.services
    launch = functools.partial(services.ConsolePopen, start_new_session=True)
    with (
        loopback_only(),
        exported({"PYTHONPATH": import_path}),
        mock.patch.object(services, "ConsolePopen", launch),
    ):
        ray.init("local", include_dashboard=False, logging_level=logging.ERROR, **resources)
    return set(psutil.Process().children(recursive=True)) - before


@contextmanager
def killed_with_us(processes: set[psutil.Process]) -> Iterator[None]:
    """After a SIGKILL of this process, Ray's agents would spend a minute trying to report it."""
    owners = [f"{process.pid}={process.create_time()}" for process in processes]
    with subprocess.Popen(
        [sys.executable, "-c", _REAPER, *owners], stdin=subprocess.PIPE, start_new_session=True
    ) as reaper:
        try:
            yield
        finally:
            reaper.kill()
