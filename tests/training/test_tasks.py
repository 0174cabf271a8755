"""`unilab train --task` on the real simulator suite, beside the add-on."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml

from tools.simulator import ROOT, Environment, build_addon

TASK = ["--task", "arm_lift/mujoco", "--config-dir", "conf"]
SMALL = {
    "appo": {"actor": {"hidden_dims": [8]}, "critic": {"hidden_dims": [8]}, "steps_per_env": 8},
    "sac": {"actor_hidden_dim": 8, "critic_hidden_dim": 8, "batch_size": 8, "learning_starts": 1},
}
# One process runs many commands, as each would spend seconds on its imports.
DRIVER = """
import json, sys
from click.testing import CliRunner
from unilab.training.cli import main
results = [CliRunner().invoke(main, w, catch_exceptions=False) for w in json.loads(sys.argv[1])]
print("\\n" + json.dumps([[r.exit_code, r.stdout, r.stderr] for r in results]))
"""
HYDRA_PROGRAM = """
import hydra
from hydra.core.hydra_config import HydraConfig
from unilab.training.plan import plan_run

@hydra.main(version_base="1.3")
def main(cfg):
    print(plan_run("ppo", task="arm_lift/mujoco", config_dir="conf").cfg["algo"]["num_envs"])
    print(HydraConfig.get().job.name, hydra.compose(overrides=["+size=2"]).size)

main()
"""
COLLECTOR = """
from unilab.base.run_control import RunComplete
from arm_task import distance_to_goal

def collect(env, steps):
    if env.step_counter >= steps:
        raise RunComplete(reason="enough", summary={"grasps": 7})
    return distance_to_goal(env, 0)
"""


class Project:
    def __init__(self, folder):
        self.environment = Environment(folder / "venv")
        self.environment.install("unilab==1.3.1", "unilab-rl==1.3.0", build_addon(folder))
        self.path = Path(shutil.copytree(ROOT / "examples/simulator_project", folder / "arm"))
        task = yaml.safe_load((self.path / "conf/ppo/task/arm_lift/mujoco.yaml").read_text())
        for algo in ("appo", "sac", "flashsac"):
            task["algo"] = SMALL.get(algo, SMALL["sac"]) | {"num_envs": 4, "max_iterations": 3}
            file = self.path / f"conf/{algo}/task/arm_lift/mujoco.yaml"
            file.parent.mkdir(parents=True)
            file.write_text("# @package _global_\n" + yaml.safe_dump(task, sort_keys=False))

    def add_task(self, name, text, folder="conf"):
        """A variant of the PPO task, and the words that choose it."""
        file = self.path / folder / f"ppo/task/arm_lift/{name}.yaml"
        file.write_text(f"# @package _global_\ndefaults: [/task/arm_lift/mujoco, _self_]\n{text}")
        return ["--algo", "ppo", "--task", f"arm_lift/{name}", "--config-dir", folder]

    def script(self, *words):
        module = ["-m", "unilab.scripts.train_rsl_rl", "--config-dir", "conf/ppo"]
        return self.environment.run(
            "python", *module, "task=arm_lift/mujoco", *words, cwd=self.path
        )

    def unilab(self, *commands):
        printed = self.environment.output(
            "python", "-c", DRIVER, json.dumps(commands), cwd=self.path
        )
        return json.loads(printed.splitlines()[-1])

    def succeed(self, *commands):
        results = self.unilab(*commands)
        assert [code for code, *_ in results] == [0] * len(commands), results
        return [printed for _, printed, _ in results]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNILAB_EXTRA_REGISTRY_PACKAGES", "arm_task")
        yield Project(tmp_path_factory.mktemp("simulator"))


def test_ppo_gives_the_numbers_of_the_suites_script_and_goes_on_from_its_run(project):
    # With a normaliser, unilab-rl updates it twice on this rsl-rl.
    words = ["+env.seed=1", "algo.empirical_normalization=false", "training.no_play=true"]
    words += ["algo.max_iterations=3"]
    project.script(*words, "training.log_dir=theirs").check_returncode()
    *_, before, after = project.succeed(
        ["train", "--algo", "ppo", *TASK, *words, "training.log_dir=ours"],
        ["compare", "theirs", "ours", "--tolerance", "1e-6"],
        ["train", "--resume", "theirs", "algo.max_iterations=12", "training.log_dir=on"],
        ["export", "theirs", "-o", "theirs.pt"],
        ["export", "on", "-o", "on.pt"],
        ["eval", "theirs", "--json"],
        ["eval", "on", "--json"],
    )
    assert json.loads(after)["mean_return"] > json.loads(before)["mean_return"]
    state = torch.load(project.path / "on/model_11.pt")["infos"]["uni_rl_training_state"]["state"]
    assert state["step_counter"] == 12 * 25
    theirs, ours = (
        json.loads((project.path / run / "run_config.json").read_text())["contract_snapshot"]
        for run in ("theirs", "ours")
    )
    assert ours == theirs


def test_the_other_algorithms_train_resume_and_evaluate(project):
    commands = []
    for algo in ("appo", "sac", "flashsac"):
        here = ["training.transport=in_process", f"training.log_dir={algo}"]
        commands += [
            ["train", "--algo", algo, *TASK, *here, "reward.goal.weight=-1"],
            ["train", "--resume", algo, "algo.max_iterations=4", here[1]],
            ["eval", algo, "--json", "--episodes=2"],
            ["eval", algo, "--json", "--episodes=2", *TASK],
        ]
    printed = project.succeed(*commands)
    for own, tasks in zip(printed[2::4], printed[3::4], strict=True):
        tenfold = 10 * json.loads(own)["mean_return"]
        assert json.loads(tasks)["mean_return"] == pytest.approx(tenfold, rel=1e-4)


def test_an_env_can_end_its_run(project):
    (project.path / "grasps.py").write_text(COLLECTOR)
    term = "reward: {end: {func: grasps.collect, weight: 1.0, params: {steps: 60}}}"
    start, at_once = ["train", *project.add_task("grasps", term)], "reward.end.params.steps=5"
    *trained, (code, _, error) = project.unilab(
        [*start, "training.log_dir=late"],
        [*start, "training.log_dir=soon", at_once],
        ["eval", "late", at_once],
    )
    assert [code for code, *_ in trained] == [0, 0], trained
    expected = {"status": "completed", "completion_reason": "enough", "grasps": 7}
    for run, saved in (("late", "late/model_1.pt"), ("soon", None)):
        summary = json.loads((project.path / run / "run_summary.json").read_text())
        assert summary.items() >= (expected | {"last_checkpoint": saved}).items()
    assert code == 1 and "the env raised RunComplete(enough)" in error


def test_a_setting_that_cannot_be_used_is_named(project):
    messages = {
        "algo.gama=1": "algo.gama",
        "+algo.extra=1": "algo.extra has no effect",
        "algo.algorithm.target_kl_stop=1": "target_kl_stop has no effect",
        "+rewards.goal.weight=1": "rewards.goal.weight has no effect",
        "+hydra.job.env_set.ARM_SIZE=2": "set ARM_SIZE in your shell",
        "hydra.searchpath=[pkg://arm_task]": "--config-dir or hydra.searchpath",
        "algo.load_run=old": "--resume",
        "training.devices=[0,1]": "CUDA_VISIBLE_DEVICES",
        "--task=go2_joystick_flat/none": "go2_joystick_flat/mujoco",
    }
    start = ["train", "--print-config", "--algo", "ppo", *TASK]
    *refused, (_, printed, _) = project.unilab(
        *([*start, word] for word in messages), [*start, "training.num_timesteps=4000"]
    )
    for (code, _, error), message in zip(refused, messages.values(), strict=True):
        assert code == 2 and message in error
    assert yaml.safe_load(printed)["algo"]["max_iterations"] == 4000 // (32 * 25)


def test_a_task_is_composed_as_in_a_hydra_program(project):
    shutil.copytree(project.path / "conf", project.path / "Ann's conf")
    text = """
env: {seed: "${algo.seed}", scene: {model_file: "${hydra:runtime.cwd}/arm.xml"}}
reward: {goal: {weight: "${training.effort}"}}
training: {effort: -1, label: a, wandb_name: "${.label}", max_env_step: 9}
"""
    start = ["train", "--print-config", *project.add_task("own", text, "Ann's conf")]
    words = ["training.effort=-3", "training.label=b", "algo.load_run=-1", "viser.port=1"]
    (code, printed, warned), (_, _, refused) = project.unilab(
        [*start, *words], [*start, "+training.seed=3"]
    )
    assert code == 0, warned
    cfg = yaml.safe_load(printed)
    assert cfg["env"]["scene"]["model_file"] == str(project.path / "arm.xml")
    assert (cfg["reward"]["goal"]["weight"], cfg["training"]["wandb_name"]) == (-3, "b")
    assert warned.strip().endswith("do not apply here: training.max_env_step")
    assert "training.seed has no effect" in refused


def test_a_tasks_interpolation_sees_the_value_from_a_config_file(project):
    (project.path / "seed.yaml").write_text("algo: {seed: 7}")
    task = project.add_task("seeded", 'env: {seed: "${algo.seed}"}')
    (printed,) = project.succeed(["train", "--print-config", *task, "--config", "seed.yaml"])
    assert yaml.safe_load(printed)["env"]["seed"] == 7


def test_words_win_over_a_config_file_which_wins_over_the_task(project):
    text = """
algo: {seed: "${env.seed}"}
env: {seed: 7, ctrl_dt: 0.02, sim_dt: 0.005, scene: {entities: {robot: {joint_names: [elbow]}}}}
reward: {goal: {weight: -1, params: {goal: 2}}}
"""
    (project.path / "more.yaml").write_text(text)
    start = ["train", "--print-config", "--algo", "ppo", *TASK, "--config", "more.yaml"]
    (project.path / "deep.yaml").write_text("env: {points: [{x: 5}]}")
    (_, printed, warned), (_, _, refused), (_, _, deep) = project.unilab(
        [*start, "env.ctrl_dt=0.08", "reward.goal={weight:-5}"],
        [*start, "env.scene.entities.robot.joint_names.0=wrist"],
        [*start, "--config", "deep.yaml", "env.points.0.x=1"],
    )
    assert printed, warned
    cfg = yaml.safe_load(printed)
    assert (cfg["env"]["ctrl_dt"], cfg["env"]["sim_dt"], cfg["algo"]["seed"]) == (0.08, 0.005, 7)
    assert (cfg["reward"]["goal"]["weight"], cfg["reward"]["goal"]["params"]) == (-5, {"goal": 2})
    assert "a list that more.yaml replaces" in refused
    assert "a list that deep.yaml replaces" in deep


def test_ranks_share_a_tasks_timesteps(project):
    words = ["training.num_timesteps=8000", "training.world_size=2"]
    (printed,) = project.succeed(["train", "--print-config", "--algo", "ppo", *TASK, *words])
    assert yaml.safe_load(printed)["algo"]["max_iterations"] == 8000 // (2 * 32 * 25)


def test_a_hydra_program_can_train_a_task_and_keeps_its_own_hydra(project):
    (project.path / "launch.py").write_text(HYDRA_PROGRAM)
    printed = project.environment.output("python", "launch.py", cwd=project.path)
    assert printed.splitlines() == ["32", "launch 2"]


def test_the_suites_script_finds_our_run_under_the_tasks_log_root(project):
    words = ["algo.max_iterations=1", "training.log_root=root", "training.no_play=true"]
    project.succeed(["train", "--algo", "ppo", *TASK, *words])
    (run,) = (project.path / "root/ArmLift").iterdir()
    resumed = project.script(*words, f"algo.load_run={run.name}", "training.log_dir=back")
    assert f"Resuming from {run / 'model_0.pt'}" in resumed.stdout
