"""A checkpoint's `infos`. NumPy's pickles need code to load, so it stores plain values instead."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

_NUMPY_KEY = "unilab_numpy"


def without_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return {_NUMPY_KEY: value.dtype.str, "shape": list(value.shape), "values": value.tolist()}
    return _inside(value, without_numpy)


def with_numpy(value: Any) -> Any:
    if isinstance(value, dict) and _NUMPY_KEY in value:
        return np.array(value["values"], value[_NUMPY_KEY]).reshape(value["shape"])[()]
    return _inside(value, with_numpy)


def _inside(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        changed = copy.copy(value)  # Keeps the type, and a state dict's `_metadata`.
        for key, item in value.items():
            changed[key] = change(item)
        return changed
    return type(value)(map(change, value)) if type(value) in (list, tuple) else value
