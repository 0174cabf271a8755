import gymnasium as gym
import pytest
import torch
from rsl_rl.algorithms import PPO
from torch import nn

from tests.training.support import RUNS, tiny, train_tiny
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.value_scale import centered_values, head_for, normalized_values
from unilab.training.plan import plan_run
from unilab.training.train import train

ON_POLICY = ["ppo", "appo"]
SETTINGS = ["center_value", "normalize_value"]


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


def test_centring_moves_the_critic_and_its_old_values_by_the_mean_error():
    head, features = nn.Linear(3, 1), torch.randn(4, 3)
    before = head(features).detach()
    returns = before + torch.tensor([[7.0], [1.0], [7.0], [1.0]])
    torch.testing.assert_close(centered_values(head, returns, before, False), before + 4)
    torch.testing.assert_close(head(features), before + 4)


@pytest.mark.parametrize(("is_frozen", "target"), [(True, 5.0), (False, torch.nan)])
def test_centring_leaves_a_frozen_bias_alone_and_never_spoils_one(is_frozen, target):
    head = nn.Linear(3, 1).requires_grad_(not is_frozen)
    bias, values = head.bias.clone(), torch.zeros(2)
    assert centered_values(head, torch.full((2,), target), values, False).equal(values)
    assert head.bias.equal(bias)


@pytest.mark.parametrize("algo", ON_POLICY)
def test_centring_finds_the_level_of_the_returns_without_gradients(tmp_path, algo):
    def make():
        return gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda _: -3.0)

    words = ["algo.max_iterations=12", "algo.algorithm.gamma=0.5", "training.logger=no_print"]
    words += ["algo.algorithm.learning_rate=1e-9"]
    state = torch.load(train(algo, make, overrides=tiny(algo, tmp_path, *words))["last_checkpoint"])
    bias = state["critic" if algo == "appo" else "critic_state_dict"]["mlp.2.bias"]
    assert bias.item() == pytest.approx(-3 / (1 - 0.5), rel=1e-3)


@pytest.mark.parametrize("algo", ON_POLICY)
@pytest.mark.parametrize(("reward", "setting"), [(1e-3, "null"), (1e4, "null"), (1e4, "false")])
def test_the_critic_learns_values_of_any_size_in_the_envs_units(tmp_path, algo, reward, setting):
    def make():
        return gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda _: reward)

    words = ["algo.max_iterations=25", "algo.algorithm.gamma=0.5", "training.logger=no_print"]
    words += ["algo.algorithm.learning_rate=0.01", f"algo.algorithm.normalize_value={setting}"]
    words += ["algo.algorithm.num_mini_batches=1", "algo.critic.obs_normalization=false"]
    words += ["algo.critic.activation=tanh", "algo.algorithm.center_value=false"]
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
        update = plan_run(**request).cfg["algo"]["algorithm"]
        assert update["center_value"] is update["normalize_value"] is False


@pytest.mark.parametrize("algo", ON_POLICY)
def test_a_config_that_speaks_of_scaling_alone_gets_no_centring(algo):
    printed = plan_run(algo, "Pendulum-v1").cfg
    assert plan_run(config=printed).cfg["algo"]["algorithm"]["center_value"] is None
    del printed["algo"]["algorithm"]["center_value"]
    assert plan_run(config=printed).cfg["algo"]["algorithm"]["center_value"] is False


@pytest.mark.parametrize("name", SETTINGS)
def test_an_update_of_ones_own_gets_it_only_when_asked(tmp_path, name):
    def weights(setting):
        words = f"algo.algorithm.class_name={__name__}:OwnUpdate", "training.logger=no_print"
        summary = train_tiny("ppo", tmp_path / setting, *words, f"algo.algorithm.{name}={setting}")
        return torch.load(summary["last_checkpoint"])["critic_state_dict"]["mlp.2.bias"]

    assert weights("null") == weights("false") != weights("true")


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        *((name, [nn.Linear(3, 1), nn.Tanh()]) for name in SETTINGS),
        ("center_value", [nn.Linear(3, 1, bias=False)]),
    ],
)
def test_a_critic_with_no_fit_last_layer_is_refused_only_when_asked(name, layers):
    critic = nn.ModuleDict({"mlp": nn.Sequential(*layers)})
    assert head_for(name, critic, None, False) is None
    with pytest.raises(SettingError, match=name):
        head_for(name, critic, True, False)


def _center_on_a_rank(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    head = nn.Linear(1, 1)
    nn.init.zeros_(head.bias)
    centered_values(head, torch.full((2,), [1.0, 5.0][rank]), torch.zeros(2), True)
    torch.distributed.destroy_process_group()
    assert head.bias.item() == 3


def test_ranks_move_their_biases_alike(tmp_path):
    torch.multiprocessing.spawn(_center_on_a_rank, (tmp_path,), nprocs=2)
