"""TOML, checked with tomlkit."""

from functools import cached_property
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from unilab_migrate.syntax.fragment import Damage, Fragment


class TomlFragment(Fragment):
    @property
    def data(self) -> dict[str, Any]:
        """The document as plain values; empty when it does not parse."""
        return self._parsed[0]

    @cached_property
    def damage(self) -> list[Damage]:
        return self._parsed[1]

    @cached_property
    def _parsed(self) -> tuple[dict[str, Any], list[Damage]]:
        try:
            return tomlkit.parse(self.masked()).unwrap(), []
        except RecursionError:
            offset, cause = 0, "it nests too deeply"
        except TOMLKitError as error:
            line = min(getattr(error, "line", 1), len(self.line_starts) - 1)
            offset, cause = self.line_starts[line - 1], str(error).partition(" at line ")[0]
        return {}, [Damage(0, len(self.text), offset, cause)]
