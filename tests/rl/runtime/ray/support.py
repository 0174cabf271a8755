"""Actors and probes for the tests on real Ray. Workers import this, so it stays light."""

import asyncio
import ipaddress
import os
import time
from contextlib import contextmanager, suppress

import psutil
import ray
from ray.cluster_utils import Cluster

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.ray.private import loopback_only


@contextmanager
def users_cluster(*nodes):
    """A cluster that the library did not start, with one dict of resources per node."""
    with loopback_only():
        cluster = Cluster()
        try:
            for resources in nodes:
                cluster.add_node(include_dashboard=False, **resources)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


class Probe:
    async def loop(self):
        return type(asyncio.get_running_loop()).__module__.partition(".")[0]

    async def place(self):
        return ray.get_runtime_context().get_node_id(), *ray.get_gpu_ids()

    async def variable(self, name):
        return os.environ.get(name)

    async def refuse(self):
        raise SettingError("not that")

    async def hang(self):
        await asyncio.Event().wait()


def event_loop_of(actor):
    """The kind of loop that asyncio, and Ray itself, would run in any actor."""

    def kinds(_):
        loops = [asyncio.new_event_loop(), ray._private.async_compat.get_new_event_loop()]
        return {type(loop).__module__.partition(".")[0] for loop in loops}

    (kind,) = ray.get(actor.__ray_call__.remote(kinds))
    return kind


def process_of(actor):
    return psutil.Process(ray.get(actor.__ray_call__.remote(lambda _: os.getpid())))


def wait_until(condition, timeout=90):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def addresses_of(processes):
    """Both ends of every socket that these processes hold."""
    ends = [end for p in processes for c in p.net_connections() for end in (c.laddr, c.raddr)]
    return {ipaddress.ip_address(end.ip.removeprefix("::ffff:")) for end in ends if end}
