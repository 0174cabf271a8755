import gymnasium as gym
import pytest
import torch
from rsl_rl.algorithms import PPO
from torch import nn

from tests.training.support import RUNS, tiny, train_tiny
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.value_scale import head_to_normalize, normalized_values
from unilab.training.plan import plan_run
from unilab.training.train import train

ON_POLICY = ["ppo", "appo"]


class OwnUpdate(PPO):
    def update(self):
        return super().update()


def test_values_are_scaled_for_the_update_alone_even_if_it_fails():
    head, features = nn.Linear(3, 1), torch.randn(4, 3)
    before = head(features).detach()
    returns = torch.tensor([7.0, 1.0, 7.0, 1.0])  # A spread of 3, and a mean error of 4.
    with pytest.raises(KeyError), normalized_values(head, returns, torch.zeros(4), False) as scale:
        assert scale == 5
        torch.testing.assert_close(head(features) * 5, before)
        raise KeyError
    torch.testing.assert_close(head(features), before)


@pytest.mark.parametrize("algo", ON_POLICY)
@pytest.mark.parametrize(("reward", "setting"), [(1e-3, "null"), (1e4, "null"), (1e4, "false")])
def test_the_critic_learns_values_of_any_size_in_the_envs_units(tmp_path, algo, reward, setting):
    def make():
        return gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda _: reward)

    words = ["algo.max_iterations=25", "algo.algorithm.gamma=0.5", "training.logger=no_print"]
    words += ["algo.algorithm.learning_rate=0.01", f"algo.algorithm.normalize_value={setting}"]
    words += ["algo.algorithm.num_mini_batches=1", "algo.critic.obs_normalization=false"]
    words += ["algo.critic.activation=tanh"]
    state = torch.load(train(algo, make, overrides=tiny(algo, tmp_path, *words))["last_checkpoint"])
    critic = nn.ModuleDict({"mlp": nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))})
    critic.load_state_dict(state["critic" if algo == "appo" else "critic_state_dict"])
    value = critic.mlp(torch.tensor([-1.0, 0.0, 0.0])).item()
    assert (value == pytest.approx(reward / (1 - 0.5), rel=0.25)) == (setting == "null")


@pytest.mark.parametrize("algo", ON_POLICY)
def test_the_policy_trains_alike_on_any_scale_of_reward(tmp_path, algo):
    def actor(scale):
        def make():
            env = gym.make("Pendulum-v1", max_episode_steps=5)
            return gym.wrappers.TransformReward(env, lambda reward: reward * scale)

        summary = train(algo, make, overrides=tiny(algo, tmp_path / str(scale)))
        return torch.load(summary["last_checkpoint"])[
            "actor" if algo == "appo" else "actor_state_dict"
        ]

    torch.testing.assert_close(actor(1e-3), actor(1e3), atol=1e-3, rtol=0)


@pytest.mark.parametrize("algo", ON_POLICY)
def test_stored_runs_and_scripts_go_on_without_it(algo):
    script = {"algo": algo, "env": "Pendulum-v1", "overrides": ["defaults_from=unilab-rl"]}
    for request in ({"resume": RUNS / algo}, {"config": RUNS / algo / "run_config.json"}, script):
        assert plan_run(**request).cfg["algo"]["algorithm"]["normalize_value"] is False


def test_an_update_of_ones_own_gets_it_only_when_asked(tmp_path):
    def weights(setting):
        words = f"algo.algorithm.class_name={__name__}:OwnUpdate", "training.logger=no_print"
        summary = train_tiny(
            "ppo", tmp_path / setting, *words, f"algo.algorithm.normalize_value={setting}"
        )
        return torch.load(summary["last_checkpoint"])["critic_state_dict"]["mlp.2.bias"]

    assert weights("null") == weights("false") != weights("true")


def test_a_critic_with_no_last_linear_layer_is_refused_only_when_asked():
    critic = nn.ModuleDict({"mlp": nn.Sequential(nn.Linear(3, 1), nn.Tanh())})
    assert head_to_normalize(critic, None, False) is None
    with pytest.raises(SettingError, match="normalize_value"):
        head_to_normalize(critic, True, False)
