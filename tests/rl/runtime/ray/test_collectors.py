"""The collector loop behind the Ray transport, on a cluster that the user started."""

import threading
from contextlib import ExitStack
from dataclasses import replace

import pytest
import ray
import torch

from tests.rl.runtime.ray.envs import EchoEnv, PassActions
from tests.rl.runtime.ray.support import (
    event_loop_of,
    has_ended,
    process_of,
    users_cluster,
    wait_until,
)
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.collect.collector import CollectorJob
from unilab.rl.runtime.collect.transport import CollectorError, InProcessTransport
from unilab.rl.runtime.nan_guard import NonFiniteError
from unilab.rl.runtime.ray import collectors
from unilab.rl.runtime.ray.plan import PlanError
from unilab.training.train import train


@pytest.fixture(scope="module")
def cluster():
    with users_cluster({"num_cpus": 2}) as cluster:
        yield cluster


@pytest.fixture
def job(tmp_path):
    overrides = {"folder": str(tmp_path), "seed": 5}
    return CollectorJob(EchoEnv, overrides, PassActions, 2, 3, 2, 1, 2, dump_dir=str(tmp_path))


@pytest.fixture
def start(cluster):
    with ExitStack() as stack:

        def start(*jobs):
            transports = collectors.start_collectors(list(jobs), cluster.address)
            for transport in transports:
                stack.callback(transport.close)
            return transports

        yield start
    assert not ray.is_initialized()
    assert cluster.remaining_processes_alive()


def ask(transport, action=None):
    if action is not None:
        actions = torch.full((2, 1), float(action))
        transport.publish({"actions": actions})
    transport.request()
    return wait_until(lambda: transport.receive(0.1))


def test_it_delivers_what_the_learners_own_process_would_and_outlives_a_kill(start, job, caplog):
    (remote,), local = start(job), InProcessTransport(job, 60)
    for action in (None, 7, 8):
        torch.testing.assert_close(ask(remote, action).tensors, ask(local, action).tensors)
    assert remote.running
    assert event_loop_of(remote.actor) == "asyncio"

    live = torch.full((2, 1), 9.0)
    remote.publish({"actions": live})
    live.zero_()
    victim = process_of(remote.actor)
    victim.kill()
    wait_until(lambda: has_ended(victim))
    remote.request()
    remote.request()
    answers = [wait_until(lambda: remote.receive(0.1)).tensors for _ in range(2)]
    assert [answer["last_obs"][0].tolist() for answer in answers] == [[3, 9], [6, 9]]
    assert remote.receive(0) is None
    assert event_loop_of(remote.actor) == "asyncio"
    assert "died; starting another" in caplog.text


def test_an_exception_is_reported_and_is_not_a_death(start, job, tmp_path, caplog):
    (transport,) = start(job)
    with pytest.raises(CollectorError, match=r"(?s)collector 0 \(Ray actor.*the simulator broke"):
        ask(transport, -1)
    with pytest.raises(NonFiniteError, match="observation"):
        ask(transport, -2)
    assert "died" not in caplog.text
    transport.close()
    assert (tmp_path / "closed-5").exists()


def test_a_collector_that_keeps_dying_ends_the_run(start, job, monkeypatch):
    monkeypatch.setattr(collectors, "MAX_DEATHS_IN_A_ROW", 2)
    with pytest.raises(CollectorError, match=r"Ray actor .* on .* died 2 times without delivering"):
        ask(*start(job), -3)


def test_closing_ends_a_hung_collector(start, job, monkeypatch):
    monkeypatch.setattr(collectors, "CLOSE_GRACE_S", 0.2)
    (transport,) = start(job)
    ask(transport, 1)
    process = process_of(transport.actor)
    transport.publish({"actions": torch.full((2, 1), -4.0)})
    transport.request()
    assert transport.receive(0.2) is None
    transport.close()
    wait_until(lambda: has_ended(process))


def test_what_cannot_start_is_refused(start, job):
    with pytest.raises(PlanError, match=r"needs 3 bundles of 1 CPU.*room for 2"):
        start(*replace(job, num_envs=3).split(3))
    with pytest.raises(PlanError, match=r"0\.5 GPU.*room for 0"):
        start(*replace(job, device="cuda:1").split(2))
    with pytest.raises(SettingError, match="cannot be sent"):
        start(replace(job, env_cfg_override={"lock": threading.Lock()}))


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("appo", ["algo.steps_per_env=4"]),
        ("sac", ["algo.learning_starts=4", "algo.batch_size=8"]),
    ],
)
def test_training_goes_on_after_one_of_two_collectors_is_killed(
    cluster, algo, settings, tmp_path, caplog
):
    overrides = [*settings, "algo.num_envs=5", "algo.max_iterations=15"]
    overrides += ["training.ray.collectors=2", f"training.ray.address={cluster.address}"]
    overrides += [f"training.log_dir={tmp_path / 'run'}", f"env.grave={tmp_path / 'grave'}"]
    summary = train(algo, "tests.rl.runtime.ray.envs:mortal_pendulum", overrides=overrides)
    assert (summary["status"], summary["completed_iterations"]) == ("completed", 15)
    assert caplog.text.count("died; starting another") == 1
    assert not ray.is_initialized()
    assert cluster.remaining_processes_alive()
