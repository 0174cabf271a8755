"""Generate Samples from a policy, and split a rollout into siblings."""

import copy
import itertools
import math
import operator
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from unilab.rl.algos.grpo.config import RolloutConfig
from unilab.rl.algos.grpo.draw import draw_tokens
from unilab.rl.algos.grpo.model import as_model
from unilab.rl.algos.grpo.policy import Policy, PolicyError
from unilab.rl.contracts.errors import SettingError
from unilab.rl.contracts.sample import Sample, SampleError


@dataclass
class Sampler:
    """What a rollout function generates with. Every Sample gets the next of `group_ids`.

    Temperature and top-p come from `settings` alone, as the learner must score at the same ones.
    """

    policy: Policy
    group_ids: Iterator[int]
    record_routes: bool = False
    device: str = "cpu"
    settings: RolloutConfig = field(default_factory=RolloutConfig)
    tokenizer: Any = None

    def __post_init__(self) -> None:
        self._model = as_model(self.policy)
        self._model.prepare(replay=self.record_routes, checkpointing=False)
        self.policy = self._model.policy

    @torch.no_grad()
    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        max_new_tokens: int | None = None,
        stop_token: int | Iterable[int] | None = None,
        stop: str | Iterable[str] | None = None,
    ) -> list[Sample]:
        """One response to each prompt, up to and including a stop token or a stop text.

        An argument that is left out comes from the settings. The default stop tokens also hold
        the end-of-sequence tokens of a language model and its tokenizer.
        """
        limit = self.settings.max_new_tokens if max_new_tokens is None else max_new_tokens
        if limit < 1 or not all(len(prompt) for prompt in prompts):
            raise SampleError("generate needs non-empty prompts and max_new_tokens of at least 1")
        longest, context = max(map(len, prompts), default=0), self._model.context_length
        if context and longest + limit > context:
            raise SampleError(
                f"a prompt of {longest} tokens is too long: with {limit} new tokens, it passes "
                f"the model's context of {context}"
            )
        ending = _Ending(
            limit, self._stop_tokens(stop_token), self._stop_texts(stop), self.tokenizer
        )
        samples = [
            Sample(group_id=next(self.group_ids), tokens=_ids(prompt), rollout_log_probs=[])
            for prompt in prompts
        ]
        for start in range(0, len(samples), self.settings.max_num_seqs):
            self._complete(samples[start : start + self.settings.max_num_seqs], ending)
        for sample in samples:
            sample.response = self.response_text(sample)
        return samples

    def response_text(self, sample: Sample) -> str:
        """The response's tokens as text, without special ones. Empty if there is no tokenizer."""
        if self.tokenizer is None:
            return ""
        response = sample.tokens[len(sample.tokens) - sample.response_length :]
        return self.tokenizer.decode(response, skip_special_tokens=True)

    def _stop_tokens(self, given: int | Iterable[int] | None) -> set[int]:
        if given is None:
            end = getattr(self.tokenizer, "eos_token_id", None)
            own = [*self._model.stop_tokens, *([] if end is None else [end])]
            return {*own, *self.settings.stop_token_ids}
        listed = given.tolist() if hasattr(given, "tolist") else given
        return set(_ids(listed if isinstance(listed, Iterable) else [listed]))

    def _stop_texts(self, given: str | Iterable[str] | None) -> list[str]:
        given = self.settings.stop if given is None else given
        texts = [given] if isinstance(given, str) else list(given)
        if texts and self.tokenizer is None:
            raise SampleError(f"stopping at {texts} needs a tokenizer: give the runner one")
        return texts

    def _complete(self, samples: list[Sample], ending: "_Ending") -> None:
        prompts = [list(sample.tokens) for sample in samples]
        decoder = self._model.decoder(
            prompts, ending.limit, self.record_routes, self.device, self.settings.use_cuda_graph
        )
        rows, unread, logits = samples, [], decoder.start()
        vocabulary = range(logits.shape[1])
        if unknown := [token for token in self.settings.stop_token_ids if token not in vocabulary]:
            raise SettingError(
                f"rollout.stop_token_ids has {unknown[0]}, and the model's tokens are 0 to "
                f"{vocabulary[-1]}"
            )
        for length in range(1, ending.limit + 1):
            tokens, log_probs = draw_tokens(logits, self.settings.temperature, self.settings.top_p)
            unread.append((tokens, log_probs))
            if len(unread) == decoder.steps_per_look or length == ending.limit:
                drawn = (torch.stack(part, dim=1).tolist() for part in zip(*unread, strict=True))
                going = [
                    row
                    for row, new in enumerate(zip(rows, *drawn, strict=True))
                    if ending.add(*new)
                ]
                unread.clear()
                if not going:
                    break
                if (kept := decoder.keep(going)) != list(range(len(rows))):
                    rows, tokens = [rows[row] for row in kept], tokens[kept]
            logits = decoder.step(tokens)
        if self.record_routes:
            for at, sample in enumerate(samples):
                # As NumPy, which crosses between processes far faster than many small tensors.
                sample.rollout_routed_experts = decoder.routes(at, len(sample.tokens) - 1)


@dataclass
class _Ending:
    """Where a response ends."""

    limit: int
    tokens: set[int]
    texts: list[str]
    tokenizer: Any

    def add(self, sample: Sample, tokens: list[int], log_probs: list[float]) -> bool:
        """Append tokens up to the end of the response, and say whether it goes on."""
        assert sample.rollout_log_probs is not None
        for token, log_prob in zip(tokens, log_probs, strict=True):
            if sample.status is not Sample.Status.PENDING:
                break
            if not math.isfinite(log_prob):
                raise PolicyError("the policy gave logits that are not finite")
            sample.tokens.append(token)
            sample.rollout_log_probs.append(log_prob)
            sample.response_length += 1
            if token in self.tokens or (self.texts and self._has_stop_text(sample)):
                sample.status = Sample.Status.COMPLETED
            elif sample.response_length == self.limit:
                cut_short = self.tokens or self.texts
                sample.status = Sample.Status.TRUNCATED if cut_short else Sample.Status.COMPLETED
        return sample.status is Sample.Status.PENDING

    def _has_stop_text(self, sample: Sample) -> bool:
        # A token has at least one byte. One more, as some tokenizers drop a leading space.
        reach = max(len(text.encode()) for text in self.texts) + 1
        tail = self.tokenizer.decode(sample.tokens[-min(reach, sample.response_length) :])
        return any(text in tail for text in self.texts)


def _ids(tokens: Iterable[Any]) -> list[int]:
    try:
        return list(map(operator.index, tokens))
    except TypeError:
        raise SampleError(f"tokens are whole numbers, not {reprlib.repr(tokens)}") from None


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
