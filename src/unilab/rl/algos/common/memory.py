"""Keeps freed tensors' memory at hand, where the C library would give it back."""

import ctypes
import functools
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_KEPT_BYTES = 2**30


@functools.cache
def reuse_freed_memory() -> None:
    """Spare each CPU update from faulting in, page by page, what the last one just released.

    This tunes glibc for the whole process, so it yields to any tuning of the user's own.
    """
    tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not tuned:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
