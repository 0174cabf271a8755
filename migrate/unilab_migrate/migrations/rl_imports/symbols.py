"""What a name stands for, followed through aliases and through the project's own modules."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from unilab_migrate.analysis.python.modules import Modules, Parts, imported_module, module_parts
from unilab_migrate.names import OLD_PACKAGE
from unilab_migrate.syntax.kinds import DOCS
from unilab_migrate.syntax.nodes import assigned_value, attribute_chain, called_name, text_of
from unilab_migrate.syntax.python import PythonFragment, python_in

if TYPE_CHECKING:
    from unilab_migrate.engine.project import Project
    from unilab_migrate.migrations.rl_imports.evidence import Layout
    from unilab_migrate.syntax.source import SourceFile

_PROSE = (*DOCS, "lock")
_MOST_BINDINGS = 200
_WORDS_ONLY = re.sub(rb"[^\w\x80-\xff]", b" ", bytes(range(256)))
IMPORTERS = ("import_module", "importorskip")
_REFLECTION = ("getattr", "hasattr", "setattr", "delattr", "object", "spy")


class Defined(NamedTuple):
    """A class or function of the project."""

    code: PythonFragment
    node: ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


class Untouched(str):
    """A path whose import this run leaves as it is, being skipped or excluded."""


Meaning = str | Defined


def distinct(meanings: list[Meaning]) -> list[Meaning]:
    return list({(type(meaning), meaning): meaning for meaning in meanings}.values())


def reflected(call: ast.AST | None) -> tuple[ast.expr, ast.expr] | None:
    """The object and the attribute's name in `getattr(object, "name")` and its like."""
    if not isinstance(call, ast.Call) or called_name(call) not in _REFLECTION or len(call.args) < 2:
        return None
    return (call.args[0], call.args[1]) if text_of(call.args[1]) else None


def spelling(code: PythonFragment, expression: ast.AST) -> Hashable:
    """The same for all expressions that take the same attributes from the same variable."""
    node, attributes = attribute_chain(expression)
    if not isinstance(node, ast.Name):
        return expression
    return code.scopes.owner_of(node) or code, node.id, *attributes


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
            needle = name.encode()
            for file in self._project.scan(self._unsplit, lambda f: needle in f.data):
                del self._unsplit[file]
                star = ["import *"] if b"import *" in file.data else []
                for found in (*words_of(file.data), *star):
                    self._by_word[found].add(file)
        return self._by_word[name] & self._by_word[word]


class Symbols:
    def __init__(self, project: Project, layout: Layout) -> None:
        self._project, self._layout = project, layout
        self._indexes: dict[str, _WordIndex] = {}
        self._meanings: dict[Hashable, list[Meaning]] = {}

    def meanings(self, code: PythonFragment, expression: ast.expr) -> list[Meaning]:
        """Each definition of the project, or dotted path outside it, that an expression may be."""
        key = spelling(code, expression)
        if key not in self._meanings:
            self._meanings[key] = self._find_meanings(code, expression)
        return self._meanings[key]

    def _find_meanings(self, code: PythonFragment, expression: ast.expr) -> list[Meaning]:
        found: list[Meaning] = []
        pending = list(self._start(code, expression, ()))
        seen: set[tuple[ast.AST, Parts]] = set()
        while pending and len(seen) < _MOST_BINDINGS:
            code, node, rest = pending.pop(0)
            if (node, rest) in seen:
                continue
            seen.add((node, rest))
            if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                found += [] if rest else [Defined(code, node)]
            elif path := self._imported_path(code, node):
                inside = self._enter(code, (*path, *rest))
                pending += inside or []
                if inside is None:
                    stays = not code.file.editable or code.skipped(code.span(node)[0])
                    found.append((Untouched if stays else str)(".".join((*path, *rest))))
            elif value := assigned_value(code, node):
                pending += self._start(code, value, rest)
        return distinct(found)

    def possible_importers(self, code: PythonFragment, names: Collection[str]) -> list[SourceFile]:
        """The files whose bytes say that they may take one of `names` from this module."""
        if code.parent or code.file.kind != "python" or not names:
            return []
        folder, _, filename = code.file.name.rpartition("/")
        parts = code.file.rooted_name.split("/")[:-1]
        stem, package = module_parts(code.file)[-1], ""
        while "/".join((*parts, "__init__.py")) in self._layout.sources:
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
        files = self._project.everything
        return self._project.scan(
            (f for f in files if f.kind not in _PROSE and not self._layout.is_copied(f)),
            lambda f: package in f.rooted_name or package.encode() in f.data,
        )

    def is_used_elsewhere(self, code: PythonFragment, name: str) -> bool:
        """Whether another file takes the module-level `name` from this one."""
        stem = module_parts(code.file)[-1]
        for file in self.possible_importers(code, [name]):
            for path in re.finditer(rf"\b{re.escape(stem)}[.:]{name}\b".encode(), file.data):
                before = file.data[max(0, path.start() - 200) : path.start()]
                if not re.search(rb"\buni_rl[\w.]*$", before):
                    return True
            passes_on = name.encode() in file.data or file.name.endswith("__init__.py")
            if passes_on and any(self._takes(other, name, code.file) for other in python_in(file)):
                return True
        return False

    def _takes(self, code: PythonFragment, name: str, source: SourceFile) -> bool:
        for node in (*code.near(name), *code.near("import *")):
            modules: list[Parts] = []
            if isinstance(node, ast.alias) and node.name in (name, "*"):
                modules = [self._imported_path(code, node)[: None if node.name == "*" else -1]]
            elif isinstance(node, ast.Attribute) and node.attr == name:
                modules = self._module_paths(code, node.value)
            elif (access := reflected(node)) and text_of(access[1]) == name:
                modules = self._module_paths(code, access[0])
            elif isinstance(node, ast.keyword) and node.arg == name:  # As in `patch.multiple`.
                for target in getattr(code.parent_of(node), "args", ())[:1]:
                    path = text_of(target)
                    modules = [(*path.split("."),)] if path else self._module_paths(code, target)
            if any(source in self._files(code, module) for module in modules):
                return True
        return False

    def _module_paths(self, code: PythonFragment, expression: ast.expr) -> list[Parts]:
        starts = self._start(code, expression, ())
        return [(*self._imported_path(code, node), *rest) for _, node, rest in starts]

    def _start(
        self, code: PythonFragment, expression: ast.expr, rest: Parts
    ) -> Iterator[tuple[PythonFragment, ast.AST, Parts]]:
        """The nodes that bind the first name of a dotted expression, with the names after it."""
        while isinstance(expression, ast.Attribute | ast.Subscript):
            rest = (expression.attr, *rest) if isinstance(expression, ast.Attribute) else rest
            expression = expression.value
        if isinstance(expression, ast.Call) and called_name(expression) in IMPORTERS:
            yield code, expression, rest
        elif isinstance(expression, ast.IfExp):
            for branch in (expression.body, expression.orelse):
                if not isinstance(branch, ast.IfExp):
                    yield from self._start(code, branch, rest)
        elif isinstance(expression, ast.Name):
            yield from self._bound(code, expression.id, code.scopes.bindings(expression), rest)

    def _bound(
        self, code: PythonFragment, name: str, bindings: list[ast.AST], rest: Parts
    ) -> Iterator[tuple[PythonFragment, ast.AST, Parts]]:
        for node in bindings[:_MOST_BINDINGS]:
            yield code, node, rest
        for star in () if bindings else code.scopes.bound_in(code.scopes.module, "*"):
            yield code, star, (name, *rest)

    def _imported_path(self, code: PythonFragment, node: ast.AST) -> Parts:
        """What an alias or an `import_module` call gives."""
        if isinstance(node, ast.Call) and node.args:
            return tuple(filter(None, (text_of(node.args[0]) or "").split(".")))
        if not isinstance(node, ast.alias):
            return ()
        statement = code.parent_of(node)
        if not isinstance(statement, ast.ImportFrom):
            return tuple(node.name.split(".")[: None if node.asname else 1])
        module = imported_module(code.file, statement)
        return (*module.split("."), *filter(None, [node.name.strip("*")]))

    def _enter(
        self, code: PythonFragment, path: Parts
    ) -> list[tuple[PythonFragment, ast.AST, Parts]] | None:
        """The bindings in the project's module that `path` leads into; None if it leads outside."""
        for cut in range(len(path) - 1, 0, -1):
            for file in self._files(code, path[:cut]):
                for module in python_in(file)[:1]:
                    bindings = module.scopes.bound_in(module.scopes.module, path[cut])
                    return list(self._bound(module, path[cut], bindings, path[cut + 1 :]))
        return None

    def _files(self, importer: PythonFragment, module: Parts) -> list[SourceFile]:
        return self._modules.matches(".".join(module), importer.file)

    @cached_property
    def _modules(self) -> Modules:
        return Modules(self._layout.sources.values(), outside=[OLD_PACKAGE])
