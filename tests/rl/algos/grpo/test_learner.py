import copy
import itertools
import random

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

from tests.rl.algos.grpo.support import reverse_routers, seeded_policy
from unilab.rl.algos.grpo.config import load_grpo_config
from unilab.rl.algos.grpo.learner import GrpoLearner
from unilab.rl.algos.grpo.policy import PolicyError
from unilab.rl.algos.grpo.sampling import Sampler, split_sample
from unilab.rl.algos.grpo.train_data import build_train_data, schedule_train_data, shard_train_data
from unilab.rl.runtime.router_replay.config import RouterReplayError

GROUPS = 8


def learner_for(policy, mode="disabled", device="cpu", **actor):
    actor = {"global_batch_size": GROUPS, "torch": {"router_replay": {"mode": mode}}, **actor}
    return GrpoLearner(policy, load_grpo_config({"actor": actor, "training": {"device": device}}))


def rollouts_of(policy):
    """Eight rollouts of one prompt group, with uneven lengths and holes in their masks."""
    sampler, draw = Sampler(policy, itertools.count(), record_routes=True), random.Random(0)
    samples = [sampler.generate([[1] * (1 + at % 3)], 3 + at)[0] for at in range(GROUPS)]
    for sample in samples:
        sample.reward = draw.random()
        sample.loss_mask = [int(draw.random() < 0.7) for _ in range(sample.response_length)]
    samples[0].remove_sample = True
    return samples


def nudge(policy):
    with torch.no_grad():
        policy.head.weight *= 1.6


def gradients(policy):
    return [torch.zeros_like(p) if p.grad is None else p.grad for p in policy.parameters()]


def loss_by_hand(old, new, samples):
    """One sequence at a time, with no padding, groups or schedule."""
    rewards = torch.tensor([sample.reward for sample in samples])
    advantages, means = (rewards - rewards.mean()) / (rewards.std() + 1e-6), []
    for sample, advantage in zip(samples, advantages, strict=True):
        tokens, losses = torch.tensor([sample.tokens]), []
        before, after = (policy(tokens)[0][0].softmax(-1) for policy in (old, new))
        for at, kept in enumerate(sample.loss_mask, len(sample.tokens) - sample.response_length):
            ratio = after[at - 1, tokens[0, at]] / before[at - 1, tokens[0, at]].detach()
            if kept and not sample.remove_sample:
                losses.append(-min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage))
        means.append(sum(losses) / max(len(losses), 1))
    return sum(means) / len(samples)


@settings(max_examples=12)
@example(ranks=3, budget=12, cuts=[set()] * GROUPS, mode="disabled")
@given(
    ranks=st.integers(1, 4),
    budget=st.integers(12, 100),
    cuts=st.lists(st.sets(st.integers(1, 2)), min_size=GROUPS, max_size=GROUPS),
    mode=st.sampled_from(["disabled", "R2", "R3"]),
)
def test_loss_and_gradients_ignore_ranks_micro_batches_and_siblings(ranks, budget, cuts, mode):
    old = seeded_policy()
    samples, new = rollouts_of(old), copy.deepcopy(old)
    nudge(new)
    expected = loss_by_hand(old, new, samples)
    expected.backward()

    data = build_train_data([list(map(split_sample, samples, map(sorted, cuts)))])
    learners = [
        learner_for(copy.deepcopy(old), mode, max_tokens_per_gpu=budget) for _ in range(ranks)
    ]
    schedule = schedule_train_data(data, ranks=ranks, global_batch_size=GROUPS, max_tokens=budget)
    loss = 0.0
    for rank, learner in enumerate(learners):
        scored = learner.score(shard_train_data(data, schedule, rank)[0])
        nudge(learner.policy)
        loss += learner.backward(scored)
    summed = [sum(parts) for parts in zip(*(gradients(x.policy) for x in learners), strict=True)]
    assert loss == pytest.approx(expected.item(), abs=1e-6)
    torch.testing.assert_close(summed, gradients(new), atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("reentrant", [None, False, True])
@pytest.mark.parametrize("mode", ["disabled", "R2", "R3"])
def test_each_mode_trains_on_its_own_routes(mode, reentrant):
    """The rollout, the old-log-prob pass and the update each have a different router."""
    engine, trainer = seeded_policy(1), seeded_policy(2, reentrant=reentrant)
    samples = rollouts_of(engine)[:2]
    inputs = torch.tensor([samples[1].tokens[:-1]])
    routes = {"R3": engine(inputs)[1][0], "R2": trainer(inputs)[1][0]}
    learner = learner_for(trainer, mode)
    scored = learner.score([build_train_data(samples)])
    reverse_routers(trainer)
    routes["disabled"] = trainer(inputs)[1][0]
    taken = []
    trainer.register_forward_hook(lambda _module, _inputs, output: taken.append(output[1][0]))
    learner.backward(scored)

    assert [name for name in routes if torch.equal(routes[name], taken[0])] == [mode]
    assert all(layer.router.weight.grad.abs().sum() > 0 for layer in trainer.layers)
    assert mode == "disabled" or scored[0][0].routes.dtype == torch.int16


def test_a_policy_that_ignores_its_routes_is_caught():
    data, policy = build_train_data(rollouts_of(seeded_policy(1))), seeded_policy(2)
    policy.register_forward_pre_hook(lambda _module, inputs: inputs[:1])
    with pytest.raises(RouterReplayError, match="did not follow"):
        learner_for(policy, "R3").train([[data]])


@pytest.mark.parametrize(
    "spoil",
    [lambda r: None, lambda r: r[1:], lambda r: r[:, 0], lambda r: r[:, :1], lambda r: r + 9],
)
def test_r3_refuses_missing_or_misshapen_routes(spoil):
    samples = rollouts_of(seeded_policy())
    samples[3].rollout_routed_experts = spoil(samples[3].rollout_routed_experts)
    with pytest.raises(RouterReplayError, match="route"):
        learner_for(seeded_policy(), "R3").train([[build_train_data(samples)]])


def test_padding_never_takes_a_batch_past_the_token_budget():
    samples = rollouts_of(seeded_policy())
    samples[0].tokens, samples[0].remove_sample = [1] * 60 + samples[0].tokens, False
    scored = learner_for(seeded_policy(), max_tokens_per_gpu=128).score([build_train_data(samples)])
    assert max(batch.inputs.numel() for batch, _ in scored) <= 128
    assert sum(len(batch.inputs) for batch, _ in scored) == GROUPS


def test_a_gradient_that_is_not_finite_is_never_applied():
    policy = seeded_policy()
    data, before = build_train_data(rollouts_of(policy)), copy.deepcopy(policy.state_dict())
    policy.head.bias.register_hook(lambda gradient: gradient / 0)
    with pytest.raises(PolicyError, match="not finite"):
        learner_for(policy).train([[data]])
    torch.testing.assert_close(policy.state_dict(), before, atol=0, rtol=0)


@pytest.mark.cuda
def test_offloading_frees_the_gpu_and_changes_no_result():
    data = build_train_data(rollouts_of(seeded_policy()))
    resident, offloaded = (learner_for(seeded_policy(), "R3", "cuda") for _ in range(2))
    for _ in range(2):
        resident.train([[data]])
        offloaded.move_to("cuda")
        offloaded.train([[data]])
        offloaded.move_to("cpu")
    moments = [t for state in offloaded.optimizer.state.values() for t in state.values()]
    assert not any(tensor.is_cuda for tensor in [*moments, *offloaded.policy.parameters()])
    torch.testing.assert_close(
        offloaded.policy.state_dict(), resident.policy.cpu().state_dict(), atol=1e-4, rtol=1e-4
    )


class Dropping(nn.Module):
    """Dropout as a module, as a function and inside a recurrent layer, and a batch norm."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(7, 16), nn.Linear(16, 7)
        self.recurrent = nn.GRU(16, 16, 2, dropout=0.5, batch_first=True)
        self.drop, self.norm = nn.Dropout(0.5), nn.BatchNorm1d(16)

    def forward(self, tokens, routes):
        x = nn.functional.dropout(self.drop(self.embed(tokens)), 0.5, self.training)
        return self.head(self.norm(self.recurrent(x)[0].mT).mT), None


def test_training_scores_the_distribution_that_was_sampled():
    policy = Dropping()
    data = build_train_data(rollouts_of(policy))
    learner = learner_for(policy.train())
    learner.backward(learner.score([data]))
    assert learner.statistics == pytest.approx({"clip_fraction": 0, "rollout_kl": 0}, abs=1e-9)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_updates_too_small_for_a_narrow_weight_add_up_and_survive_a_checkpoint(dtype):
    """With a steady gradient, each of Adam's updates moves a weight by the rate."""
    policy = seeded_policy().to(dtype)
    data, before = build_train_data(rollouts_of(policy)), policy.head.bias.detach().float()
    first, learner = learner_for(policy, lr=1e-5), learner_for(seeded_policy(1).to(dtype), lr=1e-5)
    first.train([[data]] * 10)
    learner.load_state_dict(first.get_state_dict())
    learner.train([[data]] * 10)
    state = learner.get_state_dict()
    moved = (state["policy"]["head.bias"] - before).abs()
    assert moved.tolist() == pytest.approx([20 * 1e-5] * len(before), rel=0.05)
    bias = learner.policy.head.bias
    assert torch.equal(bias, state["policy"]["head.bias"].to(bias.dtype))


def test_a_narrow_policy_can_go_on_under_another_learner():
    policy = seeded_policy().bfloat16()
    data = build_train_data(rollouts_of(policy))
    assert all(learner_for(policy).train([[data]])[0]["grad_norm"] > 0 for _ in range(2))


def test_a_step_with_no_advantage_runs_no_pass():
    policy = seeded_policy()
    samples = rollouts_of(policy)
    for sample in samples:
        sample.reward = 0.1
    policy.register_forward_hook(lambda *_: pytest.fail("a pass was run"))
    (metrics,) = learner_for(policy).train([[build_train_data(samples)]])
    assert (metrics["loss"], metrics["grad_norm"]) == (0, 0)
