"""Keeps two runs from writing to one project at the same time."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from unilab_migrate.engine.errors import UsageError


@contextlib.contextmanager
def exclusive(folders: Iterable[Path]) -> Iterator[None]:
    """Lock the folders themselves: that leaves no file behind, and a kill releases it.

    Where there are no such locks, each write still checks that its file has not changed.
    """
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            for folder in sorted(set(folders)):
                try:
                    descriptor = os.open(folder, os.O_RDONLY)
                    stack.callback(os.close, descriptor)
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise UsageError(f"another unilab-migrate is working in {folder}") from None
                except OSError:
                    continue
        yield
