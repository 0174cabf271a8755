"""A step that is replayed from a tape gives what Python would have, to the bit."""

import copy
import functools
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from tests.rl.algos.learners.support import (
    KINDS,
    assert_same,
    build,
    replayed,
    rollout,
    state,
    train,
)
from unilab.rl.algos.common import kernels, optim, tapes
from unilab.rl.algos.sac import network

each_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture
def replays(monkeypatch):
    count, replay = [], tapes._Tape._replay
    monkeypatch.setattr(tapes._Tape, "_replay", lambda tape: count.append(1) or replay(tape))
    return count


@pytest.fixture
def both_ways(monkeypatch):
    """Run something without tapes and with, and compare what it returns."""

    def compare(work):
        results = []
        for can_record in (False, True):
            monkeypatch.setattr(kernels, "CAN_RECORD", can_record)
            results.append(work())
        assert_same(*results)

    return compare


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {"width": width}) for kind in KINDS for width in (16, 136)),
        ("appo", {"optimizer": "rmsprop", "schedule": "fixed", "use_clipped_value_loss": False}),
        ("appo", {"objective": "decoupled"}),
        ("sac", {"max_grad_norm": 0.01, "use_layer_norm": False, "num_q_networks": 3}),
        ("flash_sac", {"width": 64, "obs_normalization": False}),
        ("sac", {"width": 64, "obs_normalization": False}),
        ("sac", {"critic_obs_normalization": True}),
        ("flash_sac", {"actor_bc_alpha": 0.3, "normalize_reward": False}),
    ],
)
def test_replays_change_no_bit(kind, options, both_ways, replays):
    def work():
        learner, metrics = build(kind, **options), []
        for _ in range(7):
            if kind == "appo":
                metrics.append(learner.update(learner.process_batch(rollout(12, 64))))
            else:
                batch = replayed(200)
                metrics.append(learner.update_critic(batch) | learner.update_actor(batch))
        return metrics, state(learner), torch.rand(1)

    both_ways(work)
    assert len(replays) == (7 * 8 - 4 if kind == "appo" else 2 * (7 - 4))


def own_optimizer(learner):
    return learner.optimizer if hasattr(learner, "optimizer") else learner.actor_optimizer


def last_weight(learner):
    return list(learner.actor.parameters())[-1]


CHANGES = {
    "discount": lambda learner: setattr(learner, "gamma", 0.5),
    "rate": lambda learner: own_optimizer(learner).param_groups[0].update(lr=0.02),
    "memory": lambda learner: setattr(last_weight(learner), "data", last_weight(learner).data * 2),
    "frozen": lambda learner: last_weight(learner).requires_grad_(False),
    "weight hook": lambda learner: last_weight(learner).register_hook(lambda slope: -slope),
    "step hook": lambda learner: own_optimizer(learner).register_step_pre_hook(
        lambda *_: last_weight(learner).grad.zero_().tolist() and None
    ),
    "dropped": lambda learner: own_optimizer(learner).param_groups[0]["params"].pop(),
    "layer": lambda learner: [
        layer.register_forward_hook(lambda _, __, output: output * 0.5)
        for layer in learner.actor.modules()
        if type(layer) is torch.nn.Linear
    ],
}


@each_kind
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_made_between_replays_takes_effect(kind, change, both_ways):
    def work():
        learner = build(kind, **({"schedule": "fixed"} if kind == "appo" else {}))
        train(learner, 2 if kind == "appo" else 5)
        CHANGES[change](learner)
        train(learner, 2 if kind == "appo" else 5)
        return learner.actor.state_dict()

    both_ways(work)


@pytest.mark.parametrize(
    ("kind", "before", "change"),
    [
        ("appo", {}, lambda learner: learner.actor.mlp.__delitem__(3)),
        ("appo", {}, lambda learner: setattr(learner.actor.mlp[1], "forward", torch.tanh)),
        ("appo", {}, lambda learner: learner._combined_params.pop()),
        ("sac", {"use_autotune": np.True_}, lambda one: setattr(one, "use_autotune", np.False_)),
        ("flash_sac", {"gamma": 0.9}, lambda learner: setattr(learner, "gamma", np.array(0.5))),
    ],
)
def test_a_change_of_structure_or_of_a_numpy_value_takes_effect(kind, before, change, both_ways):
    def work():
        train(learner := build(kind, **before), 5)
        change(learner)
        return train(learner, 5)

    both_ways(work)


@each_kind
def test_a_weight_that_is_frozen_by_turns_moves_only_in_its_turn(kind, replays):
    learner = build(kind, **({"actor_normalize_parameters": False} if kind == "flash_sac" else {}))
    for turn in range(12):
        weight = last_weight(learner).requires_grad_(turn % 2 == 0)
        before = weight.clone()
        replays.clear()
        train(learner)
        assert torch.equal(weight, before) != weight.requires_grad
    assert replays


@each_kind
def test_a_weight_may_be_left_to_an_optimiser_of_the_scripts(kind, both_ways):
    def work():
        learner = build(kind, **({"num_mini_batches": 1} if kind == "appo" else {}))
        learner.num_learning_epochs = 1
        weight = own_optimizer(learner).param_groups[0]["params"].pop()
        apart = torch.optim.SGD([weight], lr=0.1)
        for _ in range(7):
            apart.zero_grad()
            train(learner)
            apart.step()
        return state(learner)

    both_ways(work)


@pytest.mark.parametrize("place", ["hook", "instance", "class"])
def test_an_optimisers_step_may_change_a_setting_for_the_next_minibatch(place, both_ways):
    def work():
        learner = build("appo")
        optimizer, step = learner.optimizer, type(learner.optimizer).step

        def anneal(*_):
            learner.entropy_coef *= 0.5

        if place == "hook":
            optimizer.register_step_post_hook(anneal)
        elif place == "instance":
            optimizer.step = lambda: anneal(step(optimizer))
        else:
            own = {"step": lambda self: anneal(step(self))}
            optimizer.__class__ = type("Own", (type(optimizer),), own)
        train(learner, 2)
        return state(learner)

    both_ways(work)


def test_an_optimiser_that_keeps_its_gradients_adds_them_up():
    learner, slopes = build("sac"), []
    learner.alpha_optimizer.zero_grad = lambda set_to_none: None
    for _ in range(7):
        slopes.append(train(learner)["Loss/temperature"])  # c * exp(x) is its own slope
    assert learner.log_alpha.grad.item() == pytest.approx(sum(slopes))


def test_an_observer_of_every_optimiser_sees_replays(replays):
    with register_optimizer_step_post_hook(lambda *_: None):
        train(build("sac"), 5)
    assert replays


def test_a_setting_that_a_descriptor_computes_is_read_every_time(both_ways):
    class Annealed:
        def __get__(self, learner, _):
            return 0.9**learner.update_count

        def __set__(self, learner, value):
            pass

    scheduled = type("Scheduled", (KINDS["sac"],), {"gamma": Annealed()})
    both_ways(lambda: train(build("sac", cls=scheduled), 7))


def test_tapes_stop_being_made_for_a_setting_that_never_rests(replays):
    learner = build("appo")
    for iteration in range(20):
        replays.clear()
        learner.entropy_coef = 0.01 / (1 + iteration)
        train(learner)
    assert not replays


def test_a_function_patched_after_recording_runs_every_time(monkeypatch):
    train(learner := build("sac"), 6)
    project, calls = network.project, []
    monkeypatch.setattr(network, "project", lambda *args: calls.append(1) or project(*args))
    train(learner, 6)
    assert len(calls) == 6


@pytest.mark.parametrize(
    "wrap",
    [torch.enable_grad(), functools.partial, functools.partial(torch.compile, backend="eager")],
)
def test_a_users_function_is_seen_through_its_wrapper(wrap, replays):
    learner = build("sac")
    loss = learner._alpha_loss
    learner._alpha_loss = wrap(lambda log_probs: loss(log_probs))
    train(learner, 6)
    assert not replays


def test_a_compiled_network_has_no_tape_as_its_kernels_are_hidden(replays):
    learner = build("sac")
    learner.qnet.compile(backend="eager")
    train(learner, 6)
    assert not replays


def test_noise_that_a_patch_of_torch_supplies_is_never_frozen(both_ways, monkeypatch):
    def work():
        noise = iter(torch.randn(99, 32, 2, generator=torch.Generator().manual_seed(0)))
        monkeypatch.setattr(torch, "randn_like", lambda _: next(noise))
        train(learner := build("sac"), 7)
        return state(learner)

    both_ways(work)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_learner_trains_its_own_weights(duplicate):
    train(learner := build("sac"), 6)
    twin = duplicate(learner)
    for each in (twin, learner):
        torch.manual_seed(1)
        train(each, 6)
    assert_same(state(twin), state(learner))


def test_a_replay_skips_a_step_whose_loss_is_nan(replays):
    train(learner := build("sac"), 5)
    before, batch = state(learner)["qnet"], replayed()
    batch["rewards"][0] = math.nan
    replays.clear()
    assert math.isnan(learner.update_critic(batch)["Loss/critic"])
    assert replays
    assert_same(learner.qnet.state_dict(), before)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weight_decay": 0.1, "amsgrad": True, "maximize": True},
        {"weight_decay": 0.1, "decoupled_weight_decay": True},
    ],
)
def test_adam_without_the_fused_kernel_steps_and_skips_as_torchs(options, monkeypatch):
    monkeypatch.setattr(optim, "_FUSED_DEVICES", ())  # as on MPS
    torch.manual_seed(0)
    start = [torch.randn(3, 2), torch.randn(4)]
    ours, theirs = ([x.clone().requires_grad_() for x in start] for _ in range(2))
    adam, reference = optim.FusedAdam(ours, **options), torch.optim.Adam(theirs, **options)
    for is_bad in (False, True, False, False):
        for own, other in zip(ours, theirs, strict=True):
            other.grad = torch.randn_like(own)
            own.grad = other.grad * (math.nan if is_bad else 1)
        adam.found_inf = torch.tensor(float(is_bad))
        adam.step()
        if not is_bad:
            reference.step()
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(adam.state_dict()["state"], reference.state_dict()["state"])


WITHOUT_PRIVATE_NAMES = """
import sys, torch, torch.utils._python_dispatch as dispatch, rsl_rl.models
from unittest import mock

for name in dir(torch):
    if name.startswith(("_foreach_", "_fused_adam")):
        delattr(torch, name)
# torch needs these itself, and so gets them back once the library has looked for them.
needed = {
    torch._C._nn: ("silu", "flatten_dense_tensors"),
    torch.autograd.Variable: ("_execution_engine",),
    dispatch: ("TorchDispatchMode",),
    torch.nn.modules.module: ("_global_forward_hooks",),
    sys.modules["torch.optim.optimizer"]: ("_global_optimizer_pre_hooks",),
    torch: ("ops",),
}
kept = [(owner, name, getattr(owner, name)) for owner in needed for name in needed[owner]]
for owner, name, _ in kept:
    delattr(owner, name)
with mock.patch.object(torch.nn.Module, "__init__", lambda self: None):
    from unilab.rl.algos.common import kernels
for entry in kept:
    setattr(*entry)

from tests.rl.algos.learners.support import KINDS, build, train

assert not kernels.CAN_RECORD and kernels.fused_adam_ is None
torch.save({kind: train(build(kind), 2) for kind in KINDS}, sys.argv[1])
"""


def test_training_gives_the_same_without_torchs_private_names(tmp_path):
    subprocess.run([sys.executable, "-c", WITHOUT_PRIVATE_NAMES, tmp_path / "out.pt"], check=True)
    expected = {kind: train(build(kind), 2) for kind in KINDS}
    assert_same(torch.load(tmp_path / "out.pt"), expected, tolerance=1e-4)
