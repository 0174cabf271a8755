"""Turn rollouts into train data: a dict of lists with one entry per sample."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from statistics import fmean
from types import SimpleNamespace
from typing import Any

from unilab.rl.contracts.sample import (
    Sample,
    SampleError,
    _validate_group_id_annotated,
    flatten_samples,
    resolve_group_ids,
)
from unilab.rl.runtime.dp_schedule import DpSchedule, ScheduleError, build_dp_schedule

TrainData = dict[str, list[Any]]

_OPTIONAL_COLUMNS = ("rollout_log_probs", "rollout_routed_experts", "teacher_log_probs")


def build_train_data(
    rollouts: Sequence[Any], *, reward_key: str | None = None, epsilon: float = 1e-6
) -> TrainData:
    """`rollouts` is a flat list of Samples, or nested as `[prompt][rollout][sibling]`.

    `rewards` holds advantages and `raw_reward` what was earned. `epsilon` is added to each
    prompt's standard deviation. A removed sample may have no reward, and is then compared with
    none. The samples are left unchanged.
    """
    _validate_group_id_annotated(rollouts)
    samples = list(flatten_samples(rollouts))
    if not samples:
        raise SampleError("there are no samples to train on")
    if any(sample.multimodal_train_inputs for sample in samples):
        raise SampleError("a policy is given tokens alone, and cannot use multimodal_train_inputs")
    group_ids = resolve_group_ids(samples)
    masks = [_loss_mask(sample, position) for position, sample in enumerate(samples)]
    earned = [_reward(sample, position, reward_key) for position, sample in enumerate(samples)]
    if all(reward is None for reward in earned):
        raise SampleError(f"the reward is None for all {len(samples)} samples")
    mask_sums: Counter[int] = Counter()
    for group_id, mask in zip(group_ids, masks, strict=True):
        mask_sums[group_id] += sum(mask)
    data: TrainData = {
        "tokens": [sample.tokens for sample in samples],
        "response_lengths": [sample.response_length for sample in samples],
        "loss_masks": masks,
        "raw_reward": earned,
        "rewards": _advantages(earned, _prompts(rollouts, group_ids), group_ids, epsilon),
        "truncated": [int(sample.status is Sample.Status.TRUNCATED) for sample in samples],
        "sample_indices": [sample.index for sample in samples],
        "group_ids": group_ids,
        "group_mask_sums": [mask_sums[group_id] for group_id in group_ids],
    }
    for name in _OPTIONAL_COLUMNS:
        column = [getattr(sample, name) for sample in samples]
        if any(value is not None for value in column):
            data[name] = column
    return data


def schedule_train_data(
    data: TrainData, *, ranks: int, global_batch_size: int, max_tokens: int
) -> DpSchedule:
    """Steps and micro-batches that give each rank about the same number of tokens."""
    lengths = [len(tokens) for tokens in data["tokens"]]

    def within(budget: int) -> DpSchedule:
        return build_dp_schedule(
            SimpleNamespace(
                use_dynamic_batch_size=True, balance_data=True, max_tokens_per_gpu=budget
            ),
            {"dp_size": ranks},
            lengths,
            global_batch_size=global_batch_size,
            group_indices=data["group_ids"],
        )

    try:
        return within(max_tokens)
    except ScheduleError:
        # Four long samples have no even deal over three ranks, which must not end a run. Each
        # rank then gets one share, and the learner cuts that to the budget.
        return within(sum(lengths))


def shard_train_data(data: TrainData, schedule: DpSchedule, rank: int) -> list[list[TrainData]]:
    """What one rank trains on, as `[step][micro-batch]`."""
    partition = schedule.partitions[rank]
    micro_batches = (
        take(data, [partition[position] for position in positions])
        for positions in schedule.micro_batch_indices[rank]
    )
    return [list(itertools.islice(micro_batches, count)) for count in schedule.num_microbatches]


def take(data: TrainData, rows: Sequence[int]) -> TrainData:
    return {name: [column[row] for row in rows] for name, column in data.items()}


def concatenate(parts: Sequence[TrainData]) -> TrainData:
    return {name: [value for part in parts for value in part[name]] for name in parts[0]}


def _loss_mask(sample: Sample, position: int) -> list[int]:
    length = sample.response_length
    if not 0 <= length < len(sample.tokens):
        raise SampleError(
            f"sample {position} has {len(sample.tokens)} tokens and response_length={length}: "
            "tokens must hold a prompt of at least one token, then the response"
        )
    mask = [1] * length if sample.loss_mask is None else list(sample.loss_mask)
    if len(mask) != length or not set(mask) <= {0, 1}:
        raise SampleError(
            f"sample {position} needs a loss_mask with a 0 or a 1 for each of its "
            f"{length} response tokens"
        )
    return [0] * length if sample.remove_sample else mask


def _reward(sample: Sample, position: int, key: str | None) -> float | None:
    reward: Any = sample.reward
    if reward is None and sample.remove_sample:
        return None
    try:
        value = float(reward[key] if isinstance(reward, Mapping) else reward)
    except (TypeError, ValueError, LookupError):
        value = math.nan
    if not math.isfinite(value):
        wanted = "a finite number" + ("" if key is None else f" or a dict with one at {key!r}")
        raise SampleError(f"sample {position} has reward {reward!r}, which is not {wanted}")
    return value


def _prompts(rollouts: Sequence[Any], group_ids: list[int]) -> list[Hashable]:
    """Each sample's prompt: its `group_index`, or else the outermost list that it sits in."""
    prompts: list[Hashable] = []
    first_seen: dict[int, int | None] = {}
    for position, node in enumerate(rollouts):
        place = node.group_index if isinstance(node, Sample) else position
        for sample in flatten_samples(node):
            group_id = group_ids[len(prompts)]
            if first_seen.setdefault(group_id, place) != place:
                raise SampleError(
                    f"group_id {group_id} is used under two prompts, which would merge their "
                    "rollouts in the loss. It must be unique in the batch, not just per prompt"
                )
            prompts.append(("list", place) if sample.group_index is None else sample.group_index)
    return prompts


def _advantages(
    rewards: list[float | None], prompts: list[Hashable], group_ids: list[int], epsilon: float
) -> list[float]:
    """Standardise each sample's own reward among those of its prompt. A rollout's siblings share
    one vote in the mean and in the spread."""
    rollouts: dict[Hashable, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for prompt, group_id, reward in zip(prompts, group_ids, rewards, strict=True):
        if reward is not None:
            rollouts[prompt][group_id].append(reward)
    mean, std = {}, {}
    for prompt, rivals in rollouts.items():
        earned = set(itertools.chain(*rivals.values()))
        # A mean of equal numbers can be rounded, and equal rewards must give exactly no advantage.
        mean[prompt] = centre = (
            min(earned) if len(earned) == 1 else fmean(map(fmean, rivals.values()))
        )
        squares = sum(fmean([(r - centre) ** 2 for r in siblings]) for siblings in rivals.values())
        std[prompt] = math.sqrt(squares / max(len(rivals) - 1, 1)) + epsilon
    return [
        0.0 if reward is None else (reward - mean[prompt]) / std[prompt]
        for prompt, reward in zip(prompts, rewards, strict=True)
    ]
