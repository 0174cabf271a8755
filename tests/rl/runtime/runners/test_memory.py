import gc
import sys

import psutil
import pytest

from tests.rl.runtime.runners.support import make_runner


@pytest.mark.parametrize("algo", ["appo", "sac"])
def test_nothing_piles_up_over_a_run(tmp_path, algo):
    sizes = {"appo": {"replay_queue_size": 1}, "sac": {"updates_per_step": 1}}[algo]
    runner, readings = make_runner(algo, algo=sizes), []

    def measure(_run):
        gc.collect()
        sys._clear_type_cache()  # The names that it holds come and go by the hundred.
        readings.append((sys.getallocatedblocks(), psutil.Process().num_fds()))

    runner._save = measure
    runner.learn(450, save_interval=150, log_dir=tmp_path)
    (blocks, files), (later_blocks, later_files) = readings[1:3]
    # One object kept by each iteration would be 150.
    assert later_blocks - blocks < 100
    assert later_files == files
