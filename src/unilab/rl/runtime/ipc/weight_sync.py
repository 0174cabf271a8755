"""The newest version of some named tensors, shared between a learner and its collector."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from unilab.rl.runtime.ipc.shared import SharedTensor
from unilab.rl.runtime.streams import download

_HEADER = 2  # float32 cells that hold the int64 version


class SharedWeightSync:
    """A reader always gets one whole version, never part of two. Values travel as float32."""

    def __init__(
        self,
        param_shapes: Mapping[str, Sequence[int]],
        *,
        create: bool = True,
        shm_name: str | None = None,
        lock: AbstractContextManager[Any] | None = None,
    ) -> None:
        if not create and shm_name is None:
            raise ValueError("attaching to shared weights needs their shm_name")
        self.param_shapes = {name: tuple(shape) for name, shape in param_shapes.items()}
        sizes = [math.prod(shape) for shape in self.param_shapes.values()]
        self._memory = SharedTensor((_HEADER + sum(sizes),), name=None if create else shm_name)
        self._lock = lock or nullcontext()
        header, *parts = self._memory.tensor.split([_HEADER, *sizes])
        self._version = header.view(torch.int64).numpy()
        self._views = {
            name: part.view(shape)
            for (name, shape), part in zip(self.param_shapes.items(), parts, strict=True)
        }

    @classmethod
    def from_state_dict(
        cls, state_dict: Mapping[str, torch.Tensor], **kwargs: Any
    ) -> SharedWeightSync:
        sync = cls({name: value.shape for name, value in state_dict.items()}, **kwargs)
        sync.write_weights(state_dict)
        return sync

    @property
    def name(self) -> str:
        return self._memory.name

    @property
    def version(self) -> int:
        return int(self._version[0])

    @torch.no_grad()
    def write_weights(self, state_dict: Mapping[str, torch.Tensor]) -> None:
        on_host = download({name: state_dict[name] for name in self._views})
        with self._lock, self._memory.locked():
            for name, view in self._views.items():
                view.copy_(on_host[name])
            self._version[0] += 1

    @torch.no_grad()
    def read_weights_into(self, state_dict: Mapping[str, torch.Tensor]) -> int:
        """Fill the tensors of `state_dict` in place, and return the version that they now hold."""
        with self._lock, self._memory.locked():
            for name, view in self._views.items():
                state_dict[name].copy_(view)
            return self.version

    def close(self) -> None:
        self._memory.close()

    cleanup = close
