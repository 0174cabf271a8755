"""Memory that processes share, and that no kind of exit can leak."""

import fcntl
import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch

POLL_S = 0.001


class SharedTensor:
    """A zeroed CPU tensor that another process maps by `name`, or by unpickling this object.

    On Linux it is an anonymous file, which the kernel frees with its last user: nothing appears
    in /dev/shm, even if every process is killed. Elsewhere it is a temporary file.
    """

    def __init__(
        self, shape: Sequence[int], dtype: torch.dtype = torch.float32, name: str | None = None
    ) -> None:
        count = math.prod(shape)
        size = max(count, 1) * dtype.itemsize
        temporary = None
        if name is not None:
            self._fd = os.open(name, os.O_RDWR)
        elif hasattr(os, "memfd_create"):
            self._fd = os.memfd_create("unilab")
            name = f"/proc/{os.getpid()}/fd/{self._fd}"
        else:
            self._fd, temporary = tempfile.mkstemp(prefix="unilab-")
            name = temporary
        self.name: str = name
        self.close = weakref.finalize(self, _release, self._fd, temporary)
        if os.fstat(self._fd).st_size == 0:
            os.ftruncate(self._fd, size)
        # The tensor keeps the mapping alive, so a view that outlives `close` stays valid.
        memory = mmap.mmap(self._fd, size)
        self.tensor = torch.frombuffer(memory, dtype=dtype)[:count].view(tuple(shape))

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedTensor, (tuple(self.tensor.shape), self.tensor.dtype, self.name)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Exclude other processes. The kernel drops the lock if its holder dies."""
        fcntl.flock(self._fd, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._fd, fcntl.LOCK_UN)


def _release(fd: int, temporary: str | None) -> None:
    os.close(fd)
    if temporary is not None:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


class SharedCounter(SharedTensor):
    """An integer with one writer. Whoever reads a value also sees what was written before it."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__((1,), torch.int64, name)
        self._cell = self.tensor.numpy()

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedCounter, (self.name,)

    @property
    def value(self) -> int:
        with self.locked():
            return int(self._cell[0])

    @value.setter
    def value(self, value: int) -> None:
        with self.locked():
            self._cell[0] = value
