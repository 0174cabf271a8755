import random
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from omegaconf import OmegaConf

from tests.training.support import tiny, train_tiny
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.collect.collector import CollectorJob
from unilab.rl.runtime.distributed import context
from unilab.training.dp_config import apply_dp_rank_config, reject_removed_device_config
from unilab.training.evaluate import evaluate
from unilab.training.job import Job
from unilab.training.plan import plan_run
from unilab.training.seed import (
    TrainingSeedInfo,
    apply_configured_training_seed,
    resolve_training_seed,
)


@pytest.mark.parametrize("make", [dict, OmegaConf.create, lambda d: SimpleNamespace(**d)])
def test_the_algorithms_seed_wins_even_when_it_is_zero(make):
    both = make({"algo": {"seed": 0}, "training": {"seed": 9}})
    assert resolve_training_seed(both) == TrainingSeedInfo(0, "algo.seed", 0)
    assert resolve_training_seed(make({"training": {"seed": 9}})).effective_seed == 9
    assert resolve_training_seed(make({})) == TrainingSeedInfo(None, None, None)
    with pytest.raises(SettingError, match=r"algo\.seed"):
        resolve_training_seed(make({"algo": {"seed": -1}}))


def test_the_configured_seed_is_applied():
    record = apply_configured_training_seed({"algo": {"seed": 5}}).to_dict()
    assert record == {
        "configured_seed": 5,
        "configured_seed_source": "algo.seed",
        "effective_seed": 5,
    }
    assert random.random() == random.Random(5).random()


@pytest.mark.parametrize(("visible", "device"), [("7", "cuda:0"), ("", None)])
def test_each_rank_gets_its_own_seed(visible, device, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    cfg = OmegaConf.create({"algo": {"seed": 10}}, flags={"struct": True})
    assert apply_dp_rank_config(cfg, 2) == device
    assert cfg.algo.seed == 12


def test_a_device_list_is_refused():
    for empty in (None, [], (), OmegaConf.create([])):
        reject_removed_device_config(empty)
    for devices in ([0], 0, "0,1", OmegaConf.create([0, 1])):
        with pytest.raises(SettingError, match="CUDA_VISIBLE_DEVICES"):
            reject_removed_device_config(devices)


def test_no_two_ranks_or_collectors_share_a_seed_and_the_first_keeps_its_own(tmp_path, monkeypatch):
    plan = plan_run("sac", "Pendulum-v1", overrides=["algo.seed=1", "env.seed=5"])
    seeds, env_seeds = [], []
    for rank in range(8):
        monkeypatch.setattr(context, "current_dp_rank", lambda rank=rank: rank)
        job = Job.for_this_rank(plan, tmp_path)
        seeds.append(seed := job.cfg["algo"]["seed"])
        whole = CollectorJob(None, job.env_overrides, None, 8, 1, 1, 1, 1, seed=seed + 1)
        for part in whole.split(8):
            for one in (part, part.replacement(), part.replacement().replacement()):
                seeds.append(one.seed)
                # Gymnasium seeds a vector's envs with consecutive numbers.
                env_seeds += [one.env_cfg_override["seed"] + index for index in range(64)]
    assert (seeds[:2], env_seeds[0]) == ([1, 2], 5)
    assert len(set(seeds)) == len(seeds) and len(set(env_seeds)) == len(env_seeds)


def test_the_seed_of_an_evaluation_outranks_the_runs_env_seed(tmp_path):
    train_tiny("sac", tmp_path, "env.seed=3")
    assert evaluate(tmp_path, seed=0, episodes=2) != evaluate(tmp_path, seed=100, episodes=2)


SCRIPT = """
import sys

import gymnasium as gym
import unilab
from beside import Paying

gym.register("Pendulum-v1", Paying, max_episode_steps=5)
env = "Pendulum-v1" if sys.argv[1] == "id" else lambda: gym.make("Pendulum-v1")
print(unilab.train("sac", env, overrides=sys.argv[2:])["final_mean_reward"])
"""
BESIDE = """
from gymnasium.envs.classic_control import PendulumEnv

class Paying(PendulumEnv):
    def step(self, action):
        return super().step(action)[0], 1.0, False, False, {}
"""


@pytest.mark.parametrize(
    ("given", "where"), [("id", "training.world_size=2"), ("function", "training.ray.collectors=1")]
)
def test_ranks_and_ray_train_on_the_env_that_a_script_has_registered(tmp_path, given, where):
    if "ray" in where:
        pytest.importorskip("ray")
    (scripts := tmp_path / "scripts").mkdir()
    (scripts / "train.py").write_text(SCRIPT)
    (scripts / "beside.py").write_text(BESIDE)
    words = tiny("sac", tmp_path / "run", where, in_process=False)
    program = [sys.executable, "scripts/train.py", given, *words]
    assert subprocess.check_output(program, cwd=tmp_path, text=True).endswith("\n5.0\n")


def test_a_gymnasium_env_gets_the_same_episodes_under_either_transport(tmp_path):
    def train(transport):
        words = f"training.transport={transport}"
        summary = train_tiny("sac", tmp_path / transport, words, env="Pendulum-v1")
        return torch.load(summary["last_checkpoint"])["qnet"]

    torch.testing.assert_close(train("in_process"), train("shared_memory"), rtol=0, atol=0)
