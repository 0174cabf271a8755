"""Real processes, none of which imports torch."""

import json
import os
import subprocess
import sys

import psutil
import pytest

from unilab.rl.runtime.distributed.launcher import DpRankSupervisor, launch_torchrun_workers
from unilab.rl.runtime.distributed.processes import RankError
from unilab.rl.runtime.process.reaper import wait_until

REPORT = """
import json, os, pathlib
from unilab.rl.runtime.distributed import context as c
seen = {
    "supervised": [c.current_dp_rank(), c.current_dp_world_size()],
    "torchrun": [
        c.current_torch_distributed_rank(),
        c.current_torch_distributed_local_rank(),
        c.current_torch_distributed_world_size(),
    ],
    "gpu": os.environ["CUDA_VISIBLE_DEVICES"],
}
rank = max(seen["supervised"][0], seen["torchrun"][0])
pathlib.Path(os.environ[c.UNILAB_DP_LOG_DIR], f"{rank}.json").write_text(json.dumps(seen))
"""

# Rank 1 starts a child, as a collector would be, and then exits with the given code or waits.
FAMILY = """
import os, pathlib, subprocess, sys, threading
folder = pathlib.Path(os.environ["UNILAB_DP_LOG_DIR"])
if os.environ.get("RANK") != "0":
    child = subprocess.Popen([sys.executable, "-c", "import signal; signal.pause()"])
    (folder / "part").write_text(f"{os.getpid()} {child.pid}")
    (folder / "part").rename(folder / "pids")
    if sys.argv[1:]:
        os._exit(int(sys.argv[1]))
threading.Event().wait()
"""


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def family_ends(folder):
    pids = [int(pid) for pid in (folder / "pids").read_text().split()]
    return wait_until(lambda: all(map(is_gone, pids)), 60)


@pytest.fixture(autouse=True)
def two_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a,MIG-b")


@pytest.mark.parametrize("program", [["train.py"], ["-m", "train"]])
def test_a_supervised_program_runs_again_as_each_other_rank(program, tmp_path):
    (tmp_path / "train.py").write_text(
        "import sys\nfrom unilab.rl.runtime.distributed.launcher import DpRankSupervisor\n"
        f"with DpRankSupervisor(int(sys.argv[1]), '.'):\n    exec({REPORT!r})"
    )
    subprocess.run([sys.executable, *program, "2"], cwd=tmp_path, check=True)
    for rank, gpu in enumerate(["GPU-a", "MIG-b"]):
        seen = json.loads((tmp_path / f"{rank}.json").read_text())
        assert seen == {"supervised": [rank, 2], "torchrun": [0, 0, 1], "gpu": gpu}


def test_torchrun_workers_each_see_one_gpu(tmp_path):
    (script := tmp_path / "train.py").write_text(REPORT)
    launch_torchrun_workers(world_size=2, script_path=script, argv=[], log_dir=str(tmp_path))
    for rank, gpu in enumerate(["GPU-a", "MIG-b"]):
        seen = json.loads((tmp_path / f"{rank}.json").read_text())
        assert seen == {"supervised": [0, 1], "torchrun": [rank, rank, 2], "gpu": gpu}


def test_a_failed_torchrun_worker_stops_the_rest(tmp_path):
    (script := tmp_path / "train.py").write_text(FAMILY)
    with pytest.raises(RankError, match="rank 1 failed with exit code 3"):
        launch_torchrun_workers(world_size=2, script_path=script, argv=["3"], log_dir=str(tmp_path))
    assert family_ends(tmp_path)


def test_stopping_the_launcher_lets_its_workers_save_first(tmp_path):
    (tmp_path / "train.py").write_text(
        "import os, pathlib, signal\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])\n"
        "pathlib.Path('ready' + os.environ['RANK']).touch()\n"
        "signal.sigwait([signal.SIGTERM])\n"
        "pathlib.Path('saved' + os.environ['RANK']).touch()\n"
    )
    program = (
        "from unilab.rl.runtime.distributed.launcher import launch_torchrun_workers as launch\n"
        "launch(world_size=2, script_path='train.py', argv=[], log_dir='.')"
    )
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path) as launcher:
        wait_until(lambda: len(list(tmp_path.glob("ready*"))) == 2, 60)
        launcher.terminate()
    assert (launcher.returncode, len(list(tmp_path.glob("saved*")))) == (143, 2)


def test_a_failed_rank_interrupts_rank_0_and_leaves_nothing(tmp_path):
    before = dict(os.environ)
    supervisor = DpRankSupervisor(2, str(tmp_path), [sys.executable, "-c", FAMILY, "3"])
    with pytest.raises(RankError, match="rank 1 failed with exit code 3"), supervisor:
        wait_until(lambda: False, 120)
    assert family_ends(tmp_path)
    assert dict(os.environ) == before


def test_rank_0s_own_error_is_kept_and_stops_the_rest(tmp_path):
    supervisor = DpRankSupervisor(2, str(tmp_path), [sys.executable, "-c", FAMILY])
    with pytest.raises(KeyError), supervisor:
        assert wait_until((tmp_path / "pids").exists, 60)
        raise KeyError
    assert family_ends(tmp_path)


def test_killing_rank_0_leaves_no_orphan(tmp_path):
    program = (
        "import signal, sys\nfrom unilab.rl.runtime.distributed.launcher import DpRankSupervisor\n"
        f"with DpRankSupervisor(2, '.', [sys.executable, '-c', {FAMILY!r}]):\n    signal.pause()"
    )
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path) as parent:
        started = wait_until((tmp_path / "pids").exists, 60)
        parent.kill()
    assert started
    assert family_ends(tmp_path)
