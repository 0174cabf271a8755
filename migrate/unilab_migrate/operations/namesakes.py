"""Renames a function or its keyword wherever it is defined: in a library, a fork or the project.

A site's owners are the function's dotted paths. The project's own function has the path "".
"""

import ast
from collections.abc import Callable, Iterator

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.accesses import dict_of
from unilab_migrate.analysis.python.dual_spelling import NewSpelling
from unilab_migrate.analysis.python.keyword_uses import passed_on_to
from unilab_migrate.analysis.python.structure import parameter_named, spells, takes
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.dotted import leaf
from unilab_migrate.engine.findings import untraced
from unilab_migrate.operations.proposals import Proposal, question, rename
from unilab_migrate.syntax.nodes import FUNCTIONS, last_name, text_of, through_partial
from unilab_migrate.syntax.python import PythonFragment


class RenameFunction:
    """For a name too particular to be anything else. `follow_up` says what a path leaves to do."""

    def __init__(self, tracer: Tracer, old: str, new: str, follow_up: Callable[[str], str]) -> None:
        self._tracer, self._old, self._new, self._follow_up = tracer, old, new, follow_up

    def find(self, code: PythonFragment) -> Iterator[Proposal]:
        if any(_spellings(code, self._new)):  # The file chooses between the names itself.
            return
        for node in _spellings(code, self._old):
            paths = self._paths(code, node)
            site = rename(code, [node], self._old, self._new, paths)
            # A variable's import has the follow-up.
            notes = map(self._follow_up, () if isinstance(node, ast.Name) else paths)
            yield site._replace(follow_up=max(notes, default=""))

    def _paths(self, code: PythonFragment, node: ast.AST) -> list[str]:
        if isinstance(node, ast.alias):
            bound = self._tracer.variables.bound(code, node)
            return [each.dotted for each in bound if isinstance(each, v.Imported)]
        if text := text_of(node):
            return [text]
        return self._tracer.paths(code, node) if isinstance(node, ast.expr) else []


def _spellings(code: PythonFragment, name: str) -> Iterator[ast.AST]:
    for node in code.near(name):
        spelled = getattr(node, "name", None) or last_name(node) or text_of(node) or ""
        if leaf(spelled) == name and " " not in spelled:
            yield node


class _KeywordChange:
    def __init__(self, tracer: Tracer, function: str, old: str) -> None:
        self._tracer, self._function, self._old = tracer, function, old

    def _owners(self, code: PythonFragment, callee: ast.expr) -> list[str]:
        """There are none if it is some other function."""
        for each in self._tracer.value(code, callee):
            if isinstance(each, v.Imported) and leaf(each.dotted) == self._function:
                return [each.dotted]
            if isinstance(each, v.Definition) and each.name == self._function:
                return [] if self._must_stay(each) else [""]
        return [""] if last_name(callee) == self._function else []

    def _called_with(self, code: PythonFragment, node: ast.AST) -> list[str]:
        """The owners of the call that has `node` as the old keyword."""
        call = code.parent_of(node)
        if isinstance(node, ast.keyword) and node.arg == self._old and isinstance(call, ast.Call):
            return self._owners(code, through_partial(call))
        return []

    def _must_stay(self, function: v.Definition) -> bool:
        """Whether the project's function keeps its parameter, so that its callers must too."""
        return False


class RemoveKeyword(_KeywordChange):
    def __init__(self, tracer: Tracer, function: str, old: str, advice: str) -> None:
        super().__init__(tracer, function, old)
        self._message = f"`{function}` no longer takes `{old}`: {advice}"

    def find(self, code: PythonFragment) -> Iterator[Proposal]:
        for node in code.near(self._old) if self._function in code.text else ():
            if owners := self._called_with(code, node):
                yield question(code, node, self._old, self._message, owners)


class RenameKeyword(_KeywordChange):
    """In calls, and in a definition with the uses of its parameter."""

    def __init__(self, tracer: Tracer, function: str, old: str, new: str) -> None:
        super().__init__(tracer, function, old)
        self._new = new

    def find(self, code: PythonFragment) -> Iterator[Proposal]:
        old, new = self._old, self._new
        already = NewSpelling(self._tracer, code, new)
        for node in code.near(old):
            if isinstance(node, FUNCTIONS) and node.name == self._function:
                yield from self._definition(code, node)
            elif not spells(node, old) or already.is_served_too(node, old):
                continue
            elif owners := self._called_with(code, node):
                yield rename(code, [node], old, new, owners)
            elif self._may_be_passed_on(code, node):
                why = f"{untraced(old)}: where it reaches `{self._function}`, write {new}."
                yield question(code, node, old, why)

    def _may_be_passed_on(self, code: PythonFragment, node: ast.AST) -> bool:
        if self._function in code.text and dict_of(code, node):
            return True
        return any(self._owners(*to) for to in passed_on_to(self._tracer, code, node, self._old))

    def _definition(
        self, code: PythonFragment, function: ast.FunctionDef | ast.AsyncFunctionDef
    ) -> Iterator[Proposal]:
        old, new, parameter = self._old, self._new, parameter_named(function, self._old)
        if parameter is None or takes(function, new):
            return
        is_rebound = any(old in getattr(node, "names", ()) for node in ast.walk(function))
        if self._is_taken(function) or is_rebound:
            why = f"`{new}` is already a name in this function: free it, then run this again"
            yield question(code, parameter, old, why)
        else:
            uses = code.scopes.uses(old, code.scopes.inside(function))
            yield rename(code, [parameter, *uses], old, new)

    def _must_stay(self, function: v.Definition) -> bool:
        code, parameter = function.code, parameter_named(function.node, self._old)
        if parameter is None:
            return False
        is_shielded = not code.file.editable or code.skipped(code.span(parameter)[0])
        return is_shielded or self._is_taken(function.node)

    def _is_taken(self, function: ast.AST) -> bool:
        names = (node for node in ast.walk(function) if isinstance(node, (ast.Name, ast.arg)))
        return any(self._new == (n.id if isinstance(n, ast.Name) else n.arg) for n in names)
