import pytest
import torch
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from tests.rl.adapters.rsl_rl.support import STEPS, config, make_runner, weights
from tests.rl.contracts.envs import Counter
from unilab.rl.adapters.rsl_rl.vec_env import RslRlVecEnvAdapter


def step(runner):
    actions = runner.alg.act(runner.env.get_observations())
    obs, reward, done, extras = runner.env.step(actions)
    runner.alg.process_env_step(obs, reward, done, extras)
    return obs, reward


def critic_input(*rows):
    return TensorDict({"critic": torch.tensor(rows, dtype=torch.float32)}, [len(rows)])


@torch.inference_mode()
def test_a_time_out_gains_the_final_observations_value_and_a_termination_nothing():
    runner = make_runner(Counter(2), config(gamma=0.5))
    expected = torch.stack([step(runner)[1] for _ in range(3)])
    expected[2, 1] += 0.5 * runner.alg.critic(critic_input([1, 3, expected[2, 1]])).item()
    torch.testing.assert_close(runner.alg.storage.rewards[:3, :, 0], expected)


@pytest.mark.parametrize("cell", ["gru", "lstm"])
@torch.inference_mode()
def test_a_recurrent_critic_values_the_ending_with_its_episodes_memory(cell):
    cfg = config(gamma=0.5)
    cfg["critic"].update(class_name="rsl_rl.models.RNNModel", rnn_type=cell, rnn_hidden_dim=4)
    runner = make_runner(Counter(2), cfg)
    critic, storage = runner.alg.critic, runner.alg.storage
    rewards = torch.stack([step(runner)[1] for _ in range(4)])

    def last_value(*rows):
        critic.reset()
        return [critic(critic_input(row)).item() for row in rows][-1]

    a, b, c, _ = rewards[:, 1].tolist()
    ending = last_value([1, 0, 0], [1, 1, a], [1, 2, b], [1, 3, c])
    assert storage.rewards[2, 1].item() == pytest.approx(c + 0.5 * ending, abs=1e-5)
    # Row 0 was in mid-episode at that moment, and its memory is untouched.
    undisturbed = last_value([0, 0, 0], [0, 1, rewards[2, 0]])
    assert storage.values[3, 0].item() == pytest.approx(undisturbed, abs=1e-5)


@torch.inference_mode()
def test_the_normaliser_follows_every_step_as_in_unilab_rl():
    runner = make_runner(Counter(3), config(normalize=True))
    for steps in range(1, STEPS):
        step(runner)
        assert runner.alg.actor.obs_normalizer.count == steps * 3


def test_without_final_observations_it_is_exactly_rsl_rls_ppo():
    def env():
        return Counter(on_step=lambda env: setattr(env.state, "final_observation", None))

    ours = make_runner(env(), config())
    ours.learn(3, init_at_random_ep_len=True)
    torch.manual_seed(0)
    stock = OnPolicyRunner(RslRlVecEnvAdapter(env()), config(class_name="PPO"))
    stock.learn(3, init_at_random_ep_len=True)
    assert weights(ours) == weights(stock)


def test_compiling_on_a_cpu_is_declined_aloud():
    with pytest.warns(UserWarning, match="enable_compile"):
        assert not make_runner(cfg=config(enable_compile=True)).alg.enable_compile


@pytest.mark.cuda
@pytest.mark.parametrize("kind", ["tensor", "numpy"])
def test_a_gpu_learner_trains_on_a_cpu_env_and_resumes(kind, tmp_path):
    cfg = config(normalize=True, enable_compile=kind == "tensor")
    runner = make_runner(Counter(kind=kind), cfg, tmp_path, "cuda:0")
    before = weights(runner)
    runner.learn(2)
    resumed = make_runner(cfg=config(normalize=True), device="cuda:0", seed=1)
    resumed.load(runner.last_checkpoint)
    assert weights(resumed) == weights(runner) != before
    resumed.learn(1)
