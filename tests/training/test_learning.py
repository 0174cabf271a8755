import pytest

from tests.training.support import ALGORITHMS
from unilab.training.evaluate import evaluate
from unilab.training.train import train


def train_until(good_enough, steps, folder, algo, env):
    def stop_when_good(progress):
        if progress.evaluation and progress.evaluation["mean_return"] >= good_enough:
            progress.stop()

    words = [f"training.log_dir={folder}", f"training.max_env_steps={steps}"]
    words += [f"training.eval_interval={steps // 10}"]
    words += ["training.transport=in_process"] * (algo != "ppo")
    words += ["training.eval_episodes=32"] * (env == "Pendulum-v1")
    return train(algo, env, overrides=words, callback=stop_when_good)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_the_defaults_swing_up_the_pendulum(tmp_path, algo):
    train_until(-200, 30_000 if "sac" in algo else 150_000, tmp_path, algo, "Pendulum-v1")
    assert evaluate(tmp_path, episodes=64)["mean_return"] > -250


@pytest.mark.parametrize("algo", ["ppo", "appo"])
def test_the_defaults_balance_the_pole(tmp_path, algo):
    solved = 475  # As Gymnasium has it.
    summary = train_until(solved, 60_000, tmp_path, algo, "CartPole-v1")
    assert summary["best_evaluation"]["mean_return"] >= solved
