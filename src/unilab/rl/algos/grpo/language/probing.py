"""Try a model on a few tokens, so that what it cannot do comes out before any training."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from unilab.rl.algos.grpo.policy import PolicyError
from unilab.rl.contracts.errors import is_out_of_memory


@contextmanager
def probing(policy: Any, attempt: str = "a few tokens") -> Iterator[None]:
    """Whatever a model raises becomes a PolicyError, but for a lack of memory, which may pass."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise
        cause = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
        dtype = str(policy.dtype).removeprefix("torch.")
        advice = ". Try actor.dtype=float32" if policy.dtype.itemsize < 4 else ""
        raise PolicyError(
            f"{type(policy).__name__} fails on {attempt} in {dtype} ({cause}){advice}"
        ) from error
