import sys

import pytest
import torch

from unilab.rl.runtime.distributed import context
from unilab.rl.runtime.distributed.launcher import DpRankSupervisor
from unilab.rl.runtime.distributed.processes import RankError
from unilab.rl.runtime.distributed.sync import DpParameterSync


def exchange(log_dir):
    """Both ranks run this, and both must see the same results."""
    rank = context.current_dp_rank()
    path = context.resolve_dp_rendezvous_path(log_dir, rank=rank)
    sync = DpParameterSync(world_size=2, rank=rank, rendezvous_path=path, backend="gloo")
    sync.start()
    try:
        weight = torch.nn.Parameter(torch.arange(6.0).reshape(2, 3).T + rank)
        sync.broadcast_from_rank0({"weight": weight, "count": (count := torch.tensor(7 + rank))})
        assert (weight.tolist(), count) == ([[0, 3], [1, 4], [2, 5]], 7)

        (weight**2 * rank).sum().backward()
        sync.allreduce_gradients([weight, torch.nn.Parameter(torch.ones(1))])
        assert weight.grad.equal(weight)
        assert [sync.take_gradient_sync_metrics()[1] for _ in range(2)] == [1, 0]

        mean = {"loss": 1.0 + rank} | ({"reward": 8.0} if rank else {})
        merged = sync.allreduce_statistics(mean=mean, total={"steps": 10})
        assert merged == {"loss": 1.5, "reward": 8.0, "steps": 20}
    finally:
        sync.close()


def test_two_gloo_ranks_agree(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    folder = tmp_path / "run #1 é"
    folder.mkdir()
    (folder / ".dp_rendezvous").write_text("left by a killed run")
    with DpRankSupervisor(2, str(folder), [sys.executable, __file__]):
        exchange(str(folder))
    assert not list(folder.iterdir())


def test_a_rank_that_never_comes_is_an_error(tmp_path):
    sync = DpParameterSync(
        world_size=2, rank=0, rendezvous_path=tmp_path / "store", backend="gloo", timeout_s=0
    )
    with pytest.raises(RankError, match="not all 2 ranks joined"):
        sync.start()


if __name__ == "__main__":
    exchange("unused")
