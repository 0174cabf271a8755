"""Recognises code that serves both spellings on purpose."""

from __future__ import annotations

import ast
from collections import defaultdict

from unilab_migrate.formats.python import PythonFragment
from unilab_migrate.rules.group_id.syntax import (
    FUNCTIONS,
    ancestors,
    encloses,
    function_of,
    last_name,
    spells,
    statement_of,
    string,
)


def subject_of(code: PythonFragment, node: ast.AST) -> str:
    """The text of what an attribute, key or keyword belongs to; "" for a bare string."""
    parent = code.parent_of(node)
    if isinstance(node, ast.Attribute):
        return code.source(node.value)
    if isinstance(parent, ast.Subscript):
        return code.source(parent.value)
    if isinstance(parent, ast.Compare) and isinstance(parent.ops[0], (ast.In, ast.NotIn)):
        return code.source(parent.comparators[0])
    if isinstance(parent, ast.Call):
        if isinstance(node, ast.keyword):
            return code.source(parent.func)
        if parent.args[1:2] == [node]:
            return code.source(parent.args[0])
        if isinstance(parent.func, ast.Attribute):
            return code.source(parent.func.value)
    return ""


class NewSpelling:
    """The places in one fragment that already spell the new name."""

    def __init__(self, code: PythonFragment, name: str) -> None:
        self.code, self.name = code, name
        self._by_function: dict[ast.AST, list[ast.AST]] = defaultdict(list)
        self._by_subject: dict[tuple[ast.AST, str], list[ast.AST]] = defaultdict(list)
        for node in code.near(name):
            if spells(node, name):
                function = function_of(code, node)
                self._by_function[function].append(node)
                self._by_subject[function, subject_of(code, node)].append(node)

    def on_same_subject(self, node: ast.AST) -> list[ast.AST]:
        subject = subject_of(self.code, node)
        return self._by_subject[function_of(self.code, node), subject] if subject else []

    def is_served_too(self, node: ast.AST) -> bool:
        """Whether the old name at `node` is a fallback for, or a twin of, the new one."""
        if not self._by_function:
            return False
        code, statement = self.code, statement_of(self.code, node)
        parent = code.parent_of(node)
        beside = ast.iter_child_nodes(parent) if parent else ()
        if not isinstance(node, ast.Attribute) and any(spells(e, self.name) for e in beside):
            return True
        for twin in self.on_same_subject(node):
            other = statement_of(code, twin)
            if other is statement and not isinstance(node, ast.keyword):
                return True
            if _same_assignment(code, statement, other) or self._is_tested(twin):
                return True
            if self._are_alternatives(node, twin):
                return True
        return self._is_under_probe(node)

    def _is_tested(self, twin: ast.AST) -> bool:
        """Whether the code asks if the new name is there."""
        parent = self.code.parent_of(twin)
        if isinstance(parent, ast.Call):
            return last_name(parent.func) in ("hasattr", "getattr", "get")
        if isinstance(parent, ast.Compare) and string(twin):
            return True
        statement = statement_of(self.code, twin)
        return isinstance(statement, ast.If) and encloses(statement.test, twin)

    def _are_alternatives(self, node: ast.AST, twin: ast.AST) -> bool:
        """Whether the two lie in different arms of one `if` or `try`."""
        fork = next((up for up in ancestors(self.code, node) if encloses(up, twin)), None)
        if isinstance(fork, (ast.If, ast.Try)):
            inside = [any(encloses(each, one) for each in fork.body) for one in (node, twin)]
            return inside[0] != inside[1]
        if isinstance(fork, ast.IfExp):
            return True
        # `if new_enough: return s.new`, followed by `return s.old`.
        exits = [statement_of(self.code, each) for each in (node, twin)]
        return exits[0] is not exits[1] and all(isinstance(each, ast.Return) for each in exits)

    def _is_under_probe(self, node: ast.AST) -> bool:
        """Whether a test such as `hasattr(Sample, "new")` or `"new" in fields` leads here."""
        for up in ancestors(self.code, node):
            if isinstance(up, FUNCTIONS):
                break
            if isinstance(up, ast.IfExp) and any(
                spells(e, self.name) for e in (up.body, up.orelse)
            ):
                return string(node) is not None
            if isinstance(up, (ast.If, ast.IfExp)) and any(map(self._probes, ast.walk(up.test))):
                return True
        return False

    def _probes(self, test: ast.AST) -> bool:
        if isinstance(test, ast.Call) and last_name(test.func) == "hasattr" and len(test.args) == 2:
            return string(test.args[1]) == self.name and last_name(test.args[0]) == "Sample"
        if isinstance(test, ast.Compare) and string(test.left) == self.name:
            return "field" in self.code.source(test.comparators[0]).lower()
        return False


def _same_assignment(code: PythonFragment, first: ast.AST, second: ast.AST) -> bool:
    if first is second or not (isinstance(first, ast.Assign) and isinstance(second, ast.Assign)):
        return False
    is_store = all(
        isinstance(e.targets[0], (ast.Attribute, ast.Subscript)) for e in (first, second)
    )
    return is_store and code.source(first.value) == code.source(second.value)
