"""TOML as plain values."""

from __future__ import annotations

import contextlib
import re
import sys
from functools import cached_property
from typing import TYPE_CHECKING, Any

from unilab_migrate.syntax.fragment import Damage, Fragment

if TYPE_CHECKING:
    from unilab_migrate.syntax.toml_spans import Entry

# tomlkit refuses keys and values that nest this deep, and tomllib takes quadratic time on them.
_MAY_NEST_DEEPLY = r"(?m)^(?:[^.\[{\n]*[.\[{]){100}"


class BadToml(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def parse_toml(text: str) -> dict[str, Any]:
    """`tomllib` is ten times faster. tomlkit also knows TOML 1.1, and runs on Python 3.10."""
    if sys.version_info >= (3, 11) and not re.search(_MAY_NEST_DEEPLY, text):
        import tomllib

        with contextlib.suppress(ValueError, RecursionError):
            return tomllib.loads(text)
    import tomlkit

    try:
        return tomlkit.parse(text).unwrap()
    except RecursionError:
        raise BadToml(1, "it nests too deeply") from None
    except (ValueError, tomlkit.exceptions.TOMLKitError) as error:
        raise BadToml(getattr(error, "line", 1), str(error).partition(" at line ")[0]) from None


class TomlFragment(Fragment):
    @cached_property
    def damage(self) -> list[Damage]:
        try:
            parse_toml(self.masked())
        except BadToml as fault:
            offset = self.line_starts[min(fault.line, len(self.line_starts) - 1) - 1]
            return [Damage(0, len(self.text), offset, str(fault))]
        return []

    @cached_property
    def entries(self) -> list[Entry]:
        from unilab_migrate.syntax.toml_spans import toml_entries

        return toml_entries(self.text) if self.readable else []
