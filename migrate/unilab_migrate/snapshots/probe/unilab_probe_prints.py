"""The fingerprint of a tensor: its norm and a fixed random projection.

Any change moves the projection by about that change's norm.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import torch

#: Of a larger tensor, at most this many evenly spaced elements are read.
_MAX_ELEMENTS = 65_536
_BLOCK = 128
WEIGHTS, GRADIENT, STEP = range(3)


class Table:
    """Holds the weights, gradients and steps of tensors with given shapes, one row each.

    Each tensor is padded to whole blocks, so that a few calls sum them all. A call for each
    tensor, or new memory for each step, would cost as much as a small network's step.
    """

    @torch.inference_mode(False)
    def __init__(self, shapes: list[torch.Size]) -> None:
        self.shapes = shapes
        blocks = [math.ceil(shape.numel() / _BLOCK) for shape in shapes]
        self._owners = torch.repeat_interleave(torch.tensor(blocks, device="cpu"))
        self._rows = torch.zeros(3, sum(blocks), _BLOCK, dtype=torch.float64, device="cpu")
        self._signs = torch.cat([signs()[: count * _BLOCK] for count in blocks]).view(-1, _BLOCK)
        self._signs = self._signs.double()
        self._places = [
            [
                part.view(-1)[: shapes[i].numel()].view(shapes[i])
                for i, part in enumerate(row.split(blocks))
            ]
            for row in self._rows
        ]

    def put(self, row: int, samples: list[torch.Tensor], scale: float = 1) -> None:
        """Fill a row with `samples`, divided by `scale`. For STEP, give the new weights."""
        with torch.no_grad():
            for i, place in enumerate(self._places[row]):
                place.copy_(samples[i] if scale == 1 else samples[i].double() / scale)

    def fingerprints(self) -> list[list[float]]:
        """For each tensor, the norm and projection of each row. This uses the rows up."""
        rows = self._rows
        rows[STEP].sub_(rows[WEIGHTS])
        rows.mul_(self._signs)
        by_block = torch.stack([torch.linalg.vector_norm(rows, dim=2).square_(), rows.sum(2)], 1)
        totals = by_block.new_zeros(3, 2, len(self.shapes)).index_add_(2, self._owners, by_block)
        totals[:, 0].sqrt_()
        return totals.view(6, -1).T.tolist()


def local(tensor: Any) -> torch.Tensor:
    """Of a sharded tensor, the part that this process holds."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def sample(tensor: torch.Tensor) -> torch.Tensor:
    """The real numbers that stand for a tensor, on the CPU."""
    tensor = local(tensor)
    tensor = tensor.to_dense() if tensor.is_sparse else tensor
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    if (size := tensor.numel()) > _MAX_ELEMENTS:
        stride = math.ceil(size / _MAX_ELEMENTS)
        while math.gcd(stride, size) > 1:  # Or whole columns would be missed.
            stride += 1
        tensor = tensor.reshape(-1)[::stride]
    return tensor if tensor.is_cpu else tensor.cpu()


@functools.lru_cache(maxsize=1)
def signs() -> torch.Tensor:
    """The same ±1 on every machine and release. Stored snapshots depend on them."""
    import hashlib

    noise = bytearray(hashlib.shake_128(b"unilab").digest(_MAX_ELEMENTS))
    return (torch.frombuffer(noise, dtype=torch.uint8) & 1).float() * 2 - 1
