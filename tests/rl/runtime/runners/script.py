"""A user's training script, for tests that signal or kill one: ALGO FOLDER [SCENARIO]."""

import json
import os
import signal
import sys
from pathlib import Path

import torch

from tests.rl.runtime.runners.support import ENVS, STEPS, make_runner, wait_for

FAILURES = ("rank fails", "rank dies updating")


def die_in_third_save():
    save, calls = torch.save, []

    def half_save(state, file):
        calls.append(save(state, file))
        if len(calls) == 3:
            file.truncate(file.tell() // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    torch.save = half_save


def die_after_a_critic_step(runner, iteration):
    def die(*_):
        if runner.completed_iterations == iteration - 1:
            os._exit(7)

    runner.learner.q_optimizer.register_step_post_hook(die)


def train(algo, folder, scenario):
    if scenario == "die saving":
        die_in_third_save()
    runner = make_runner(algo, "shared_memory", {"fault": "hang"} if scenario == "hang" else None)
    try:
        runner.learn(10**6, save_interval=7, log_dir=folder)
    finally:
        runner.close()
        print(json.dumps(runner.last_run_summary))


def train_ranks(algos, folder, scenario):
    from unilab.rl.runtime.distributed.context import current_dp_rank
    from unilab.rl.runtime.distributed.launcher import DpRankSupervisor
    from unilab.rl.runtime.distributed.sync import DpParameterSync

    rank = current_dp_rank()
    env = {"fault": "raise"} if scenario == "rank fails" and rank == 1 else None
    with DpRankSupervisor(2, folder):
        for algo in algos.split(","):
            store = f"{folder}/{algo}.store"
            sync = DpParameterSync(world_size=2, rank=rank, rendezvous_path=store, backend="gloo")
            transport = "in_process" if scenario in ("ranks", "ranks uneven") else "shared_memory"
            runner = make_runner(algo, transport, env, algo={"seed": 1 + rank}, dp_sync=sync)
            if scenario == "ranks uneven":  # As if rank 1's envs were slower.
                runner.staging_pool_size = 1 if rank else 3
                runner.after_iteration = lambda end: end.env_steps >= 12 * ENVS * STEPS
            if scenario == "rank dies updating" and rank == 1:
                die_after_a_critic_step(runner, iteration=6)
            learners, build = [], runner._build_learner
            runner._build_learner = lambda b=build, kept=learners: kept.append(b()) or kept[0]
            try:
                iterations = 6 if scenario == "ranks" else 10**6
                interval = 0 if scenario == "rank fails" else 3
                runner.learn(iterations, save_interval=interval, log_dir=f"{folder}/{algo}-{rank}")
            finally:
                runner.close()
                ended = {"summary": runner.last_run_summary, "state": learners[0].get_state_dict()}
                torch.save(ended, Path(folder, f"{algo}-{rank}.end"))
                Path(folder, f"{algo}-{rank}.done").touch()
                if scenario not in FAILURES:  # Once rank 0 leaves, the supervisor ends the other.
                    wait_for(Path(folder, f"{algo}-1.done").exists)


if __name__ == "__main__":
    algo, folder, scenario = [*sys.argv[1:], ""][:3]
    (train_ranks if scenario.startswith("rank") else train)(algo, folder, scenario)
