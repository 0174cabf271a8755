"""Keeps two runs from writing to one project at the same time."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from unilab_migrate.engine.errors import UsageError

_held: set[int] = set()


def _drop_in_child() -> None:
    """A child process shares its parent's locks, and would keep them after a kill."""
    while _held:
        os.close(_held.pop())


def _drop(descriptor: int) -> None:
    if descriptor in _held:
        _held.remove(descriptor)
        os.close(descriptor)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_drop_in_child)


@contextlib.contextmanager
def exclusive(folders: Iterable[Path]) -> Iterator[None]:
    """Lock the folders themselves: that leaves no file behind, and a kill releases it.

    Each folder above gets a shared lock, so a folder and its subfolder exclude each other while
    siblings do not. Where there are no locks, each write still checks that its file is unchanged.
    """
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            wanted = set(folders)
            modes = {above: fcntl.LOCK_SH for folder in wanted for above in folder.parents}
            modes |= dict.fromkeys(wanted, fcntl.LOCK_EX)
            for folder, mode in sorted(modes.items()):
                try:
                    descriptor = os.open(folder, os.O_RDONLY)
                    _held.add(descriptor)
                    stack.callback(_drop, descriptor)
                    fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise UsageError(f"another unilab-migrate is working in {folder}") from None
                except OSError:
                    continue
        yield
