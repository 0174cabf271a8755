"""The names that one release offers, and the definitions behind them."""

import ast
import importlib.util
from collections import defaultdict
from functools import cached_property

from unilab_migrate.analysis.python.declarations import Parameters, bindings, callables, followed
from unilab_migrate.derive.sources import Sources
from unilab_migrate.dotted import leaf, parent, prefixes_of, root
from unilab_migrate.syntax.nodes import text_of
from unilab_migrate.syntax.python_parser import parse_any_version


def is_public(path: str) -> bool:
    return not any(part.startswith("_") for part in path.split("."))


class Api:
    def __init__(self, sources: Sources) -> None:
        self.modules: set[str] = set()
        self.definitions: dict[str, ast.stmt] = {}
        self.imports: dict[str, str] = {}
        #: The modules that are compiled or do not parse, whose names are unknown.
        self.opaque: set[str] = set()
        self._packages: set[str] = set()
        self._listed: dict[str, set[str]] = {}
        #: The names that a module's `__getattr__` may serve.
        self._lazy: set[str] = set()
        self._names: dict[str, set[str]] = defaultdict(set)
        stars = [star for name, data in sorted(sources.items()) for star in self._read(name, data)]
        while sum(self._expand(*star) for star in stars):
            pass

    def _read(self, name: str, data: bytes | None) -> list[tuple[str, str]]:
        """Returns each star import, as the importing module and the imported one."""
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
        for bound, value in bindings(tree, module, is_package):
            path = f"{module}.{bound}"
            if isinstance(value, str) and bound == "*":
                stars.append((module, parent(value)))
            elif bound == "__all__" and isinstance(value, ast.AST):
                self._listed[module] = set(filter(None, map(text_of, ast.walk(value))))
            elif value != path:
                self._names[module].add(bound)
                self._bind(path, value)
        if "__getattr__" in self._names[module]:
            self._lazy.update(f"{module}.{text_of(node)}" for node in ast.walk(tree))
        return stars

    def _bind(self, path: str, value: str | ast.stmt) -> None:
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

    def _expand(self, module: str, source: str) -> int:
        if source in self.opaque or root(source) not in self.modules:
            self.opaque.add(module)
        offered = self._listed.get(source) or set(filter(is_public, self._names[source]))
        new = offered - self._names[module]
        self._names[module] |= new
        self.imports.update({f"{module}.{name}": f"{source}.{name}" for name in new})
        return len(new)

    def has(self, path: str) -> bool:
        """Whether the path may import."""
        is_bound = leaf(path) in self._names.get(parent(path), ()) or path in self._lazy
        return is_bound or path in self.modules or parent(path) in self.opaque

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
        listed = (f"{module}.{name}" for module, names in self._listed.items() for name in names)
        paths = {*self.definitions, *passed_on, *(path for path in listed if path in self._lazy)}
        return sorted(filter(is_public, paths - self.modules))

    @cached_property
    def aliases(self) -> dict[str, list[str]]:
        """The public paths of each definition, the shortest first."""
        found = defaultdict(list)
        for path in sorted(self.public, key=lambda path: path.count(".")):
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
