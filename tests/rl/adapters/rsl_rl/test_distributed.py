import json
import sys

import pytest
import torch
from omegaconf import OmegaConf

from tests.rl.adapters.rsl_rl import rank
from unilab.process_context import visible_cuda_entries
from unilab.rl.adapters.rsl_rl.distributed import apply_rsl_rl_rank_seed, resolve_rsl_rl_device
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.distributed.launcher import DpRankSupervisor, launch_torchrun_workers
from unilab.rl.runtime.distributed.processes import RankError


@pytest.fixture
def no_gpus(monkeypatch):
    torch.cuda.is_available()  # CUDA reads the variable once, and later tests may need a GPU.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def launch(folder, *argv):
    launch_torchrun_workers(world_size=2, script_path=rank.__file__, argv=argv, log_dir=str(folder))


def supervised(folder, fault):
    return DpRankSupervisor(2, str(folder), [sys.executable, rank.__file__, "cpu", fault])


def assert_one_model(folder, iterations):
    first, second = (json.loads((folder / f"rank{n}.json").read_text()) for n in (0, 1))
    assert first == second
    assert first["steps"] == iterations * 6 * 3 * 2
    assert (folder / f"log0/model_{iterations - 1}.pt").exists()
    assert not (folder / "log1").exists()


def test_two_gloo_ranks_train_one_model(tmp_path, no_gpus):
    launch(tmp_path, "cpu")
    assert_one_model(tmp_path, iterations=3)


def test_a_signal_to_any_rank_stops_both_after_a_checkpoint(tmp_path, no_gpus):
    with pytest.raises(SystemExit), supervised(tmp_path, "sigterm"):
        rank.train("cpu")
    assert_one_model(tmp_path, iterations=2)


def test_a_crashed_rank_stops_the_run_and_is_named(tmp_path, no_gpus):
    crash = pytest.raises(RankError, match="rank 1 failed with exit code 7")
    with crash, supervised(tmp_path, "crash"):
        rank.train("cpu")
    assert not torch.distributed.is_initialized()


@pytest.mark.cuda
def test_two_gpus_train_one_model_and_stop_together(tmp_path, monkeypatch):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(visible_cuda_entries()[:2]) or "0,1")
    launch(tmp_path, "cuda")
    assert_one_model(tmp_path, iterations=3)
    with pytest.raises(RankError, match="rank 1 failed with exit code 7"):
        launch(tmp_path, "cuda", "crash")


def test_a_ranks_seed_is_offset():
    cfg = OmegaConf.create({"algo": {"seed": 4}})
    assert apply_rsl_rl_rank_seed(cfg, 3) == cfg.algo.seed == 7


def device_of_rank_1(configured=None, **changes):
    arguments = {"world_size": 2, "local_rank": 1, "default_device": "cuda"} | changes
    return resolve_rsl_rl_device(configured_device=configured, **arguments)


def test_the_local_rank_is_never_a_cuda_index(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-b")
    assert device_of_rank_1() == "cuda:0"
    assert device_of_rank_1("cpu") == "cpu"
    assert device_of_rank_1("cuda:3", world_size=1, local_rank=0) == "cuda:3"


@pytest.mark.parametrize(
    ("visible", "arguments"),
    [("0,1", {}), ("", {}), ("0", {"configured": "cuda:1"}), ("0", {"devices": (0, 1)})],
)
def test_ranks_never_share_a_gpu(visible, arguments, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(SettingError, match="CUDA_VISIBLE_DEVICES"):
        device_of_rank_1(**arguments)
