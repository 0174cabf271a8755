"""Runs that go wrong end with a clear error, a good checkpoint and nothing left behind."""

import json
import multiprocessing
import os
import signal

import numpy as np
import pytest

from tests.rl.runtime.runners.support import make_clock, make_runner, saved_iterations
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.collect import shared_memory
from unilab.rl.runtime.collect.transport import CollectorError
from unilab.rl.runtime.memory import NotEnoughMemoryError
from unilab.rl.runtime.nan_guard import NonFiniteError
from unilab.rl.runtime.process.watchdog import StallError


def fail(runner, folder, error, match):
    with pytest.raises(error, match=match) as caught:
        runner.learn(10**6, save_interval=0, log_dir=folder)
    assert not multiprocessing.active_children()
    return caught.value


def assert_progress_was_kept(runner, folder):
    done = runner.last_run_summary["completed_iterations"]
    assert done > 0
    assert saved_iterations(folder) == [done]


@pytest.mark.parametrize(
    ("algo", "transport", "fault", "named"),
    [
        ("appo", "shared_memory", "observation", "observation"),
        ("appo", "in_process", "reward", "reward"),
        ("sac", "shared_memory", "reward", "reward"),
        ("sac", "in_process", "final", "final_observation"),
        ("flashsac", "in_process", "observation", "observation"),
    ],
)
def test_a_nan_stops_the_run_and_names_env_and_step(tmp_path, algo, transport, fault, named):
    runner = make_runner(algo, transport, {"fault": fault, "at": 40})
    error = fail(runner, tmp_path, NonFiniteError, f"in {named}.* of env 2 at step 40")
    (dump,) = (tmp_path / "nan_dumps").iterdir()
    assert str(dump) in str(error)
    evidence = np.load(dump)
    assert np.isnan(evidence[named]).any()
    assert evidence["obs"][0].tolist() == pytest.approx([2, 0.39, 4])
    assert runner.last_run_summary["status"] == "failed"
    assert_progress_was_kept(runner, tmp_path)


@pytest.mark.parametrize(
    ("fault", "says"),
    [("raise", "(?s)failed:.*in _strike.*the simulator broke"), ("die", "killed by signal 9")],
)
def test_a_crashed_collector_is_reported(tmp_path, fault, says):
    runner = make_runner("sac", "shared_memory", {"fault": fault})
    assert "collector 0 (process" in str(fail(runner, tmp_path, CollectorError, says))
    assert runner.last_run_summary["status"] == "collector_died"
    assert_progress_was_kept(runner, tmp_path)


@pytest.mark.parametrize("transport", ["shared_memory", "in_process"])
def test_a_hung_env_fails_the_run(tmp_path, transport, monkeypatch):
    monkeypatch.setattr(shared_memory, "EXIT_GRACE_S", 0.2)
    runner = make_runner("sac", transport, {"fault": "hang"}, training={"stall_timeout_s": 3})
    fail(runner, tmp_path, StallError, r"collector 0 \(.*process.*\) stalled.* 3 s")
    assert runner.last_run_summary["status"] == "failed"
    assert_progress_was_kept(runner, tmp_path)


def test_an_env_that_hangs_as_it_is_built_fails_too(tmp_path, monkeypatch):
    monkeypatch.setattr(shared_memory, "EXIT_GRACE_S", 0.2)
    env = {"fault": "hang at start"}
    runner = make_runner("sac", "shared_memory", env, training={"stall_timeout_s": 0.5})
    fail(runner, tmp_path, StallError, "stalled")
    assert saved_iterations(tmp_path) == []


def test_a_factory_that_cannot_reach_the_collector_is_explained(tmp_path):
    runner = make_runner("sac", "shared_memory", env_factory=lambda n, o: make_clock(n, o))
    fail(runner, tmp_path, SettingError, "top-level function")


def test_replay_that_cannot_fit_is_refused_before_anything_starts(tmp_path):
    runner = make_runner("sac", "shared_memory", algo={"replay_buffer_n": 10**12})
    # A row is two observations of 3, two of 4, an action and three scalars: 18 floats.
    numbers = r"4,000,000,000,000 transitions of 72 bytes.* 268,220\.90 GiB on cpu, but [\d.,]+ GiB"
    fail(runner, tmp_path / "run", NotEnoughMemoryError, numbers)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("algo", "number", "status"), [("appo", signal.SIGTERM, 143), ("sac", signal.SIGINT, -2)]
)
def test_a_signal_to_the_whole_group_saves_and_stops(tmp_path, start, algo, number, status):
    script = start(algo, tmp_path)
    script.watch_until((tmp_path / "model_7.pt").exists)
    script.note_segments()
    os.killpg(script.popen.pid, number)
    code, output = script.finish()
    summary = json.loads(next(line for line in output.splitlines() if line.startswith("{")))
    assert (code, summary["status"]) == (status, "interrupted")
    assert saved_iterations(tmp_path)[-1] == summary["completed_iterations"]
    assert "Process collector" not in output


def test_killing_the_learner_ends_even_a_hung_collector(tmp_path, start):
    script = start("sac", tmp_path, "hang")
    while script.popen.stdout.readline() not in ("hanging\n", ""):
        pass
    script.watch_until(lambda: len(script.family) > 1)
    script.note_segments()
    script.popen.kill()
    assert script.finish()[0] == -signal.SIGKILL
    assert saved_iterations(tmp_path)


def test_killing_the_whole_tree_leaks_nothing(tmp_path, start):
    script = start("sac", tmp_path)
    script.watch_until((tmp_path / "model_7.pt").exists)
    script.note_segments()
    assert len(script.alive()) > 1
    os.killpg(script.popen.pid, signal.SIGKILL)
    script.finish()
    assert not script.segments
    assert saved_iterations(tmp_path)


def test_a_kill_during_a_save_leaves_the_earlier_checkpoints_to_resume(tmp_path, start):
    assert start("sac", tmp_path, "die saving").finish()[0] == -signal.SIGKILL
    assert saved_iterations(tmp_path) == [7, 14]
    make_runner("sac").learn(21, 7, tmp_path, resume_checkpoint=tmp_path / "model_14.pt")
    assert saved_iterations(tmp_path) == [7, 14, 21]
