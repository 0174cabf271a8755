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


def test_a_setting_that_cannot_be_used_is_named(project):
    messages = {
        "algo.gama=1": "algo.gama",
        "+algo.extra=1": "algo.extra has no effect",
        "algo.algorithm.target_kl_stop=1": "target_kl_stop has no effect",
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
