"""The private cluster, seen from outside the process that starts it."""

import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from tests.rl.runtime.ray.support import Probe, addresses_of, has_ended, wait_until
from unilab.rl.runtime.ray.actors import create_actor
from unilab.rl.runtime.ray.api import RayError
from unilab.rl.runtime.ray.cluster import ray_session

DRIVER = """
import os, signal, sys
from tests.rl.runtime.ray.support import Probe
from unilab.rl.runtime.ray.actors import create_actor, gather
from unilab.rl.runtime.ray.cluster import ray_session

for stop in (signal.SIGINT, signal.SIGTERM):
    signal.signal(stop, lambda *_: print("handled", flush=True))
before = dict(os.environ)
with ray_session(num_cpus=1, object_store_memory=80 * 2**20):
    actor = create_actor(Probe)
    assert all(os.environ.get(name) == before.get(name) for name in ("PYTHONPATH", "RAY_ADDRESS"))
    while True:
        print(*gather([actor.loop.remote()]), flush=True)
        if not sys.stdin.readline():
            break
"""


@pytest.fixture
def driver(request):
    with psutil.Popen(
        [sys.executable, "-c", DRIVER],
        cwd=request.config.rootpath,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            assert process.stdout.readline() == "asyncio\n"
            yield process
        finally:
            if process.poll() is None:
                process.kill()


def test_it_stays_on_loopback_survives_stop_signals_and_ends_with_the_block(driver):
    family = driver.children(recursive=True)
    assert {address.is_loopback for address in addresses_of([driver, *family])} == {True}
    # The API server is the process that would ask cloud metadata services where it runs.
    commands = " ".join(word for process in family for word in process.cmdline())
    assert "raylet" in commands
    assert "dashboard.py" not in commands
    assert "DashboardHead" not in commands

    for stop in (signal.SIGINT, signal.SIGTERM):
        os.killpg(driver.pid, stop)
        assert driver.stdout.readline() == "handled\n"
    assert driver.communicate("\n")[0] == "asyncio\n"
    assert driver.returncode == 0
    wait_until(lambda: all(map(has_ended, family)))


def test_it_ends_when_the_driver_is_killed(driver):
    family = driver.children(recursive=True)
    assert any("Probe" in " ".join(process.cmdline()) for process in family)
    driver.kill()
    # Left to themselves, Ray's agents would stay for a minute.
    wait_until(lambda: all(map(has_ended, family)), timeout=45)


@pytest.mark.parametrize("address", ["127.0.0.1:{port}", "127.0.0.1", "127.0.0.1:port"])
def test_a_bad_address_is_refused_at_once(address):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = address.format(port=not_listening.getsockname()[1])
        with pytest.raises(RayError, match=f"cannot join.*{address}"), ray_session(address):
            pass


def test_no_cluster_starts_by_accident():
    with pytest.raises(RayError, match="ray_session"):
        create_actor(Probe)


def test_without_ray_the_plan_works_and_the_rest_says_how_to_get_it():
    program = """
import sys
sys.modules["ray"] = None
from unilab.rl.contracts.errors import UnilabError
from unilab.rl.runtime.ray.plan import plan_gpus
print(plan_gpus(1, 2).bundles)
try:
    import unilab.rl.runtime.ray.cluster
except UnilabError as error:
    print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.startswith("3\n")
    assert 'pip install ".[ray]"' in output
