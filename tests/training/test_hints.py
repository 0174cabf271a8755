"""Help with typing settings: hints, counts and completion."""

import pytest
from click.shell_completion import ShellComplete

from unilab.rl.contracts.errors import SettingError
from unilab.training.cli import main
from unilab.training.plan import plan_run


@pytest.mark.parametrize(
    ("algo", "key", "hint"),
    [
        ("sac", "algo.learning_rate", "algo.actor_lr or algo.critic_lr"),
        ("flashsac", "algo.lr", "algo.algo_params.learning_rate_peak"),
        ("ppo", "algo.learning_rate", "algo.algorithm.learning_rate"),
        ("sac", "algo.buffer_size", "algo.replay_buffer_n"),
        ("ppo", "total_timesteps", "training.max_env_steps"),
        ("appo", "algo.n_steps", "algo.steps_per_env"),
        ("sac", "algo.learning_start", "algo.learning_starts"),
    ],
)
def test_a_hint_goes_by_meaning(algo, key, hint):
    with pytest.raises(SettingError) as refusal:
        plan_run(algo, "Pendulum-v1", overrides=[f"{key}=1"])
    assert str(refusal.value).endswith(f"did you mean {hint}?")


def test_a_count_may_have_an_exponent_but_no_fraction(tmp_path):
    (tmp_path / "a.yaml").write_text("algo: {num_envs: 1e2}")
    words = ["algo.max_iterations=1e4", "algo.actor.hidden_dims=[1e1]"]
    algo = plan_run("ppo", "Pendulum-v1", config=tmp_path / "a.yaml", overrides=words).cfg["algo"]
    counts = algo["num_envs"], algo["max_iterations"], *algo["actor"]["hidden_dims"]
    assert repr(counts) == "(100, 10000, 10)"
    with pytest.raises(SettingError, match="max_iterations"):
        plan_run("ppo", "Pendulum-v1", overrides=["algo.max_iterations=1.5"])


@pytest.mark.parametrize(
    ("words", "start", "offered"),
    [
        (["train", "--env"], "pend", ["Pendulum-v1"]),
        (["train", "--algo", "sac"], "algo.ga", ["algo.gamma="]),
        (["train", "--algo", "ppo"], "algo.ga", []),
    ],
)
def test_completion_offers_env_ids_and_the_algorithms_keys(words, start, offered):
    items = ShellComplete(main, {}, "unilab", "_UNILAB_COMPLETE").get_completions(words, start)
    assert [item.value for item in items] == offered
