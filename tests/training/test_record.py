"""A run's record gives back the settings that it ran with."""

import json
from pathlib import Path

import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from tests.training.support import ALGORITHMS, RUNS, tiny, train_tiny, unilab
from unilab.rl.contracts.errors import SettingError
from unilab.training.config.record import literal, record_entries, settings_in
from unilab.training.plan import plan_run
from unilab.training.train import train

TEXT = st.lists(st.sampled_from(["$", "{", "}", "\\", "a", "${", "${oc.env:A}"])).map("".join)
KEYS = st.sampled_from(["a", "b.c", "7", 0, -1, 0.5, True])
VALUES = TEXT | st.integers() | TEXT.map(Path) | st.binary()
TREES = st.recursive(
    VALUES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=8
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(TREES)
def test_any_tree_reads_back_the_same(tree):
    stored = json.loads(json.dumps(record_entries({"env": tree}, [])))
    read = OmegaConf.to_container(OmegaConf.create(settings_in(stored)), resolve=True)
    assert repr(read) == repr({"env": tree})


def test_a_resume_gets_paths_and_bytes_as_the_run_did(tmp_path):
    env = {"maps": [Path("a/b")], "key": b"\xff", "name": "a/b"}
    request = {"config": {"env": env}, "overrides": tiny("sac", tmp_path)}
    train("sac", "tests.training.plugins:any_env", **request)
    plan = plan_run(resume=tmp_path)
    assert (plan.cfg["env"], plan.env_marks) == (env, {})
    printed = yaml.safe_load(unilab("train", "--resume", tmp_path, "--print-config").stdout)
    assert printed["env"] == env | {"maps": ["a/b"]}


def test_a_variables_value_is_never_written(tmp_path, monkeypatch):
    monkeypatch.setenv("SIM_TOKEN", "dummy-value")
    monkeypatch.setenv("SEED", "5")
    env = {"token": "${oc.env:SIM_TOKEN}", "url": "a/${env.token}", "gains": {0: 1}, "x": r"\${y}"}
    request = {"config": {"algo": {"seed": "${oc.env:SEED}"}, "env": env}}
    train("sac", "tests.training.plugins:any_env", overrides=tiny("sac", tmp_path), **request)
    printed = unilab("train", "--resume", tmp_path, "--print-config").stdout
    assert all(b"dummy-value" not in path.read_bytes() for path in tmp_path.iterdir())
    assert "dummy-value" not in printed

    monkeypatch.setenv("SEED", "6")
    expected = {"token": "dummy-value", "url": "a/dummy-value", "gains": {0: 1}, "x": "${y}"}
    for plan in (plan_run(resume=tmp_path), plan_run(config=yaml.safe_load(printed))):
        assert (plan.cfg["env"], plan.cfg["algo"]["seed"]) == (expected, 5)
    monkeypatch.delenv("SIM_TOKEN")
    with pytest.raises(SettingError, match="SIM_TOKEN"):
        plan_run(resume=tmp_path)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_an_envs_broken_pipe_is_reported_and_its_token_is_not_stored(tmp_path, monkeypatch, algo):
    monkeypatch.setenv("SIM_TOKEN", "dummy-value")
    words = tiny(algo, tmp_path, "env.token=${oc.env:SIM_TOKEN}", "algo.max_iterations=30")
    env = "tests.training.plugins:dropped_connection"
    result = unilab("train", "--algo", algo, "--env", env, *words)
    assert (result.exit_code, "lost sim://" in result.stderr) == (1, True)
    assert "lost sim://${oc.env:SIM_TOKEN}" in (tmp_path / "run_summary.json").read_text()
    assert all(b"dummy-value" not in path.read_bytes() for path in tmp_path.iterdir())


def test_text_stays_text_beside_a_users_own_keys():
    algo = {"runtime_resolver": "tests.training.plugins:offpolicy_runtime", "flavour": 1}
    config = {"algo": algo, "env": literal({"x": "${y}"})}
    assert plan_run("sac", "Pendulum-v1", config=config).cfg["env"] == {"x": "${y}"}


def test_each_checkpoint_keeps_the_settings_that_trained_it(tmp_path):
    train_tiny("sac", tmp_path, "env.g=1.0")
    for stop, gravity in ((6, 2.0), (8, 3.0)):
        words = [f"algo.max_iterations={stop}", f"env.g={gravity}", f"training.log_dir={tmp_path}"]
        train(resume=tmp_path, overrides=words)
    found = [plan_run(resume=tmp_path / f"model_{n}.pt").cfg["env"]["g"] for n in (2, 4, 6, 8)]
    assert found == [1.0, 1.0, 2.0, 3.0]


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_resume_refuses_another_model(algo):
    word = "algo.actor.activation=tanh" if "ppo" in algo else "algo.num_atoms=7"
    with pytest.raises(SettingError, match=f"{word.partition('=')[0]} cannot become"):
        plan_run(resume=RUNS / algo, overrides=[word])


@pytest.mark.parametrize("algo", ["ppo", "appo"])
@pytest.mark.parametrize("word", ["schedule=fixed", "learning_rate=1e-4"])
def test_a_resume_leaves_an_adapted_rate_for_the_one_that_it_records(tmp_path, algo, word):
    rising = [f"algo.algorithm.{w}" for w in ("schedule=adaptive", "desired_kl=1e3")]
    path = train_tiny(algo, tmp_path, *rising, "algo.algorithm.learning_rate=2e-4")[
        "last_checkpoint"
    ]
    name, state = "optimizer" + "_state_dict" * (algo == "ppo"), torch.load(path)
    assert state[name]["param_groups"][0]["lr"] > 5e-3
    # As the first release saved it.
    state.pop("configured_learning_rate", state[name]["param_groups"][0].pop("configured_lr", None))
    torch.save(state, path)
    once = [f"algo.algorithm.num_{what}=1" for what in ("learning_epochs", "mini_batches")]
    words = [
        *once,
        f"algo.algorithm.{word}",
        "algo.max_iterations=5",
        f"training.log_dir={tmp_path}",
    ]
    state = torch.load(train(resume=tmp_path, overrides=words)["last_checkpoint"])
    assert state[name]["param_groups"][0]["lr"] <= 2e-4
