"""CUDA graphs, torch.compile and AMP train as the eager learner does."""

import math

import pytest
import torch

from tests.rl.algos.learners.support import KINDS, assert_same, build, state, train, transitions
from unilab.rl.runtime.offpolicy.warmup import OffPolicyWarmupContext

pytestmark = pytest.mark.cuda
off_policy = pytest.mark.parametrize("kind", ["sac", "flash_sac"])
each_kind = pytest.mark.parametrize("kind", KINDS)


def on_gpu(kind, graphs=True, compiled=False, **options):
    if kind != "appo":
        options |= {"use_compile": compiled, "use_whole_cycle_cuda_graph": graphs}
        return build(kind, device="cuda", **options)
    learner = build(kind, device="cuda", enable_compile=compiled, **options)
    if graphs:
        learner._enable_graphs()  # apart from compiling, which changes the rounding
    return learner


@pytest.fixture
def replays(monkeypatch):
    count, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: count.append(1) or replay(g))
    return count


@each_kind
def test_graphs_give_the_eager_result_as_settings_change(kind, replays):
    results = []
    for graphs in (False, True):
        learner = on_gpu(kind, graphs)
        train(learner, 4)
        learner.gamma = 0.5
        results.append((train(learner, 4), state(learner)))
        assert bool(replays) == graphs
    assert_same(*results, tolerance=1e-4)


@each_kind
def test_resuming_under_graphs_equals_never_stopping(kind):
    unbroken, resumed = on_gpu(kind), on_gpu(kind, seed=5)
    train(unbroken, 4)
    train(resumed, 4)
    resumed.load_state_dict(state(unbroken))
    for learner in (unbroken, resumed):
        torch.manual_seed(1)
        train(learner, 4)
    assert_same(state(resumed), state(unbroken), tolerance=1e-4)


@each_kind
def test_checkpoints_move_between_devices(kind):
    cpu, gpu = build(kind), on_gpu(kind)
    for source, target in ((cpu, gpu), (gpu, cpu)):
        train(source, 3)
        target.load_state_dict(source.get_state_dict())
        weights = [learner.actor.state_dict() for learner in (source, target)]
        torch.testing.assert_close(*weights, check_device=False)
    assert all(map(math.isfinite, train(cpu).values()))


@each_kind
def test_compiled_losses_match_eager_ones(kind):
    with torch._inductor.config.patch(fallback_random=True):
        eager, compiled = (train(on_gpu(kind, on, compiled=on), 3) for on in (False, True))
    assert compiled == pytest.approx(eager, rel=2e-2, abs=2e-2)


@off_policy
@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_amp_stays_close_to_fp32(kind, dtype):
    full = train(on_gpu(kind), 5)
    mixed = train(on_gpu(kind, graphs=dtype == "bf16", use_amp=True, amp_dtype=dtype), 5)
    assert all(map(math.isfinite, mixed.values()))
    assert mixed["Loss/critic"] != full["Loss/critic"]
    assert mixed["Loss/critic"] == pytest.approx(full["Loss/critic"], rel=0.05)


@off_policy
@pytest.mark.parametrize("graphs", [False, True])
def test_an_update_never_waits_for_the_device_and_skips_a_nan(kind, graphs):
    learner, batch = on_gpu(kind, graphs), transitions(device="cuda")
    train(learner, 3)
    optimizer = learner.q_optimizer if kind == "sac" else learner.critic_optimizer
    weights = optimizer.param_groups[0]["params"]
    before = [weight.detach().clone() for weight in weights]
    batch["rewards"][0] = math.nan
    torch.cuda.set_sync_debug_mode("error")
    try:
        learner.update_critic(batch, read_metrics=False)
        learner.update_actor(batch, read_metrics=False)
        learner.soft_update_target()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same(weights, before, tolerance=1e-6)
    assert optimizer.state[weights[0]]["step"] == 3


@off_policy
def test_a_hook_set_after_recording_runs_every_time(kind):
    learner, calls = on_gpu(kind), []
    train(learner, 4)
    original = learner._actor_objective
    learner._actor_objective = lambda *args: calls.append(1) or original(*args)
    train(learner, 5)
    assert len(calls) == 5


@off_policy
def test_warming_up_changes_nothing(kind):
    warmed = on_gpu(kind)
    obs = torch.zeros(4, 3, device="cuda")
    warmed.prepare_for_collection(OffPolicyWarmupContext(obs, obs[:, 0], 32, 4, 2, 1, False))
    train(warmed, 4)
    cold = on_gpu(kind)
    train(cold, 4)
    assert_same(state(warmed), state(cold), tolerance=1e-4)
