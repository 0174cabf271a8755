"""Open a record's file, turning every way that can fail into a `RecordError` that names it."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from unilab_migrate.records.results import RecordError

FilePath = str | os.PathLike[str]


@contextmanager
def opened(path: FilePath) -> Iterator[BinaryIO]:
    try:
        mode = os.stat(path).st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):  # opening a pipe could wait for ever
            raise RecordError("not a regular file")
        with open(path, "rb") as file:
            start = file.peek(64)
            if not start:
                raise RecordError("the file is empty")
            if start.startswith(b"version https://git-lfs"):
                raise RecordError("a Git LFS pointer, not the file itself. Run `git lfs pull`")
            yield file
    except OSError as error:
        raise RecordError(f"{path}: {error.strerror or error}") from None
    except MemoryError:
        raise RecordError(f"{path}: too large for the memory that is free") from None
    except RecordError as error:
        raise RecordError(f"{path}: {error}") from None
