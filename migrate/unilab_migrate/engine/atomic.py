"""Replacing a file so that a reader, or a kill, sees all of the old bytes or all of the new."""

import contextlib
import os
import stat
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
_FEW_FILES = 50
_THREADS = 4


def scratch_path(path: Path) -> Path:
    """Where `replace_file` stages `path`: predictable, so `undo` can sweep up after a kill."""
    return path.with_name(f".unilab-migrate-{zlib.crc32(os.fsencode(path.name)):08x}.tmp")


def replace_file(path: Path, data: bytes) -> None:
    """Write `data` to `path`, keeping the mode and owner of a file that is already there."""
    scratch = scratch_path(path)
    scratch.unlink(missing_ok=True)
    try:
        with scratch.open("xb") as stream:
            with contextlib.suppress(FileNotFoundError):
                _copy_access(path.stat(), scratch)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def for_each_file(work: dict[Path, Callable[[], T]]) -> dict[Path, T]:
    """Do each file's work. Replacing one mostly waits for the disk, so many are done at once."""
    done: dict[Path, T] = {}
    if len(work) > _FEW_FILES and len(set(map(scratch_path, work))) == len(work):
        from concurrent.futures import ThreadPoolExecutor

        # With no more threads to be had, as on a shared login node, the rest is done below.
        with contextlib.suppress(RuntimeError), ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(lambda path: done.setdefault(path, work[path]()), work))
    return {path: done[path] if path in done else do() for path, do in work.items()}


def _copy_access(old: os.stat_result, new: Path) -> None:
    if hasattr(os, "chown"):
        # Only root may give a file away.
        with contextlib.suppress(PermissionError):
            os.chown(new, old.st_uid, old.st_gid)
    new.chmod(stat.S_IMODE(old.st_mode))
