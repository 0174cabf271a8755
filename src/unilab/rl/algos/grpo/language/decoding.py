"""Generation with a key-value cache, in which a prefix that prompts share is computed once."""

import itertools
import warnings
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from unilab.rl.algos.common.graphs import StepGraphs
from unilab.rl.algos.grpo.batch import joined
from unilab.rl.algos.grpo.language import attention
from unilab.rl.algos.grpo.language.packing import Pack, pack
from unilab.rl.runtime.router_replay.routing import ROUTE_DTYPE

if TYPE_CHECKING:
    from unilab.rl.algos.grpo.language.model import PackedModel

_PREFILL_TOKENS = {"cpu": 1024, "cuda": 8192}
# Room for new tokens at first. It doubles as they come, so a high limit costs no memory unused.
_FIRST_ROOM = 256
# Recording a graph costs as much as a few dozen steps, so on a GPU only a large drop pays for it.
_STEPS_TO_REPAY, _ROWS_TO_REPAY = 64, 32


class CachedDecoder:
    """The cache holds `[rows, heads, slots, width]` keys and values for each layer.

    Prompts all end at one slot, so that a step writes one slot. A step reads its slot from a
    tensor and never waits for the device, so that a GPU can replay it as a graph.
    """

    def __init__(
        self,
        model: "PackedModel",
        prompts: list[list[int]],
        max_new_tokens: int,
        record_routes: bool,
        device: str,
        graphs: StepGraphs | None = None,
    ) -> None:
        self._model, self._device, self._graphs = model, torch.device(device), graphs
        self._prompts = [np.array(prompt) for prompt in prompts]
        self._first = self._slot = max(map(len, prompts))
        self._end = self._first + max_new_tokens - 1  # The last token is never fed.
        self._capacity = attention.round_up(min(self._end, self._first + _FIRST_ROOM))
        self._cache: list[list[Tensor]] = []
        self._origins = torch.arange(len(prompts), device=device)  # Each row's prompt.
        self._starts = joined([np.array([self._first - len(p) for p in prompts])], device)
        self._slot_on_device = torch.full((1,), self._slot, device=device)
        self._record_routes = record_routes
        self._prompt_routes: dict[int, np.ndarray] = {}
        if record_routes:
            shape = len(prompts), max_new_tokens, len(model.routers), model.routers[0].top_k
            self._new_routes = torch.zeros(shape, dtype=ROUTE_DTYPE, device=device)
        self.steps_per_look = 1 if self._device.type == "cpu" else 8
        self._forget_graphs()

    def start(self) -> Tensor:
        last: dict[int, Tensor] = {}
        for packed in pack(self._prompts, _PREFILL_TOKENS[self._device.type]):
            last |= zip(packed.members, self._prefill(packed), strict=True)
        return self._model.head.logits(torch.stack([last[at] for at in range(len(last))]))

    def step(self, tokens: Tensor) -> Tensor:
        if self._slot == self._capacity:
            self._grow()
        if self._graphs is None:
            logits = self._step({"tokens": tokens})["logits"]
        else:
            logits = self._graphs.run(self._step, {"tokens": tokens}, "decode")["logits"]
        self._slot += 1
        self._slot_on_device += 1
        return logits

    def keep(self, rows: list[int]) -> list[int]:
        before, after = len(self._origins), len(rows)
        repays = (
            before >= max(2 * after, _ROWS_TO_REPAY) and self._end - self._slot > _STEPS_TO_REPAY
        )
        if after == before or (self._graphs is not None and not repays):
            return list(range(before))
        # The last rows fill the gaps, so that most of the cache stays where it is.
        gaps = sorted(set(range(after)) - set(rows))
        order = np.arange(after)
        order[gaps] = [row for row in rows if row >= after]
        into, source = joined([np.array([gaps, order[gaps]], dtype=np.int64)], self._device)

        def compact(tensor: Tensor) -> Tensor:
            return tensor.index_copy_(0, into, tensor.index_select(0, source))[:after]

        self._cache = [list(map(compact, layer)) for layer in self._cache]
        self._origins, self._starts = compact(self._origins), compact(self._starts)
        self._forget_graphs()
        return order.tolist()

    def routes(self, prompt: int, length: int) -> np.ndarray | None:
        known = self._prompt_routes[prompt]
        return np.concatenate([known, self._all_new_routes[prompt, : length - len(known)]])

    @cached_property
    def _all_new_routes(self) -> np.ndarray:
        return self._new_routes.cpu().numpy()

    def _prefill(self, packed: Pack) -> Tensor:
        """Fill the cache of a pack's prompts, and give the hidden state that ends each."""
        layout = attention.Layout(packed, self._device)
        attend, layers = attention.PackedAttention(layout), itertools.count()
        rows = joined([np.array(packed.members)], self._device)
        # The slots before a prompt are masked, and may hold any of its tokens.
        padded = [np.pad(path, (self._first - len(path), 0), "edge") for path in packed.paths]
        paths = joined([np.stack(padded)], self._device)

        def attend_and_store(
            query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
        ) -> Tensor:
            if (layer := next(layers)) == len(self._cache):
                shapes = [
                    (len(self._prompts), x.shape[1], self._capacity, x.shape[2])
                    for x in (key, value)
                ]
                self._cache.append([key.new_zeros(shape) for shape in shapes])
            for cached, states in zip(self._cache[layer], (key, value), strict=True):
                cached[rows, :, : self._first] = states[paths].transpose(1, 2)
            return attend(query, key, value, scale, window)

        tokens = joined(packed.row(self._prompts), self._device)[None]
        hidden, routes = self._model.run(
            tokens, layout.positions, attend_and_store, self._record_routes
        )
        if routes is not None:
            taken = routes.to(ROUTE_DTYPE).cpu().numpy()
            self._prompt_routes |= zip(
                packed.members, (taken[p] for p in packed.paths), strict=True
            )
        return hidden[paths[:, -1]]

    def _step(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        slot, layers = self._slot_on_device, iter(self._cache)
        span = attention.round_up(self._slot + 1) if self._graphs is None else self._capacity
        slots = torch.arange(span, device=self._device)
        masks: dict[int | None, Tensor] = {}

        def attend(
            query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
        ) -> Tensor:
            keys, values = (
                cached.index_copy_(2, slot, states[:, :, None])[:, :, :span]
                for cached, states in zip(next(layers), (key, value), strict=True)
            )
            if window not in masks:
                visible = attention.visible_from(slot, slots, window) & (
                    slots >= self._starts[:, None]
                )
                masks[window] = attention.additive(visible, query.dtype)[:, None, None]
            # The query heads of one key head go in as several queries, so no key is copied.
            grouped = query.unflatten(1, (key.shape[1], -1))
            output = scaled_dot_product_attention(grouped, keys, values, masks[window], scale=scale)
            return output.flatten(1, 2)

        positions = (slot - self._starts)[None]
        hidden, routes = self._model.run(
            inputs["tokens"][None], positions, attend, self._record_routes
        )
        if routes is not None:
            self._new_routes[self._origins, slot - self._first] = routes.to(ROUTE_DTYPE)
        return {"logits": self._model.head.logits(hidden)}

    def _grow(self) -> None:
        wanted = attention.round_up(min(self._end, 2 * self._capacity - self._first))
        self._forget_graphs()
        for layer in self._cache:
            layer[:] = [
                torch.nn.functional.pad(x, (0, 0, 0, wanted - self._capacity)) for x in layer
            ]
        self._capacity = wanted

    def _forget_graphs(self) -> None:
        if self._graphs is not None:
            self._graphs.clear()


def graphs_for(model: "PackedModel", device: str) -> StepGraphs | None:
    """None if a step waits for the GPU, as some experts and rotary embeddings do."""
    decoder = CachedDecoder(model, [[0], [1]], 3, False, device)
    tokens = decoder.start().argmax(dim=-1)
    decoder.step(tokens)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That the mode is a prototype.
            torch.cuda.set_sync_debug_mode("error")
        decoder.step(tokens)
    except RuntimeError:
        warnings.warn("this model waits for the GPU, so it decodes without a graph", stacklevel=1)
        return None
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return StepGraphs(tokens.device)
