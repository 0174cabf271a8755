"""One run at a time in a log folder, whether the command or a script started it."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from unilab.rl.contracts.errors import SettingError

# The command holds a folder from before its runner does until after, in the same thread.
_held: set[tuple[Path, int]] = set()


class FolderInUseError(SettingError):
    """Another run is writing to the folder."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make `folder`, and keep other runs out. The lock ends with the process, however that ends."""
    holder = folder.resolve(), threading.get_ident()
    if holder in _held:
        yield
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise SettingError(f"the log folder cannot be used: {error}") from error
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # Some network file systems have no locks.
            if isinstance(error, BlockingIOError):
                raise FolderInUseError(f"another run is writing to {folder}") from None
        _held.add(holder)
        yield
    finally:
        if holder in _held:
            _held.remove(holder)
            with suppress(OSError):  # An env's forked workers share the descriptor.
                fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
