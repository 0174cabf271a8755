"""Recognises code that serves both spellings on purpose."""

import ast
from collections import defaultdict
from itertools import takewhile

from unilab_migrate.analysis.python.accesses import access_named_by
from unilab_migrate.analysis.python.annotations import instance_of
from unilab_migrate.analysis.python.structure import (
    encloses,
    function_of,
    spells,
    start,
    statement_of,
)
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.analysis.python.values import CIRCULAR
from unilab_migrate.syntax.nodes import FUNCTIONS, ancestors, called_name, text_of
from unilab_migrate.syntax.python import PythonFragment

_MOST_TWINS = 16


def _subject_of(code: PythonFragment, node: ast.AST) -> ast.expr | None:
    """What an attribute, key or keyword belongs to; None for a bare string."""
    if isinstance(node, ast.Attribute):
        return node.value
    if access := access_named_by(code, node):
        return access.owner
    call = code.parent_of(node)
    if not isinstance(call, ast.Call):
        return None
    if isinstance(node, ast.keyword):
        return call.args[0] if called_name(call) == "replace" and call.args else call.func
    return call.args[0] if call.args[1:2] == [node] else getattr(call.func, "value", None)


def _context(code: PythonFragment, node: ast.AST) -> type:
    """`ast.Load` or `ast.Store` for a plain attribute or item, but not for `getattr` or `get`."""
    access = access_named_by(code, node)
    return type(getattr(access.node if access else node, "ctx", None))


class NewSpelling:
    """The places in one fragment that already spell the new name."""

    def __init__(self, tracer: Tracer, code: PythonFragment, name: str) -> None:
        self.tracer, self.code, self.name = tracer, code, name
        self._by_subject: dict[tuple[ast.AST, str], list[ast.AST]] = defaultdict(list)
        self._by_parent: dict[ast.AST | None, list[ast.AST]] = defaultdict(list)
        for node in code.near(name):
            if spells(node, name):
                self._by_subject[self._place(node)].append(node)
                if not isinstance(node, ast.Attribute):
                    self._by_parent[code.parent_of(node)].append(node)

    def on_same_subject(self, node: ast.AST) -> list[ast.AST]:
        """The uses of the new name, in the same function, on what `node` belongs to."""
        if not self._by_subject or _subject_of(self.code, node) is None:
            return []
        twins = self._by_subject.get(self._place(node), [])[:_MOST_TWINS]
        # One variable may hold a record here and something else there.
        return [twin for twin in twins if self._sorts(twin) == self._sorts(node)]

    def _place(self, node: ast.AST) -> tuple[ast.AST, str]:
        subject = _subject_of(self.code, node)
        return function_of(self.code, node), self.code.source(subject) if subject else ""

    def _sorts(self, node: ast.AST) -> set[type]:
        subject = _subject_of(self.code, node)
        value = self.tracer.value(self.code, subject) - CIRCULAR if subject else ()
        return {type(each) for each in value}

    def is_served_too(self, node: ast.AST, old: str) -> bool:
        """Whether the old name at `node` is a fallback for, or a twin of, the new one."""
        if not self._by_subject:
            return False
        if self._beside(node):
            return True
        twins = self.on_same_subject(node)
        if any(self._are_alternatives(node, twin) for twin in twins):
            return True
        code, statement = self.code, statement_of(self.code, node)
        tests = _tests_above(code, node)
        is_guarded = any(text_of(test) == old and test is not node for test in tests)
        for twin in twins if is_guarded else self._able_to_replace(node, twins):
            other = statement_of(code, twin)
            if other is statement and not isinstance(node, ast.keyword):
                return True
            if _same_assignment(code, statement, other) or self._is_tested(twin):
                return True
        is_old_asked_for = bool(twins) and old in map(_asked_for, tests)
        return is_old_asked_for or any(map(self._probes_class, tests))

    def _able_to_replace(self, node: ast.AST, twins: list[ast.AST]) -> list[ast.AST]:
        """A plain read fails unless a twin has come first, and only a write replaces a write."""
        code, line = self.code, statement_of(self.code, node)
        if _context(code, node) is ast.Load:
            return [twin for twin in twins if start(statement_of(code, twin)) < start(line)]
        only_read = all(_context(code, twin) is ast.Load or self._is_tested(twin) for twin in twins)
        if _context(code, node) is ast.Store and only_read:
            return [twin for twin in twins if statement_of(code, twin) is line]
        return twins

    def _beside(self, node: ast.AST) -> list[ast.AST]:
        """The strings and keywords with the new name in the same dict, list or call."""
        parent = self.code.parent_of(node)
        if isinstance(node, ast.Attribute) or parent is None:
            return []
        return self._by_parent.get(parent, [])

    def _is_tested(self, twin: ast.AST) -> bool:
        """Whether the code asks if the new name is there."""
        parent = self.code.parent_of(twin)
        if isinstance(parent, ast.Call):
            return called_name(parent) in ("hasattr", "getattr", "get")
        if isinstance(parent, ast.Compare) and text_of(twin):
            return True
        statement = statement_of(self.code, twin)
        return isinstance(statement, ast.If) and encloses(statement.test, twin)

    def _are_alternatives(self, node: ast.AST, twin: ast.AST) -> bool:
        """Whether the two lie in different arms of one `if`, `or` or `try`."""
        fork = next((up for up in ancestors(self.code, node) if encloses(up, twin)), None)
        if isinstance(fork, (ast.If, ast.Try)):
            inside = [any(encloses(each, one) for each in fork.body) for one in (node, twin)]
            return inside[0] != inside[1]
        if isinstance(fork, (ast.IfExp, ast.BoolOp)):
            return True
        # `if new_enough: return s.new`, followed by `return s.old`.
        exits = [statement_of(self.code, each) for each in (node, twin)]
        return exits[0] is not exits[1] and all(isinstance(each, ast.Return) for each in exits)

    def _probes_class(self, test: ast.AST) -> bool:
        """`hasattr(Class, "new")` or `"new" in fields`."""
        if _asked_for(test) != self.name:
            return False
        named = [node for node in ast.walk(test) if isinstance(node, (ast.Name, ast.Attribute))]
        objects = instance_of(self.tracer, self.tracer.either(self.code, [*named]))
        is_about_fields = "field" in self.code.source(test).lower()
        return is_about_fields or any(map(self.tracer.model.is_record, objects))


def _tests_above(code: PythonFragment, node: ast.AST) -> list[ast.AST]:
    """Each part of the conditions around a node, within its function."""
    above = takewhile(lambda up: not isinstance(up, FUNCTIONS), ancestors(code, node))
    forks = (up for up in above if isinstance(up, (ast.If, ast.IfExp)))
    return [part for fork in forks for part in ast.walk(fork.test)]


def _asked_for(test: ast.AST) -> str | None:
    """The name in `hasattr(x, "name")` or `"name" in x`."""
    if isinstance(test, ast.Call) and called_name(test) == "hasattr" and len(test.args) == 2:
        return text_of(test.args[1])
    return text_of(test.left) if isinstance(test, ast.Compare) else None


def _same_assignment(code: PythonFragment, first: ast.AST, second: ast.AST) -> bool:
    if first is second or not (isinstance(first, ast.Assign) and isinstance(second, ast.Assign)):
        return False
    is_store = all(
        isinstance(e.targets[0], (ast.Attribute, ast.Subscript)) for e in (first, second)
    )
    return is_store and code.source(first.value) == code.source(second.value)
