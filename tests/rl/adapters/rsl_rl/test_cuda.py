"""PPO on an env that lives on the GPU."""

import sys
from collections import Counter
from importlib.metadata import version

import numpy as np
import pytest
import torch

from benchmarks.gpu.programs.walker import HORIZON, Walker
from tests.rl.adapters.rsl_rl.support import STEPS, config, make_runner, weights
from unilab.rl.runtime.nan_guard import NonFiniteError

pytestmark = pytest.mark.cuda
ENVS = 9  # Row `ENVS - n` times out at step `n`, counting from 1. No other episode ends.


class Watched(Walker):
    def __init__(self, spoil=None, at=None):
        torch.manual_seed(0)
        super().__init__(ENVS, "cuda:0")
        self._age += HORIZON - ENVS
        self.spoil, self.at, self.steps = spoil, at, 0

    def step(self, actions):
        state = super().step(actions)
        self.steps += 1
        if self.steps == self.at:
            self.spoil(state)[ENVS - self.at] = torch.nan
        return state


def on_gpu(env, log_dir=None, **cfg):
    return make_runner(env, config(normalize=True) | cfg, log_dir, "cuda:0")


@pytest.mark.cuda(only="stand-in")
def test_a_step_adds_one_wait_to_those_of_rsl_rl(tmp_path):
    runner, seen = on_gpu(Watched(), tmp_path), []
    runner.after_iteration = lambda _: seen.append(sys.modules["standin_cuda"].SYNCS.copy())
    runner.learn(3)
    waits = Counter()
    for place, count in (seen[2] - seen[1]).items():
        waits[place.partition(":")[0]] += count
    assert waits["rsl_rl/vec_env.py"] == STEPS
    # One comes before the update. rsl-rl 6 has no wait of its own to hide the others behind.
    expected = 1 if version("rsl-rl-lib").startswith("5.") else STEPS
    assert waits["runtime/nan_guard.py"] + waits["runtime/streams.py"] == expected


def test_the_numbers_are_those_of_a_run_with_no_check():
    ours = on_gpu(Watched())
    ours.learn(3)
    plain = on_gpu(Watched(), check_for_nan=False)
    plain.learn(3)
    assert weights(ours) == weights(plain)


@pytest.mark.parametrize("at", [1, STEPS, STEPS + 1, STEPS + 2])
@pytest.mark.parametrize(
    ("spoil", "name"),
    [
        (lambda state: state.reward, "reward"),
        (lambda state: state.obs["obs"], "policy_obs"),
        (lambda state: state.final_observation["critic"], "final_critic_obs"),
    ],
)
def test_a_nan_is_named_before_the_env_steps_again_and_never_saved(spoil, name, at, tmp_path):
    runner = on_gpu(env := Watched(spoil, at), tmp_path)
    with pytest.raises(NonFiniteError, match=f" in {name} of env {ENVS - at} at step {at}[.]"):
        runner.learn(5)
    assert (env.steps, runner.completed_iterations) == (at, (at - 1) // STEPS)
    (dump,) = tmp_path.glob("nan_dumps/*.npz")
    assert np.isnan(np.load(dump)[name]).all()
    assert all(np.isfinite(value).all() for value in weights(runner))
    assert len(list(tmp_path.glob("*.pt"))) == runner.completed_iterations
