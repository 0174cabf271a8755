"""Picks the files that may spell the old key. The rest of the rule loads only if there is one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from unilab_migrate.engine import copies
from unilab_migrate.engine.rule import Rule

if TYPE_CHECKING:
    from unilab_migrate.migrations.router_replay.moves import ReplayMoves
    from unilab_migrate.syntax.fragment import Fragment
    from unilab_migrate.syntax.source import SourceFile

# The word alone is in many identifiers, and under engines' keys that are right already.
_MAY_BE_OLD = re.compile(
    rb"router_replay\b(?<!\wrouter_replay)"
    rb"(?<!megatron\.router_replay)(?<!veomni\.router_replay)(?<!torch\.router_replay)"
)


class RouterReplay(Rule):
    @cached_property
    def _moves(self) -> ReplayMoves:
        from unilab_migrate.migrations.router_replay.moves import ReplayMoves

        return ReplayMoves(self, self._is_in_verl)

    @cached_property
    def _copies(self) -> list[Path]:
        return [package for package, _ in copies.in_tree(self.project, "verl")]

    def _is_in_verl(self, file: SourceFile) -> bool:
        """A copy of verl inside the project is verl's to change, with the code that reads it."""
        return any(map(file.path.is_relative_to, self._copies))

    def wants(self, file: SourceFile) -> bool:
        return bool(_MAY_BE_OLD.search(file.searchable())) and not self._is_in_verl(file)

    def prepare(self, files: Sequence[SourceFile]) -> None:
        self._has_work = bool(files)

    def read(self, fragment: Fragment) -> None:
        self._moves.reader.read(fragment)

    def finish(self) -> None:
        if self._has_work:
            self._moves.finish()
