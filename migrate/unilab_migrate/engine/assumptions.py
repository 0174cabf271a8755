"""Versions that the user states, with `--assume` or when asked."""

import re
from collections.abc import Iterable

from unilab_migrate.catalog import DECISIVE
from unilab_migrate.engine.errors import UsageError
from unilab_migrate.syntax.specifiers import overlap, within


def parse_assumptions(statements: Iterable[str]) -> dict[str, str]:
    """The specifier that is stated for each library. A later statement replaces an earlier one."""
    return dict(map(_parse, statements))


def _parse(statement: str) -> tuple[str, str]:
    parts = re.fullmatch(r"(?s)\s*([\w.-]*)\s*(.*?)\s*", statement)
    library, specifier = (parts[1].lower(), parts[2]) if parts else ("", "")
    if library not in DECISIVE:
        raise UsageError(
            f"cannot assume {statement!r}: the rules depend on the versions of "
            f"{', '.join(DECISIVE)} only, as in 'slime==0.3.0'"
        )
    decisive, example = DECISIVE[library]
    if not re.match(r"[<>!~]|==", specifier) or overlap(specifier, decisive) is None:
        raise UsageError(f"cannot assume {statement!r}: write it as '{library}=={example}'")
    if within(specifier, decisive) is None:
        raise UsageError(
            f"cannot assume {statement!r}: it does not settle whether {library}{decisive}. "
            f"Name one release, as in '{library}=={example}'"
        )
    return library, specifier
