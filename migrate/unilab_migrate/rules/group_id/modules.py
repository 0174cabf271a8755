"""Which of the project's files an import means."""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from unilab_migrate.engine.source import SourceFile
from unilab_migrate.formats.python import PythonFragment, python_in
from unilab_migrate.rules.group_id.spelling import LIBRARIES

MARKER = "@"  # starts the dotted name of a relative import: "@/folder@module.name"


def imported_name(code: PythonFragment, statement: ast.ImportFrom, name: str) -> str:
    dotted = f"{statement.module}.{name}" if statement.module else name
    if not statement.level:
        return dotted
    folders = code.file.path.parents
    return f"{MARKER}{folders[min(statement.level, len(folders)) - 1]}{MARKER}{dotted}"


class Modules:
    """Finds modules by the ends of their paths, since nothing says what is on `sys.path`."""

    def __init__(self, files: Iterable[SourceFile], own_libraries: set[str]) -> None:
        self._outside = (set(LIBRARIES) - own_libraries) | set(sys.stdlib_module_names)
        self._by_name: dict[str, list[tuple[tuple[str, ...], SourceFile]]] = defaultdict(list)
        self._packages: set[tuple[str, ...]] = set()
        for file in files:
            if file.name.endswith(".py"):
                parts = (*file.path.parts[:-1], file.path.stem)
                if parts[-1] == "__init__":
                    parts = parts[:-1]
                    self._packages.add(parts)
                self._by_name[parts[-1]].append((parts, file))

    def find(self, dotted: str, importer: PythonFragment) -> PythonFragment | None:
        file = self._relative(dotted) if dotted[:1] == MARKER else self._absolute(dotted, importer)
        return next(iter(python_in(file)), None) if file else None

    def _relative(self, dotted: str) -> SourceFile | None:
        folder, _, rest = dotted[1:].rpartition(MARKER)
        wanted = (*Path(folder).parts, *filter(None, rest.split(".")))
        return next((file for parts, file in self._by_name[wanted[-1]] if parts == wanted), None)

    def _absolute(self, dotted: str, importer: PythonFragment) -> SourceFile | None:
        wanted = tuple(dotted.split("."))
        if wanted[0] in self._outside:
            return None
        here = importer.file.path.parts
        ranked = []
        for parts, file in self._by_name[wanted[-1]]:
            root = parts[: -len(wanted)]
            if parts[-len(wanted) :] != wanted or file is importer.file:
                continue
            if root not in self._packages or root == here[:-1]:
                above = here[: len(root)] == root
                ranked.append(((_shared(root, here), above), file))
        best = max((rank for rank, _ in ranked), default=None)
        nearest = [file for rank, file in ranked if rank == best]
        return nearest[0] if len(nearest) == 1 else None


def split_last(dotted: str) -> tuple[str, str]:
    """A dotted name as its module and its last part."""
    cut = max(dotted.rfind("."), dotted.rfind(MARKER))
    keeps_marker = cut >= 0 and dotted[cut] == MARKER
    return dotted[: max(cut + keeps_marker, 0)], dotted[cut + 1 :]


def _shared(left: tuple[str, ...], right: tuple[str, ...]) -> int:
    pairs = list(zip(left, right, strict=False))
    return next((at for at, (a, b) in enumerate(pairs) if a != b), len(pairs))
