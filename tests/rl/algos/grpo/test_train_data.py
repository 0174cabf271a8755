import copy
import math

import pytest
import torch

from unilab.rl.algos.grpo.loss import group_mean_loss
from unilab.rl.algos.grpo.runner import rollout_metrics
from unilab.rl.algos.grpo.train_data import build_train_data
from unilab.rl.contracts.sample import Sample, SampleError


def sample(reward=0.0, length=2, **fields):
    return Sample(
        **{"tokens": [1] * (1 + length), "response_length": length, **fields}, reward=reward
    )


def test_mask_sums_cover_the_whole_group():
    samples = [
        sample(length=3, group_id=0, loss_mask=[1, 0, 1]),
        sample(length=4, index=0),
        sample(length=5, group_id=0),
        sample(length=6, group_id=0, remove_sample=True),
    ]
    before = copy.deepcopy(samples)
    data = build_train_data(samples)
    assert data["group_ids"] == [0, 1, 0, 0]
    assert data["group_mask_sums"] == [7, 4, 7, 7]
    assert data["loss_masks"][3] == [0] * 6
    assert samples == before


def test_advantages_compare_the_rollouts_of_one_prompt_each_counted_once():
    siblings = [sample(3.0, group_id=9) for _ in range(3)]
    data = build_train_data([[sample(1.0), sample(2.0), siblings], [sample(10.0), sample(30.0)]])
    half = math.sqrt(0.5)
    assert data["rewards"] == pytest.approx([-1, 0, 1, 1, 1, -half, half], abs=1e-5)
    assert data["raw_reward"] == [1, 2, 3, 3, 3, 10, 30]


def test_siblings_keep_their_own_rewards():
    """Both rollouts average 1, so the spread is that of the siblings alone."""
    data = build_train_data([[[sample(0.0, group_id=0), sample(2.0, group_id=0)], sample(1.0)]])
    assert data["rewards"] == pytest.approx([-1, 1, 0], abs=1e-5)


def test_in_a_flat_list_group_index_names_the_prompt():
    pairs = [(0, 0.0), (1, 7.0), (0, 2.0), (1, 7.0), (2, 5.0)]
    data = build_train_data([sample(reward, group_index=prompt) for prompt, reward in pairs])
    assert data["rewards"] == pytest.approx([-math.sqrt(0.5), 0, math.sqrt(0.5), 0, 0], abs=1e-5)


def test_a_removed_sample_with_no_reward_is_compared_with_none():
    unscored = [sample(None, remove_sample=True) for _ in range(3)]
    data = build_train_data([[sample(1.0), unscored[0], sample(3.0)], unscored[1:]])
    half = math.sqrt(0.5)
    assert data["rewards"] == pytest.approx([-half, 0, half, 0, 0], abs=1e-5)
    metrics = rollout_metrics(data)
    assert (metrics["reward"], metrics["groups"], metrics["response_length"]) == (2, 5, 2)


def test_a_group_counts_once_in_a_loss_however_long_or_split():
    losses, masks = torch.tensor([[1.0, 2.0], [6.0, 99.0], [5.0, 99.0]]), [[1, 1], [1, 0], [1, 0]]
    loss = group_mean_loss(losses, torch.tensor(masks), torch.tensor([3, 3, 1]), 2)
    assert loss.item() == pytest.approx(((1 + 2 + 6) / 3 + 5) / 2)


def test_reward_key_picks_from_a_dict():
    assert build_train_data([sample({"a": 1, "b": 2})], reward_key="b")["raw_reward"] == [2]


@pytest.mark.parametrize(
    ("rollouts", "message"),
    [
        ([], "no samples"),
        ([sample(None)], "reward None"),
        ([sample(None, remove_sample=True)] * 2, "None for all 2 samples"),
        ([sample(), sample(math.inf)], "sample 1 has reward inf"),
        ([sample({"score": 1})], "not a finite number"),
        ([sample(loss_mask=[1])], "each of its 2"),
        ([sample(loss_mask=[1, 0.5])], "a 0 or a 1"),
        ([sample(tokens=[1, 2])], "prompt of at least one token"),
        ([sample(multimodal_train_inputs={"pixels": 1})], "tokens alone"),
        ([[[sample(), sample()]]], "same group_id"),
        ([[sample(group_id=0)], [sample(group_id=0)]], "two prompts"),
        ([sample(group_index=0, group_id=0), sample(group_index=1, group_id=0)], "two prompts"),
    ],
)
def test_bad_samples_are_named(rollouts, message):
    with pytest.raises(SampleError, match=message):
        build_train_data(rollouts)
