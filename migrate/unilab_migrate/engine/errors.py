"""The error that stops a whole run. Faults in one file are findings instead."""


class UsageError(Exception):
    """The request cannot be carried out, so nothing was done."""
