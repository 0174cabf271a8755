"""What sampling and learning need from a policy, and how any causal module provides it."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from unilab.rl.algos.grpo.batch import Batch, Episode, joined, targets_of
from unilab.rl.algos.grpo.policy import Policy, PolicyError, pad_tokens, run_policy
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.router_replay.routing import UNRECORDED, store_routes

# The part of the loss that is due to some log-probs, given which of a batch's targets they are.
Objective = Callable[[Tensor, slice], Tensor]


class Scores(NamedTuple):
    log_probs: Tensor
    routes: Tensor | None
    loss: Tensor | None


class Decoder(Protocol):
    """Extends a set of sequences, one token each at a time."""

    steps_per_look: int  # How many tokens to draw before reading them, which waits for the device.

    def start(self) -> Tensor:
        """`[rows, vocabulary]` logits of the token after each prompt."""

    def step(self, tokens: Tensor) -> Tensor:
        """Append a token to each row, and give the next logits."""

    def keep(self, rows: list[int]) -> list[int]:
        """Go on with at least `rows`. The result lists the former row that is now at each place."""

    def routes(self, prompt: int, length: int) -> np.ndarray | None:
        """Once decoding is over, the routes of the first `length` tokens of a sequence."""


class Model(nn.Module):
    """Runs a `Policy` on padded rows, with no cache."""

    stop_tokens: tuple[int, ...] = ()
    context_length: int | None = None

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def prepare(self, *, replay: bool, checkpointing: bool) -> None:
        """Refuse what this policy cannot do, before any work is spent on it."""
        if checkpointing:
            raise SettingError(
                "actor.gradient_checkpointing is for transformers' models. A policy of your own "
                "calls torch.utils.checkpoint itself"
            )

    def check_precision(self) -> None:
        """Refuse a language model that cannot compute in the dtype which its weights now have."""

    def batches(self, episodes: Sequence[Episode], budget: int, device: str) -> Iterator[Batch]:
        """Batches of at most `budget` tokens, unless a single episode has more."""
        order = sorted(range(len(episodes)), key=lambda at: -len(episodes[at].tokens))
        while order:
            length = len(episodes[order[0]].tokens)
            count, width = max(budget // length, 1), length - 1
            rows, order = order[:count], order[count:]
            chosen = [episodes[row] for row in rows]
            yield Batch(
                episodes=rows,
                inputs=pad_tokens([one.tokens[:width] for one in chosen], width, device),
                routes=_pad_routes(chosen, width, device),
                predictors=joined(
                    [row * width + one.trained - 1 for row, one in enumerate(chosen)], device
                ),
                targets=targets_of(chosen, device),
                oversized=width > budget,
            )

    def forward(
        self, batch: Batch, temperature: float, objective: Objective | None = None
    ) -> Scores:
        logits, routes = self.logits(batch.inputs, batch.routes)
        logits = at_least_float32(logits.flatten(0, 1)[batch.predictors]) / temperature
        log_probs = logits.log_softmax(dim=-1).gather(1, batch.targets[:, None])[:, 0]
        loss = objective(log_probs, slice(None)) if objective else None
        return Scores(log_probs.detach(), routes, loss)

    def logits(self, tokens: Tensor, routes: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        return run_policy(self.policy, tokens, routes)

    def decoder(
        self,
        prompts: list[list[int]],
        max_new_tokens: int,
        record_routes: bool,
        device: str,
        use_graph: bool = False,
    ) -> Decoder:
        return _UncachedDecoder(self, prompts, record_routes, device)


def as_model(policy: Policy) -> Model:
    """A policy with its dropout off, so that it trains on the distribution it sampled from."""
    if isinstance(policy, Model):
        return policy
    unwrap = getattr(policy, "get_base_model", None)
    if type(policy).__module__.startswith("peft.") and unwrap and is_from_transformers(unwrap()):
        raise PolicyError(
            f"a {type(policy).__name__} cannot be the policy: for LoRA, give its get_base_model(), "
            "which holds the adapters"
        )
    if isinstance(policy, nn.Module):
        policy.eval()
        for module in policy.modules():
            if isinstance(module, nn.RNNBase):  # cuDNN has no backward pass in eval mode.
                module.train().dropout = 0.0
    if is_from_transformers(policy):
        from unilab.rl.algos.grpo.language.model import language_model

        return language_model(policy)
    return Model(policy)


def is_from_transformers(policy: object) -> bool:
    # Whoever has such a model has imported its base class, which is slow to import.
    module = sys.modules.get("transformers.modeling_utils")
    return module is not None and isinstance(policy, module.PreTrainedModel)


def at_least_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _pad_routes(episodes: list[Episode], width: int, device: str) -> Tensor | None:
    routes = [torch.from_numpy(one.routes) for one in episodes if one.routes is not None]
    if not routes:
        return None
    padded = routes[0].new_full((len(routes), width, *routes[0].shape[1:]), UNRECORDED)
    for row, taken in zip(padded, routes, strict=True):
        row[: len(taken)] = taken
    return padded.to(device)


class _UncachedDecoder:
    steps_per_look = 1

    def __init__(
        self, model: Model, prompts: list[list[int]], record_routes: bool, device: str
    ) -> None:
        self._model, self._record_routes, self._device = model, record_routes, device
        self._sequences = {at: list(prompt) for at, prompt in enumerate(prompts)}
        self._routes: dict[int, np.ndarray] = {}

    def start(self) -> Tensor:
        sequences = list(self._sequences.values())
        last = [len(sequence) - 1 for sequence in sequences]
        logits, routes = self._model.logits(pad_tokens(sequences, max(last) + 1, self._device))
        if self._record_routes and routes is not None:
            self._routes.update(zip(self._sequences, store_routes(routes).numpy(), strict=True))
        return logits[range(len(sequences)), last]

    def step(self, tokens: Tensor) -> Tensor:
        for sequence, token in zip(self._sequences.values(), tokens.tolist(), strict=True):
            sequence.append(token)
        return self.start()

    def keep(self, rows: list[int]) -> list[int]:
        entries = list(self._sequences.items())
        self._sequences = dict(entries[row] for row in rows)
        # Copies, or each finished row would keep the routes of a whole batch alive.
        for finished in dict(entries).keys() & (self._routes.keys() - self._sequences.keys()):
            self._routes[finished] = self._routes[finished].copy()
        return rows

    def routes(self, prompt: int, length: int) -> np.ndarray | None:
        return self._routes[prompt][:length] if self._routes else None
