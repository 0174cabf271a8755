import os

import pytest

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.distributed import affinity, context
from unilab.rl.runtime.distributed.affinity import resolve_collector_cpu_ids


@pytest.mark.parametrize("text", ["x", "-1", "0", "2.5"])
def test_a_bad_world_size_names_its_variable(text, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", text)
    with pytest.raises(SettingError, match="WORLD_SIZE"):
        context.current_torch_distributed_world_size()


@pytest.mark.parametrize("visible", ["5", "GPU-8932f937", "MIG-GPU-8932f937/1/0"])
def test_a_ranks_gpu_is_always_its_own_cuda_0(visible, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "3")
    assert context.rank_local_cuda_device(rank=3, current_visible_devices=visible) == "cuda:0"


def test_a_rank_has_one_gpu_or_none():
    assert context.rank_local_cuda_device(current_visible_devices="") is None
    with pytest.raises(SettingError, match="exactly one GPU"):
        context.rank_local_cuda_device(current_visible_devices="0,1")


@pytest.mark.parametrize("visible", ["", "0", "0,1,2", "1,1"])
def test_ranks_need_one_distinct_gpu_each(visible):
    with pytest.raises(SettingError, match="CUDA_VISIBLE_DEVICES"):
        context.selected_visible_entries(world_size=2, current_visible_devices=visible)


def test_other_ranks_meet_in_rank_0s_folder(monkeypatch):
    with pytest.raises(SettingError, match="UNILAB_DP_LOG_DIR"):
        context.resolve_dp_rendezvous_path("mine", rank=1)
    monkeypatch.setenv(context.UNILAB_DP_LOG_DIR, "theirs")
    path = context.resolve_dp_rendezvous_path("mine", rank=1)
    assert path == context.resolve_dp_rendezvous_path("theirs", rank=0)


def test_a_single_rank_is_not_pinned_unless_asked():
    assert resolve_collector_cpu_ids(1, 0) is None
    assert resolve_collector_cpu_ids(1, 0, explicit=[[3]]) == [3]


def test_a_count_of_cpus_is_cut_into_equal_runs():
    assert [resolve_collector_cpu_ids(2, rank, 5) for rank in (0, 1)] == [[0, 1], [2, 3]]


def test_siblings_stay_together_across_gaps_in_the_mask(tmp_path, monkeypatch):
    siblings = {1: "1,9", 9: "1,9", 4: "4,12", 6: "6,14", 14: "6,14"}
    for cpu, text in siblings.items():
        (folder := tmp_path / f"cpu{cpu}/topology").mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(text + "\n")
    monkeypatch.setattr(affinity, "_CPU_FOLDER", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(siblings), raising=False)

    assert [resolve_collector_cpu_ids(2, rank) for rank in (0, 1)] == [[1, 9], [4, 6, 14]]
    with pytest.raises(SettingError, match="4 ranks need a CPU core each, and there are 3"):
        resolve_collector_cpu_ids(4, 0)


@pytest.mark.parametrize(
    ("rank", "explicit", "message"),
    [
        (2, None, "out of range"),
        (-1, None, "non-negative"),
        (0, [[0, 1], [1]], "overlap on CPU 1"),
        (0, [[0], []], "empty"),
        (0, [[0]], "each of 2 ranks"),
        (0, [0, 1], "each of 2 ranks"),
        (0, [[0], [True]], "integers"),
    ],
)
def test_a_bad_partition_is_refused(rank, explicit, message):
    with pytest.raises(SettingError, match=message):
        resolve_collector_cpu_ids(2, rank, explicit=explicit)
