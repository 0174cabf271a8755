"""Statistics pooled over the data-parallel ranks, so that every rank holds the same ones."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch import distributed as dist

from unilab.rl.algos.common.recording import on_host


def gather(*values: Tensor) -> list[Tensor]:
    """Each of `values` from every rank, stacked along a new first axis, in one collective."""
    flat = torch.cat([value.detach().reshape(-1).float() for value in values])
    rows = [torch.empty_like(flat) for _ in range(dist.get_world_size())]
    on_host(lambda: dist.all_gather(rows, flat))
    columns = torch.stack(rows).split([value.numel() for value in values], dim=1)
    return [part.reshape(len(rows), *v.shape) for part, v in zip(columns, values, strict=True)]


def pooled_moments(mean: Tensor, var: Tensor, count: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, variance and count of all ranks' samples together."""
    means, variances, counts = gather(mean, var, count)
    shares = (counts / counts.sum()).view(-1, *[1] * mean.dim())
    mean = (shares * means).sum(0)
    return mean, (shares * (variances + (means - mean).square())).sum(0), counts.sum()


def average_(tensors: Iterable[Tensor]) -> None:
    """Replace each tensor by its mean over the ranks."""
    if tensors := list(tensors):
        for tensor, copies in zip(tensors, gather(*tensors), strict=True):
            tensor.copy_(copies.mean(0))
