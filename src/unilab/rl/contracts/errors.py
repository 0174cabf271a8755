"""The base of every error whose message is written for a user."""


class UnilabError(Exception):
    """A fault in the input or the run. The `unilab` command prints it without a traceback."""
