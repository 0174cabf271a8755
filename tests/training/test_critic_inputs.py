"""SAC's critics standardise their observations, in new runs of our own learner."""

import pytest
import torch

from tests.training.support import RUNS, tiny, train_tiny
from unilab import evaluate
from unilab.rl.algos.sac.learner import SACLearner
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.offpolicy.resolution import OffPolicyRuntime
from unilab.training.plan import plan_run
from unilab.training.train import train

KEY = "critic_obs_normalization"


class WithoutTheKeyword(SACLearner):
    def __init__(self, **options):
        super().__init__(**options, critic_obs_normalization=False)


def resolve(algo):
    return OffPolicyRuntime(WithoutTheKeyword)


def is_on(**request):
    return plan_run(**request).cfg["algo"][KEY]


def test_a_new_run_follows_the_actors_normaliser():
    request = {"algo": "sac", "env": "Pendulum-v1"}
    assert is_on(**request) is True
    assert is_on(**request, overrides=["algo.obs_normalization=false"]) is False


def test_stored_runs_scripts_and_complete_configs_go_on_without_it():
    printed = plan_run("sac", "Pendulum-v1").cfg
    assert is_on(config=printed) is True
    del printed["algo"][KEY]
    assert is_on(config=printed) is False
    assert is_on(resume=RUNS / "sac") is False
    assert is_on(config=RUNS / "sac/run_config.json") is False
    script = ["defaults_from=unilab-rl", "algo.obs_normalization=true"]
    assert is_on(algo="sac", env="Pendulum-v1", overrides=script) is False


def test_a_learner_of_ones_own_is_not_given_the_keyword(tmp_path):
    resolver = f"algo.runtime_resolver={__name__}:resolve"
    train_tiny("sac", tmp_path / "first", resolver)
    words = [f"training.log_dir={tmp_path / 'second'}", "algo.max_iterations=6"]
    summary = train(resume=tmp_path / "first", overrides=words)
    assert not any("normalizer" in name for name in torch.load(summary["last_checkpoint"])["qnet"])
    assert evaluate(tmp_path / "second", episodes=1)["episodes"] == 1


@pytest.mark.parametrize("value", [False, True])
def test_the_weights_alone_show_it_and_a_resume_cannot_change_it(tmp_path, value):
    words = tiny("sac", tmp_path / "run", f"algo.{KEY}={value}")
    state = torch.load(train("sac", "Pendulum-v1", overrides=words)["last_checkpoint"])
    del state["unilab_settings"]
    torch.save(state, tmp_path / "bare.pt")
    with pytest.warns(UserWarning, match="has no run_config.json"):
        assert is_on(resume=tmp_path / "bare.pt", env="Pendulum-v1") is value
    with pytest.raises(SettingError, match=f"algo.{KEY} cannot become"):
        plan_run(resume=tmp_path / "run", overrides=[f"algo.{KEY}={not value}"])
