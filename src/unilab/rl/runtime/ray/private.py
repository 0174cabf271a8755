"""A Ray of our own: it stays on loopback, and ends with this process however that ends."""

import functools
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import psutil

from unilab.rl.runtime.distributed.context import exported
from unilab.rl.runtime.process.reaper import reaper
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


@contextmanager
def private_ray(resources: dict[str, Any]) -> Iterator[None]:
    """Start Ray on this machine. Disconnecting is what stops it."""
    before = set(psutil.Process().children())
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
    services_started = set(psutil.Process().children()) - before
    # After a SIGKILL of this process, Ray's agents would spend a minute trying to report it.
    with reaper(grace_s=0) as adopt:
        for service in services_started:
            adopt(service.pid)
        yield
