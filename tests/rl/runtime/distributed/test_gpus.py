import sys

import pytest
import torch

from unilab.rl.runtime.distributed import context
from unilab.rl.runtime.distributed.sync import DpParameterSync

pytestmark = pytest.mark.cuda(only="stand-in")


@pytest.mark.parametrize("world_size", ["UNILAB_DP_WORLD_SIZE", "WORLD_SIZE"])
def test_the_only_gpu_goes_to_a_lone_rank_and_never_to_two(world_size, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "1")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert context.rank_local_cuda_device() == "cuda:0"
    monkeypatch.setenv(world_size, "2")
    assert [context.rank_local_cuda_device(rank=rank) for rank in (0, 1)] == [None, None]


def pool_statistics(rank, store):
    sync = DpParameterSync(world_size=2, rank=rank, rendezvous_path=store, backend="nccl")
    sync.start()
    waits = sys.modules["standin_cuda"].SYNCS
    waits.clear()
    assert sync.allreduce_statistics(mean={"loss": rank}) == {"loss": 0.5}
    assert not waits
    sync.close()


def test_statistics_do_not_travel_over_nccl(tmp_path):
    torch.multiprocessing.spawn(pool_statistics, (tmp_path / "store",), nprocs=2)
