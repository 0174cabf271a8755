"""Extension points name their code as `module:attribute` or `module.attribute`."""

import pkgutil
from typing import Any

from unilab.rl.contracts.errors import SettingError


def resolve_dotted(path: str, setting: str) -> Any:
    """Import what `path` names. `setting` is where the user wrote it, for the error."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingError(f"{setting}: cannot import {path!r}: {error}") from error
