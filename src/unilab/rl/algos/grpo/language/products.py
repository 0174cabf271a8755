"""A language model's float32 matrix products on a CPU, through oneDNN where that is faster."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor
from torch.nn import functional as F

from unilab.rl.algos.common import layers

# Below these, handing a product to oneDNN, or intercepting a model's calls, costs what it saves.
_FEWEST_PRODUCTS, _NARROWEST_MODEL = 2**22, 256


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not _suits(weight) or x.dtype != weight.dtype or x.numel() * len(weight) < _FEWEST_PRODUCTS:
        return F.linear(x, weight, bias)
    rows = x.reshape(-1, x.shape[-1])
    if torch.is_grad_enabled():
        output = layers.linear(rows, weight, bias)
    else:  # This route also suits the few rows of a decoding step.
        output = F.linear(rows.to_mkldnn(), weight, bias).to_dense()
    return output.view(*x.shape[:-1], len(weight))


def quick_products(embeddings: Tensor) -> AbstractContextManager:
    """A context in which the linear layers of a model with these embeddings use `linear`."""
    gains = _suits(embeddings) and embeddings.shape[1] >= _NARROWEST_MODEL
    return layers.QuickLinear(linear) if gains else nullcontext()


def _suits(weight: Tensor) -> bool:
    return layers.HAS_ONEDNN and weight.is_cpu and weight.dtype == torch.float32
