"""Keeping the observation normalisers of rsl-rl's models up to date, in place."""

from typing import Any

import torch
from rsl_rl.modules import EmpiricalNormalization
from torch import Tensor

from unilab.rl.algos.appo.models import as_input, is_plain_mlp
from unilab.rl.algos.common.normalization import batch_moments, update_normalizer_


def update_normalizer(model: Any, observations: tuple[Tensor, ...], has_ranks: bool) -> None:
    """Show `model` each batch of observations. With ranks, all end with rank 0's statistics."""
    if not hasattr(model, "update_normalization"):
        return
    if not observations[0].is_cpu and not has_ranks and _has_plain_normalizer(model):
        for obs in observations:  # rsl-rl's own update waits for the device.
            update_normalizer_(model.obs_normalizer, *batch_moments(obs), len(obs))
        return
    before = dict(model.named_buffers())
    for obs in observations:
        model.update_normalization(as_input(obs))
    # rsl-rl replaces a buffer as it updates, and a recording reads the one that it saw.
    for name, buffer in before.items():
        owner, _, key = name.rpartition(".")
        setattr(model.get_submodule(owner), key, buffer.copy_(model.get_buffer(name)))
    if has_ranks:
        for buffer in before.values():
            torch.distributed.broadcast(buffer, src=0)


def _has_plain_normalizer(model: Any) -> bool:
    normalizer: Any = model.obs_normalizer if is_plain_mlp(model) else None
    is_plain = type(normalizer) is EmpiricalNormalization
    return is_plain and normalizer.training and normalizer.until is None
