"""Data parallel, on two real gloo ranks."""

import os
import signal

import psutil
import pytest
import torch

from tests.rl.runtime.runners.support import ENVS, STEPS, same_tensors, saved_iterations
from unilab.rl.logging.events import read_scalars


def ends(folder, algo):
    return [torch.load(folder / f"{algo}-{rank}.end", weights_only=True) for rank in (0, 1)]


def test_ranks_agree_and_only_the_first_writes(tmp_path, start):
    code, output = start("appo,sac,flashsac", tmp_path, "ranks").finish()
    assert code == 0, output
    # APPO takes three rollouts an iteration. SAC needs two steps for a batch, then takes one each.
    for algo, steps in [("appo", 6 * 3 * STEPS), ("sac", 7), ("flashsac", 7)]:
        first, second = ends(tmp_path, algo)
        # Exploration noise belongs to each rank's own envs.
        shared = [{**end["state"], "held_noise": None} for end in (first, second)]
        assert same_tensors(*shared), algo
        assert first["summary"]["total_env_steps"] == 2 * ENVS * steps
        assert saved_iterations(tmp_path / f"{algo}-0") == [3, 6]
        assert not (tmp_path / f"{algo}-1").exists()
        calls = read_scalars(tmp_path / f"{algo}-0")["Perf/dp_gradient_sync_calls_per_rank"]
        assert min(calls.values()) >= 2


def test_a_budget_counts_the_steps_that_each_rank_has_taken(tmp_path, start):
    code, output = start("appo", tmp_path, "ranks uneven").finish()
    assert code == 0, output
    first, second = ends(tmp_path, "appo")
    # Three rollouts and one make four an iteration, and the budget is twelve.
    assert first["summary"]["completed_iterations"] == 3
    assert first["summary"]["total_env_steps"] == 12 * ENVS * STEPS
    assert same_tensors(first["state"], second["state"])


@pytest.mark.parametrize("algo", ["appo", "sac"])
def test_one_ranks_failure_stops_all_and_the_finished_iterations_are_saved(tmp_path, start, algo):
    code, output = start(algo, tmp_path, "rank fails").finish()
    assert code == 1
    assert "the simulator broke" in output
    failed = ends(tmp_path, algo)[1]  # It failed while collecting, so its learner is whole.
    done = failed["summary"]["completed_iterations"]
    assert saved_iterations(tmp_path / f"{algo}-0") == [done]
    saved = torch.load(tmp_path / f"{algo}-0" / f"model_{done}.pt", weights_only=True)
    assert same_tensors(saved["actor"], failed["state"]["actor"])


def test_a_rank_lost_in_mid_update_leaves_nothing_half_trained(tmp_path, start):
    code, output = start("sac", tmp_path, "rank dies updating").finish()
    assert code == 1
    assert "rank 1 failed with exit code 7" in output
    assert saved_iterations(tmp_path / "sac-0") == [3]


def test_a_signal_to_one_rank_stops_both_at_the_same_iteration(tmp_path, start):
    script = start("sac", tmp_path, "ranks until stopped")
    script.watch_until((tmp_path / "sac-0" / "model_3.pt").exists)
    children = psutil.Process(script.popen.pid).children()
    (other,) = [child for child in children if "ranks until stopped" in child.cmdline()]
    os.kill(other.pid, signal.SIGTERM)
    assert script.finish()[0] == 143
    first, second = (end["summary"] for end in ends(tmp_path, "sac"))
    assert first["status"] == second["status"] == "interrupted"
    assert first["completed_iterations"] == second["completed_iterations"]
    assert saved_iterations(tmp_path / "sac-0")[-1] == first["completed_iterations"]
