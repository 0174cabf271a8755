import itertools

import numpy as np
import pytest
import torch

from tests.rl.algos.grpo.support import seeded_policy
from unilab.rl.algos.grpo.draw import draw_tokens
from unilab.rl.algos.grpo.policy import PolicyError
from unilab.rl.algos.grpo.sampling import Sampler, split_sample
from unilab.rl.contracts.sample import Sample, SampleError


def test_batched_generation_records_what_each_sequence_gives_alone():
    policy, prompts = seeded_policy(), [[1], [2, 3, 4], [5, 6]] * 6
    sampler = Sampler(policy, itertools.count(1, 2), record_routes=True)
    samples = sampler.generate(prompts, 5, stop_token=0)
    assert [sample.group_id for sample in samples] == list(range(1, 36, 2))
    assert {sample.status.value for sample in samples} == {"completed", "truncated"}
    for prompt, sample in zip(prompts, samples, strict=True):
        response = sample.tokens[len(prompt) :]
        assert sample.tokens[: len(prompt)] == prompt
        assert sample.response_length == len(response)
        assert 0 not in response[:-1]
        assert response[-1] == 0 if sample.status.value == "completed" else len(response) == 5
        logits, routes = policy(torch.tensor([sample.tokens[:-1]]))
        log_probs = logits[0, len(prompt) - 1 :].log_softmax(-1)[range(len(response)), response]
        assert sample.rollout_log_probs == pytest.approx(log_probs.tolist(), abs=1e-5)
        assert sample.rollout_routed_experts.dtype == np.int16
        assert sample.rollout_routed_experts.tolist() == routes[0].tolist()


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda tokens, routes: torch.zeros(*tokens.shape, 3), "must return"),
        (lambda tokens, routes: (torch.zeros(len(tokens), 3), None), "must return"),
        (lambda tokens, routes: (torch.full((*tokens.shape, 3), torch.inf), None), "not finite"),
    ],
)
def test_a_broken_policy_is_named(policy, message):
    with pytest.raises(PolicyError, match=message):
        Sampler(policy, itertools.count()).generate([[1], [2]], 2)


@pytest.mark.parametrize("stop", [[2, 3], (2, 3), {2, 3}, np.array([2, 3]), torch.tensor([2, 3])])
def test_any_collection_of_stop_tokens_stops(stop):
    samples = Sampler(seeded_policy(), itertools.count()).generate([[1]] * 30, 99, stop)
    assert {sample.tokens[-1] for sample in samples} == {2, 3}
    assert not {2, 3} & {token for sample in samples for token in sample.tokens[:-1]}


@pytest.mark.parametrize("stops", [{"stop_token": "</s>"}, {"stop_token": [[2]]}, {"stop": "a"}])
def test_a_stop_that_could_never_match_is_refused(stops):
    with pytest.raises(SampleError):
        Sampler(seeded_policy(), itertools.count()).generate([[1]], 2, **stops)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(
    ("top_p", "expected"),
    [(1.0, [0, 0.1, 0.6, 0.3]), (0.7, [0, 0, 2 / 3, 1 / 3]), (0.2, [0, 0, 1, 0])],
)
def test_draws_follow_temperature_and_top_p(top_p, expected, device):
    torch.manual_seed(0)
    probs = torch.tensor([0, 0.1, 0.6, 0.3])
    logits = (2 * probs.log()).repeat(20_000, 1).to(device)
    tokens, log_probs = (part.cpu() for part in draw_tokens(logits, 2.0, top_p))
    shares = tokens.bincount(minlength=4) / len(tokens)
    assert shares.tolist() == pytest.approx(expected, rel=0.06)
    torch.testing.assert_close(log_probs, probs.log()[tokens])


def test_siblings_see_everything_before_their_stretch():
    whole = Sample(group_id=4, tokens=[9, 1, 2, 3], response_length=3, loss_mask=[1, 0, 1])
    whole.rollout_routed_experts = [[[0]], [[1]], [[2]]]
    first, second = split_sample(whole, [1])
    assert (first.tokens, first.loss_mask, first.rollout_routed_experts) == ([9, 1], [1], [[[0]]])
    assert (second.tokens, second.response_length, second.loss_mask) == ([9, 1, 2, 3], 2, [0, 1])
    assert first.group_id == second.group_id == 4


@pytest.mark.parametrize(("group_id", "cuts"), [(None, [1]), (0, [0]), (0, [3]), (0, [2, 1])])
def test_bad_splits_are_refused(group_id, cuts):
    with pytest.raises(SampleError):
        split_sample(Sample(group_id=group_id, tokens=[9, 1, 2, 3], response_length=3), cuts)
