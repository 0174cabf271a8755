"""Causal attention over a packed row, in which each token sees only its own path."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from unilab.rl.algos.grpo.batch import joined
from unilab.rl.algos.grpo.language.packing import Pack

# From `[tokens, heads, width]` queries, keys and values, a scale and a window, to the output.
Attention = Callable[[Tensor, Tensor, Tensor, float | None, int | None], Tensor]

# CUDA's kernels copy a mask whose rows are not a multiple of this.
ALIGNMENT = 16
# The query-key pairs that cost as much as one more call.
_PAIRS_PER_CALL = {"cpu": 2**13, "cuda": 2**22}


@dataclass
class _Block:
    """Sequences of about one size, padded to `[sequences, queries]` and `[sequences, keys]`."""

    is_square: bool  # Every key is also a query, so the kernel's own causal mask is right.
    queries: Tensor
    keys: Tensor
    positions: Tensor  # Of each query in its sequence.


class Layout:
    """Where the tokens of a `Pack` are, as tensors on the device."""

    def __init__(self, pack: Pack, device: str | torch.device) -> None:
        self.positions = joined(pack.positions(), device)[None]
        self.blocks = []
        places, filled = np.empty(pack.size, dtype=np.int64), 0
        for members in _similar_sizes(pack, _PAIRS_PER_CALL[torch.device(device).type]):
            starts = np.array([pack.shared[at] for at in members])
            ends = np.array([len(pack.paths[at]) for at in members])
            is_square = not starts.any()
            width = int(ends.max()) if is_square else round_up(int(ends.max()))
            keys = np.stack([np.resize(pack.paths[at], width) for at in members])
            # Padding repeats the last query, so that no row of a mask is empty.
            wanted = starts[:, None] + np.arange((ends - starts).max())
            positions, is_real = np.minimum(wanted, ends[:, None] - 1), wanted < ends[:, None]
            queries = np.take_along_axis(keys, positions, axis=1)
            places[queries[is_real]] = filled + np.flatnonzero(is_real)
            filled += queries.size
            tensors = (joined([part], device) for part in (queries, keys, positions))
            self.blocks.append(_Block(is_square, *tensors))
        self.places = joined([places], device)


class PackedAttention:
    """The attention of one pass over a layout. Its layers share their masks."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._masks: dict[tuple[int, int | None], Tensor] = {}

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        outputs = []
        for at, block in enumerate(self._layout.blocks):
            mask = None
            if not block.is_square or (window and window < block.keys.shape[1]):
                if (at, window) not in self._masks:
                    slots = torch.arange(block.keys.shape[1], device=key.device)
                    visible = visible_from(block.positions[..., None], slots, window)
                    self._masks[at, window] = additive(visible, query.dtype)[:, None]
                mask = self._masks[at, window]
            keys, values = _along(key, block.keys), _along(value, block.keys)
            groups = query.shape[1] // key.shape[1]
            # CUDA's kernels for masks and for float32 need a key head for each query head.
            if query.is_cuda and groups > 1 and (mask is not None or key.dtype == torch.float32):
                keys, values = (part.repeat_interleave(groups, dim=1) for part in (keys, values))
            output = scaled_dot_product_attention(
                query.index_select(0, block.queries.flatten())
                .unflatten(0, block.queries.shape)
                .transpose(1, 2),
                keys,
                values,
                mask,
                is_causal=mask is None,
                scale=scale,
                enable_gqa=keys.shape[1] != query.shape[1],
            )
            outputs.append(output.transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs).index_select(0, self._layout.places)


def visible_from(query: Tensor, keys: Tensor, window: int | None) -> Tensor:
    """Which of the positions `keys` a token at position `query` attends to."""
    return (keys <= query) & (keys > query - window) if window else keys <= query


def additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf)


def round_up(length: int) -> int:
    return -(-length // ALIGNMENT) * ALIGNMENT


def _along(states: Tensor, paths: Tensor) -> Tensor:
    """`[sequences, heads, keys, width]`. The many gradients of a shared token add in float32."""
    source = states.float() if states.requires_grad and states.itemsize < 4 else states
    picked = source.index_select(0, paths.flatten()).to(states.dtype)
    return picked.unflatten(0, paths.shape).transpose(1, 2)


def _similar_sizes(pack: Pack, pairs_per_call: int) -> list[list[int]]:
    """Blocks of the members with tokens of their own, cut where padding would outweigh a call."""
    sizes = [(len(p) - n, len(p)) for p, n in zip(pack.paths, pack.shared, strict=True)]
    blocks: list[list[int]] = []
    rows = columns = pairs = 0
    for at in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        queries, keys = sizes[at]
        if not queries:
            break
        columns, pairs = max(columns, keys), pairs + queries * keys
        if not blocks or (len(blocks[-1]) + 1) * rows * columns > 1.3 * pairs + pairs_per_call:
            blocks.append([])
            rows, columns, pairs = queries, keys, queries * keys
        blocks[-1].append(at)
    return blocks
