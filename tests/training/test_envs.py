"""What an env gives is what is learned from and reported, whatever its scale and wrappers."""

import json
from enum import Enum
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml

import unilab
from tests.training.plugins import Countdown, paying, with_lives
from tests.training.support import ALGORITHMS, RUNS, train_tiny
from tests.training.support import unilab as command
from unilab.rl.contracts.errors import UnilabError
from unilab.rl.logging.events import read_scalars
from unilab.rl.runtime.replay.reward_scale import RewardScale
from unilab.training.evaluate import evaluate
from unilab.training.plan import plan_run

WRAPPED = "tests.training.plugins:wrapped"


@pytest.fixture
def register():
    yield lambda maker: gym.register("Test-v0", maker, disable_env_checker=True) or "Test-v0"
    del gym.registry["Test-v0"]


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_the_envs_own_return_and_all_its_numbers_are_reported(tmp_path, algo):
    assert train_tiny(algo, tmp_path, env=WRAPPED)["final_mean_reward"] == pytest.approx(3, 1e-4)
    assert evaluate(tmp_path, episodes=2)["mean_return"] == pytest.approx(3, 1e-4)
    curves = read_scalars(tmp_path)
    assert set(curves["Metrics/speed"].values()) == {2}
    assert set(curves["Episode/height"].values()) == {1}
    with pytest.raises(UnilabError, match="does not keep its statistics"):
        evaluate(tmp_path, overrides=["env.normalize=true"])


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_whole_games_are_reported_where_each_life_is_an_episode(tmp_path, algo):
    assert train_tiny(algo, tmp_path, env=with_lives)["final_mean_reward"] == pytest.approx(3)
    evaluation = evaluate(tmp_path, env=with_lives, episodes=4)
    assert (evaluation["mean_return"], evaluation["std_return"]) == pytest.approx((3, 0), abs=1e-6)


@pytest.mark.parametrize("algo", ["ppo", "appo", "sac"])
@pytest.mark.parametrize(
    ("env", "word"),
    [
        ("tests.training.plugins:popping", "env.pay=2"),
        (lambda config: paying(config.pop("pay", 0)), "env.config.pay=2"),
        (lambda amounts: paying(amounts.pop()), "env.amounts=[0,2]"),
    ],
)
def test_every_env_gets_its_settings_though_an_earlier_one_took_them(tmp_path, algo, env, word):
    summary = train_tiny(algo, tmp_path, word, "training.eval_interval=1", env=env)

    assert summary["final_mean_reward"] == 3 * 2
    lines = (tmp_path / "evaluations.jsonl").read_text().splitlines()
    assert {json.loads(line)["mean_return"] for line in lines} == {3 * 2}


def test_normalised_rewards_are_not_taken_for_a_return(register):
    env = register(lambda: gym.wrappers.NormalizeReward(Countdown()))
    with pytest.raises(UnilabError, match="RecordEpisodeStatistics"):
        evaluate(RUNS / "sac", env=env)


@pytest.mark.parametrize("algo", ["sac", "flashsac"])
@pytest.mark.parametrize("bound", [np.inf, np.finfo(np.float32).max])
def test_a_squashed_policy_must_be_told_how_far_unbounded_actions_go(
    tmp_path, register, algo, bound
):
    actions = []

    class Unbounded(Countdown):
        action_space = gym.spaces.Box(-bound, bound, (1,))

        def step(self, action):
            actions.append(abs(action[0]))
            return super().step(action)

    with pytest.raises(UnilabError, match=r"env\.action_scale"):
        train_tiny(algo, tmp_path, env=register(Unbounded))
    train_tiny(algo, tmp_path, "env.action_scale=50", env="Test-v0")
    assert 1 < max(actions) <= 50


def test_sac_trains_alike_on_any_scale_and_offset_of_reward(tmp_path, register):
    def make(scale, offset):
        return gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda r: r * scale + offset)

    register(make)
    actors = []
    for scale, offset in ((1, 0), (20, 0), (0.001, 0), (1, 30)):
        words = [f"env.scale={scale}", f"env.offset={offset}"]
        summary = train_tiny("sac", tmp_path / f"{scale}_{offset}", *words, env="Test-v0")
        actors.append(torch.load(summary["last_checkpoint"])["actor"])
    for actor in actors[1:]:
        torch.testing.assert_close(actor, actors[0], atol=1e-3, rtol=0)


@pytest.mark.parametrize("support", [(-500, 500), (0, 10)])
def test_rescaled_values_are_one_rising_line_of_the_true_ones_however_episodes_end(support):
    gamma, scale = 0.9, RewardScale(torch.tensor(support).float(), 0.9)
    scale.update(torch.tensor([[3.0], [7.0]]), torch.zeros(2, 1), torch.zeros(2, 1))
    true, rescaled = [], []
    for length in (1, 2, 5, 30):
        rewards, dones = torch.linspace(1, 4, length), torch.eye(length)[-1]
        discounts = gamma ** torch.arange(length)
        true.append(float(rewards @ discounts))
        scale.apply({"rewards": rewards, "dones": dones, "truncated": torch.zeros(length)})
        rescaled.append(float(rewards @ discounts))
    slopes = np.diff(rescaled) / np.diff(true)
    assert slopes[0] > 0 and slopes == pytest.approx(slopes[0], rel=1e-3)


def test_stored_runs_and_scripts_keep_their_own_rewards():
    record = RUNS / "sac/run_config.json"
    script = {"algo": "sac", "env": "Pendulum-v1", "overrides": ["defaults_from=unilab-rl"]}
    for request in ({"resume": RUNS / "sac"}, {"config": record}, script):
        assert plan_run(**request).cfg["algo"]["scale_rewards"] is False


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_term_from_between_two_logged_iterations_is_kept(tmp_path, algo):
    words = "training.log_interval=4", "algo.max_iterations=9"
    train_tiny(algo, tmp_path, *words, env="tests.training.plugins:rare_term")
    assert list(read_scalars(tmp_path)["rare/term"].values()) == [7]


@pytest.mark.parametrize("algo", ["ppo", "appo", "sac"])
def test_rows_that_share_one_env_are_refused(tmp_path, algo):
    env = Countdown()
    vector = gym.vector.SyncVectorEnv([lambda: env] * 2)
    for given in (lambda: env, lambda: gym.Wrapper(env), vector):
        with pytest.raises(UnilabError, match="one and the same object"):
            train_tiny(algo, tmp_path / "run", env=given)
        assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_one_env_may_be_evaluated_after_training_and_not_during_it(tmp_path, algo):
    env = Countdown()
    train_tiny(algo, tmp_path / "after", "algo.num_envs=1", env=lambda: env)
    assert evaluate(tmp_path / "after", env=lambda: env, episodes=1)["mean_return"] == 3
    words = "algo.num_envs=1", "training.eval_interval=1", "training.eval_episodes=1"
    with pytest.raises(UnilabError, match="training and evaluation share one object"):
        train_tiny(algo, tmp_path / "during", *words, env=lambda: env)


class Key(str, Enum):
    GOAL = "goal"
    NOISE = "noise"


class Keyed(gym.Env):
    """Pays its one action."""

    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, keys):
        self.observation_space = gym.spaces.Dict([(k, gym.spaces.Box(-9, 9, (1,))) for k in keys])

    def reset(self, *, seed=None, options=None):
        return {Key.GOAL: np.float32([3]), Key.NOISE: np.float32([-2])}, {}

    def step(self, action):
        return self.reset()[0], float(action[0]), True, False, {}


@pytest.mark.parametrize(("algo", "keys"), [("ppo", ["noise", "goal"]), ("flashsac", list(Key))])
def test_a_dict_is_read_by_its_keys_in_whatever_order_a_later_env_lists_them(tmp_path, algo, keys):
    first, later = partial(Keyed, keys), partial(Keyed, keys[::-1])
    observation, _ = first().reset()
    train_tiny(algo, tmp_path, env=first)
    action = pytest.approx(unilab.load(tmp_path)(observation)[0], abs=1e-6)
    assert evaluate(tmp_path, env=first, episodes=1)["mean_return"] == action
    assert evaluate(tmp_path, env=later, episodes=1)["mean_return"] == action
    assert unilab.load(tmp_path, env=later)(observation)[0] == action
    words = [f"training.log_dir={tmp_path}", "algo.max_iterations=5"]
    unilab.train(env=later, resume=tmp_path, overrides=words)
    assert [part.name for part in unilab.load(tmp_path).network.parts] == [
        "obs." + key for key in keys
    ]


def test_what_an_env_prints_stays_out_of_the_printed_config(register):
    env = register(lambda: print("note: loading the map") or Countdown())
    printed = command("train", "--algo=ppo", "--env", env, "--print-config").stdout
    assert yaml.safe_load(printed) == plan_run("ppo", env).cfg
