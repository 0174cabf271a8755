"""Which of the project's files an import means.

A module is named by its dotted path. That of a relative import starts with its package's folder,
so that it means the same in every file: `/home/me/pkg.module.name`.
"""

import ast
import os
import sys
from collections.abc import Collection, Iterable
from functools import cache

from unilab_migrate.dotted import root
from unilab_migrate.syntax.source import SourceFile

Parts = tuple[str, ...]


def module_parts(file: SourceFile) -> Parts:
    """The folders down to a file and its stem, or for `__init__.py` the folders alone."""
    parts = _split(os.path.splitext(file.full_name)[0])
    return parts[:-1] if parts[-1] == "__init__" else parts


def imported_module(file: SourceFile, statement: ast.ImportFrom) -> str:
    if not statement.level:
        return statement.module or ""
    package = "/" + "/".join(_split(file.full_name)[: -statement.level])
    return f"{package}.{statement.module}" if statement.module else package


class Modules:
    """Finds modules by the ends of their paths, since nothing says what is on `sys.path`.

    That may be a folder above the root, as for an example with a `requirements.txt` of its own.
    The packages in `outside` are never the project's, whatever its files are called.
    """

    def __init__(self, files: Iterable[SourceFile], outside: Collection[str]) -> None:
        self._outside = outside
        by_last_name: dict[str, list[SourceFile]] = {}
        self._packages: set[Parts] = set()
        for file in files:
            stem = file.name.rpartition("/")[2].rsplit(".", 1)[0]
            if stem == "__init__":
                self._packages.add(parts := module_parts(file))
                stem = parts[-1]
            by_last_name.setdefault(stem, []).append(file)
        # Few names are ever asked for, so their paths are split only then.
        self._named = cache(lambda name: [(module_parts(f), f) for f in by_last_name.get(name, ())])

    def is_outside(self, module: str) -> bool:
        """Whether it is of one of those packages, or of the standard library."""
        return root(module) in self._outside or root(module) in sys.stdlib_module_names

    def matches(self, module: str, importer: SourceFile) -> list[SourceFile]:
        """The files that `module` may name, the nearest to the importer first."""
        return [file for _, file in self._ranked(module, importer)]

    def sole_match(self, module: str, importer: SourceFile) -> SourceFile | None:
        """The nearest of those files, unless another is as near."""
        ranked = self._ranked(module, importer)
        is_sole = len(ranked) == 1 or (ranked and ranked[0][0] != ranked[1][0])
        return ranked[0][1] if is_sole else None

    def _ranked(self, module: str, importer: SourceFile) -> list[tuple[int, SourceFile]]:
        wanted = tuple(module.lstrip("/").replace("/", ".").split("."))
        namesakes = self._named(wanted[-1])
        if module.startswith("/"):
            return [(0, file) for parts, file in namesakes if parts == wanted]
        folder, ranked = _split(importer.full_name)[:-1], []
        for parts, file in () if wanted[0] in self._outside else namesakes:
            top = parts[: -len(wanted)]
            may_be_on_path = top == folder or top not in self._packages
            if parts[-len(wanted) :] == wanted and may_be_on_path and file is not importer:
                shared = sum(top[:n] == folder[:n] for n in range(1, len(top) + 1))
                # Of two that share as many folders with the importer, the one above it is nearer.
                ranked.append((2 * shared + (shared == len(top)), file))
        return sorted(ranked, key=lambda entry: (-entry[0], entry[1].name))


def _split(path: str) -> Parts:
    """A dot in a folder's name must not read as a step of a dotted path."""
    return tuple(path.lstrip("/").replace(".", ":").split("/"))
