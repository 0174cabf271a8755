"""The base of every error whose message is written for a user."""

import re


class UnilabError(Exception):
    """A fault in the input or the run. The `unilab` command prints it without a traceback."""


class SettingError(UnilabError, ValueError):
    """An option, argument or environment variable has a value that cannot be honoured."""


class EnvContractError(UnilabError, ValueError):
    """An env returned something that the env contract does not allow."""


def is_out_of_memory(error: BaseException) -> bool:
    """Only a GPU's allocator raises torch's own class for this. The others raise RuntimeError."""
    says_so = re.search("(allocate|out of) memory|ALLOC_FAILED|bad_alloc", str(error))
    return isinstance(error, MemoryError) or bool(isinstance(error, RuntimeError) and says_so)
