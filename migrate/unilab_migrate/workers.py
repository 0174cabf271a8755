"""Runs work in child processes: on another core, in memory that is freed at once, or crashing."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

T = TypeVar("T")
_MOST_AT_ONCE = 4
_WATCH_SECONDS = 0.5


def cores() -> int:
    """How many pieces of work may run side by side. Only Linux forks safely."""
    return min(len(os.sched_getaffinity(0)), _MOST_AT_ONCE) if sys.platform == "linux" else 1


class Workers:
    """Each piece of work gets a process of its own, which ends soon after a killed parent.

    On Linux the child is a fork, and sees what the parent has read. Elsewhere `work` is pickled.
    """

    def __init__(self) -> None:
        method = "fork" if sys.platform == "linux" else "spawn"
        self._context: Any = multiprocessing.get_context(method)
        # Pieces differ in length. With one more than there are cores, a long one starts early.
        self._limit = min(cores() + 1, _MOST_AT_ONCE) if cores() > 1 else 1
        self._running: dict[Connection, multiprocessing.Process] = {}
        self._results: dict[Connection, Any] = {}

    def start(self, work: Callable[[], T]) -> Callable[[], T | None]:
        """Returns a function that waits for the result, which is None if the process died."""
        while len(self._running) >= self._limit:
            self._collect()
        reader, writer = self._context.Pipe(duplex=False)
        with writer:
            process = self._context.Process(target=_serve, args=(work, reader, writer))
            process.start()
            self._running[reader] = process

        def result() -> T | None:
            while reader in self._running:
                self._collect()
            return self._results.pop(reader, None)

        return result

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._running.values():
            process.kill()
            process.join()

    def _collect(self) -> None:
        reader: Any
        for reader in wait(list(self._running)):
            with reader, contextlib.suppress(EOFError, OSError):
                self._results[reader] = reader.recv()
            self._running.pop(reader).join()


def _serve(work: Callable[[], object], reader: Connection, writer: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C, and ends this.
    if sys.platform == "linux":
        signal.signal(signal.SIGALRM, _end_if_orphaned)
        signal.setitimer(signal.ITIMER_REAL, _WATCH_SECONDS, _WATCH_SECONDS)
    reader.close()
    with contextlib.suppress(BrokenPipeError, MemoryError):
        writer.send(work())


def _end_if_orphaned(*_: object) -> None:
    parent = multiprocessing.parent_process()
    if parent and not parent.is_alive():
        os._exit(1)
