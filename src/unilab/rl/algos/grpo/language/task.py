"""Prompts and rewards, as a rollout function."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from unilab.rl.algos.grpo.language.prompts import Prompt
from unilab.rl.algos.grpo.language.rewards import Reward, give_rewards
from unilab.rl.algos.grpo.sampling import Sampler
from unilab.rl.contracts.sample import (
    Sample,
    SampleError,
    _validate_group_id_annotated,
    flatten_samples,
)

# (sampler, prompts, rollouts per prompt) -> [prompt][rollout], each a Sample or siblings
TextRollout = Callable[[Sampler, list[Prompt], int], Sequence[Any]]


def single_turn(sampler: Sampler, prompts: list[Prompt], n: int) -> list[list[Sample]]:
    samples = sampler.generate([prompt.tokens for prompt in prompts for _ in range(n)])
    return [samples[start : start + n] for start in range(0, len(samples), n)]


@dataclass
class TextTask:
    """Goes through the prompts in a new order each time round. `rewards` score every sample to
    which `rollout` gave no reward."""

    prompts: list[Prompt]
    rewards: list[Reward]
    rollout: TextRollout = single_turn
    seed: int = 0

    def __post_init__(self) -> None:
        for reward in self.rewards:
            reward.check(self.prompts[0].columns)

    def __call__(self, sampler: Sampler, numbers: range, n: int) -> Sequence[Any]:
        places = (divmod(number, len(self.prompts)) for number in numbers)
        chosen = [self.prompts[_order(self.seed, lap, len(self.prompts))[at]] for lap, at in places]
        return self.roll_out(sampler, chosen, n, numbers.start)

    def roll_out(
        self, sampler: Sampler, prompts: list[Prompt], n: int, first: int
    ) -> Sequence[Any]:
        """Scored rollouts of `prompts`, which are numbered from `first`."""
        rollouts = self.rollout(sampler, copy.deepcopy(prompts), n)
        if not (
            isinstance(rollouts, list | tuple)
            and len(rollouts) == len(prompts)
            and all(isinstance(rivals, list | tuple) for rivals in rollouts)
        ):
            raise SampleError("a rollout function must return one list of rollouts for each prompt")
        _validate_group_id_annotated(rollouts)
        unscored = []
        for number, (prompt, rivals) in enumerate(zip(prompts, rollouts, strict=True), first):
            for sample in flatten_samples(rivals):
                _describe(sample, prompt, number)
                sample.response = sample.response or sampler.response_text(sample)
                if sample.reward is None:
                    unscored.append((sample, prompt))
        if unscored:
            give_rewards(
                self.rewards, [pair[0] for pair in unscored], [pair[1] for pair in unscored]
            )
        return rollouts


def _describe(sample: Sample, prompt: Prompt, number: int) -> None:
    """Fill in what slime's data source would have, and the rollout function has not."""
    columns = copy.deepcopy(prompt.columns)
    if sample.group_index is None:
        sample.group_index = number
    sample.prompt = sample.prompt or prompt.text
    if sample.label is None:
        sample.label = columns.get("label")
    nested = columns.pop("metadata") if isinstance(columns.get("metadata"), dict) else {}
    sample.metadata = columns | nested | sample.metadata


@lru_cache(maxsize=2)
def _order(seed: int, lap: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, lap]).permutation(count)
