"""Finds the three functions that the rename touched, where they are defined and used."""

import ast
from collections.abc import Iterator

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.accesses import dict_of
from unilab_migrate.analysis.python.dual_spelling import NewSpelling
from unilab_migrate.analysis.python.keyword_uses import passed_on_to
from unilab_migrate.analysis.python.structure import parameters, spells, takes
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.dotted import leaf
from unilab_migrate.migrations.group_id.model import THE_PROJECTS, Sample, library_of
from unilab_migrate.migrations.group_id.spelling import (
    FAN_OUT,
    REMOVED,
    ROLLOUT,
    SCHEDULER,
    Spelling,
)
from unilab_migrate.operations.findings import untraced
from unilab_migrate.operations.sites import Site, question, rename
from unilab_migrate.syntax.nodes import (
    FUNCTIONS,
    last_name,
    text_of,
    through_partial,
)
from unilab_migrate.syntax.python import PythonFragment

_VALIDATOR_MOVED = (
    "this is the name in slime 0.3.1. Since commit 624b824 the function is "
    "slime.observability.rollout_data_utils.validate_rollout_id_annotated: there, use that."
)


class Functions:
    def __init__(self, tracer: Tracer, old: Spelling, new: Spelling) -> None:
        self.tracer, self.old, self.new = tracer, old, new

    def find(self, code: PythonFragment) -> Iterator[Site]:
        self.code = code
        yield from self._scheduler()
        # A file that has both names of the validator chooses between them itself.
        if self.new.validator not in code.text or not any(self._validators(self.new.validator)):
            yield from self._validator()
        if self.old is ROLLOUT and FAN_OUT in code.text:
            yield from self._fan_out()

    def _callee(self, call: ast.AST | None, name: str) -> tuple[Sample, ...]:
        return (
            self._owners(self.code, through_partial(call), name)
            if isinstance(call, ast.Call)
            else ()
        )

    def _owners(self, code: PythonFragment, callee: ast.expr, name: str) -> tuple[Sample, ...]:
        """Whose function of this name it is; empty if it is some other function."""
        for each in self.tracer.value(code, callee):
            if isinstance(each, v.Imported) and leaf(each.dotted) == name:
                return (Sample(library_of(each.dotted)),)
            if isinstance(each, v.Definition) and each.name == name:
                return () if self._must_stay(each) else THE_PROJECTS
        return THE_PROJECTS if last_name(callee) == name else ()

    def _must_stay(self, function: v.Definition) -> bool:
        """Whether the project's scheduler keeps its parameter, so that its callers must too."""
        code, node = function.code, function.node
        if not isinstance(node, FUNCTIONS) or node.name != SCHEDULER:
            return False
        parameter = next((p for p in parameters(node) if p.arg == self.old.indices), None)
        if parameter is None:
            return False
        is_shielded = not code.file.editable or code.skipped(code.span(parameter)[0])
        return is_shielded or self._is_taken(node)

    def _is_taken(self, function: ast.AST) -> bool:
        names = (
            getattr(n, "id", None) or getattr(n, "arg", None)
            for n in ast.walk(function)
            if not isinstance(n, ast.keyword)
        )
        return self.new.indices in names

    def _scheduler(self) -> Iterator[Site]:
        code, names = self.code, (self.old.indices, self.new.indices)
        if names[0] not in code.text:
            return
        already = NewSpelling(self.tracer, code, names[1])
        for node in code.near(names[0]):
            parent = code.parent_of(node)
            if isinstance(node, FUNCTIONS) and node.name == SCHEDULER:
                yield from self._definition(node)
            elif not spells(node, names[0]) or already.is_served_too(node, names[0]):
                continue
            elif isinstance(node, ast.keyword) and (owners := self._callee(parent, SCHEDULER)):
                yield rename(code, [node], *names, owners)
            elif self._may_reach_scheduler(node):
                why = f"{untraced(names[0])}: where it reaches `{SCHEDULER}`, write {names[1]}."
                yield question(code, node, names[0], why)

    def _may_reach_scheduler(self, node: ast.AST) -> bool:
        if SCHEDULER in self.code.text and dict_of(self.code, node):
            return True
        callees = passed_on_to(self.tracer, self.code, node, self.old.indices)
        return any(self._owners(code, callee, SCHEDULER) for code, callee in callees)

    def _definition(self, function: ast.FunctionDef | ast.AsyncFunctionDef) -> Iterator[Site]:
        code, (old, new) = self.code, (self.old.indices, self.new.indices)
        parameter = next((each for each in parameters(function) if each.arg == old), None)
        if parameter is None or takes(function, new):
            return
        is_rebound = any(old in getattr(node, "names", ()) for node in ast.walk(function))
        if self._is_taken(function) or is_rebound:
            why = f"`{new}` is already a name in this function: free it, then run this again"
            yield question(code, parameter, old, why)
        else:
            uses = code.scopes.uses(old, code.scopes.inside(function))
            yield rename(code, [parameter, *uses], old, new)

    def _validators(self, name: str) -> Iterator[ast.AST]:
        for node in self.code.near(name):
            spelled = getattr(node, "name", None) or last_name(node) or text_of(node) or ""
            if spelled.rpartition(".")[2] == name and " " not in spelled:
                yield node

    def _validator(self) -> Iterator[Site]:
        code, names = self.code, (self.old.validator, self.new.validator)
        for node in self._validators(names[0]):
            found = v.NOTHING
            if isinstance(node, ast.alias):
                found = self.tracer.variables.bound(code, node)
            elif isinstance(node, (ast.Name, ast.Attribute)):
                found = self.tracer.value(code, node)
            paths = [each.dotted for each in found if isinstance(each, v.Imported)]
            owners = [Sample(library_of(path)) for path in paths]
            site = rename(code, [node], *names, owners)
            is_slimes = any(path.startswith("slime.") for path in [*paths, text_of(node) or ""])
            is_use = isinstance(node, ast.Name)  # Its import is asked about.
            has_moved = is_slimes and self.new is ROLLOUT and not is_use
            yield site._replace(follow_up=_VALIDATOR_MOVED) if has_moved else site

    def _fan_out(self) -> Iterator[Site]:
        code, name = self.code, REMOVED["keyword"]
        why = f"`{FAN_OUT}` no longer takes `{name}`: {REMOVED['advice']}"
        for node in code.near(name):
            is_keyword = isinstance(node, ast.keyword) and node.arg == name
            if is_keyword and (owners := self._callee(code.parent_of(node), FAN_OUT)):
                yield question(code, node, name, why, owners)
