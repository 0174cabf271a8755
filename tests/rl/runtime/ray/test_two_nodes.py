"""Actors and placement on a cluster of two nodes, each with two logical GPUs."""

import os
from pathlib import Path

import pytest
import ray

import unilab
from tests.rl.runtime.ray.support import Probe, event_loop_of, users_cluster
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.ray.actors import add_default_ray_env_vars, create_actor, gather
from unilab.rl.runtime.ray.api import RayError
from unilab.rl.runtime.ray.cluster import ray_session
from unilab.rl.runtime.ray.placement import reserve
from unilab.rl.runtime.ray.plan import PlanError, plan_gpus


@pytest.fixture(scope="module")
def cluster():
    with users_cluster(*[{"num_cpus": 2, "num_gpus": 2}] * 2) as cluster:
        yield cluster


@pytest.fixture
def joined(cluster):
    with ray_session(cluster.address):
        yield


def test_the_callers_value_wins():
    assert add_default_ray_env_vars() == {"RAY_USE_UVLOOP": "0"}
    mine = {"RAY_USE_UVLOOP": "1", "OTHER": "x"}
    assert add_default_ray_env_vars(mine) == mine


def test_one_module_creates_actors():
    sources = Path(unilab.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if "ray.remote" in path.read_text()] == ["actors.py"]


def test_actors_run_asyncio_unless_asked_for_uvloop(joined, monkeypatch):
    plain = create_actor(Probe, runtime_env={"env_vars": {"OTHER": "kept"}})
    control = create_actor(Probe, env_vars={"RAY_USE_UVLOOP": "1"})
    monkeypatch.setitem(os.environ, "RAY_USE_UVLOOP", "1")
    actors = [plain, control, create_actor(Probe)]
    assert gather([actor.loop.remote() for actor in actors]) == ["asyncio", "uvloop", "uvloop"]
    assert [event_loop_of(plain), event_loop_of(control)] == ["asyncio", "uvloop"]
    assert gather([plain.variable.remote("OTHER")]) == ["kept"]


def test_colocated_engines_and_critics_sit_on_the_actors_gpus(joined, caplog):
    plan = plan_gpus(3, 2, mode="colocated", use_critic=True)
    with reserve(plan) as placement:
        roles = [
            [placement.start(bundle, Probe) for bundle in role]
            for role in (plan.actor, plan.critic, plan.rollout)
        ]
        actors, critics, engines = (gather([a.place.remote() for a in role]) for role in roles)
        with pytest.raises(PlanError, match="3 bundles"):
            placement.start(3, Probe)
    nodes = [node for node, _gpu in actors]
    assert engines == critics == actors
    assert (len(set(actors)), len(set(nodes))) == (3, 2)
    assert nodes == sorted(nodes)
    assert "3 training GPUs, not 2" in caplog.text


def test_separate_engines_get_gpus_of_their_own(joined):
    plan = plan_gpus(1, 1)
    with reserve(plan) as placement:
        actors = [placement.start(role[0], Probe) for role in (plan.actor, plan.rollout)]
        trainer, engine = gather([actor.place.remote() for actor in actors])
    assert trainer != engine


def test_a_plan_that_cannot_fit_fails_with_the_numbers(joined):
    message = "needs 5 bundles.* room for 4: 4 CPU and 4 GPU on 2 node"
    with pytest.raises(PlanError, match=message), reserve(plan_gpus(3, 2), timeout_s=1e6):
        pass


def test_a_busy_cluster_is_not_waited_for_and_nothing_stays_reserved(joined):
    with (
        reserve(plan_gpus(2, 1)),
        pytest.raises(PlanError, match=r"needs 2 bundles.*after 0\.2 s"),
        reserve(plan_gpus(1, 1), timeout_s=0.2),
    ):
        pass
    with reserve(plan_gpus(2, 2)) as placement:
        assert len(placement.ray_indices) == 4


def test_a_failure_is_raised_while_others_still_wait(joined):
    actor = create_actor(Probe)
    with pytest.raises(SettingError, match=r"^not that$"):
        gather([actor.hang.remote(), actor.refuse.remote()])
    ray.kill(actor)
    with pytest.raises(RayError, match="lost"):
        gather([actor.hang.remote()])


def test_the_users_cluster_and_connection_outlive_a_session(cluster, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    with ray_session():
        with ray_session(), ray_session(cluster.address):
            assert len(ray.nodes()) == 2
        assert ray.is_initialized()
        with pytest.raises(RayError, match="already connected"), ray_session("127.0.0.1:1"):
            pass
    assert not ray.is_initialized()
    assert cluster.remaining_processes_alive()
