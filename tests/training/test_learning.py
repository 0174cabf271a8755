import pytest

from tests.training.support import ALGORITHMS
from unilab.training.evaluate import evaluate
from unilab.training.train import train


def train_for(steps, folder, algo, env, *words):
    repeatable = ["training.transport=in_process"] * (algo != "ppo")
    limits = [f"training.log_dir={folder}", f"training.max_env_steps={steps}"]
    return train(algo, env, overrides=[*limits, *repeatable, *words])


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_the_defaults_swing_up_the_pendulum(tmp_path, algo):
    train_for(30_000 if "sac" in algo else 150_000, tmp_path, algo, "Pendulum-v1")
    assert evaluate(tmp_path, episodes=64)["mean_return"] > -250


@pytest.mark.parametrize("algo", ["ppo", "appo"])
def test_the_defaults_balance_the_pole(tmp_path, algo):
    summary = train_for(60_000, tmp_path, algo, "CartPole-v1", "training.eval_interval=1e4")
    assert summary["best_evaluation"]["mean_return"] >= 475  # Gymnasium's "solved".
