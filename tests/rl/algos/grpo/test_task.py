"""Rewards in TRL's and slime's forms, and the rollouts that they score."""

import asyncio
import itertools
import math
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.rl.algos.grpo.language_models import tiny_model, tiny_tokenizer
from unilab.rl.algos.grpo.config import RolloutConfig
from unilab.rl.algos.grpo.language.prompts import tokenize_rows
from unilab.rl.algos.grpo.language.rewards import Reward, RewardError
from unilab.rl.algos.grpo.language.task import TextTask
from unilab.rl.algos.grpo.sampling import Sampler
from unilab.rl.contracts.sample import Sample, flatten_samples

CHAT = [{"role": "user", "content": "b"}]
ROWS = {
    "line 1": {"prompt": "a", "label": 1, "metadata": {"bonus": 10}},
    "line 2": {"prompt": CHAT, "label": 2, "metadata": {"bonus": 20}},
}


@pytest.fixture(scope="module")
def sampler():
    settings = RolloutConfig(max_new_tokens=4)
    return Sampler(tiny_model(), itertools.count(), settings=settings, tokenizer=tiny_tokenizer())


def task_with(*functions, key=None, **options):
    rewards = [Reward(function, SimpleNamespace(scale=3), key) for function in functions]
    return TextTask(tokenize_rows(ROWS, tiny_tokenizer(), None, 4), rewards, **options)


def scored(sampler, *functions, **options):
    task = task_with(*functions, **options)
    return list(flatten_samples(task.roll_out(sampler, task.prompts, 2, 0)))


async def slimes(args, sample, **kwargs):
    await asyncio.sleep(0)
    return {"score": args.scale * sample.label + sample.metadata["bonus"]}


async def slimes_for_a_group(args, samples):
    return [sample.label for sample in samples]


async def awaited(completions, label, **_):
    return label


@pytest.mark.parametrize(
    ("functions", "expected"),
    [
        ([lambda prompts, completions, **columns: columns["label"]], [1, 2]),
        ([lambda completions, label: np.array(label)], [1, 2]),
        ([lambda label, **_: torch.tensor(label) > 1], [0, 1]),
        ([lambda completions, sample=None, **columns: columns["label"]], [1, 2]),
        ([awaited], [1, 2]),
        ([slimes], [13, 26]),
        ([slimes_for_a_group], [1, 2]),
        ([awaited, lambda label, **_: [None if one == 1 else 0.5 for one in label]], [1, 2.5]),
    ],
)
def test_each_form_of_reward_scores_its_own_samples(sampler, functions, expected):
    rewards = [sample.reward for sample in scored(sampler, *functions, key="score")]
    assert rewards == np.repeat(expected, 2).tolist()


def test_a_completion_that_no_reward_applies_to_is_left_out(sampler, caplog):
    samples = scored(sampler, lambda **_: [0, 1, None, 2])
    assert [sample.reward for sample in samples] == [0, 1, None, 2]
    assert [sample.remove_sample for sample in samples] == [False, False, True, False]
    assert re.search("1 of 4 completions.* line 2", caplog.text)


def test_a_completion_has_the_form_of_its_prompt(sampler):
    seen = {}
    samples = scored(sampler, lambda **given: seen.update(given) or [0] * 4)
    assert seen["prompts"] == ["a", "a", CHAT, CHAT]
    assert seen["completions"][0] == samples[0].response
    assert seen["completions"][3] == [{"role": "assistant", "content": samples[3].response}]
    assert [sample.prompt for sample in samples[1:3]] == ["a", "u:b\na:"]
    assert seen["completion_ids"][0] == samples[0].tokens[1:]


def test_an_async_reward_works_where_a_loop_is_running_as_in_a_notebook(sampler):
    async def cell():
        return scored(sampler, slimes, key="score")

    assert asyncio.run(cell())[0].reward == 13


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda **_: 1 / 0, r"raised ZeroDivisionError.*test_task.py, line \d+"),
        (lambda **_: [0, 0, math.nan, 0], "gave nan.* of line 2"),
        (lambda **_: [0, math.inf, 0, 0], "gave inf.* of line 1"),
        (lambda **_: ["1"] * 4, "not a finite number"),
        (lambda **_: [[1, 2]] * 4, "not a finite number"),
        (lambda **_: [0] * 3, "3 values for 4 completions"),
        (lambda **_: 1.0, "must return a list"),
        (
            lambda args, sample: 1 if sample.label == 1 else None,
            "no reward gave a number .* line 2",
        ),
        (lambda completions, answer: [], "needs 'answer'"),
        (slimes, "reward_key"),
        (3, "must be a function"),
    ],
)
def test_a_bad_reward_is_named(sampler, function, message):
    with pytest.raises(RewardError, match=message):
        scored(sampler, function)


def test_the_turns_of_a_custom_rollout_are_scored_unless_it_did_so(sampler):
    def two_turns(sampler, prompts, n):
        rollouts = []
        for prompt in prompts:
            first = sampler.generate([prompt.tokens] * n)
            second = sampler.generate([[*sample.tokens, 5] for sample in first])
            for one, other in zip(first, second, strict=True):
                one.reward, other.group_id = -1, one.group_id
            rollouts.append(list(zip(first, second, strict=True)))
        return rollouts

    samples = scored(sampler, awaited, rollout=two_turns)
    assert [sample.reward for sample in samples] == [-1, 1, -1, 1, -1, 2, -1, 2]


def test_a_sample_that_a_rollout_built_from_tokens_is_scored_on_their_text(sampler):
    def by_hand(sampler, prompts, n):
        return [[Sample(tokens=[*p.tokens, 4, 2], response_length=2)] for p in prompts]

    samples = scored(sampler, lambda args, sample: int(sample.response), rollout=by_hand)
    assert [sample.reward for sample in samples] == [42, 42]


def test_each_pass_over_the_prompts_has_every_one_in_an_order_of_its_own(sampler):
    labels = [rivals[0].label for rivals in task_with(awaited)(sampler, range(24), 1)]
    assert set(zip(labels[::2], labels[1::2], strict=True)) == {(1, 2), (2, 1)}
