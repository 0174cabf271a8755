"""CUDA graphs, torch.compile and AMP train as the eager learner does."""

import math
import subprocess
import sys
import warnings

import pytest
import torch

from tests.rl.algos.learners.support import (
    CYCLE,
    KINDS,
    assert_same,
    build,
    replayed,
    rollout,
    state,
    train,
)
from unilab.rl.algos.common import learner_base, replayable
from unilab.rl.runtime.offpolicy.warmup import OffPolicyWarmupContext

pytestmark = pytest.mark.cuda
off_policy = pytest.mark.parametrize("kind", ["sac", "flash_sac"])
each_kind = pytest.mark.parametrize("kind", KINDS)


def on_gpu(kind, graphs=True, compiled=False, **options):
    options["enable_compile" if kind == "appo" else "use_compile"] = compiled
    return build(kind, device="cuda", use_whole_cycle_cuda_graph=graphs, **options)


@pytest.fixture
def replays(monkeypatch):
    count, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: count.append(1) or replay(g))
    return count


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in KINDS),
        ("appo", {"objective": "decoupled"}),
        ("sac", {"critic_obs_normalization": True}),
    ],
)
def test_graphs_give_the_eager_result_as_settings_change(kind, options, replays):
    results = []
    for graphs in (False, True):
        learner = on_gpu(kind, graphs, **options)
        train(learner, 4)
        learner.gamma = 0.5
        results.append((train(learner, 4), state(learner)))
        assert bool(replays) == graphs
    assert_same(*results, tolerance=1e-4)


@pytest.mark.cuda(only="stand-in")  # Some of a real GPU's kernels add up in a varying order.
@each_kind
def test_graphs_step_at_the_eager_rate_to_the_bit(kind, replays):
    options = {"schedule": "fixed", "learning_rate": 4e-4} if kind == "appo" else {}
    results = []
    for graphs in (False, True):
        train(learner := on_gpu(kind, graphs, **options), 4)
        results.append(state(learner))
    assert replays
    assert_same(*results)


@off_policy
@pytest.mark.parametrize("policy_before_critic", [False, True])
def test_a_replayed_cycle_is_the_eager_one(kind, policy_before_critic, replays):
    results, schedule = [], CYCLE | {"policy_before_critic": policy_before_critic}
    for graphs in (False, True):
        learner = on_gpu(kind, graphs)
        for _ in range(5):  # FlashSAC's learning rates are rising all the while.
            metrics = learner.update_cycle(replayed(64, "cuda"), read_metrics=True, **schedule)
        results.append((metrics, state(learner)))
    assert len(replays) == 3  # After a run without optimiser state, and one with.
    assert_same(*results, tolerance=1e-4)


@each_kind
@pytest.mark.parametrize("change", ["rate", "betas", "moments", "weight", "frozen"])
def test_a_change_made_between_replays_takes_effect(kind, change):
    results = []
    for graphs in (False, True):
        learner = on_gpu(kind, graphs, **({"schedule": "fixed"} if kind == "appo" else {}))
        train(learner, 4)
        optimizer = learner.optimizer if kind == "appo" else learner.actor_optimizer
        group, weight = optimizer.param_groups[0], list(learner.actor.parameters())[-1]
        if change == "rate":
            group["lr"] = 0.02
        elif change == "betas":
            group["betas"] = (0.1, 0.5)
        elif change == "moments":
            del optimizer.state[group["params"][-1]]
        elif change == "weight":
            weight.data = weight.data * 0.5
        else:
            weight.requires_grad_(False)
        train(learner, 4)
        results.append(state(learner))
    assert_same(*results, tolerance=1e-4)


def test_appo_replays_adamw_and_trains_as_with_torchs_own(replays):
    results = []
    for is_torchs in (True, False):
        learner = on_gpu("appo", optimizer="AdamW", schedule="fixed", learning_rate=0.01)
        if is_torchs:
            learner.optimizer = torch.optim.AdamW(learner.optimizer.param_groups[0]["params"], 0.01)
        train(learner, 4)
        assert bool(replays) != is_torchs
        results.append(learner.critic.state_dict())
    assert_same(*results, tolerance=1e-4)


def test_adamws_state_moves_between_devices():
    cpu, gpu = build("appo", optimizer="adamw"), on_gpu("appo", optimizer="adamw")
    for source, target in ((cpu, gpu), (gpu, cpu)):
        train(source, 2)
        target.load_state_dict(source.get_state_dict())
        moments = [learner.optimizer.state_dict()["state"] for learner in (source, target)]
        torch.testing.assert_close(*moments, check_device=False)
    assert all(map(math.isfinite, train(cpu).values()))


@pytest.mark.parametrize("optimizer", ["sgd", "rmsprop"])
def test_appo_says_when_its_optimizer_rules_out_the_graph(optimizer):
    with pytest.warns(UserWarning, match=f"no CUDA graph with {optimizer}"):
        build("appo", device="cuda", optimizer=optimizer)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        on_gpu("appo", graphs=False, optimizer=optimizer)


@pytest.mark.parametrize("method", ["update", "train_on"])
def test_appo_saves_the_rate_that_it_has_adapted_to(method):
    learner = on_gpu("appo", desired_kl=1e-9)  # Every step is too far, and divides the rate by 1.1.
    for _ in range(5):
        batch = rollout(device="cuda")
        getattr(learner, method)(learner.process_batch(batch) if method == "update" else batch)
    resumed = on_gpu("appo")
    resumed.load_state_dict(saved := state(learner))
    assert type(saved["optimizer"]["param_groups"][0]["lr"]) is float
    assert resumed.learning_rate == pytest.approx(1e-3 / 1.1**40)


@pytest.mark.cuda(only="stand-in")
@off_policy
def test_a_cycle_takes_the_host_about_as_few_calls_as_unilab_rls_nine(kind):
    device = sys.modules["standin_cuda"].STATE
    learner, batch = build(kind, device="cuda"), replayed(64, "cuda")
    for _ in range(4):
        before = device.launches
        learner.update_cycle(batch, **CYCLE)
    # A copy for each of eight columns, two for the rates, the replay, and a copy of the metrics.
    assert device.launches - before == 12


def break_a_capture():
    """Run in a process of its own, as CUDA may not be left whole if this goes wrong."""
    polyak, results = learner_base.polyak_update_target, []

    def wait_then_update(target, source, tau):
        polyak(target, source, tau + 0 * target.q_support[0].item())

    learner_base.polyak_update_target = wait_then_update
    replayable._is_known = lambda _: True  # Or no capture of this patch would be tried.
    for graphs in (False, True):
        learner = on_gpu("sac", graphs)
        with warnings.catch_warnings(record=True) as warned:
            for _ in range(5):
                learner.update_cycle(replayed(64, "cuda"), **CYCLE)
        assert sum("CUDA graphs failed" in str(one.message) for one in warned) == graphs
        results.append(state(learner))
        torch.cuda.empty_cache()
    assert_same(*results, tolerance=1e-4)


def test_training_goes_on_unchanged_after_a_failed_capture():
    code = "from tests.rl.algos.learners.test_cuda import break_a_capture; break_a_capture()"
    subprocess.run([sys.executable, "-c", code], check=True)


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


@pytest.mark.cuda(only="real")
@each_kind
def test_compiled_losses_match_eager_ones(kind):
    # Only SAC's noise depends on compiling, as it does in unilab-rl.
    with torch._inductor.config.patch(fallback_random=kind == "sac"):
        eager, compiled = (train(on_gpu(kind, on, compiled=on), 3) for on in (False, True))
    assert compiled == pytest.approx(eager, rel=2e-2, abs=2e-2)


@pytest.mark.cuda(only="real")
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
    learner, batch = on_gpu(kind, graphs), replayed(device="cuda")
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
