"""What a parameter holds: its annotation, or what callers pass."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain, repeat, takewhile
from typing import TYPE_CHECKING, cast

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.annotations import annotated, instance_of, is_informative
from unilab_migrate.analysis.python.calls import is_class, returned
from unilab_migrate.analysis.python.contradictions import unmarked
from unilab_migrate.analysis.python.structure import (
    Function,
    decorators,
    defaults,
    parameter_named,
    parameters,
    user_of,
)
from unilab_migrate.analysis.python.values import UNKNOWN, Value
from unilab_migrate.syntax.nodes import FUNCTIONS, called_name, last_name, through_partial
from unilab_migrate.syntax.python import PythonFragment, python_in

if TYPE_CHECKING:
    from unilab_migrate.analysis.python.tracer import Tracer

KEYED = ("sorted", "min", "max", "groupby")


class Parameters:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.filled = cache(self._filled)

    def value(self, code: PythonFragment, parameter: ast.arg) -> Value:
        function = code.parent_of(code.parent_of(parameter) or parameter)
        assert isinstance(function, (*FUNCTIONS, ast.Lambda))
        declared = UNKNOWN
        if parameter.annotation:
            declared = annotated(self.tracer, code, parameter.annotation, function)
        if parameter in (function.args.vararg, function.args.kwarg):
            items, own = declared, v.Definition(code, function)
            if is_informative(declared):
                items = self.tracer.as_declared(
                    parameter, items, partial(self._passed, own, parameter)
                )
            return v.one(
                v.Table(UNKNOWN, items) if parameter is function.args.kwarg else v.Many(items)
            )
        classes = (each.of for each in v.leaves(declared) if isinstance(each, v.Instance))
        if any(map(self.tracer.classes.is_protocol, classes)):  # Any class may fit it.
            return declared | self._undeclared(code, function, parameter) - UNKNOWN
        if is_informative(declared):
            given = partial(self._undeclared, code, function, parameter)
            return self.tracer.as_declared(parameter, declared, given)
        found = self._undeclared(code, function, parameter)
        return found if is_informative(found) else declared

    def _undeclared(self, code: PythonFragment, function: Function, parameter: ast.arg) -> Value:
        if isinstance(function, ast.Lambda):
            is_unary = len(function.args.args) == 1
            return (
                items_given_to(self.tracer, code, user_of(code, function)) if is_unary else UNKNOWN
            )
        listed = parameters(function)
        owner = code.parent_of(function)
        if isinstance(owner, ast.ClassDef) and "staticmethod" not in decorators(function):
            cls = v.Definition(code, owner)
            if listed.pop(0) is parameter:
                is_class = "classmethod" in decorators(function) or function.name == "__new__"
                if is_class:
                    return v.one(cls)
                return self.tracer.classes.instance(cls) | self._borrowers(cls, function.name)
        place = listed.index(parameter)
        definition, names = v.Definition(code, function), [each.arg for each in listed]

        def passed() -> Value:
            if function.name.startswith("test"):
                return self._of_fixture(definition, parameter.arg)
            found = self._passed(definition, parameter)
            # A test may hand a mock to code that expects the real thing.
            return frozenset(v.UNTRACED if getattr(e, "is_mock", False) else e for e in found)

        return self.tracer.model.parameter(definition, names, place, passed) or passed()

    def _borrowers(self, cls: v.Definition, name: str) -> Value:
        """Where `self` is doubted: the `x` of `Class.name(x)`, and classes that take the method."""
        if not (tracer := self.tracer).doubts:
            return v.NOTHING
        path, found = f"{cls.name}.{name}", v.NOTHING
        files = (f for f in tracer.project.containing(cls.name) if path.encode() in f.data)
        for code in python_in(*files):
            for node in (each for each in code.scopes.spelled(name) if type(each) is ast.Attribute):
                if last_name(node.value) != cls.name or cls not in tracer.value(code, node.value):
                    continue
                match user := code.parent_of(node):
                    case ast.Call(args=[first, *_]) if user.func is node:
                        found |= tracer.value(code, first)
                    case ast.Assign(targets=[ast.Attribute(value=taker)]) if user.value is node:
                        found |= instance_of(tracer, tracer.value(code, taker))
                    case ast.Assign() if isinstance(body := code.parent_of(user), ast.ClassDef):
                        found |= tracer.classes.instance(v.Definition(code, body))
        return frozenset(e for e in found if type(e) not in (v.Untraced, v.Lookalike))

    def _of_fixture(self, test: v.Definition, name: str) -> Value:
        code = test.code
        if re.search(rf"""parametrize\([\w\s"',=(\[]*?["', ]{name}["', ]""", code.text):
            return UNKNOWN  # Its values take the fixture's place.
        for each in self.tracer.variables.top_level(code, name):
            if isinstance(each, v.Definition) and "fixture" in decorators(each.node):
                value = returned(self.tracer, each)
                yields = any(isinstance(node, ast.Yield) for node in ast.walk(each.node))
                return v.iterated(value) if yields else value
        return UNKNOWN

    def _passed(self, function: v.Definition, parameter: ast.arg) -> Value:
        tracer, callers, found = self.tracer, self.tracer.callers, v.NOTHING
        namesakes: list[tuple[PythonFragment, ast.expr]] = []
        runs = partial(callers.may_run, function)
        for code, call in callers.references(function):
            if call is None or any(isinstance(each, ast.Starred) for each in call.args):
                found |= UNKNOWN
                continue
            given = partial(self._argument, function, parameter, code, call)
            if runs(callees := unmarked(tracer.value(code, call.func))):
                found |= given()
            else:
                found |= tracer.handed(parameter, code, call.func, runs, given)
                found |= UNKNOWN if any(map(callers.is_unresolved, callees)) else v.NOTHING
                namesakes.append((code, call.func))
        if not is_informative(found) or v.UNTRACED in found:
            return found
        others = () if tracer.doubts else (tracer.undeclared(*callee) for callee in namesakes)
        is_in_doubt = callers.escapes(function) or any(
            runs(callees) or any(map(callers.is_unresolved, callees)) for callees in others
        )
        return found | UNKNOWN if is_in_doubt else found

    def _argument(
        self, function: v.Definition, parameter: ast.arg, code: PythonFragment, call: ast.Call
    ) -> Value:
        if given := self._given(function, parameter, code, call):
            return self.tracer.either(code, given)
        default = defaults(vars(function.node)["args"]).get(parameter)
        if default and all(keyword.arg for keyword in call.keywords):
            return self.tracer.value(function.code, default)
        return UNKNOWN

    def _given(
        self, function: v.Definition, parameter: ast.arg, code: PythonFragment, call: ast.Call
    ) -> list[ast.expr]:
        filled = self.filled(function, code, call)
        return [argument for argument, taker in filled.items() if taker is parameter]

    def _filled(
        self, function: v.Definition, code: PythonFragment, call: ast.Call
    ) -> dict[ast.expr, ast.arg | None]:
        """The parameter that takes each argument. What `*` or `**` unpacks has no known place."""
        node = cast(Function, function.node)
        given = (each for each in call.args if each is not through_partial(call))
        placed = takewhile(lambda each: not isinstance(each, ast.Starred), given)
        selves = [None] if self._passes_self(function, code, call) else []
        takers = chain(selves, by_position(function.code, node), repeat(node.args.vararg))
        named = {
            each.value: parameter_named(node, each.arg) or node.args.kwarg
            for each in call.keywords
            if each.arg
        }
        return dict(zip(placed, takers, strict=False)) | named

    def _passes_self(self, function: v.Definition, code: PythonFragment, call: ast.Call) -> bool:
        """As `Base.method(self, x)` does."""
        is_method = isinstance(function.code.parent_of(function.node), ast.ClassDef)
        if not is_method or decorators(function.node) & {"staticmethod", "classmethod"}:
            return False
        owner = getattr(call.func, "value", None) if called_name(call) == function.name else None
        return owner is not None and any(map(is_class, self.tracer.value(code, owner)))

    def arguments_for(
        self, home: PythonFragment, parameter: ast.arg
    ) -> Iterator[tuple[PythonFragment, ast.expr]]:
        """What the sure calls to its function pass for a parameter."""
        node = home.parent_of(home.parent_of(parameter) or parameter)
        if not isinstance(node, FUNCTIONS) or parameter not in parameters(node):
            return
        function = v.Definition(home, node)
        for code, call in self.tracer.callers.sure_calls_to(function):
            yield from ((code, each) for each in self._given(function, parameter, code, call))


def by_position(code: PythonFragment, function: Function) -> list[ast.arg]:
    """The parameters that a call's positional arguments fill, which `self` is not."""
    is_method = isinstance(code.parent_of(function), ast.ClassDef)
    is_bound = is_method and "staticmethod" not in decorators(function)
    return [*function.args.posonlyargs, *function.args.args][is_bound:]


def items_given_to(tracer: Tracer, code: PythonFragment, call: ast.AST | None) -> Value:
    """What `sorted`, `map` and their like pass to the function that they are given."""
    if not isinstance(call, ast.Call):
        return UNKNOWN
    name = called_name(call)
    if name == "sort" and isinstance(call.func, ast.Attribute):
        return v.iterated(tracer.value(code, call.func.value))
    if name in KEYED and call.args:
        return v.iterated(tracer.value(code, call.args[0]))
    if name in ("map", "filter") and len(call.args) == 2:
        return v.iterated(tracer.value(code, call.args[1]))
    return UNKNOWN
