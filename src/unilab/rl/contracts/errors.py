"""The base of every error whose message is written for a user."""


class UnilabError(Exception):
    """A fault in the input or the run. The `unilab` command prints it without a traceback."""


class SettingError(UnilabError, ValueError):
    """An option, argument or environment variable has a value that cannot be honoured."""


class EnvContractError(UnilabError, ValueError):
    """An env returned something that the env contract does not allow."""
