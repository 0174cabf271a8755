"""Finds words in the bytes of many files."""

import ctypes
import sys
from collections.abc import Callable, Iterable

# A run searches the whole project a dozen times. C's search compares many bytes at once, and takes
# a fifth of the time that `in` does.
_strstr = ctypes.PyDLL("msvcrt" if sys.platform == "win32" else None).strstr
_strstr.restype = ctypes.c_void_p


def search_for(words: Iterable[str]) -> Callable[[bytes], bool]:
    """A test for whether bytes hold any of the words. It stops at a NUL, so remove those first."""
    encoded = {word.encode(errors="surrogateescape") for word in words}
    # C's search stops wherever a word's first two bytes stand, and `in` is commoner than `_r`.
    pairs = [(word[max(word.find(b"_"), 0) :], word) for word in encoded]

    def holds_any(data: bytes) -> bool:
        for tail, word in pairs:  # noqa: SIM110 (A generator would cost as much as the search.)
            if _strstr(data, tail) and _strstr(data, word):
                return True
        return False

    return holds_any
