"""However a run ends, its finished iterations are saved, and a resume goes on from them."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from tests.rl.adapters.rsl_rl.support import make_runner as make_ppo_runner
from tests.rl.runtime.runners.support import make_runner
from tests.training.plugins import Countdown
from tests.training.support import ALGORITHMS, tiny, train_tiny
from unilab.rl.contracts.errors import UnilabError
from unilab.rl.logging.events import read_points
from unilab.rl.runtime.run_folder.lock import locked
from unilab.training.run_folder import checkpoints
from unilab.training.train import train

TROUBLED = "tests.training.plugins:troubled"
ENDLESS = ["algo.max_iterations=1000000", "algo.save_interval=1000000"]


def summary_of(folder):
    """The summary, which must name a checkpoint that holds every finished iteration."""
    summary = json.loads((folder / "run_summary.json").read_text())
    state = torch.load(summary["last_checkpoint"])
    assert (
        state.get("completed_iterations", state.get("iteration")) == summary["completed_iterations"]
    )
    return summary


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize(
    ("trouble", "error"),
    [
        ("raise", Exception),
        ("not_finite", UnilabError),
        ("SIGHUP", SystemExit),
        ("SIGTERM", SystemExit),
    ],
)
def test_finished_iterations_are_saved(tmp_path, request, algo, trouble, error):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, before))
    with pytest.raises(error):
        train_tiny(algo, tmp_path, *ENDLESS, f"env.trouble={trouble}", "env.at=28", env=TROUBLED)
    summary = summary_of(tmp_path)
    assert summary["completed_iterations"] >= 3
    assert (summary["status"] == "interrupted") == (error is SystemExit)
    assert len(list(tmp_path.glob("replay_*.pt"))) == ("sac" in algo)


def test_a_closed_pipe_stops_the_run_and_loses_nothing(tmp_path):
    program = (
        "from unilab.rl.logging.progress import PlainLines; PlainLines.INTERVAL_S = 0\n"
        "import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
        "from unilab.training.cli import main; main()"
    )
    words = ["train", "--algo=sac", "--env=Pendulum-v1", *tiny("sac", tmp_path, *ENDLESS)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-c", program, *words], **pipes) as process:
        assert any(line.startswith("iteration") for line in process.stdout)
        process.stdout.close()
        assert process.wait() == 128 + signal.SIGHUP
    assert summary_of(tmp_path)["status"] == "interrupted"


def test_ppos_stall_limit_covers_the_first_reset(tmp_path):
    with pytest.raises(UnilabError, match="stalled"):
        train_tiny(
            "ppo", tmp_path, "env.trouble=hang", "training.stall_timeout_s=0.2", env=TROUBLED
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_run_saves_by_the_clock_and_keeps_only_the_newest_such_file(tmp_path, monkeypatch, algo):
    seen, replace = [], Path.replace
    monkeypatch.setattr(Path, "replace", lambda a, b: seen.append(Path(b).name) or replace(a, b))
    train_tiny(algo, tmp_path, "algo.save_interval=100", "training.save_interval_s=1e-9")
    assert {"model_1.pt", "model_2.pt"} <= set(seen)
    assert list(checkpoints(tmp_path)) == ([0, 3] if algo == "ppo" else [4])
    assert len(list(tmp_path.glob("replay_*.pt"))) == ("sac" in algo)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_script_cannot_train_in_a_folder_that_is_in_use(tmp_path, algo):
    def learn():
        if algo == "ppo":
            return make_ppo_runner(log_dir=tmp_path).learn(1)
        return make_runner(algo).learn(1, log_dir=tmp_path)

    with locked(tmp_path), pytest.raises(UnilabError, match="another run is writing"):
        ThreadPoolExecutor().submit(learn).result()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_curves_go_forwards_after_a_hard_kill_and_with_other_envs(tmp_path, algo):
    train_tiny(algo, tmp_path, "algo.max_iterations=6")
    for number, path in checkpoints(tmp_path).items():
        if number > 2:
            path.unlink()
    earlier = torch.load(tmp_path / "model_2.pt")["total_env_steps"]
    words = ["algo.num_envs=3", "algo.max_iterations=5", f"training.log_dir={tmp_path}"]
    summary = train(resume=tmp_path, overrides=words)

    steps = [step for step, tag, _ in read_points(tmp_path) if tag == "Loss/entropy"]
    assert steps == sorted(set(steps)) and len(steps) == 5
    shown = EventAccumulator(os.fspath(tmp_path)).Reload().Tensors("Loss/entropy")
    assert [event.step for event in shown] == steps
    assert (summary["total_env_steps"] - earlier) % 3 == 0


@pytest.mark.parametrize("algo", ["sac", "flashsac"])
def test_a_resume_takes_up_the_replay_and_keeps_the_trace(tmp_path, algo):
    def resumed(name, *words):
        words = ["algo.max_iterations=6", f"training.log_dir={tmp_path / name}", *words]
        train(resume=tmp_path / "a/model_4.pt", overrides=words)
        return torch.load(tmp_path / name / "replay_6.pt")["rows"]

    train_tiny(algo, tmp_path / "a", "training.trace_enabled=true")
    before = torch.load(tmp_path / "a/replay_4.pt")["rows"]
    after = resumed("a")
    assert len(after) == len(before) + 2 * 2 and after[: len(before)].equal(before)
    assert len(list(tmp_path.glob("a/perfetto*.json"))) == 2
    row_mb = before[0].nbytes / 2**20
    assert resumed("small", f"training.saved_replay_mb={5.5 * row_mb}").equal(after[-5:])
    assert len(resumed("other_env", "env.g=1.0")) == 2 * (6 + 1)


def paying(reward=1.0):
    return Countdown(reward=reward)


def named(run_name):
    return lambda: print(run_name) or paying()


def rewards_in(replay):
    """Observations and actions lie in [-1, 1], so a row's largest value is its reward."""
    return set(torch.load(replay)["rows"].amax(1).tolist())


def test_a_periodic_checkpoint_does_not_bring_back_the_replay_of_an_earlier_env(tmp_path):
    train_tiny("sac", tmp_path / "a", "env.reward=2", env=paying)
    words = ["env.reward=3", "algo.max_iterations=8", f"training.log_dir={tmp_path / 'a'}"]
    train(env=paying, resume=tmp_path / "a", overrides=words)
    for start, name in ((6, "b"), (8, "c")):
        words = ["algo.max_iterations=9", f"training.log_dir={tmp_path / name}"]
        train(env=paying, resume=tmp_path / f"a/model_{start}.pt", overrides=words)
        assert rewards_in(tmp_path / name / "replay_9.pt") == {3}
    before, after = (torch.load(tmp_path / f)["rows"] for f in ("a/replay_8.pt", "c/replay_9.pt"))
    assert after[: len(before)].equal(before)


@pytest.mark.parametrize(
    ("env", "rewards"), [(partial(paying, reward=2), {2}), (partial(paying, reward=3), {3})]
)
def test_replay_goes_on_only_with_the_arguments_that_the_env_had(tmp_path, env, rewards):
    train_tiny("sac", tmp_path / "first", env=partial(paying, reward=2))
    words = ["algo.max_iterations=6", f"training.log_dir={tmp_path / '2'}"]
    train(env=env, resume=tmp_path / "first", overrides=words)
    assert rewards_in(tmp_path / "2/replay_6.pt") == rewards


def test_replay_goes_on_though_the_envs_function_captures_a_new_run_name(tmp_path):
    train_tiny("sac", tmp_path / "first", env=named("monday"))
    words = ["algo.max_iterations=6", f"training.log_dir={tmp_path / '2'}"]
    train(env=named("tuesday"), resume=tmp_path / "first", overrides=words)
    before, after = (
        torch.load(tmp_path / f)["rows"] for f in ("first/replay_4.pt", "2/replay_6.pt")
    )
    assert after[: len(before)].equal(before)


def test_the_run_is_saved_when_the_head_of_its_own_ray_dies(tmp_path):
    program = (
        "from unilab.rl.runtime.ray import cluster; cluster.HEAD_GRACE_S = 0.5\n"
        "from unilab.training.cli import main; main()"
    )
    settings = tiny("sac", tmp_path, *ENDLESS, "training.ray.collectors=1", in_process=False)
    command = [sys.executable, "-c", program, "train", "--algo=sac", "--env=Pendulum-v1", *settings]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("iteration") for line in process.stdout)
            children = psutil.Process(process.pid).children(recursive=True)
            next(child for child in children if child.name() == "gcs_server").kill()
            process.communicate(timeout=50)
        finally:
            process.kill()
    summary = summary_of(tmp_path)
    assert (summary["status"], "head of the Ray" in summary["error"]) == ("collector_died", True)
