"""Two real gloo ranks, with different weights and data to start from, end in one state."""

import math

import pytest
import torch

from tests.rl.algos.learners.support import (
    CYCLE,
    KINDS,
    assert_same,
    build,
    leaves,
    replayed,
    state,
    train,
    transitions,
)
from unilab.rl.runtime.distributed.sync import DpParameterSync

# What belongs to a rank's own envs.
LOCAL = ("/held_noise/", "/reward_normalizer/g_r")


def run_rank(rank, folder):
    sync = DpParameterSync(
        world_size=2, rank=rank, rendezvous_path=f"{folder}/store", backend="gloo"
    )
    sync.start()
    results = {}
    for kind in (*KINDS, "one_batch"):
        options = {"critic_obs_normalization": True} if kind == "one_batch" else {}
        learner = build(kind.replace("one_batch", "sac"), seed=rank, **options)
        sync.broadcast_from_rank0(learner.dp_initial_sync())
        learner.set_gradient_sync(sync.allreduce_gradients)
        if kind == "one_batch":
            results["batch"] = batch = transitions(rows=10 + 30 * rank)
            batch["obs"] += 7 * rank
            batch["rewards"][0] = math.nan if rank else 0.0
            learner.update_critic(batch)
        else:
            train(learner, 3)
        results[kind] = learner.get_state_dict()
    sync.close()
    torch.save(results, f"{folder}/{rank}.pt")


def run_rank_on_a_gpu(rank, folder):
    """gloo takes CUDA tensors, and unlike NCCL lets two ranks share a GPU."""
    options = {"rendezvous_path": f"{folder}/store", "backend": "gloo", "device": "cuda:0"}
    sync = DpParameterSync(world_size=2, rank=rank, **options)
    sync.start()
    replays, replay = [], torch.cuda.CUDAGraph.replay
    torch.cuda.CUDAGraph.replay = lambda graph: replays.append(1) or replay(graph)
    for kind in KINDS:
        results = []
        for graphs in (False, True):
            eager = {} if kind == "appo" else {"use_compile": False}
            learner = build(
                kind, seed=rank, device="cuda", use_whole_cycle_cuda_graph=graphs, **eager
            )
            sync.broadcast_from_rank0(learner.dp_initial_sync())
            learner.set_gradient_sync(sync.allreduce_gradients)
            replays.clear()
            for _ in range(4):
                if kind == "appo":
                    train(learner)
                else:
                    learner.update_cycle(replayed(64, "cuda"), **CYCLE)
            assert bool(replays) == graphs
            results.append(state(learner))
        assert_same(*results, tolerance=1e-4)
        torch.save(results[1], f"{folder}/{kind}{rank}.pt")
    sync.close()


@pytest.mark.cuda
def test_graphs_are_replayed_between_collectives_and_ranks_stay_equal(tmp_path):
    torch.multiprocessing.spawn(run_rank_on_a_gpu, (tmp_path,), nprocs=2)
    for kind in KINDS:
        assert_same(*(shared(torch.load(tmp_path / f"{kind}{rank}.pt")) for rank in (0, 1)))


def shared(saved):
    return {k: v for k, v in leaves(saved).items() if "g_r_max" in k or not k.startswith(LOCAL)}


def test_ranks_agree_on_weights_optimisers_and_statistics(tmp_path):
    torch.multiprocessing.spawn(run_rank, (tmp_path,), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    for kind in (*KINDS, "one_batch"):
        assert_same(shared(first[kind]), shared(second[kind]))

    seen = torch.cat([rank["batch"]["obs"] for rank in (first, second)])
    statistics = first["one_batch"]["obs_normalizer"]
    torch.testing.assert_close(statistics["_mean"][0], seen.mean(0))
    torch.testing.assert_close(statistics["_var"][0], seen.var(0, correction=0))
    seen = torch.cat([rank["batch"]["critic"] for rank in (first, second)])
    critics_mean = first["one_batch"]["qnet"]["qnets.0.obs_normalizer._mean"]
    torch.testing.assert_close(critics_mean[0], seen.mean(0))
    # One rank's NaN made both skip the critic's step.
    assert first["one_batch"]["q_optimizer"]["state"] == {}
