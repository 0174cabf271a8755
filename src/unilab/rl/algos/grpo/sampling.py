"""Generate Samples from a policy, and split a rollout into siblings."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from unilab.rl.algos.grpo.policy import Policy, PolicyError, pad_tokens, run_policy
from unilab.rl.contracts.sample import Sample, SampleError
from unilab.rl.runtime.router_replay.routing import store_routes


@dataclass
class Sampler:
    """What a rollout function generates with. Every Sample gets the next of `group_ids`."""

    policy: Policy
    group_ids: Iterator[int]
    record_routes: bool = False
    device: str = "cpu"

    @torch.no_grad()
    def generate(
        self, prompts: Sequence[Sequence[int]], max_new_tokens: int, stop_token: int | None = None
    ) -> list[Sample]:
        """One response to each prompt, sampled at temperature 1. A stop token is kept."""
        if max_new_tokens < 1 or not all(len(prompt) for prompt in prompts):
            raise SampleError("generate needs non-empty prompts and max_new_tokens of at least 1")
        samples = [
            Sample(group_id=next(self.group_ids), tokens=list(prompt), rollout_log_probs=[])
            for prompt in prompts
        ]
        while pending := [sample for sample in samples if sample.status is Sample.Status.PENDING]:
            self._extend(pending, max_new_tokens, stop_token)
        return samples

    def _extend(self, samples: list[Sample], max_new_tokens: int, stop_token: int | None) -> None:
        lengths = [len(sample.tokens) for sample in samples]
        tokens = pad_tokens([sample.tokens for sample in samples], max(lengths), self.device)
        logits, routes = run_policy(self.policy, tokens)
        log_probs = logits[range(len(samples)), [n - 1 for n in lengths]].log_softmax(dim=-1)
        if log_probs.isnan().any():
            raise PolicyError("the policy gave logits that are not finite")
        drawn = torch.multinomial(log_probs.exp(), 1)
        draws = zip(drawn[:, 0].tolist(), log_probs.gather(1, drawn)[:, 0].tolist(), strict=True)
        for row, (sample, (token, log_prob)) in enumerate(zip(samples, draws, strict=True)):
            assert sample.rollout_log_probs is not None
            sample.tokens.append(token)
            sample.rollout_log_probs.append(log_prob)
            sample.response_length += 1
            if token != stop_token and sample.response_length < max_new_tokens:
                continue
            cut_short = stop_token is not None and token != stop_token
            sample.status = Sample.Status.TRUNCATED if cut_short else Sample.Status.COMPLETED
            if self.record_routes and routes is not None:
                # As NumPy, which crosses between processes far faster than many small tensors.
                sample.rollout_routed_experts = store_routes(routes[row, : lengths[row]]).numpy()


def split_sample(sample: Sample, cuts: Sequence[int]) -> list[Sample]:
    """Siblings that each train on one stretch of the response, with all before it as their prompt.

    `cuts` are positions in the response. Together the siblings give the whole sample's loss.
    """
    edges = [0, *cuts, sample.response_length]
    if sample.group_id is None:
        raise SampleError("set group_id before splitting a sample: its siblings must share one")
    if any(start >= end for start, end in itertools.pairwise(edges)):
        raise SampleError(f"cuts {list(cuts)} must rise, and lie between 0 and {edges[-1]}")
    prompt_length = len(sample.tokens) - sample.response_length
    siblings = []
    for start, end in itertools.pairwise(edges):
        sibling = copy.copy(sample)
        sibling.tokens = sample.tokens[: prompt_length + end]
        sibling.response_length = end - start
        sibling.metadata = dict(sample.metadata)
        for name in ("loss_mask", "rollout_log_probs", "teacher_log_probs"):
            if (per_token := getattr(sample, name)) is not None:
                setattr(sibling, name, per_token[start:end])
        if (routes := sample.rollout_routed_experts) is not None:
            sibling.rollout_routed_experts = routes[: prompt_length + end - 1]
        siblings.append(sibling)
    return siblings
