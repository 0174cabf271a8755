"""The cheapest call that gives an operator's result, to the bit, in memory set aside for it."""

import functools
import timeit
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unilab.rl.algos.common import kernels
from unilab.rl.algos.common.recording import Work

# IEEE 754 fixes these results, and NumPy's calls cost a fifth of torch's.
_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "eq": np.equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "lt": np.less,
    "le": np.less_equal,
    "logical_and": np.logical_and,
}
# torch shares larger tensors among threads.
_UFUNC_MAX_SIZE = 2**15
_FILLED_WITH = {"ones_like": 1, "zeros_like": 0, "new_zeros": 0, "zeros": 0}
_ONEDNN_MIN_PRODUCTS = 2**19


def bind(op: Any, args: list[Any], kwargs: dict[str, Any], result: Any) -> list[Work]:
    """Calls that do `op(*args, **kwargs)`, and put what it makes, if anything, in `result`."""
    name = op.overloadpacket.__name__
    target = args[0] if result is None else result
    if (ufunc := _UFUNCS.get(name.removesuffix("_"))) and _suits_numpy(ufunc, args, kwargs, target):
        arrays = (x.numpy() if isinstance(x, Tensor) else np.array(x, np.float32) for x in args)
        return [partial(ufunc, *arrays, target.numpy())]
    if name in ("mm", "addmm", "bmm") and not kwargs and _onednn_is_better(name, args, result):
        return _onednn_products(args, result)
    if name in _FILLED_WITH:
        return [partial(result.fill_, _FILLED_WITH[name])]
    if name in ("clone", "_to_copy"):
        return [partial(result.copy_, args[0])]
    if name == "relu":
        return [partial(torch.clamp_min, args[0], 0, out=result)]
    if name == "_foreach_norm" and not kwargs:
        pairs = zip(args[0], result, strict=True)
        return [partial(torch.linalg.vector_norm, x, *args[1:], out=norm) for x, norm in pairs]
    if result is None:
        return [partial(kernels.call_of(op), *args, **kwargs)]
    results = result if isinstance(result, list) else [result]
    into, names = kernels.out_variant(op)
    if len(names) == len(results) and all(x is not None for x in results):
        outputs = dict(zip(names, results, strict=True))
        return [partial(kernels.call_of(into), *args, **kwargs, **outputs)]
    return [partial(_call_and_copy, partial(kernels.call_of(op), *args, **kwargs), results)]


def _suits_numpy(ufunc: np.ufunc, args: list[Any], kwargs: Any, target: Any) -> bool:
    if kwargs or len(args) != ufunc.nin or target.numel() > _UFUNC_MAX_SIZE:
        return False
    dtypes = {x.dtype for x in args if isinstance(x, Tensor)}
    return dtypes == {torch.bool if ufunc is np.logical_and else torch.float32}


def _call_and_copy(call: Work, results: list[Tensor | None]) -> None:
    made: Any = call()
    for result, value in zip(results, [made] if isinstance(made, Tensor) else made, strict=True):
        if result is not None:
            result.copy_(value)


def _onednn_products(args: list[Tensor], result: Tensor) -> list[Work]:
    *bias, left, right = args
    members = zip(left, right, result, strict=True) if left.dim() == 3 else [(left, right, result)]
    return [
        partial(_call_and_copy, partial(kernels.onednn_linear, x, y.T, *bias), [out])
        for x, y, out in members
    ]


def _onednn_is_better(name: str, args: list[Tensor], result: Tensor) -> bool:
    *bias, left, right = args
    if not kernels.HAS_ONEDNN_LINEAR or result.dtype != torch.float32:
        return False
    is_large = left.shape[-2:].numel() * right.shape[-1] >= _ONEDNN_MIN_PRODUCTS
    layouts = tuple((x.shape, x.stride()) for x in (*args, result))
    return (
        is_large
        and all(x.shape == right.shape[-1:] for x in bias)
        and _onednn_is_equal_and_quicker(name, layouts, torch.get_num_threads())
    )


@functools.cache
def _onednn_is_equal_and_quicker(name: str, layouts: tuple[Any, ...], _threads: int) -> bool:
    """On AMD it is twice as quick as torch's BLAS, and sums short rows in the same order.

    Another order would change most digits of a random product. So timing never changes a result.
    """
    if any(0 in strides for _, strides in layouts):
        return False
    noise = torch.Generator().manual_seed(0)
    *args, ours = (torch.empty_strided(*layout).normal_(generator=noise) for layout in layouts)
    theirs = torch.empty_like(ours)
    blas, products = partial(getattr(torch, name), *args, out=theirs), _onednn_products(args, ours)
    rivals = (blas, lambda: [product() for product in products])
    blas_time, onednn_time = (min(timeit.repeat(one, number=1, repeat=4)) for one in rivals)
    return onednn_time < blas_time and torch.equal(ours, theirs)
