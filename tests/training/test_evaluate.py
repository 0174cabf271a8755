import json
import random
import shutil
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
import torch

from tests.training.support import ALGORITHMS, RUNS, train_tiny, unilab
from unilab.rl.contracts.errors import UnilabError
from unilab.rl.runtime.checkpoint import save_checkpoint
from unilab.rl.runtime.seed import apply_training_seed
from unilab.training import evaluate as evaluation
from unilab.training.evaluate import evaluate
from unilab.training.plan import plan_run
from unilab.training.run_folder import find_checkpoint
from unilab.training.train import train

COUNTDOWN = "tests.training.plugins:countdowns"
LEGACY = sorted((Path(__file__).parents[1] / "golden" / "checkpoints").glob("*.pt"))


class Echo(gym.Env):
    """One step long: shows `obs`, and pays the action that it gets."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, obs):
        self.obs = np.float32(obs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.obs.copy(), {}

    def step(self, action):
        return self.obs.copy(), float(action[0]), True, False, {}


@pytest.fixture(scope="module")
def action_of():
    """The action that `evaluate` takes for an observation."""
    gym.register("Echo-v0", Echo, disable_env_checker=True)

    def action(run, obs, *words):
        overrides = [f"env.obs={obs}", *words]
        return evaluate(run, env="Echo-v0", episodes=1, overrides=overrides)["mean_return"]

    yield action
    del gym.registry["Echo-v0"]


@pytest.mark.parametrize("path", LEGACY, ids=lambda path: path.stem)
def test_a_legacy_checkpoint_takes_its_recorded_actions(action_of, path):
    recorded = json.loads(path.with_suffix(".json").read_text())
    with pytest.warns(UserWarning, match="no run_config.json"):
        words = ["algo.actor.activation=elu"] * path.stem.startswith("appo")
        action = action_of(path, recorded["observations"][0], *words)
    assert action == pytest.approx(recorded["actions"][0][0], abs=1e-6)


@pytest.mark.parametrize("algo", ["ppo", "appo"])
def test_the_policy_is_the_trained_one_with_or_without_its_config(tmp_path, action_of, algo):
    train_tiny(algo, tmp_path, "algo.actor.activation=tanh", "algo.actor.obs_normalization=false")
    state = torch.load(tmp_path / "model_2.pt")
    weights, obs = state.get("actor") or state["actor_state_dict"], torch.tensor([1.0, -2.0, 3.0])
    hidden = (weights["mlp.0.weight"] @ obs + weights["mlp.0.bias"]).tanh()
    expected = weights["mlp.2.weight"] @ hidden + weights["mlp.2.bias"]
    assert action_of(tmp_path / "model_2.pt", obs.tolist()) == pytest.approx(expected.item())
    (tmp_path / "run_config.json").unlink()
    assert action_of(tmp_path / "model_2.pt", obs.tolist()) == pytest.approx(expected.item())
    del state["unilab_settings"]
    torch.save(state, tmp_path / "model_2.pt")
    with pytest.warns(UserWarning, match="come from its weights. Settings"):
        assert action_of(tmp_path / "model_2.pt", obs.tolist()) == pytest.approx(expected.item())


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_stored_runs_of_the_first_release_still_open(tmp_path, algo):
    assert evaluate(RUNS / algo, episodes=2)["episodes"] == 2
    assert unilab("compare", RUNS / algo, RUNS / algo).exit_code == 0
    more = ["algo.max_iterations=5", f"training.log_dir={tmp_path}"]
    assert train(resume=RUNS / algo, overrides=more)["completed_iterations"] == 5


def test_a_legacy_run_resumes_with_its_history_noted(tmp_path):
    shutil.copy(LEGACY[-1], tmp_path / "old.pt")
    settings = ["algo.max_iterations=30", "algo.num_envs=2", "algo.batch_size=8"]
    settings += [f"training.log_dir={tmp_path / 'new'}", "training.transport=in_process"]
    env = "tests.training.plugins:with_critic"
    with pytest.warns(UserWarning, match="no run_config.json"):
        summary = train(env=env, resume=tmp_path / "old.pt", overrides=settings)
    assert summary["unilab_provenance"]["migrated_from"]["distribution"] == "unilab-rl"
    config = json.loads((tmp_path / "new" / "run_config.json").read_text())["config"]
    assert config["algo"]["algo_params"]["v_max"] == 20


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_short_episodes_are_not_favoured(monkeypatch, algo):
    monkeypatch.setattr(evaluation, "MAX_ENVS", 3)
    result = unilab("eval", RUNS / algo, "--env", COUNTDOWN, "--episodes", 7, "--json")
    returns = [1, 1, 1, 2, 2, 3, 3]
    assert json.loads(result.stdout) == pytest.approx(
        {"episodes": 7, "mean_return": np.mean(returns), "std_return": np.std(returns)}
    )


def test_the_seed_picks_the_episodes():
    results = [evaluate(RUNS / "sac", seed=seed) for seed in (0, 0, 1)]
    assert results[0] == results[1] != results[2]


def test_an_endless_episode_is_reported(monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_EPISODE_STEPS", 10)
    with pytest.raises(UnilabError, match="has not ended in 10 steps"):
        evaluate(RUNS / "sac", env=COUNTDOWN, overrides=["env.length=-1"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([RUNS], "name one run, such as"),
        ([RUNS / "nothing"], "does not exist"),
        ([RUNS / "sac" / "run_config.json"], "run_config.json"),
        ([RUNS / "legacy-appo", "algo.actor.activation=elu"], "say which env to use"),
        ([RUNS / "legacy-appo", "--env", "Pendulum-v1"], "algo.actor.activation=elu"),
        ([RUNS / "ppo", "algo.actor.activation=tanh"], "cannot become tanh"),
        ([RUNS / "ppo", "--task", "go2_joystick_flat/mujoco"], "need the simulator suite"),
        ([RUNS / "sac", "training.device=cuda"], "has no effect"),
        ([RUNS / "sac", "algo.seed=3"], "has no effect"),
        *[([RUNS / algo, "--env", "MountainCarContinuous-v0"], "not fit") for algo in ALGORITHMS],
    ],
)
def test_what_cannot_be_evaluated_says_why(words, message):
    result = unilab("eval", *words)
    assert (result.exit_code != 0, result.stdout) == (True, "")
    assert message in result.stderr


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_policy_that_diverged_gets_no_score(tmp_path, algo):
    path = find_checkpoint(shutil.copytree(RUNS / algo, tmp_path / "run"))
    state = torch.load(path)
    actor = state.get("actor") or state["actor_state_dict"]
    next(weight for name, weight in actor.items() if name.endswith("weight")).fill_(torch.nan)
    torch.save(state, path)
    with pytest.raises(UnilabError, match="weight holds NaN"):
        evaluate(path)


def test_a_run_of_a_later_format_is_refused(tmp_path):
    config = shutil.copytree(RUNS / "sac", tmp_path / "run") / "run_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"run_format_version": 2}))
    assert "upgrade unilab" in unilab("eval", config.parent).stderr


def test_the_callers_random_numbers_go_on_as_without_an_evaluation():
    def draw():
        return random.random(), np.random.rand(), torch.rand(1).item()

    apply_training_seed(7)
    expected = draw()
    apply_training_seed(7)
    evaluate(RUNS / "sac", episodes=1)
    assert draw() == expected


class Level:
    restored: ClassVar[list] = []

    def export_training_state(self):
        return {"level": 3}

    def import_training_state(self, state):
        self.restored.append(state)


def runner_with_its_own_load(algo):
    from rsl_rl.runners import OnPolicyRunner

    from unilab.rl.adapters.rsl_rl.vec_env import RslRlVecEnvAdapter

    class Plain(OnPolicyRunner):
        def __init__(self, *args):
            self.training_state_provider = Level()
            super().__init__(*args)

        def load(self, path, load_cfg=None, strict=True, map_location=None):
            return super().load(path, load_cfg, strict, map_location)

    class Restoring(Plain):
        """Like unilab-rl's runner, it keeps the keyword to itself."""

        def load(self, path, load_cfg=None, *, restore_training_state=True):
            if restore_training_state:
                self.training_state_provider.import_training_state({"level": 3})
            return super().load(path, load_cfg)

    runner_cls = Restoring if algo["restores"] else Plain
    return SimpleNamespace(wrapper_cls=RslRlVecEnvAdapter, runner_cls=runner_cls)


@pytest.mark.parametrize("restores", [False, True])
def test_a_projects_runner_restores_its_curriculum_to_resume_and_not_to_play(tmp_path, restores):
    resolver = f"algo.runtime_resolver={__name__}:runner_with_its_own_load"
    train_tiny("ppo", tmp_path, resolver, f"algo.restores={restores}")
    Level.restored.clear()
    assert evaluate(tmp_path, episodes=2)["episodes"] == 2
    assert Level.restored == []
    train(resume=tmp_path, overrides=["algo.max_iterations=5", f"training.log_dir={tmp_path}"])
    assert Level.restored[-1] == {"level": 3}


def legacy_run(folder, stem, record, name="model_3.pt"):
    """A checkpoint of unilab-rl's beside `record`, and what it does for some observations."""
    path = next(path for path in LEGACY if path.stem == stem)
    (folder / "run_config.json").write_text(json.dumps(record))
    return shutil.copy(path, folder / name), json.loads(path.with_suffix(".json").read_text())


@pytest.mark.filterwarnings("ignore:.*keeps unilab-rl's defaults")
@pytest.mark.parametrize("name", ["model_3.pt", "final.pt"])
def test_a_scripts_plain_record_leaves_the_rest_to_its_classes(tmp_path, action_of, name):
    path, recorded = legacy_run(tmp_path, "appo-1.2.1", {"algo": {"algo": "appo"}}, name)
    action = action_of(path, recorded["observations"][0])
    assert action == pytest.approx(recorded["actions"][0][0], abs=1e-6)
    assert plan_run(env="Echo-v0", resume=path).cfg["algo"]["algorithm"]["objective"] == "impact"


def test_a_plain_record_is_a_scripts_only_beside_a_checkpoint(tmp_path):
    def activation():
        plan = plan_run("appo", "Pendulum-v1", config=tmp_path / "run_config.json")
        return plan.cfg["algo"]["actor"]["activation"]

    path, _ = legacy_run(tmp_path, "appo-1.2.1", {"algo": {"seed": 2}})
    with pytest.warns(UserWarning, match="keeps unilab-rl's defaults"):
        assert activation() == "elu"
    path.unlink()
    assert activation() == "tanh"


def sac_record(**training):
    params = {"use_tanh": False, "log_std_max": 2.0, "v_max": 50.0}
    algo = {"algo": "sac", "target_frequency": 4, "algo_params": params}
    return {"run": {}, "config": {"algo": algo, "training": training}}


@pytest.mark.filterwarnings("ignore:.*keeps unilab-rl's defaults")
def test_an_old_sac_run_goes_on_without_the_settings_that_it_never_read(tmp_path, action_of):
    record = sac_record(task_name="Walk", sim_backend="mujoco")
    path, recorded = legacy_run(tmp_path, "sac-1.2.1", record)
    action = action_of(path, recorded["observations"][0])
    assert action == pytest.approx(recorded["actions"][0][0], abs=1e-6)
    algo = plan_run(env="Echo-v0", resume=path).cfg["algo"]
    params = [algo["algo_params"][key] for key in ("use_tanh", "log_std_max", "v_max")]
    assert (params, algo["target_frequency"]) == ([True, 0, 20], 1)


@pytest.mark.filterwarnings("ignore:.*keeps unilab-rl's defaults")
def test_those_settings_stay_where_they_may_have_been_read(tmp_path):
    def is_squashed():
        return plan_run(env="Pendulum-v1", resume=tmp_path).cfg["algo"]["algo_params"]["use_tanh"]

    legacy_run(tmp_path, "sac-1.2.1", sac_record(task_name="Pendulum-v1"))  # A project's script.
    assert not is_squashed()
    path, _ = legacy_run(tmp_path, "sac-1.2.1", sac_record(task_name="Walk", sim_backend="mujoco"))
    save_checkpoint(path, torch.load(path))  # The suite's script, on this library.
    assert not is_squashed()


# With keys that unilab-rl's builders needed, or its APPO runner added, and that no longer apply.
RUNNERS_CONFIGS = {
    "appo": {"actor": {"activation": "elu"}, "obs_groups": {"actor": {"policy": 3}}},
    "sac": {"algo_params": {"use_cuda_graph_critic": False}},
    "flash_sac": {"actor_lr": 3e-4, "algo_params": {"use_cuda_graph_critic": False}},
}
RECORD_LAYOUTS = {
    "sections": lambda algo: {"algo": algo, "training": {"log_dir": "taken"}, "note": "first try"},
    "algo alone": lambda algo: algo,
    "sections under config": lambda algo: {"config": {"algo": algo}},
    "algo under config": lambda algo: {"config": algo},
}


@pytest.mark.filterwarnings("ignore:.*(keeps unilab-rl's defaults|do not apply here)")
@pytest.mark.parametrize("layout", RECORD_LAYOUTS)
@pytest.mark.parametrize("algo", RUNNERS_CONFIGS)
def test_a_runners_config_opens_its_run_however_it_was_stored(tmp_path, action_of, algo, layout):
    record = RECORD_LAYOUTS[layout](RUNNERS_CONFIGS[algo] | {"seed": 7})
    path, recorded = legacy_run(tmp_path, f"{algo}-1.2.1", record)
    action = action_of(path, recorded["observations"][0])
    assert action == pytest.approx(recorded["actions"][0][0], abs=1e-6)
    cfg = plan_run(env="Echo-v0", resume=path).cfg
    assert (cfg["algo"]["seed"], cfg["training"]["log_dir"]) == (7, None)


def test_a_record_in_a_scripts_own_terms_is_not_guessed_at(tmp_path):
    path, _ = legacy_run(tmp_path, "appo-1.2.1", {"algo": {"nonlinearity": "tanh"}})
    with pytest.raises(UnilabError, match="nonlinearity"), pytest.warns(UserWarning):
        plan_run(env="Pendulum-v1", resume=path)


@pytest.mark.parametrize("record", [{"lr": 0.1, "algo": "appo"}, {"config": "configs/a.yaml"}])
def test_a_record_of_a_command_line_leaves_its_checkpoint_alone(tmp_path, action_of, record):
    path, recorded = legacy_run(tmp_path, "appo-1.2.1", record)
    with pytest.raises(UnilabError, match="do not show their activation"):
        plan_run(env="Echo-v0", resume=path)
    with pytest.warns(UserWarning, match="sizes come from its weights"):
        action = action_of(path, recorded["observations"][0], "algo.actor.activation=elu")
    assert action == pytest.approx(recorded["actions"][0][0], abs=1e-6)


@pytest.mark.filterwarnings("ignore:.*keeps unilab-rl's defaults")
def test_an_old_runs_env_settings_are_not_dropped_in_silence(tmp_path):
    """unilab-rl's builders needed a `sim_backend`, whatever the env."""
    record = sac_record(task_name="Swing", sim_backend="numpy")
    record["config"]["env"] = {"g": 3.7}
    legacy_run(tmp_path, "sac-1.2.1", record)
    with pytest.warns(UserWarning, match=r"does not get the run's env\.g\b"):
        plan_run(env="Pendulum-v1", resume=tmp_path)
