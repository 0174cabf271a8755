"""The real Dynamo and AOTAutograd on a CPU, under the learners' own graph and branch logic.

Compiling while a CUDA graph records is an error on a GPU, so here the recording forbids it.
"""

import contextlib
import shutil
from functools import partial
from unittest import mock

import pytest
import torch
from torch._dynamo.utils import counters

from tests.rl.algos.learners.support import CYCLE, KINDS, assert_same, build, replayed, state, train
from unilab.rl.algos.common import kernels
from unilab.rl.algos.common.compilation import Compiler

pytestmark = pytest.mark.filterwarnings("error:CUDA graphs failed")
LOSSES = {
    "sac": ("_critic_objective", "_actor_objective"),
    "flash_sac": ("_critic_objective_tensors", "_actor_objective_tensors"),
    "appo": ("_minibatch_loss_tensors",),
}


def with_every_layer(kind):
    return build(kind, critic_obs_normalization=True) if kind == "sac" else build(kind)


def compiled(kind, backend, monkeypatch):
    torch._dynamo.reset()
    counters.clear()
    monkeypatch.setattr(kernels, "CAN_RECORD", False)  # Where a learner compiles, it has no tapes.
    compile_ = partial(torch.compile, backend=backend)
    monkeypatch.setattr(
        torch, "compile", lambda code, dynamic, **_: compile_(code, dynamic=dynamic)
    )
    learner, compiler = with_every_layer(kind), Compiler(dynamic=False)
    learner.use_compile = True
    for name in LOSSES[kind]:
        setattr(learner, name, compiler.whole(getattr(learner, name)))
    return learner


@pytest.mark.parametrize("kind", KINDS)
def test_compiled_losses_are_whole_graphs_and_train_as_eager_ones(kind, monkeypatch):
    train(eager := with_every_layer(kind), 3)
    train(learner := compiled(kind, "aot_eager", monkeypatch), 3)
    assert not counters["graph_break"]
    assert counters["stats"]["unique_graphs"] == len(LOSSES[kind])
    assert_same(state(learner), state(eager), tolerance=2e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_compiles_while_a_graph_records(kind, monkeypatch):
    graph = mock.Mock(side_effect=lambda *_: torch.compiler.set_stance("fail_on_recompile"))
    for name in ("Stream", "current_stream", "CUDAGraph"):
        monkeypatch.setattr(torch.cuda, name, mock.Mock())
    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "graph", graph)
    learner = compiled(kind, "eager", monkeypatch)  # Guards are all that matter here.
    learner._enable_graphs()
    for _ in range(3):
        train(learner) if kind == "appo" else learner.update_cycle(replayed(64), **CYCLE)
    assert graph.called
    assert counters["stats"]["unique_graphs"] > len(LOSSES[kind])  # Branches compile apart.
    assert not counters["graph_break"]


def test_training_goes_on_unchanged_when_the_compiler_fails(monkeypatch):
    def no_c_compiler(*_):
        raise OSError("gcc is missing")

    train(eager := with_every_layer("sac"), 2)
    learner = compiled("sac", no_c_compiler, monkeypatch)
    with pytest.warns(UserWarning, match="torch.compile failed") as warned:
        train(learner, 2)
    assert sum("torch.compile failed" in str(one.message) for one in warned) == 1
    assert_same(state(learner), state(eager))


@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
@pytest.mark.parametrize("kind", ["sac", "flash_sac"])
@torch.no_grad()
def test_inductor_draws_the_noise_that_it_draws_for_unilab_rl(kind):
    """Inductor has a generator of its own for some of torch's ways to sample, but not for all."""
    actor, zeros, draws = build(kind).actor, torch.zeros(32, 16), []

    def ours():
        if kind == "sac":
            return actor._sample_action_and_log_prob(zeros[:, :2], zeros[:, :2])[0]
        return actor.predictor(zeros)[0]

    def legacy():
        if kind == "sac":
            return torch.randn_like(zeros[:, :2]).tanh()
        mean, std = actor.predictor.get_mean_and_std(zeros)
        return torch.distributions.Normal(mean, std, validate_args=False).rsample().tanh()

    for sample in map(torch.compile, (ours, legacy)):
        torch.manual_seed(0)
        draws.append([sample(), sample()])
    torch.testing.assert_close(*draws)
