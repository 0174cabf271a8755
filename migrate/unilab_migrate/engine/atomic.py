"""Replacing a file so that a reader, or a kill, sees all of the old bytes or all of the new."""

import contextlib
import errno
import os
import stat
import sys
import threading
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
_FEW_FILES = 3
_THREADS = 4
_POSIX_ACL = "system.posix_acl_access"


def scratch_path(path: Path) -> Path:
    """Where `replace_file` stages `path`: predictable, so `undo` can sweep up after a kill."""
    return path.with_name(f".unilab-migrate-{zlib.crc32(os.fsencode(path.name)):08x}.tmp")


def replace_file(path: Path, data: bytes) -> None:
    """Write `data` to `path`. A file that is already there keeps who may read and write it."""
    scratch = scratch_path(path)
    scratch.unlink(missing_ok=True)
    exists = path.exists()
    try:
        # Whoever opens the new file before it has the old one's access could read it afterwards.
        with open(
            scratch, "xb", opener=partial(os.open, mode=0o600 if exists else 0o666)
        ) as stream:
            if exists:
                _copy_access(path, scratch)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def for_each_file(work: dict[Path, Callable[[], T]]) -> dict[Path, T]:
    """Do each file's work. Replacing one mostly waits for the disk, so many are done at once."""
    done: dict[Path, T] = {}
    pending, threads = list(work)[::-1], list[threading.Thread]()

    def drain() -> None:
        # It ends when nothing is pending. Work that fails is done again below, where it can raise.
        with contextlib.suppress(Exception):
            while path := pending.pop():
                done[path] = work[path]()

    are_many = len(work) > _FEW_FILES and len(set(map(scratch_path, work))) == len(work)
    try:
        # Importing a thread pool would take longer than writing ten files.
        for thread in (threading.Thread(target=drain) for _ in range(_THREADS if are_many else 0)):
            with contextlib.suppress(RuntimeError):  # A shared login node may have none to give.
                thread.start()
                threads.append(thread)
        drain()
    finally:  # After Ctrl-C, only the files in hand are finished.
        pending.clear()
        for thread in threads:
            thread.join()
    return {path: done[path] if path in done else do() for path, do in work.items()}


def _copy_access(old: Path, new: Path) -> None:
    status = old.stat()
    if sys.platform != "win32":
        with contextlib.suppress(PermissionError):  # Only root may give a file away.
            os.chown(new, status.st_uid, -1)
        try:
            os.chown(new, -1, status.st_gid)
        except PermissionError:
            group, others = status.st_mode >> 3 & 7, status.st_mode & 7
            if group != others and new.stat().st_gid != status.st_gid:
                raise OSError(errno.EPERM, "you are not in its group, which would change") from None
    if sys.platform == "linux":
        _copy_attributes(old, new)
    new.chmod(stat.S_IMODE(status.st_mode))


if sys.platform == "linux":

    def _copy_attributes(old: Path, new: Path) -> None:
        """Copy the extended attributes. Those under `system.` hold the ACLs, and must arrive."""
        names = _attributes(old)
        if _POSIX_ACL not in names and _POSIX_ACL in _attributes(new):
            os.removexattr(new, _POSIX_ACL)  # It came from the folder's default ACL.
        for name in names:
            try:
                os.setxattr(new, name, os.getxattr(old, name))
            except OSError as error:
                if name.startswith("system."):
                    raise OSError(error.errno, "its access control list cannot be kept") from None

    def _attributes(path: Path) -> list[str]:
        try:
            return os.listxattr(path)
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
            return []
