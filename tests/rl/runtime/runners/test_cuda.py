import pytest
import torch

from tests.rl.runtime.runners.support import EPISODE, make_runner, saved_iterations
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.memory import NotEnoughMemoryError
from unilab.rl.runtime.nan_guard import NonFiniteError

pytestmark = pytest.mark.cuda

# Compiling is the learners' affair, and takes minutes.
EAGER = {"use_compile": False}
ON_GPU = {"device": "cuda:0"}


def appo(transport, env=None, **options):
    runner = make_runner("appo", transport, env, device="cuda", **options)
    runner.rl_cfg["algorithm"]["enable_compile"] = False
    return runner


@pytest.mark.parametrize(
    ("transport", "env", "collector_device"),
    [("shared_memory", None, "cpu"), ("shared_memory", ON_GPU, None), ("in_process", ON_GPU, None)],
)
def test_appo_trains_and_resumes(tmp_path, transport, env, collector_device):
    runner = appo(transport, env, collector_device=collector_device)
    runner.learn(8, log_dir=tmp_path)
    assert runner.last_run_summary["final_mean_reward"] == EPISODE
    appo("in_process", env, resume_path=tmp_path / "model_8.pt").learn(2, log_dir=tmp_path)
    assert saved_iterations(tmp_path) == [8, 10]


@pytest.mark.parametrize(
    ("algo", "transport", "env", "path"),
    [
        ("sac", None, None, ("shared_memory", "cpu")),
        ("sac", None, ON_GPU, ("in_process", "cuda")),
        ("flashsac", None, ON_GPU, ("in_process", "cuda")),
        ("flashsac", "shared_memory", ON_GPU, ("shared_memory", "cpu")),
    ],
)
def test_off_policy_trains_and_resumes(tmp_path, algo, transport, env, path):
    training = {"use_amp": True, "trace_enabled": True}
    runner = make_runner(algo, transport, env, algo=EAGER, training=training, device="cuda")
    runner.learn(12, log_dir=tmp_path)
    manifest = runner.last_run_summary["runtime_manifest"]
    assert (manifest["collector_transport"], manifest["inference_transport"]["mode"]) == path
    assert runner.last_run_summary["final_mean_reward"] == EPISODE
    runner = make_runner(algo, env=env, algo=EAGER, device="cuda")
    runner.learn(14, log_dir=tmp_path, resume_checkpoint=tmp_path / "model_12.pt")
    assert saved_iterations(tmp_path) == [12, 14]


@pytest.mark.parametrize("env", [None, ON_GPU])
def test_replay_on_the_gpu_holds_true_transitions(tmp_path, env):
    algo = {"runtime_resolver": "tests.rl.runtime.runners.plugin:diary", "obs_normalization": False}
    runner = make_runner("sac", env=env, algo={**algo, "replay_buffer_n": 7}, device="cuda")
    runner.learn(40, log_dir=tmp_path)
    for batch in runner.learner.batches:
        step = torch.tensor([0, 0.01, 1], device="cuda")
        torch.testing.assert_close(batch["next_obs"], batch["obs"] + step)
        assert torch.equal(batch["next_critic"][:, 3:], batch["actions"])


def test_faults_on_the_gpu_are_named(tmp_path):
    runner = make_runner("sac", env={**ON_GPU, "fault": "reward"}, algo=EAGER, device="cuda")
    with pytest.raises(NonFiniteError, match="reward of env 2 at step 30"):
        runner.learn(50, log_dir=tmp_path)
    with pytest.raises(NotEnoughMemoryError, match="GiB on cuda"):
        make_runner("sac", algo={**EAGER, "replay_buffer_n": 10**10}, device="cuda").learn(1)
    training = {"inference_transport": "cuda"}
    with pytest.raises(SettingError, match="in_process"):
        make_runner("sac", "shared_memory", ON_GPU, algo=EAGER, training=training, device="cuda")
