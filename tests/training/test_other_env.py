"""A stored run, with its env named anew."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch

import unilab
from tests.training.support import tiny, train_tiny
from unilab.training.plan import plan_run


class Paying(gym.Env):
    """One step long. It pays `reward`, or else the action, which has no bound."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, reward=None):
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.reward or float(action[0]), True, False, {}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for name, reward in (("Own-v0", None), ("Nine-v0", 9), ("Five-v0", 5)):
        spec = gym.envs.registration.EnvSpec(name, Paying, kwargs={"reward": reward})
        monkeypatch.setitem(gym.registry, name, spec)


@pytest.mark.parametrize(
    ("env", "config", "rewards"),
    [
        ("Five-v0", None, {5}),
        (None, {"training": {"task_name": "Five-v0"}}, {5}),
        (lambda: Paying(5), None, {5}),
        (f"{__name__}:Nine-v0", None, {9}),
    ],
)
def test_replay_and_the_best_checkpoint_stay_with_their_env(tmp_path, env, config, rewards):
    scale = "env.action_scale=1"
    train_tiny("sac", tmp_path, scale, "training.eval_interval=999", env="Nine-v0")
    before = torch.load(tmp_path / "replay_4.pt")["rows"]
    words = [scale, "algo.max_iterations=6", f"training.log_dir={tmp_path}"]
    summary = unilab.train(env=env, config=config, resume=tmp_path, overrides=words)
    rows = torch.load(tmp_path / "replay_6.pt")["rows"]
    assert set(rows.amax(1).tolist()) == rewards == {summary["best_evaluation"]["mean_return"]}
    assert rows[: len(before)].equal(before) == (rewards == {9})


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_the_action_scale_stays_with_the_policy(tmp_path, algo):
    summary = train_tiny(algo, tmp_path / "run", "env.action_scale=30", env="Own-v0")
    action = pytest.approx(unilab.load(tmp_path / "run")([1])[0])
    alone = shutil.copy(summary["last_checkpoint"], tmp_path)
    for run, env in ((alone, "Own-v0"), (tmp_path / "run", Paying)):
        assert unilab.evaluate(run, env=env, episodes=1)["mean_return"] == action
        assert unilab.load(run, env=env)([1])[0] == action
    tenth = unilab.load(alone, env="Own-v0", overrides=["env.action_scale=3"])
    assert 10 * tenth([1])[0] == action


def test_an_envs_settings_go_with_its_id_and_are_named_when_they_do_not(tmp_path):
    train_tiny("ppo", tmp_path, "env.reward=2", env="Own-v0")
    assert unilab.evaluate(tmp_path, env=f"{__name__}:Own-v0")["mean_return"] == 2
    with pytest.warns(UserWarning, match=r"does not get the run's env\.reward"):
        assert plan_run(env="Five-v0", resume=tmp_path).cfg["env"] == {}


def test_the_same_config_with_an_interpolation_is_the_same_env(tmp_path):
    config = {"env": {"reward": "${algo.num_envs}", "action_scale": 1}}
    unilab.train("sac", "Own-v0", config=config, overrides=tiny("sac", tmp_path))
    assert not plan_run(resume=tmp_path, config=config).env_marks
    assert plan_run(resume=tmp_path, config=config, overrides=["algo.num_envs=3"]).env_marks
