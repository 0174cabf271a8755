"""What a name stands for, followed through aliases and through the project's own modules."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from unilab_migrate.formats.python import PythonFragment
from unilab_migrate.names import OLD_PACKAGE

if TYPE_CHECKING:
    from unilab_migrate.engine.project import Project
    from unilab_migrate.engine.source import SourceFile
    from unilab_migrate.rules.rl_imports.evidence import Layout

Parts = tuple[str, ...]
_PROSE = ("markdown", "rst", "lock")
IMPORTERS = ("import_module", "importorskip")
_REFLECTION = ("getattr", "hasattr", "setattr", "delattr", "object", "spy")


class Defined(NamedTuple):
    """A class or function of the project."""

    code: PythonFragment
    node: ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


class Untouched(str):
    """A path whose import this run leaves as it is, being skipped or excluded."""


def called_name(node: ast.AST | None) -> str:
    """The last name in what a call calls: `object` for `mock.patch.object(...)`."""
    function = getattr(node, "func", None)
    return getattr(function, "attr", None) or getattr(function, "id", "")


def text_of(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def reflected(call: ast.AST | None) -> tuple[ast.expr, ast.expr] | None:
    """The object and the attribute's name in `getattr(object, "name")` and its like."""
    if not isinstance(call, ast.Call) or called_name(call) not in _REFLECTION or len(call.args) < 2:
        return None
    return (call.args[0], call.args[1]) if text_of(call.args[1]) else None


def assigned_value(code: PythonFragment, target: ast.AST) -> ast.expr | None:
    holder = code.parent_of(target)
    is_assignment = isinstance(holder, ast.Assign | ast.AnnAssign | ast.NamedExpr)
    return vars(holder)["value"] if is_assignment else None


def enclosing(code: PythonFragment, node: ast.AST, kinds: type | tuple[type, ...]) -> Any:
    """The nearest node around `node` that is of one of these kinds, or None."""
    while node is not code.tree:
        node = code.parent_of(node) or code.tree
        if isinstance(node, kinds):
            return node
    return None


def python_in(file: SourceFile) -> list[PythonFragment]:
    return [code for code in file.fragments() if isinstance(code, PythonFragment)]


def _module_parts(name: str) -> Parts:
    parts = tuple(name.rpartition(".")[0].split("/"))
    return parts[:-1] if parts[-1] == "__init__" else parts


class Symbols:
    def __init__(self, project: Project, layout: Layout) -> None:
        self._project, self._layout = project, layout
        self._indexes: dict[tuple[str, str], dict[str, list[SourceFile]]] = {}
        self._audiences: dict[str, list[SourceFile]] = {}
        self._statements: dict[ast.alias, ast.Import | ast.ImportFrom] = {}

    def meanings(self, code: PythonFragment, expression: ast.expr) -> list[str | Defined]:
        """Each definition of the project, or dotted path outside it, that an expression may be."""
        found: list[str | Defined] = []
        pending = list(self._start(code, expression, ()))
        seen: set[tuple[ast.AST, Parts]] = set()
        while pending and len(seen) < 200:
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
        return found

    def possible_importers(self, code: PythonFragment, names: Collection[str]) -> list[SourceFile]:
        """The files whose bytes say that they may take one of `names` from this module."""
        if code.parent or code.file.kind != "python" or not names:
            return []
        folder, _, filename = code.file.name.rpartition("/")
        parts = f"{self._project.root.name}/{code.file.name}".split("/")[:-1]
        stem, package = _module_parts(f"{self._project.root.name}/{code.file.name}")[-1], ""
        while "/".join((*parts, "__init__.py")) in self._layout.sources:
            package = parts.pop()
        found: list[SourceFile] = []
        for name in (*sorted(names), "import *"):
            by_word = self._holders(package, name)
            found += by_word.get(stem, ())
            if filename == "__init__.py":
                found += (
                    file for file in by_word.get("import", ()) if file.name.startswith(folder)
                )
        return [file for file in dict.fromkeys(found) if file is not code.file]

    def _holders(self, package: str, name: str) -> dict[str, list[SourceFile]]:
        """The files that can reach `package` and hold `name`, by each of their words."""
        if (package, name) not in self._indexes:
            needle, by_word = name.encode(), self._indexes.setdefault((package, name), {})
            for file in self._project.scan(self._audience(package), lambda f: needle in f.data):
                for word in set(re.findall(r"\w+", file.data.decode(errors="replace"))):
                    by_word.setdefault(word, []).append(file)
        return self._indexes[package, name]

    def _audience(self, package: str) -> list[SourceFile]:
        """The files that are inside a top-level package or name it; all of them for no package."""
        if package not in self._audiences:
            files = (*self._project.files, *self._project.context)
            self._audiences[package] = self._project.scan(
                (f for f in files if f.kind not in _PROSE and not self._layout.is_copied(f)),
                lambda f: (
                    package in f"{self._project.root.name}/{f.name}" or package.encode() in f.data
                ),
            )
        return self._audiences[package]

    def is_used_elsewhere(self, code: PythonFragment, name: str) -> bool:
        """Whether another file takes the module-level `name` from this one."""
        stem = _module_parts(f"{self._project.root.name}/{code.file.name}")[-1]
        spelled_out = re.compile(rf"\b{re.escape(stem)}[.:]{name}\b".encode())
        for file in self.possible_importers(code, [name]):
            for path in spelled_out.finditer(file.data):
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
        for node in bindings:
            yield code, node, rest
        for star in () if bindings else code.scopes.module.bindings.get("*", ()):
            yield code, star, (name, *rest)

    def _imported_path(self, code: PythonFragment, node: ast.AST) -> Parts:
        """What an alias or an `import_module` call gives. A relative import starts at the root."""
        if isinstance(node, ast.Call) and node.args:
            return tuple(filter(None, (text_of(node.args[0]) or "").split(".")))
        if not isinstance(node, ast.alias):
            return ()
        if node not in self._statements:
            imports = (s for s in code.near("import") if isinstance(s, ast.Import | ast.ImportFrom))
            self._statements |= {alias: s for s in imports for alias in s.names}
        statement = self._statements[node]
        if not isinstance(statement, ast.ImportFrom):
            return tuple(node.name.split(".")[: None if node.asname else 1])
        here = (self._project.root.name, *code.file.name.split("/"))
        base = here[: -statement.level] if statement.level else ()
        names = (*(statement.module or "").split("."), node.name.strip("*"))
        return (*base, *filter(None, names))

    def _enter(
        self, code: PythonFragment, path: Parts
    ) -> list[tuple[PythonFragment, ast.AST, Parts]] | None:
        """The bindings in the project's module that `path` leads into; None if it leads outside."""
        for cut in range(len(path) - 1, 0, -1):
            for file in self._files(code, path[:cut]):
                for module in python_in(file)[:1]:
                    bindings = module.scopes.module.bindings.get(path[cut], [])
                    return list(self._bound(module, path[cut], bindings, path[cut + 1 :]))
        return None

    def _files(self, importer: PythonFragment, module: Parts) -> list[SourceFile]:
        """The files that `module` may name, the nearest to the importer first."""
        if not module or module[0] == OLD_PACKAGE:
            return []
        folder = (self._project.root.name, *importer.file.name.split("/")[:-1])
        found = []
        for parts, file in self._by_last_name.get(module[-1], ()):
            top = parts[: -len(module)]
            in_package = "/".join((*top, "__init__.py")) in self._layout.sources
            if parts[-len(module) :] == module and (top == folder or not in_package):
                found.append((top != folder[: len(top)], -len(top), file.name, file))
        return [entry[-1] for entry in sorted(found, key=lambda entry: entry[:-1])]

    @cached_property
    def _by_last_name(self) -> dict[str, list[tuple[Parts, SourceFile]]]:
        index: dict[str, list[tuple[Parts, SourceFile]]] = {}
        for name, file in self._layout.sources.items():
            parts = _module_parts(name)
            index.setdefault(parts[-1], []).append((parts, file))
        return index
