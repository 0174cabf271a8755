"""Reads the NumPy arrays and scalars in a `.pt` file, without calling NumPy's own unpickling.

NumPy's classes trust a pickle with object pointers and with a dtype's flags. Those here take their
place in torch's `weights_only` loader, and accept nothing but the bytes of plain numbers.
"""

import re
from typing import Any

import numpy as np

from unilab_migrate.records.results import Place, RecordError
from unilab_migrate.records.tree import rewrite, with_items


class _Dtype:
    def __init__(self, code: object, *_: object) -> None:
        if not (isinstance(code, str) and re.fullmatch(r"[biufc]\d\d?", code)):
            raise RecordError(
                "refused: it holds NumPy values other than numbers, such as objects, text or "
                "records. If you trust the file, save its state dicts alone and use that copy"
            )
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray):
    def __new__(cls, *_: object) -> "_Array":
        return super().__new__(cls, (0,))

    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, is_fortran, data = state
        super().__setstate__((version, shape, _dtype_of(dtype), is_fortran, data))


def _dtype_of(value: object) -> np.dtype:
    if type(value) is not _Dtype:
        raise TypeError("a NumPy value has no dtype")
    return value.dtype


def _scalar(dtype: object, data: bytes) -> np.generic:
    (value,) = np.frombuffer(data, _dtype_of(dtype))
    return value


def _no_bytes() -> bytes:
    """How a pickle spells the data of an empty array."""
    return b""


#: For `torch.serialization.safe_globals`. NumPy 2 renamed its `core`.
STAND_INS = [
    (_Dtype, "numpy.dtype"),
    (_Array, "numpy.ndarray"),
    (_no_bytes, "builtins.bytes"),
    *((_Array, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    *((_scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
]


def without_stand_ins(record: Any) -> Any:
    def step(node: Any, _: Place) -> Any:
        items = (
            node.items() if isinstance(node, dict) else enumerate(() if type(node) is str else node)
        )
        real = {key: _real(item) for key, item in items if type(item) in (_Array, _Dtype)}
        return with_items(node, real) if real else node

    return rewrite([record], step)[0]


def _real(value: _Array | _Dtype) -> Any:
    return value.dtype if isinstance(value, _Dtype) else value.view(np.ndarray)
