"""Conversions between tensors and arrays, which share memory where they can."""

from typing import Any

import numpy as np
import torch


def to_torch(x: Any, device: str | torch.device) -> torch.Tensor:
    """A tensor on `device`. Lists, and NumPy floats of any width, become float32."""
    if isinstance(x, np.ndarray):
        return torch.as_tensor(x, dtype=torch.float32 if x.dtype.kind == "f" else None).to(device)
    if isinstance(x, torch.Tensor):
        return x.to(device)
    if hasattr(x, "__dlpack__"):
        return torch.from_dlpack(x).to(device)
    return torch.from_numpy(np.asarray(x, dtype=np.float32)).to(device)


def to_numpy(x: Any) -> np.ndarray:
    """An array in host memory."""
    return x.numpy(force=True) if isinstance(x, torch.Tensor) else np.asarray(x)
