"""Which of the project's files take a name from one of its modules."""

from __future__ import annotations

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from unilab_migrate.analysis.python.accesses import as_access
from unilab_migrate.analysis.python.modules import Modules, imported_module, module_parts
from unilab_migrate.syntax.nodes import text_of
from unilab_migrate.syntax.python import PythonFragment, python_in
from unilab_migrate.syntax.search import search_for

if TYPE_CHECKING:
    from unilab_migrate.analysis.python.tracer import Tracer
    from unilab_migrate.engine.project import Project
    from unilab_migrate.syntax.source import SourceFile

#: These take a file's names with no import.
_RUNS_A_FILE = re.compile(rb"%run |(?<![\w.])exec\(|\brun_(path|module)\(|from_file_location\(")
_WORDS_ONLY = re.sub(rb"[^\w\x80-\xff]", b" ", bytes(range(256)))


@lru_cache(maxsize=32)
def words_of(text: str | bytes) -> set[str]:
    """Several times quicker than a pattern that finds them."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    return set(data.translate(_WORDS_ONLY).decode(errors="replace").split())


class _WordIndex:
    """Finds files by their words. One is split into words only once it holds a name asked for."""

    def __init__(self, project: Project, files: list[SourceFile]) -> None:
        self._project, self._unsplit = project, dict.fromkeys(files)
        self._asked: set[str] = set()
        self._by_word: dict[str, set[SourceFile]] = defaultdict(set)

    def holding(self, name: str, word: str) -> set[SourceFile]:
        if name not in self._asked:
            self._asked.add(name)
            search = search_for([name])
            for file in self._project.scan(self._unsplit, lambda f: search(f.searchable())):
                del self._unsplit[file]
                star = ["import *"] if b"import *" in file.data else []
                for found in (*words_of(file.data), *star):
                    self._by_word[found].add(file)
        return self._by_word[name] & self._by_word[word]


class Importers:
    """`outside` are the libraries' packages. Files that are `is_foreign` are not searched."""

    def __init__(
        self, project: Project, outside: Collection[str], is_foreign: Callable[[SourceFile], bool]
    ) -> None:
        self._project, self._outside, self._is_foreign = project, outside, is_foreign
        self._indexes: dict[str, _WordIndex] = {}

    @cached_property
    def modules(self) -> Modules:
        return Modules(self._project.sources.values(), {*self._outside, *sys.stdlib_module_names})

    @cached_property
    def _tracer(self) -> Tracer:
        from unilab_migrate.analysis.python.model import Model
        from unilab_migrate.analysis.python.tracer import Tracer

        return Tracer(self._project, self.modules, Model())

    def possible_importers(self, code: PythonFragment, names: Collection[str]) -> list[SourceFile]:
        """The files whose bytes say that they may take one of `names` from this module."""
        if code.parent or code.file.kind != "python" or not names:
            return []
        folder, _, filename = code.file.name.rpartition("/")
        parts = code.file.rooted_name.split("/")[:-1]
        stem, package = module_parts(code.file)[-1], ""
        while "/".join((*parts, "__init__.py")) in self._project.sources:
            package = parts.pop()
        if package not in self._indexes:
            self._indexes[package] = _WordIndex(self._project, self._audience(package))
        index, found = self._indexes[package], set["SourceFile"]()
        for name in (*names, "import *"):
            found |= index.holding(name, stem)
            if filename == "__init__.py":
                found.update(f for f in index.holding(name, "import") if f.name.startswith(folder))
        return sorted(found - {code.file}, key=lambda file: file.name)

    def _audience(self, package: str) -> list[SourceFile]:
        """The files that are inside a top-level package or name it; all of them for no package."""
        naming = set(self._project.containing(package))
        files = (f for f in self._project.everything if f in naming or package in f.rooted_name)
        return [file for file in files if file.may_run and not self._is_foreign(file)]

    def is_used_elsewhere(self, code: PythonFragment, name: str) -> bool:
        """Whether another file takes the module-level `name` from this one."""
        stem = module_parts(code.file)[-1]
        for file in self.possible_importers(code, [name]):
            for path in re.finditer(rf"\b{re.escape(stem)}[.:]{name}\b".encode(), file.data):
                before = file.data[max(0, path.start() - 200) : path.start()]
                package = re.findall(rb"(\w*)[\w.]*$", before)[0]
                if package.decode() not in self._outside:
                    return True
            if _RUNS_A_FILE.search(file.data) and {stem, name} <= words_of(file.data):
                return True
            is_spelled = name.encode() in file.data or file.name.endswith("__init__.py")
            for other in python_in(file):
                # After `import *`, a module offers the name without spelling it.
                passes_on = is_spelled or self.possible_importers(other, [name])
                if passes_on and self._takes(other, name, code.file):
                    return True
        return False

    def _takes(self, code: PythonFragment, name: str, source: SourceFile) -> bool:
        for node in code.near_any(name, "import *"):
            modules = self._modules_taken_from(code, node, name)
            if any(source in self.modules.matches(module, code.file) for module in modules):
                return True
        return False

    def _modules_taken_from(self, code: PythonFragment, node: ast.AST, name: str) -> list[str]:
        holder, module = code.parent_of(node), None
        if isinstance(holder, ast.ImportFrom) and getattr(node, "name", None) in (name, "*"):
            return [imported_module(code.file, holder)]
        if (access := as_access(node)) and access.name == name and not access.is_item:
            module = access.owner
        elif isinstance(node, ast.keyword) and node.arg == name:  # As in `patch.multiple`.
            module = next(iter(getattr(holder, "args", ())), None)
        if module is None:
            return []
        path = text_of(module)
        return [path] if path else self._tracer.paths(code, module)
