"""A resume keeps the run's seed unless it is given another, wherever the checkpoint came from."""

import shutil

import pytest
import torch

from tests.training.plugins import Countdown
from tests.training.support import ALGORITHMS, RUNS, train_tiny
from unilab.rl.runtime.checkpoint import load_checkpoint
from unilab.training.plan import plan_run
from unilab.training.train import train


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_another_seed_branches_off_a_stored_run(tmp_path, algo):
    def generator_after(seed):
        words = [
            f"algo.seed={seed}",
            "algo.max_iterations=5",
            f"training.log_dir={tmp_path}/{seed}",
        ]
        summary = train(resume=RUNS / algo, overrides=words)
        return torch.Generator().set_state(
            load_checkpoint(summary["last_checkpoint"])["rng"]["cpu"]
        )

    assert generator_after(1).initial_seed() == 1  # the stored run's own, gone on with
    assert generator_after(9).initial_seed() != 1


@pytest.mark.filterwarnings("ignore:.*has no run_config.json")
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_checkpoint_copied_alone_keeps_its_seed(tmp_path, algo):
    summary = train_tiny(algo, tmp_path / "run", "algo.seed=5")
    alone = shutil.copy(summary["last_checkpoint"], tmp_path)
    assert plan_run(env="Pendulum-v1", resume=alone).cfg["algo"]["seed"] == 5


@pytest.mark.filterwarnings("ignore:.*has no run_config.json")
@pytest.mark.parametrize(
    "entry", [{"rng": torch.zeros(3)}, {"rng": {"torch": 1}}, {"rng": None}, {"seed": [4, 5]}]
)
def test_a_scripts_own_entries_are_not_taken_for_a_seed(tmp_path, entry):
    torch.save(torch.load(RUNS / "ppo/model_3.pt") | entry, tmp_path / "model.pt")
    default = plan_run("ppo", "Pendulum-v1").cfg["algo"]["seed"]
    plan = plan_run(
        env="Pendulum-v1", resume=tmp_path / "model.pt", overrides=["algo.actor.activation=relu"]
    )
    assert plan.cfg["algo"]["seed"] == default


@pytest.mark.parametrize("algo", ["ppo", "appo", "sac"])
@pytest.mark.parametrize("words", [[], ["env.seed=7"]])
def test_no_part_of_a_run_repeats_the_episodes_of_another(tmp_path, algo, words):
    starts = []

    class Noted(Countdown):
        def step(self, action):
            if not self.age:
                starts.append(self.start)
            return super().step(action)

        def reset(self, **options):
            obs, info = super().reset(**options)
            self.start = tuple(obs)
            return obs, info

    train_tiny(algo, tmp_path, *words, env=Noted)
    for last in (8, 12):
        before, more = len(starts), [f"algo.max_iterations={last}", f"training.log_dir={tmp_path}"]
        train(env=Noted, resume=tmp_path, overrides=more)
        assert len(set(starts)) == len(starts) > before
