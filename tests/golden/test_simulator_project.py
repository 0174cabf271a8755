"""A project on upstream's real simulator trains the same after the migration as on unilab-rl."""

import shutil
import subprocess
import sys

import torch

from examples import demo_sim
from tests.migrate.support import run
from tools.simulator import ROOT, Environment, build_addon

PLUGIN = """
from uni_rl.algos.rsl_rl import RslRlVecEnvWrapper
from uni_rl.algos.rsl_rl_runtime import RslRlPPORuntime


class HalfActions(RslRlVecEnvWrapper):
    def step(self, actions):
        return super().step(0.5 * actions)


def resolve(algo):
    print("wrapper from", HalfActions.__base__.__module__)
    return RslRlPPORuntime(wrapper_cls=HalfActions)
"""


def test_its_own_script_gives_the_numbers_that_unilab_rl_gave():
    command = [sys.executable, "-m", "examples.demo_sim"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    before, after = result.stdout.split("Migrate")
    assert "Trained by uni_rl." in before
    assert "+unilab-addon==1.4.0+rl" in before
    assert "Installed: unilab-1.3.1, unilab_addon-1.4.0+rl, unilab_rl-1.3.0" in after
    assert "Trained by unilab.rl." in after
    assert "Same for 96 updates." in after


def test_upstreams_script_trains_the_same_with_a_migrated_plugin(tmp_path, monkeypatch):
    project = shutil.copytree(demo_sim.PROJECT, tmp_path / "project")
    (project / "plugin.py").write_text(PLUGIN)
    environment = Environment(tmp_path / "venv")
    environment.install("-r", project / "requirements.txt", build_addon(tmp_path))
    monkeypatch.setenv("UNILAB_EXTRA_REGISTRY_PACKAGES", "arm_task")

    def train(name):
        said = environment.output(
            *("python", "-m", "unilab.scripts.train_rsl_rl", "--config-dir", "conf/ppo"),
            *("task=arm_lift/mujoco", "+algo.runtime_resolver=plugin:resolve"),
            *("algo.max_iterations=3", "training.no_play=true", f"training.log_dir=../{name}"),
            cwd=project,
        )
        return said, torch.load(tmp_path / name / "model_2.pt", weights_only=True)

    said, before = train("before")
    assert "wrapper from uni_rl." in said
    assert run("codemod", project).exit_code == 0
    said, after = train("after")
    assert "wrapper from unilab.rl." in said
    for model in ("actor_state_dict", "critic_state_dict"):
        torch.testing.assert_close(after[model], before[model], rtol=1e-4, atol=1e-5)
