"""Reads the NumPy arrays and scalars in a `.pt` file, without calling NumPy's own unpickling.

NumPy's classes trust a pickle with object pointers and with a dtype's flags. Those here take their
place in torch's `weights_only` loader, and accept nothing but the bytes of plain numbers.
"""

import re
from typing import Any

import numpy as np

from unilab_migrate.records.results import Place, RecordError
from unilab_migrate.records.tree import rewrite, with_items

_NOT_NUMBERS = (
    "refused: it holds NumPy values other than numbers, such as objects, text or records. "
    "If you trust the file, save its state dicts alone and use that copy"
)


class _Dtype:
    def __init__(self, code: object, *_: object) -> None:
        if not (isinstance(code, str) and re.fullmatch(r"[biufc]\d\d?", code)):
            raise RecordError(_NOT_NUMBERS)
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, byte_order, subarray, field_names, *_ = state
        if subarray or field_names:
            raise RecordError(_NOT_NUMBERS)
        self.dtype = self.dtype.newbyteorder(byte_order)

    def __reduce__(self) -> Any:
        return self.dtype.__reduce__()


class _Array(np.ndarray):
    def __new__(cls, *_: object) -> "_Array":
        return super().__new__(cls, (0,))

    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, is_fortran, data = state
        super().__setstate__((version, shape, _dtype_of(dtype), is_fortran, data))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """One that stays, as a tensor's attribute does, must be saved as NumPy's own class."""
        return self.view(np.ndarray).__reduce_ex__(protocol)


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
_CLASSES = {_Dtype: np.dtype, _Array: np.ndarray, _no_bytes: bytes}


def without_stand_ins(record: Any) -> Any:
    def step(node: Any, _: Place) -> Any:
        items = (
            node.items() if isinstance(node, dict) else enumerate(() if type(node) is str else node)
        )
        real = {key: _real(item) for key, item in items if _real(item) is not item}
        return with_items(node, real) if real else node

    return rewrite([record], step)[0]


def _real(value: Any) -> Any:
    if type(value) is _Array:
        return value.view(np.ndarray)
    if type(value) is _Dtype:
        return value.dtype
    return _CLASSES.get(value, value) if callable(value) else value
