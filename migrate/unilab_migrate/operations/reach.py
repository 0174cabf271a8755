"""Finds the code that can see a changed class or function, so that no other has to be parsed."""

import ast
from collections import defaultdict
from functools import cache

from unilab_migrate.analysis.python.importers import words_of
from unilab_migrate.analysis.python.values import Definition
from unilab_migrate.dotted import leaf, parent
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.receivers import Receivers
from unilab_migrate.syntax.nodes import FUNCTIONS, bound_name
from unilab_migrate.syntax.python import PythonFragment, python_in

_REFERENCES = (ast.Name, ast.Attribute, ast.IfExp)
_BLOCKS = ("body", "orelse", "handlers", "finalbody", "cases")


class Reach:
    def __init__(self, migration: Migration, receivers: Receivers) -> None:
        self._migration, self._receivers, self._givers = migration, receivers, cache(_givers)
        #: The old classes and functions that the project names, and that differ in the target.
        self.origins: set[str] = set()
        #: The project's functions that may return an instance of an origin.
        self.factories: set[str] = set()
        #: For each alias, subclass or factory, the names that it is made from.
        self._made_from: dict[str, set[str]] = {}
        #: The names that each file has been searched for. It is met again with each new one.
        self._spread_in: dict[PythonFragment, set[str]] = defaultdict(set)

    def follow(self, visited: list[PythonFragment]) -> dict[PythonFragment, set[str]]:
        """The code that can see those origins, each with the names that may stand for one."""
        names = self._migration.names
        derived = names.derived
        owners = (
            p if p in names.homes else parent(p) for p in (*derived["renamed"], *derived["calls"])
        )
        spellings = {o: names.spellings(o) for o in (*owners, *derived["lacks"], *derived["gains"])}
        reached: dict[PythonFragment, set[str]] = {}
        self.origins.update(self._migration.always_checked if visited else ())
        for code in visited:
            words = words_of(code.text)
            named = [origin for origin in spellings if spellings[origin] & words]
            self.origins.update(named)
            reached[code] = {word for origin in named for word in spellings[origin] & words}
        members = {leaf(old) for old in derived["renamed"] if parent(old) in self.origins}
        members.update(name for o in self.origins for name in derived["lacks"].get(o, ()))
        pending, exported = list(reached), set[tuple[PythonFragment, str]]()
        for code in pending:
            with self._migration.rule.guarding(code.file):
                found = {n for n in self._spread(code, reached) if (code, n) not in exported}
                exported.update((code, name) for name in found)
                importers, factories = self._migration.importers.possible_importers, self.factories
                # What a factory returns matters only to a file that names a changed member.
                users = importers(code, found & factories)
                users = [f for f in users if members & words_of(f.data) or "__init__" in f.name]
                for other in dict.fromkeys(python_in(*importers(code, found - factories), *users)):
                    reached.setdefault(other, set()).update(found)
                    pending.append(other)
        return reached

    def origins_called(self, name: str) -> set[str]:
        """The origins that a name may stand for."""
        names = [name]
        for each in names:
            names += self._made_from.get(each, set()).difference(names)
        spellings = self._migration.names.spellings
        return {origin for origin in self.origins if not spellings(origin).isdisjoint(names)}

    def _spread(self, code: PythonFragment, reached: dict[PythonFragment, set[str]]) -> set[str]:
        """Add a file's aliases and subclasses to its names. Returns the importable ones."""
        names = reached[code]
        pending = sorted(names - self._spread_in[code])
        exported = set(pending) if "import *" in code.text else set()
        for name in pending:
            tables = (self._givers(code, piece) for piece in code.pieces_naming(name))
            for node, new, is_importable in (g for table in tables for g in table.get(name, ())):
                if isinstance(node, ast.ClassDef):
                    parts = self._receivers.add_subclass(Definition(code, node))
                    for part in parts:
                        reached.setdefault(part.code, set())
                    if not parts:
                        continue
                elif isinstance(node, FUNCTIONS) or name in self.factories:
                    self.factories.update({new} - names)
                self._made_from.setdefault(new, set()).add(name)
                if is_importable:
                    exported.add(new)
                if new not in names:
                    names.add(new)
                    pending.append(new)
        self._spread_in[code].update(pending)
        return exported


def _givers(code: PythonFragment, piece: int) -> dict[str, list[tuple[ast.AST, str, bool]]]:
    """By name: each import, subclass, factory or assignment that passes it on, and if globally."""
    found: dict[str, list[tuple[ast.AST, str, bool]]] = {}
    pending: list[tuple[ast.AST, bool]] = [(node, True) for node in code.statements(piece)]
    for node, is_global in pending:
        pairs: list[tuple[str, str | None]] = []
        if isinstance(node, ast.ImportFrom):
            pairs = [(alias.name, bound_name(alias)) for alias in node.names]
        elif isinstance(node, ast.ClassDef):
            pairs = [(word, node.name) for word in words_of(" ".join(map(code.source, node.bases)))]
        elif isinstance(node, ast.Assign) and isinstance(node.value, _REFERENCES):
            pairs = [(w, bound_name(node.targets[0])) for w in words_of(code.source(node.value))]
        elif isinstance(node, FUNCTIONS) and is_global and not node.col_offset:
            pairs = [(word, node.name) for word in _made_by(code, node)]
        for name, new in pairs:
            if new:
                found.setdefault(name, []).append((node, new, is_global))
        inner = is_global and not isinstance(node, FUNCTIONS)
        blocks = (getattr(node, field, ()) for field in _BLOCKS)
        pending += [(statement, inner) for block in blocks for statement in block]
    return found


def _made_by(code: PythonFragment, function: ast.AST) -> set[str]:
    """The words of a function that returns something, any of which may be its result's class."""
    source = code.source(function)
    return words_of(source) if "return " in source or "yield " in source else set()
