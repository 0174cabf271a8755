"""Picks the files that may hold a site. The rest of the rule loads only if there is one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from unilab_migrate.engine import copies
from unilab_migrate.engine.rule import Rule
from unilab_migrate.migrations.group_id.history import SLIME_FAMILY

if TYPE_CHECKING:
    from unilab_migrate.syntax.fragment import Damage, Fragment
    from unilab_migrate.syntax.source import SourceFile


class GroupId(Rule):
    is_inverse = False

    @cached_property
    def _vendored(self) -> tuple[str, ...]:
        project = self.project
        folders = (path for name in SLIME_FAMILY for path in copies.vendored_folders(project, name))
        return tuple(f"{path.relative_to(project.root).as_posix()}/" for path in folders)

    @cached_property
    def _hint(self) -> re.Pattern[str]:
        """What every site looks like, and most mentions of the step counter do not."""
        field, *others = self.triggers
        keyword = rf"(?:(?:Sample|replace)\(|class Sample\b)(?:.|\n[ \t]){{0,400}}?\b{field} *[:=]"
        spellings = [rf"\.{field}\b", rf"""["']{field}\\?["']""", keyword]
        return re.compile("|".join([*spellings, f"{field}s", f"_{field}_annotated", *others]))

    def wants(self, file: SourceFile) -> bool:
        if folder := next(filter(file.name.startswith, self._vendored), None):
            self.summary = f"{self.name} left the copy in {folder} alone"
            return False
        return file.kind in ("python", "notebook") or self._embeds_a_site(file)

    def _embeds_a_site(self, file: SourceFile) -> bool:
        text, field = file.searchable().decode("latin-1"), self.triggers[0]
        if "_target_" in text and re.search(rf"\b{field} *:", text):
            return True
        return bool(self._hint.search(text) or re.search(rf"[(,]\s*{field} *=", text))

    def prepare(self, files: Sequence[SourceFile]) -> None:
        self._has_work = bool(files)
        if files:
            from unilab_migrate.migrations.group_id.renaming import Renaming

            self._renaming = Renaming(self, files, self._vendored, self.is_inverse)

    def read(self, fragment: Fragment) -> None:
        self._renaming.read(fragment)

    def unreadable(self, fragment: Fragment, damage: Damage) -> None:
        """Docs are full of bare signatures, which do not parse and need no edit."""
        if not fragment.in_docs:
            super().unreadable(fragment, damage)
        elif hint := self._hint.search(fragment.text, damage.start, damage.end):
            self._renaming.add_unparsed(fragment, hint.start(), damage.cause)

    def finish(self) -> None:
        if self._has_work:
            self._renaming.finish()


class RolloutId(GroupId):
    is_inverse = True
