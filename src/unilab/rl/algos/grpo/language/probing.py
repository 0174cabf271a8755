"""Try a model on a few tokens, so that what it cannot do comes out before any training."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from unilab.rl.algos.grpo.policy import PolicyError

# Only a GPU's allocator raises torch.OutOfMemoryError. The others raise RuntimeError.
_NO_MEMORY = re.compile("(allocate|out of) memory|ALLOC_FAILED|bad_alloc")


@contextmanager
def probing(policy: Any) -> Iterator[None]:
    """Whatever a model raises becomes a PolicyError, but for a lack of memory, which may pass."""
    try:
        yield
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        if _NO_MEMORY.search(str(error)):
            raise
        cause = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
        dtype = str(policy.dtype).removeprefix("torch.")
        advice = ". Try actor.dtype=float32" if policy.dtype.itemsize < 4 else ""
        raise PolicyError(
            f"{type(policy).__name__} fails on a few tokens in {dtype} ({cause}){advice}"
        ) from error
