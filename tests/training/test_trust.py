"""A stranger's run cannot choose code to run, and a user's own run needs no flag."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.training.support import ALGORITHMS, RUNS, train_tiny, unilab
from unilab.rl.contracts.errors import SettingError
from unilab.training.config.merge import merged, nested
from unilab.training.evaluate import evaluate
from unilab.training.plan import plan_run

MARKS = "open('marker', 'w').close()\n"
ENV = "from tests.training.plugins import any_env as make\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The working folder of a user who has trained with nothing yet."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])


def downloaded(algo, changes, folder="dl", old=False):
    path = shutil.copytree(RUNS / algo, Path(folder)) / "run_config.json"
    record = json.loads(path.read_text())
    record["config"] = merged([record["config"], changes])
    if old:
        del record["run_format_version"]
    path.write_text(json.dumps(record))
    return path.parent


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_no_way_of_opening_a_run_calls_a_function_of_pythons(algo, old):
    command = {"f": {"()": "os.system", "command": "touch marker"}}
    changes = {"runtime_resolver": "logging.config:dictConfig", "version": 1, "filters": command}
    run = downloaded(algo, {"algo": changes}, old=old)
    for words in (
        ["eval", run, "--env", "Pendulum-v1"],
        ["train", "--resume", run],
        ["train", "--config", run / "run_config.json", "--print-config"],
    ):
        assert "A stored run may not choose that" in unilab(*words).stderr
    assert not Path("marker").exists()


@pytest.mark.parametrize(
    ("algo", "key", "value"),
    [
        ("sac", "training.task_name", "os:system"),
        ("sac", "training.task_name", "this:Name-v0"),
        ("sac", "training.task_name", "yaml:unsafe_load"),
        ("sac", "training.task_name", "unilab.training.train:train"),
        ("sac", "training.task_name", "tests.training.plugins:os.system"),
        ("sac", "training.task_name", "chore:make"),
        ("sac", "training.task_name", "dl.shipped:make"),
        ("sac", "training.task_name", "chore:Name-v0"),
        ("sac", "training.ray.address", "127.0.0.1:1"),
        ("sac", "algo.actor_adapter_modules", ["chore"]),
        ("sac", "algo.runtime_resolver", "hydra.utils:instantiate"),
        ("sac", "algo.runtime_resolver", "${env.name}"),
        ("sac", "env.part._target_", "os.system"),
        ("ppo", "algo.actor.class_name", "subprocess.Popen"),
        ("ppo", "algo.critic.class_name", "rsl_rl.utils.logger.os.system"),
        ("ppo", "algo.algorithm.class_name", "chore.PPO"),
        ("ppo", "algo.algorithm.symmetry_cfg.data_augmentation_func", "torch:load"),
        ("appo", "algo.actor.distribution_cfg.class_name", "dl.shipped:make"),
    ],
)
def test_every_setting_that_names_code_is_checked_before_any_import(algo, key, value):
    Path("chore.py").write_text(MARKS)
    run = downloaded(algo, nested({key: value}))
    (run / "shipped.py").write_text(MARKS + ENV)
    with pytest.raises(SettingError, match=f"sets {key} to"):
        plan_run(resume=run)
    assert not Path("marker").exists()


def test_a_dotted_key_and_a_simulators_term_are_checked_too():
    resolver = "tests.training.plugins:ppo_runtime"
    hidden = {"algo": {"runtime_resolver": resolver, "actor[class_name]": "subprocess.Popen"}}
    task = {"training": {"task_name": "Go2", "sim_backend": "mujoco"}}
    for name, changes in enumerate([hidden, task | {"reward": {"a": {"func": "os.system"}}}]):
        with pytest.raises(SettingError, match="may not choose"):
            plan_run(resume=downloaded("ppo", changes, f"dl{name}"))


@pytest.mark.parametrize(
    ("key", "text"), [("wandb_name", "${ oc.env:SIM_TOKEN}"), ("task_name", "${env.name}")]
)
def test_text_that_a_record_calls_a_path_is_not_interpolated(key, text, monkeypatch):
    monkeypatch.setenv("SIM_TOKEN", "dummy-value")
    changes = {"training": {key: text}, "env": {"name": "their_env:make"}}
    path = downloaded("ppo", changes) / "run_config.json"
    record = json.loads(path.read_text()) | {"typed_values": {f"training.{key}": "path"}}
    path.write_text(json.dumps(record))
    assert plan_run(config=path).cfg["training"][key] == text


@pytest.mark.parametrize("kind", ["path", "bytes"])
def test_a_name_is_checked_whatever_type_the_record_gives_it(kind):
    path = downloaded("ppo", {"training": {"task_name": "os:system"}}) / "run_config.json"
    record = json.loads(path.read_text()) | {"typed_values": {"training.task_name": kind}}
    path.write_text(json.dumps(record))
    with pytest.raises(SettingError, match="may not choose"):
        plan_run(resume=path.parent)


def test_a_records_text_is_not_interpolated(monkeypatch):
    monkeypatch.setenv("SECRET", "dummy-value")
    run = downloaded("sac", {"training": {"wandb_notes": "${oc.decode:1}"}})
    assert plan_run(resume=run).cfg["training"]["wandb_notes"] == "${oc.decode:1}"


def test_nothing_is_imported_from_a_run_that_is_the_working_folder():
    run = downloaded("sac", {"training": {"task_name": "shipped:make"}})
    for name in (
        "shipped",
        "triton",
        "optree",
        "dill",
        "opt_einsum",
        "pynvml",
    ):  # torch tries these.
        (run / f"{name}.py").write_text(MARKS + ENV)
    command = [Path(sys.executable).with_name("unilab"), "eval", ".", "--episodes=1"]
    refused = subprocess.run(command, cwd=run, capture_output=True, text=True)
    assert "came with the run" in refused.stderr
    subprocess.run([*command, "--env", "Pendulum-v1"], cwd=run, check=True)
    assert not (run / "marker").exists()


def test_a_users_own_code_needs_no_flag_and_naming_it_replaces_the_records():
    Path("my_env.py").write_text(ENV)
    assert evaluate(downloaded("sac", {"training": {"task_name": "my_env:make"}}))["episodes"]
    assert not Path("state").exists()
    run = downloaded("sac", {"algo": {"runtime_resolver": "os:system"}}, "other")
    assert evaluate(run, overrides=["algo.runtime_resolver=null"])["episodes"]


def test_what_the_user_has_trained_with_is_accepted_from_where_it_was(monkeypatch):
    Path("beside_the_run.py").write_text(ENV)
    train_tiny("sac", ".", env="beside_the_run:make")
    assert evaluate(".")["mean_return"] == 3
    monkeypatch.setenv("XDG_STATE_HOME", "someone-else")
    with pytest.raises(SettingError, match="came with the run"):
        evaluate(".")
