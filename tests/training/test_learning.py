import pytest

from tests.training.support import ALGORITHMS
from unilab.training.evaluate import evaluate
from unilab.training.train import train


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_the_defaults_swing_up_the_pendulum(tmp_path, algo):
    repeatable = ["training.transport=in_process"] * (algo != "ppo")
    train(algo, "Pendulum-v1", overrides=[f"training.log_dir={tmp_path}", *repeatable])
    assert evaluate(tmp_path, episodes=64)["mean_return"] > -250
