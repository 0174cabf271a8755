"""Independent parts of an update on CUDA streams of their own, which a graph then overlaps.

One layer's kernel rarely fills a GPU, and most of an update's kernels are far smaller than that.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

_thread = threading.local()


class Branches:
    """The streams of one learner's branches. A branch gets the same stream in every run."""

    def __init__(self, device: torch.device) -> None:
        self._streams: dict[tuple[int, ...], Any] = defaultdict(lambda: torch.cuda.Stream(device))
        self._path: tuple[int, ...] = ()
        self._in_use: list[Any] = []

    @contextmanager
    def enabled(self) -> Iterator[None]:
        _thread.branches = self
        try:
            yield
        finally:
            _thread.branches = None
            self._in_use.clear()

    def run(self, works: tuple[Callable[[], Any], ...]) -> list[Any]:
        trunk, path, results = torch.cuda.current_stream(), self._path, []
        streams = [self._streams[(*path, index)] for index in range(len(works))]
        for stream in streams:
            stream.wait_stream(trunk)
        try:
            for index, (stream, work) in enumerate(zip(streams, works, strict=True)):
                self._path = (*path, index)
                with torch.cuda.stream(stream):
                    results.append(work())
        finally:
            self._path = path
            for stream in streams:
                trunk.wait_stream(stream)
        # Backward reads these from other streams than their own, which must not reuse them before.
        self._in_use.append((works, results))
        return results


def in_use() -> bool:
    """Whether `side_by_side` overlaps its work here and now."""
    return not torch.compiler.is_compiling() and getattr(_thread, "branches", None) is not None


def side_by_side(*works: Callable[[], Any]) -> list[Any]:
    """The result of each of `works`, none of which may write what another reads."""
    return _thread.branches.run(works) if in_use() else [work() for work in works]
