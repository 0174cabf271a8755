"""Any causal language model of transformers, through its own forward pass and its own cache."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from unilab.rl.algos.grpo.batch import Batch, Episode, joined
from unilab.rl.algos.grpo.language.passes import recomputing
from unilab.rl.algos.grpo.language.pretrained import context_length
from unilab.rl.algos.grpo.language.probing import probing
from unilab.rl.algos.grpo.language.routers import cannot_replay
from unilab.rl.algos.grpo.model import Decoder, Model, Objective, Scores
from unilab.rl.algos.grpo.policy import PolicyError, pad_tokens
from unilab.rl.contracts.errors import SettingError

_CACHE_NAMES = {"cache", "past_key_values", "cache_params"}
# Long enough for layers that take tokens in blocks, whose edges padding may shift.
_CACHE_PROBE_TOKENS, _CACHE_PROBE_STEPS = 160, 5
# How far rounding below float32 may move logits, as a part of their spread.
_COARSE = 0.1


class PaddedModel(Model):
    policy: Any

    def __init__(self, policy: Any) -> None:
        super().__init__(policy)
        self.context_length = context_length(policy.config)
        ends = getattr(getattr(policy, "generation_config", None), "eos_token_id", None)
        self.stop_tokens = (ends,) if isinstance(ends, int) else tuple(ends or ())
        self.layers = list(_outermost_layers(policy))
        self.checkpointing = any(layer.gradient_checkpointing for layer in self.layers)

    def prepare(self, *, replay: bool, checkpointing: bool) -> None:
        if replay:
            raise cannot_replay(self.policy)
        self.checkpointing |= checkpointing
        if checkpointing and not self.layers:
            name = type(self.policy).__name__
            raise SettingError(f"actor.gradient_checkpointing does not support {name}")

    @torch.no_grad()
    def check_precision(self) -> None:
        episodes = [
            Episode(row, np.arange(1, len(row)), None) for row in self.probe_rows().tolist()
        ]
        (batch,) = self.batches(episodes, self.probe_rows().size, self.policy.device)
        with probing(self.policy):
            self(batch, 1.0)

    def forward(
        self, batch: Batch, temperature: float, objective: Objective | None = None
    ) -> Scores:
        with recomputing(self.layers if self.checkpointing or batch.oversized else []):
            return super().forward(batch, temperature, objective)

    def logits(self, tokens: Tensor, routes: Tensor | None = None) -> tuple[Tensor, None]:
        return self.policy(input_ids=tokens, use_cache=False).logits, None

    def decoder(
        self,
        prompts: list[list[int]],
        max_new_tokens: int,
        record_routes: bool,
        device: str,
        use_graph: bool = False,
    ) -> Decoder:
        if not self._cache_agrees:
            return super().decoder(prompts, max_new_tokens, record_routes, device)
        if _counts_padding(self.policy.config, max(map(len, prompts)) + max_new_tokens):
            return _UnpaddedDecoder(self.policy, prompts, device)
        return _OwnCacheDecoder(self.policy, prompts, device)

    def probe_rows(self) -> np.ndarray:
        """A few sequences on which to check a faster way to the logits. Two share a prefix."""
        rows = np.array([[5, 9, 2, 7, 4, 8], [5, 9, 6, 3, 1, 7], [3, 1, 8, 2, 9, 4]])
        return rows * len(self.policy.get_output_embeddings().weight) // 10

    def are_close(self, logits: Tensor, expected: Tensor, in_float32: float = 1e-3) -> bool:
        if logits.shape != expected.shape:
            return False
        errors = (logits - expected).float().std(dim=-1) / expected.float().std(dim=-1).clamp(
            min=1e-6
        )
        # The median, because rounding may send a token or two to another expert.
        return errors.median().item() < (in_float32 if self.policy.dtype.itemsize >= 4 else _COARSE)

    @torch.no_grad()
    def check_causal(self) -> None:
        """transformers also loads an encoder, such as BERT, as a causal language model."""
        name, device = type(self.policy).__name__, self.policy.device
        rows = self.probe_rows()
        with probing(self.policy):
            logits, shorter = (
                self.logits(joined([part], device))[0] for part in (rows, rows[:, :4])
            )
        if not self.are_close(logits[0, :2], logits[1, :2]):
            raise PolicyError(f"{name} looks at later tokens, so it cannot generate")
        # Another shape rounds in another way. A cache that agrees shows that this was all.
        tolerance = _COARSE if _rounds_float32_products(device) else 1e-4
        if not (self.are_close(shorter, logits[:, :4], tolerance) or self._cache_agrees):
            raise PolicyError(
                f"{name}'s logits change with the number of later tokens, so training would not "
                "score what it sampled"
            )

    @torch.enable_grad()
    def check_backward(self) -> None:
        """Dropout is off in training too, and Reformer's layers refuse a backward pass then."""
        trained = [weight for weight in self.policy.parameters() if weight.requires_grad]
        gradients = [weight.grad for weight in trained]
        self.policy.zero_grad()
        try:
            with probing(self.policy, "a backward pass in eval mode"):
                logits, _ = self.logits(joined([self.probe_rows()], self.policy.device))
                if logits.requires_grad:  # The first weight lies behind every layer.
                    logits.sum().backward(inputs=trained[:1])
        finally:
            for weight, gradient in zip(trained, gradients, strict=True):
                weight.grad = gradient

    @cached_property
    def _cache_agrees(self) -> bool:
        """Whether the model has a cache that works, and keeps padding on the left out of it."""
        if _CACHE_NAMES & inspect.signature(self.policy.forward).parameters.keys():
            with suppress(PolicyError), probing(self.policy):
                return self.are_close(*self._logits_with_and_without_cache())
        return False

    def _logits_with_and_without_cache(self) -> tuple[Tensor, Tensor]:
        device = self.policy.device
        width = min(_CACHE_PROBE_TOKENS, self.context_length or _CACHE_PROBE_TOKENS)
        rows = np.random.default_rng(0).choice(self.probe_rows().ravel(), (3, width)).tolist()
        longest = width - _CACHE_PROBE_STEPS
        prompts = [row[:n] for row, n in zip(rows, (longest, longest // 2 + 1, 1), strict=True)]
        starts = torch.tensor(list(map(len, prompts)), device=device)
        places = starts[:, None] + torch.arange(_CACHE_PROBE_STEPS, device=device)
        tokens = pad_tokens(rows, width, device)
        expected = self.logits(tokens)[0].take_along_dim(places[..., None], dim=1)
        decoder = _OwnCacheDecoder(self.policy, prompts, device)
        decoder.start()
        cached = torch.stack(list(map(decoder.step, tokens.gather(1, places).T)), dim=1)
        return cached, expected


def _rounds_float32_products(device: torch.device) -> bool:
    """As TF32 does. Measured, since torch raises if it is asked in another way than it was told."""
    fine = torch.full((64, 64), 1 + 2**-16, device=device)
    return not torch.equal(fine @ torch.eye(64, device=device), fine)


def _counts_padding(config: Any, length: int) -> bool:
    """Whether a cache goes by its slots, padding included, in a way that the probe can miss."""
    config = config.get_text_config()
    # DeepSeek-V4 pools blocks of slots, and bfloat16's rounding may hide that.
    if getattr(config, "compress_rates", None):
        return True
    # Llama 4 and Inkling scale a query by its slot, from some length on.
    limits = (getattr(config, name, None) for name in ("floor_scale", "log_scaling_n_floor"))
    return any(limit and length > limit for limit in limits)


def _outermost_layers(module: nn.Module) -> Iterator[GradientCheckpointingLayer]:
    """An inner layer would not be checkpointed again on recomputation, which spoils gradients."""
    for child in module.children():
        if isinstance(child, GradientCheckpointingLayer):
            yield child
        else:
            yield from _outermost_layers(child)


class _OwnCacheDecoder:
    steps_per_look = 1

    def __init__(self, policy: Any, prompts: list[list[int]], device: str) -> None:
        self._policy = policy
        self._cache: dict[str, Any] = {}
        self._takes = inspect.signature(policy.forward).parameters.keys()
        config = policy.config.get_text_config()
        # A config raises if it is asked for a setting in which its layers differ.
        layer = config.per_layer_config[0] if config.is_heterogeneous else config
        self._attends = getattr(layer, "num_attention_heads", None)
        width = max(map(len, prompts))
        self._prompts = pad_tokens([prompt[::-1] for prompt in prompts], width, device).flip(1)
        self._mask = pad_tokens([[1] * len(prompt) for prompt in prompts], width, device).flip(1)

    def start(self) -> Tensor:
        return self._feed(self._prompts)

    def step(self, tokens: Tensor) -> Tensor:
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        return self._feed(tokens[:, None])

    def keep(self, rows: list[int]) -> list[int]:
        return list(range(len(self._mask)))

    def routes(self, prompt: int, length: int) -> None:
        return None

    def _feed(self, tokens: Tensor) -> Tensor:
        positions = (self._mask.cumsum(dim=1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        offered = {"position_ids": positions, "logits_to_keep": 1}
        # A purely recurrent model masks only the tokens that it is given.
        mask = self._mask if self._attends else self._mask[:, -tokens.shape[1] :]
        output = self._policy(
            input_ids=tokens,
            attention_mask=mask,
            use_cache=True,
            **self._cache,
            **{name: value for name, value in offered.items() if name in self._takes},
        )
        self._cache = {name: output[name] for name in _CACHE_NAMES & output.keys()}
        return output.logits[:, -1]


class _UnpaddedDecoder:
    """One cache for the prompts of each length."""

    steps_per_look = 1

    def __init__(self, policy: Any, prompts: list[list[int]], device: str) -> None:
        by_length: dict[int, list[int]] = {}
        for row, prompt in enumerate(prompts):
            by_length.setdefault(len(prompt), []).append(row)
        self._parts = [
            (rows, _OwnCacheDecoder(policy, [prompts[row] for row in rows], device))
            for rows in by_length.values()
        ]
        self._places = np.argsort(np.concatenate(list(by_length.values()))).tolist()

    def start(self) -> Tensor:
        return torch.cat([part.start() for _, part in self._parts])[self._places]

    def step(self, tokens: Tensor) -> Tensor:
        return torch.cat([part.step(tokens[rows]) for rows, part in self._parts])[self._places]

    def keep(self, rows: list[int]) -> list[int]:
        return list(range(len(self._places)))

    def routes(self, prompt: int, length: int) -> None:
        return None
