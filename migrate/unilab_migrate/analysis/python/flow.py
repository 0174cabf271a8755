"""Which assignments can reach a use of a variable, and what `isinstance` says of it there."""

import ast
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from unilab_migrate.analysis.python.structure import (
    Position,
    encloses,
    end,
    end_of_block,
    function_of,
    start,
    statement_of,
)
from unilab_migrate.syntax.nodes import ancestors, bound_name, called_name, last_name
from unilab_migrate.syntax.python import PythonFragment

# A variable fed from more places than this is not traced.
MAX_SOURCES = 64
LOOPS = (ast.For, ast.AsyncFor, ast.While)
EXITS = (ast.Return, ast.Raise, ast.Continue, ast.Break)
Region = tuple[Position, Position]


class Guard(NamedTuple):
    """Within `region`, the subject (or each of its items) is, or is not, one of `classes`."""

    classes: ast.expr
    holds: bool
    of_items: bool
    region: Region


class Flow:
    def __init__(self, code: PythonFragment) -> None:
        self.code = code
        self._ordered: dict[ast.AST, tuple[list[Position], list[ast.AST], set[ast.AST]]] = {}
        self._reached: dict[ast.AST, dict[ast.AST, list[ast.Name]]] = {}

    def reaching(self, use: ast.Name) -> list[ast.AST]:
        """The bindings whose value the variable may hold here, cut short past MAX_SOURCES."""
        bindings = self.code.scopes.bindings(use)
        if len(bindings) < 2:
            return bindings
        if bindings[0] not in self._ordered:
            ordered = sorted(bindings, key=self._takes_effect)
            homes = {function_of(self.code, each) for each in ordered}
            self._ordered[bindings[0]] = list(map(self._takes_effect, ordered)), ordered, homes
        positions, ordered, homes = self._ordered[bindings[0]]
        if homes != {function_of(self.code, use)}:
            return ordered[: MAX_SOURCES + 1]  # Order on the page says nothing across functions.
        here = bisect_right(positions, start(use))
        found, certain = [], None
        for at in reversed(range(max(here - MAX_SOURCES - 1, 0), here)):
            found.append(ordered[at])
            low, high = self._certain_in(ordered[at])
            if low <= start(use) <= high:
                certain = ordered[at]
                break
        # A later binding comes round again, unless each turn of the loop replaces it first.
        loops = [each for each in self._loops(use) if not (certain and encloses(each, certain))]
        if loops:
            found += ordered[
                here : min(bisect_right(positions, end(loops[-1])), here + MAX_SOURCES + 1)
            ]
        return found or ordered[: MAX_SOURCES + 1]

    def reached_by(self, binding: ast.AST) -> list[ast.Name]:
        """The reads of a variable that may find this binding's value in it."""
        scopes, name = self.code.scopes, bound_name(binding) or ""
        uses = scopes.uses(name, scopes.owner(name, scopes.of(binding)))
        if uses and uses[0] not in self._reached:
            found = self._reached[uses[0]] = {}
            for use in uses:
                for each in self.reaching(use) if isinstance(use.ctx, ast.Load) else ():
                    found.setdefault(each, []).append(use)
        return self._reached[uses[0]].get(binding, []) if uses else []

    def _loops(self, node: ast.AST) -> list[ast.AST]:
        """The loops around a node, innermost first."""
        return [up for up in ancestors(self.code, node) if isinstance(up, LOOPS)]

    def first_use(self, node: ast.AST) -> Any:
        """For a variable, one node that stands for all of its uses. Anything else is itself."""
        return self.uses(node)[0] if isinstance(node, ast.Name) else node

    def uses(self, name: ast.Name) -> list[ast.Name]:
        """Every read and write of the same variable."""
        return self.code.scopes.uses(name.id, self.code.scopes.owner_of(name))

    @cached_property
    def star_imports(self) -> list[ast.ImportFrom]:
        near = self.code.near_any("import *", "import*")
        imports = (node for node in near if isinstance(node, ast.ImportFrom))
        return sorted((node for node in imports if node.names[0].name == "*"), key=start)

    def _takes_effect(self, binding: ast.AST) -> Position:
        statement = statement_of(self.code, binding)
        if isinstance(parent := self.code.parent_of(binding), ast.NamedExpr):
            return end(parent)
        if isinstance(statement, (ast.Assign, ast.AnnAssign, ast.AugAssign)):
            return end(statement)
        if isinstance(statement, (ast.For, ast.AsyncFor)):
            return end(statement.iter)
        return start(binding)

    def _certain_in(self, binding: ast.AST) -> Region:
        """Where the binding is sure to have run."""
        statement = statement_of(self.code, binding)
        if isinstance(binding, ast.arg):
            return start(statement), end(statement)
        if isinstance(self.code.parent_of(binding), ast.NamedExpr):
            for up in takewhile(lambda up: up is not statement, ancestors(self.code, binding)):
                if isinstance(up, (ast.BoolOp, ast.IfExp, ast.comprehension)):
                    return start(binding), end(statement)
        elif isinstance(statement, (ast.For, ast.AsyncFor)):
            return start(statement.body[0]), end(statement.body[-1])
        if isinstance(statement, ast.Match):
            case = next((each for each in statement.cases if encloses(each.pattern, binding)), None)
            if case:
                return start(case.pattern), end(case.body[-1])
        return start(binding), end_of_block(self.code, statement)

    def guards(self, node: ast.expr) -> list[Guard]:
        """The `isinstance` tests that hold for this expression, innermost last."""
        every = self._guards.get(self._key(node), []) if self._guards else []
        here = bisect_right(every, start(node), key=lambda each: each.region[0])
        nearest = every[max(here - MAX_SOURCES, 0) : here]
        found = [each for each in nearest if start(node) <= each.region[1]]
        if isinstance(node, ast.Name):
            return [each for each in found if not self._is_rebound(node, each.region[0])]
        return found

    @cached_property
    def _guards(self) -> dict[tuple[ast.AST, str], list[Guard]]:
        found = defaultdict(list)
        for subject, guard in sorted(self._all_guards(), key=lambda each: each[1].region[0]):
            found[self._key(subject)].append(guard)
        return found

    def _is_rebound(self, use: ast.Name, since: Position) -> bool:
        """Whether the variable may have been given a new value between there and this use."""
        until = max((end(e) for e in self._loops(use) if start(e) >= since), default=start(use))
        return any(since < self._takes_effect(each) <= until for each in self.reaching(use))

    def _key(self, subject: ast.expr) -> tuple[ast.AST, str]:
        return function_of(self.code, subject), self.code.source(subject)

    def _all_guards(self) -> Iterator[tuple[ast.expr, Guard]]:
        for node in self.code.near("isinstance"):
            is_test = isinstance(node, ast.Call) and called_name(node) == "isinstance"
            if isinstance(node, ast.Call) and is_test and len(node.args) == 2:
                yield from self._guards_of(node, *node.args)
        for node in self.code.near("match ") if "case " in self.code.text else ():
            for case in node.cases if isinstance(node, ast.Match) else ():
                pattern = getattr(case.pattern, "pattern", case.pattern)
                if isinstance(node, ast.Match) and isinstance(pattern, ast.MatchClass):
                    region = end(pattern), end(case.body[-1])
                    yield node.subject, Guard(pattern.cls, True, False, region)

    def _guards_of(
        self, test: ast.expr, subject: ast.expr, classes: ast.expr
    ) -> Iterator[tuple[ast.expr, Guard]]:
        if isinstance(subject, ast.NamedExpr):
            subject = subject.target
        for holds in (True, False):
            for region in self._regions(test, holds):
                yield subject, Guard(classes, holds, False, region)
                # Code tests the first item to learn what a list holds.
                if holds and isinstance(subject, ast.Subscript) and _is_number(subject.slice):
                    yield subject.value, Guard(classes, True, True, region)
        each = self.code.parent_of(test)
        if isinstance(each, (ast.GeneratorExp, ast.ListComp)):
            call = self.code.parent_of(each)
            loop = each.generators[-1]
            is_all = isinstance(call, ast.Call) and called_name(call) == "all"
            if call and is_all and last_name(loop.target) == last_name(subject):
                for region in self._regions(call, True):
                    yield loop.iter, Guard(classes, True, True, region)

    def _regions(self, test: ast.AST, outcome: bool) -> Iterator[Region]:
        """Where the test is known to have had this outcome."""
        parent = self.code.parent_of(test)
        while isinstance(parent, (ast.UnaryOp, ast.BoolOp)):
            if isinstance(parent, ast.UnaryOp):
                outcome = not outcome
            elif isinstance(parent.op, ast.And) == outcome:
                yield end(test), end(parent)
            else:
                return
            test, parent = parent, self.code.parent_of(parent)
        if isinstance(parent, ast.IfExp) and parent.test is test:
            branch = parent.body if outcome else parent.orelse
            yield start(branch), end(branch)
        elif isinstance(parent, (ast.If, ast.While)):
            taken, other = parent.body, parent.orelse
            if not outcome:
                taken, other = other, taken
            if taken:
                yield start(taken[0]), end(taken[-1])
            if other and isinstance(other[-1], EXITS):
                yield end(parent), end_of_block(self.code, parent)
        elif isinstance(parent, ast.Assert) and outcome:
            yield end(parent), end_of_block(self.code, parent)
        elif isinstance(parent, ast.comprehension) and outcome:
            whole = self.code.parent_of(parent) or parent
            yield start(whole), start(getattr(whole, "generators", [parent])[0].target)
            yield end(test), end(whole)


def _is_number(node: ast.expr) -> bool:
    number = node.operand if isinstance(node, ast.UnaryOp) else node
    return isinstance(number, ast.Constant) and isinstance(number.value, int)
