"""Which of the old packages the project holds itself."""

from __future__ import annotations

import re
from functools import cached_property
from typing import TYPE_CHECKING

from unilab_migrate.syntax.source import Unreadable

if TYPE_CHECKING:
    from unilab_migrate.engine.project import Project
    from unilab_migrate.engine.rule import Rule
    from unilab_migrate.syntax.source import SourceFile

IMPORTS_OLD_PACKAGE = re.compile(rb"(?m)^[ \t\"]*(?:from|import) +uni_rl\b")


class Layout:
    """The old packages that the project's tree holds itself."""

    def __init__(self, project: Project) -> None:
        self._project = project

    @cached_property
    def sources(self) -> dict[str, SourceFile]:
        """The whole project's Python files, by their path from the root's parent."""
        return {f.rooted_name: f for f in self._project.everything if f.kind == "python"}

    @cached_property
    def owns_unilab_rl(self) -> bool:
        return any("/unilab/rl/" in name or name.endswith("/unilab/rl.py") for name in self.sources)

    def is_copied(self, file: SourceFile) -> bool:
        return file.rooted_name.startswith(self._copies)

    def report_copies(self, rule: Rule) -> None:
        for folder in self._copies:
            file = self.sources[f"{folder}__init__.py"]
            try:
                if file.editable:
                    rule.manual(
                        file.root,
                        0,
                        "this is the project's own copy of uni_rl, which is left as it is while "
                        "its importers move. Carry over any changes that you made to it, then "
                        "delete it.",
                    )
            except Unreadable:
                continue

    @cached_property
    def _copies(self) -> tuple[str, ...]:
        """Folders that are imported as `uni_rl`, which `pkg/uni_rl` usually is not."""
        folders = (
            n[: -len("__init__.py")] for n in self.sources if n.endswith("/uni_rl/__init__.py")
        )
        if self._project.root.name == "uni_rl" and "uni_rl/__init__.py" in self.sources:
            return ("uni_rl/",)
        return tuple(
            folder
            for folder in folders
            if f"{folder.removesuffix('uni_rl/')}__init__.py" not in self.sources
            or any(
                name.startswith(f"{folder}algos/") and IMPORTS_OLD_PACKAGE.search(file.data)
                for name, file in self.sources.items()
            )
        )
