"""Programs written for unilab-rl, migrated by the codemod and then run as they are."""

import json
import subprocess
import sys

import pytest

from tests.migrate.support import migrate
from tests.rl.runtime.runners.support import ROOT, saved_iterations
from unilab.rl.logging.events import read_scalars

# The shape of a simulator suite's config: CUDA options on, and keys for playback.
CONFIG = """
defaults: [_self_, {task: walk}]
algo:
  algo: ???
  load_run: "-1"
  runtime_resolver: null
  seed: 1
  num_envs: 4
  batch_size: 16
  replay_buffer_n: 32
  updates_per_step: 2
  learning_starts: 5
  policy_frequency: 2
  max_iterations: 5
  actor_hidden_dim: 16
  critic_hidden_dim: 16
  actor: {}
  algo_params: {amp_dtype: auto, use_compile: true}
training:
  task_name: Pendulum
  use_amp: true
  play_steps: 800
  nan_guard: {enabled: true, buffer_size: 10, max_envs_to_dump: 1, output_dir: null}
  replay_ingress_slot_rows: null
  torch_threads: {enabled: true, learner_num_threads: auto, learner_num_interop_threads: 1}
viewer: {port: 8080}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder, originals = tmp_path_factory.mktemp("project"), ROOT / "tests/golden/programs"
    names = ("train_appo.py", "train_offpolicy.py", "pendulum_env.py")
    migrate(folder, {name: (originals / name).read_text() for name in names})
    (folder / "config.yaml").write_text(CONFIG)
    return folder


def run(project, *args):
    done = subprocess.run([sys.executable, *args], cwd=project, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_train_appo_runs_quietly(project):
    done = run(project, "train_appo.py", "--log-dir=appo", "--iterations=12", "--normalize")
    summary = json.loads(done.stdout.splitlines()[-1])
    assert (summary["status"], summary["completed_iterations"]) == ("completed", 12)
    assert summary["mean_episode_length"] == 200
    assert done.stderr == ""


@pytest.mark.parametrize("algo", ["sac", "flashsac"])
def test_train_offpolicy_runs_on_a_cpu_and_names_what_it_does_not_read(project, algo):
    done = run(project, "train_offpolicy.py", "config.yaml", "--log-dir", algo, f"algo.algo={algo}")
    assert "the runner does not read training.play_steps\n" in done.stderr
    assert saved_iterations(project / algo) == [5]
    assert list(read_scalars(project / algo)["Loss/critic"]) == [20, 24, 28, 32, 36]
