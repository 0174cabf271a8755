"""Discrete actions and images."""

from importlib.metadata import version

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.distributions import Categorical, kl_divergence

import unilab
from tests.training.plugins import Countdown
from tests.training.support import tiny, train_tiny
from tests.training.test_deploy import Camera
from unilab.rl.adapters.rsl_rl.images import ImageModel
from unilab.rl.algos.common.discrete import CategoricalDistribution
from unilab.rl.contracts.errors import UnilabError
from unilab.training.config.spaces import IMAGE_MODEL
from unilab.training.plan import plan_run


def test_the_distribution_is_torchs_categorical():
    torch.manual_seed(0)
    ours, (old, new) = CategoricalDistribution(5, [2, 3]), torch.randn(2, 1, 5).expand(2, 9999, 5)
    ours.update(old)
    old_params = ours.params
    ours.update(new)
    olds, news = ([Categorical(logits=x) for x in y.split([2, 3], 1)] for y in (old, new))
    drawn = ours.sample()
    picks = [part.argmax(1) for part in drawn.split([2, 3], 1)]
    close = torch.testing.assert_close
    close(ours.log_prob(drawn), sum(map(Categorical.log_prob, news, picks)))
    close(ours.entropy, sum(one.entropy() for one in news))
    close(ours.kl_divergence(old_params, ours.params), sum(map(kl_divergence, olds, news)))
    close(drawn.mean(0), torch.cat([one.probs[0] for one in news]), atol=0.02, rtol=0)


class Sign(Countdown):
    """Pays for action 4 where the first observation is positive, and for 3 elsewhere."""

    action_space = gym.spaces.Discrete(3, start=3)

    def reset(self, **options):
        self.obs, info = super().reset(**options)
        return self.obs, info

    def step(self, action):
        return self.obs, float(action == 3 + (self.obs[0] > 0)), True, False, {}


@pytest.mark.parametrize("algo", ["ppo", "appo"])
def test_discrete_actions_are_learned_and_resumed(tmp_path, algo):
    words = ["algo.num_envs=16", "algo.actor.hidden_dims=[16]", "algo.max_iterations=12"]
    unilab.train(algo, Sign, overrides=tiny(algo, tmp_path, *words))
    unilab.train(
        env=Sign,
        resume=tmp_path,
        overrides=[f"training.log_dir={tmp_path}", "algo.max_iterations=14"],
    )
    policy = unilab.load(tmp_path)
    assert policy([[0.8, 0, 0], [-0.8, 0, 0]]).tolist() == [4, 3]
    assert Sign.action_space.contains(policy([0, 0, 0]))
    with pytest.raises(UnilabError, match="the env continuous ones"):
        unilab.evaluate(tmp_path, env="Pendulum-v1")


@pytest.mark.parametrize(
    ("algo", "words", "message"),
    [
        ("sac", [], "need continuous actions"),
        ("ppo", ["algo.actor.distribution_cfg.init_std=2"], "has discrete actions"),
        ("ppo", [f"algo.actor.class_name={IMAGE_MODEL}"], "needs images of bytes"),
        ("appo", [f"algo.actor.class_name={IMAGE_MODEL}"], "is for PPO"),
        ("appo", ["algo.critic.class_name=RNNModel"], "is for PPO"),
    ],
)
def test_a_policy_that_does_not_fit_the_spaces_is_refused(tmp_path, algo, words, message):
    with pytest.raises(UnilabError, match=message):
        train_tiny(algo, tmp_path, *words, env="CartPole-v1")


def test_a_cnn_has_relus_unless_told_otherwise():
    def activation(*words):
        plan = plan_run("ppo", Camera, overrides=[f"algo.actor.class_name={IMAGE_MODEL}", *words])
        return plan.cfg["algo"]["actor"]["activation"]

    assert (activation(), activation("algo.actor.activation=elu")) == ("relu", "elu")


def test_images_reach_the_network_as_bytes_and_in_their_layout(tmp_path, monkeypatch):
    seen, convert = [], ImageModel._images
    monkeypatch.setattr(
        ImageModel,
        "_images",
        lambda self, obs: seen.append(obs["policy"].dtype) or convert(self, obs),
    )
    words = [f"algo.actor.class_name={IMAGE_MODEL}", "algo.max_iterations=1"]
    unilab.train("ppo", Camera, overrides=tiny("ppo", tmp_path, *words))
    stores_floats = version("rsl-rl-lib").startswith("5.0.")
    assert set(seen) == ({torch.uint8, torch.float32} if stores_floats else {torch.uint8})
    policy, image = unilab.load(tmp_path), np.zeros((36, 40, 3), np.uint8)
    image[1, 2, 0] = 255
    policy.network.actor.model.cnns["policy"].register_forward_pre_hook(lambda _, x: seen.extend(x))
    policy(image)
    assert (seen[-1].nonzero().tolist(), seen[-1].max()) == ([[0, 0, 1, 2]], 1)


def test_a_rollout_holds_each_image_once(tmp_path, monkeypatch):
    groups, convert = [], ImageModel._images
    monkeypatch.setattr(
        ImageModel,
        "_images",
        lambda self, obs: groups.append(list(obs.keys())) or convert(self, obs),
    )
    words = [f"algo.actor.class_name={IMAGE_MODEL}", "algo.max_iterations=1"]
    unilab.train("ppo", Camera, overrides=tiny("ppo", tmp_path, *words))

    assert groups[-1] == ["policy"]  # The last minibatch of the update.
