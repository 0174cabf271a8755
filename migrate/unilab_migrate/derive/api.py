"""The names that one release offers, and the definitions behind them."""

import ast
import importlib.util
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from unilab_migrate.analysis.python.declarations import Parameters, bindings, callables, followed
from unilab_migrate.derive.sources import Sources
from unilab_migrate.dotted import leaf, parent, prefixes_of, root
from unilab_migrate.syntax.nodes import text_of
from unilab_migrate.syntax.python_parser import parse_any_version

#: Signs that a module makes names at run time.
_IS_DYNAMIC = re.compile(
    rb"(?m)^(?:def )?__getattr__\b|\bglobals\(\)|modules\[__name__\]|lazy\w*\.attach"
)
_EXTENDS_ALL = re.compile(rb"__all__ *(\+=|\.append|\.extend)")


def is_public(path: str) -> bool:
    return not any(part.startswith("_") for part in path.split("."))


class Api:
    def __init__(self, sources: Sources, earlier: Sequence["Api"] = ()) -> None:
        self._earlier = earlier
        self.modules: set[str] = set()
        self.definitions: dict[str, ast.stmt] = {}
        self.imports: dict[str, str] = {}
        #: The modules that are compiled or do not parse, whose names are unknown.
        self.opaque: set[str] = set()
        self._packages: set[str] = set()
        self._listed: dict[str, set[str]] = {}
        #: The modules whose `__all__` is written out in full.
        self._closed: set[str] = set()
        #: The names that a module may make at run time.
        self._lazy: dict[str, set[str | None]] = {}
        self._bound_on_import: set[str] = set()
        #: The names that a module defines, even if only as the fallback of an import.
        self._defined: set[str] = set()
        #: Each module's names, with the position of the binding that counts.
        self._names: dict[str, dict[str, int]] = defaultdict(dict)
        stars = [star for name, data in sorted(sources.items()) for star in self._read(name, data)]
        self._stars = {star[:2] for star in stars}
        while sum(self._expand(*star) for star in stars):
            pass
        sizes = Counter(map(root, sorted(self.modules)))
        self.package = max(sizes, key=lambda top: (is_public(top), sizes[top]))

    def _read(self, name: str, data: bytes | None) -> list[tuple[str, str, int]]:
        """Returns each star import, as the importing module, the imported one and its position."""
        module, stars = name.removesuffix("/__init__").replace("/", "."), []
        self.modules.update(prefixes_of(module))
        if is_package := name.endswith("/__init__"):
            self._packages.add(module)
        try:
            tree = parse_any_version(importlib.util.decode_source(data or b""))
        except (SyntaxError, UnicodeError):
            data = None
        if data is None:
            self.opaque.add(module)
            return []
        if is_dynamic := _IS_DYNAMIC.search(data):
            outer = (node for node in tree.body if not isinstance(node, ast.ClassDef))
            self._lazy[module] = {text_of(each) for node in outer for each in ast.walk(node)}
        run = ast.Module([each for node in tree.body for each in _run_on_import(node)], [])
        on_import = list(bindings(run, module, is_package))
        run_stars = {value for bound, value in on_import if bound == "*"}
        self._bound_on_import.update(f"{module}.{bound}" for bound, _ in on_import)
        if not (is_dynamic and is_package):  # A lazy package tells type checkers what it has.
            tree = run
        for position, (bound, value) in enumerate(bindings(tree, module, is_package)):
            path = f"{module}.{bound}"
            if isinstance(value, str) and bound == "*":
                # What a lazy package shows type checkers of another library is no promise.
                if root(value) == root(module) or value in run_stars:
                    stars.append((module, parent(value), position))
            elif bound == "__all__" and isinstance(value, ast.AST):
                self._listed[module] = set(filter(None, map(text_of, ast.walk(value))))
                if _is_literal(value) and not _EXTENDS_ALL.search(data):
                    self._closed.add(module)
                    if is_dynamic:  # A `__getattr__` also spells the names that it refuses.
                        self._lazy[module] &= self._listed[module]
            elif value != path:
                self._names[module][bound] = position
                self._bind(path, value)
        return stars

    def _bind(self, path: str, value: str | ast.stmt) -> None:
        if not isinstance(value, str):
            earlier = self.definitions.get(path)
            if earlier and hasattr(earlier, "body") and value.col_offset > earlier.col_offset:
                return  # A stand-in that some platforms get, as under `if not ssl:`.
            self._defined.add(path)
        alias = getattr(value, "value", None)
        if isinstance(alias, ast.Name) and alias.id != leaf(path):  # As in `Old = New`.
            other = f"{parent(path)}.{alias.id}"
            value = other if other in self.definitions or other in self.imports else value
        self.definitions.pop(path, None)
        self.imports.pop(path, None)
        if isinstance(value, str):
            self.imports[path] = value
        else:
            self.definitions[path] = value

    def _expand(self, module: str, source: str, position: int) -> int:
        # Another library's names can stand in for lost ones only if the import of them is new.
        is_new = any((module, source) not in old._stars for old in self._earlier)
        if root(source) not in self.modules and is_new:
            self.opaque.add(module)
        if source in self.opaque and source not in self._closed:
            self.opaque.add(module)
        unlisted = () if source in self._closed else filter(is_public, self._names[source])
        names, count = self._names[module], 0
        for name in {*self._listed.get(source, ()), *unlisted}:
            path, home = f"{module}.{name}", f"{source}.{name}"
            is_free = names.get(name, -1) < position and path not in self.definitions
            if is_free and self.definition_of(path) != self.definition_of(home):
                names[name], self.imports[path], count = position, home, count + 1
        return count

    def covers(self, path: str) -> bool:
        """Whether users are told of the loss of a module or member."""
        return is_public(path)

    def has(self, path: str) -> bool:
        """Whether the path may import."""
        return self._binds(path) or path in self.modules or parent(path) in self.opaque

    def _binds(self, path: str) -> bool:
        module, name = parent(path), leaf(path)
        return name in self._names.get(module, ()) or name in self._lazy.get(module, ())

    def classes_in(self, module: str) -> dict[str, str]:
        """The definition of each class that a module offers, by name."""
        homes = {name: self.definition_of(f"{module}.{name}") for name in self._names[module]}
        return {n: h for n, h in homes.items() if isinstance(self.definitions.get(h), ast.ClassDef)}

    def definition_of(self, path: str) -> str:
        return path if path in self.definitions else followed(path, self.imports)

    @cached_property
    def public(self) -> list[str]:
        """What the public modules define, and what they pass on from the library on purpose."""
        passed_on = (
            path
            for path, source in self.imports.items()
            if leaf(path) in self._listed.get(parent(path), ())
            or (
                root(source) in self.modules
                and (parent(path) in self._packages or parent(source) == parent(path))
            )
        )
        lazy = (f"{m}.{n}" for m in self._lazy for n in self._lazy[m] & self._listed.get(m, set()))
        return sorted(filter(is_public, {*self.definitions, *passed_on, *lazy} - self.modules))

    @cached_property
    def incidental(self) -> list[str]:
        """What else the public modules have of the library's. Users import from there too.

        What a package imports counts even if it is private, or another library's.
        """
        names = (path for path, source in self.imports.items() if root(source) in self.modules)
        found = set(filter(is_public, {*names, *self._defined}))
        for path, source in self.imports.items():
            is_name = parent(source) and root(source) not in sys.stdlib_module_names
            if is_name and parent(path) in self._packages and is_public(parent(path)):
                found.add(path)
                found.update({source} & self._defined if is_public(parent(source)) else ())
        found -= {*self.public, *self.modules}
        return sorted(
            e for e in found if e in self._defined or self.definition_of(e) not in self.modules
        )

    @cached_property
    def shims(self) -> set[str]:
        """The modules that define no function or class, and so only pass names on."""
        with_code = (path for path, node in self.definitions.items() if hasattr(node, "body"))
        return self.modules - set(map(parent, with_code))

    @cached_property
    def member_names(self) -> set[str]:
        classes = (p for p, node in self.definitions.items() if isinstance(node, ast.ClassDef))
        return {name for path in classes for name in self.members(path)}

    def has_module(self, path: str) -> bool:
        """Whether the path may be a module, and not a function that has taken its name."""
        is_defined = self.definition_of(path) in self.definitions
        return path in self.modules or (self._binds(path) and not is_defined)

    @cached_property
    def aliases(self) -> dict[str, list[str]]:
        """The public paths of each definition, the shortest first."""
        found = defaultdict(list)
        # These come last: only type checkers may see a name that a lazy package never spells.
        unsure = {p for p in self.public if leaf(p) not in self._lazy.get(parent(p), [leaf(p)])}
        unsure -= self._bound_on_import
        for path in sorted(self.public, key=lambda path: (path in unsure, path.count("."))):
            found[self.definition_of(path)].append(path)
        return dict(found)

    def members(self, definition: str) -> dict[str, Parameters | None]:
        """A class's members by name. A function's own parameters stand under the empty name."""
        found = callables(definition, self.definitions, self.imports)
        return {path[len(definition) + 1 :]: parameters for path, parameters in found}

    def inherits_from_outside(self, definition: str) -> set[str]:
        """The last names of a class's ancestors that other libraries define."""
        found, classes = set(), [definition]
        for path in classes:
            for base in getattr(self.definitions.get(path), "bases", ()):
                plain = base.value if isinstance(base, ast.Subscript) else base
                home = self.definition_of(f"{parent(path)}.{ast.unparse(plain)}")
                if not isinstance(self.definitions.get(home), ast.ClassDef):
                    found.add(leaf(home))
                elif home not in classes:
                    classes.append(home)
        return found - {"object", "ABC", "Generic", "Protocol"}


def _is_literal(assignment: ast.stmt) -> bool:
    return all(map(text_of, getattr(getattr(assignment, "value", None), "elts", [None])))


def _run_on_import(node: ast.stmt) -> list[ast.stmt]:
    """A statement, less a branch that is only for type checkers or for running as a script."""
    test = ast.unparse(node.test) if isinstance(node, ast.If) else ""
    is_skipped = re.fullmatch(r"(\w+\.)?TYPE_CHECKING|__name__ == '__main__'", test)
    return node.orelse if isinstance(node, ast.If) and is_skipped else [node]
