"""What a parameter holds: its annotation, or what callers pass."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.annotations import annotated, is_informative
from unilab_migrate.analysis.python.calls import is_class, returned
from unilab_migrate.analysis.python.structure import (
    Function,
    decorators,
    defaults,
    parameters,
    user_of,
)
from unilab_migrate.analysis.python.values import UNKNOWN, Value
from unilab_migrate.syntax.nodes import FUNCTIONS, called_name
from unilab_migrate.syntax.python import PythonFragment, python_in

if TYPE_CHECKING:
    from unilab_migrate.analysis.python.tracer import Tracer

KEYED = ("sorted", "min", "max", "groupby")
MAX_CALLER_FILES = 12


class Parameters:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self._calls_to = cache(lambda function: list(self._references(function)))

    def value(self, code: PythonFragment, parameter: ast.arg) -> Value:
        function = code.parent_of(code.parent_of(parameter) or parameter)
        assert isinstance(function, (*FUNCTIONS, ast.Lambda))
        declared = UNKNOWN
        if parameter.annotation:
            declared = annotated(self.tracer, code, parameter.annotation, function)
        if parameter is function.args.vararg:
            return v.many(declared)
        if parameter is function.args.kwarg:
            return v.one(v.Table(UNKNOWN, declared))
        classes = (each.of for each in v.leaves(declared) if isinstance(each, v.Instance))
        if any(map(self.tracer.classes.is_protocol, classes)):  # Any class may fit it.
            return declared | self._undeclared(code, function, parameter) - UNKNOWN
        if is_informative(declared):
            return declared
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
                return v.one(cls) if is_class else self.tracer.classes.instance(cls)
        place = listed.index(parameter)
        definition, names = v.Definition(code, function), [each.arg for each in listed]

        def passed() -> Value:
            if function.name.startswith("test"):
                return self._of_fixture(code, parameter.arg)
            found = self._passed(definition, parameter, place)
            # A test may hand a mock to code that expects the real thing.
            return frozenset(v.UNTRACED if isinstance(e, v.Lookalike) else e for e in found)

        return self.tracer.model.parameter(definition, names, place, passed) or passed()

    def _of_fixture(self, code: PythonFragment, name: str) -> Value:
        for each in self.tracer.variables.top_level(code, name):
            if isinstance(each, v.Definition) and isinstance(each.node, FUNCTIONS):
                value = returned(self.tracer, each)
                yields = any(isinstance(node, ast.Yield) for node in ast.walk(each.node))
                return v.iterated(value) if yields else value
        return UNKNOWN

    def _passed(self, function: v.Definition, parameter: ast.arg, place: int) -> Value:
        tracer, found = self.tracer, v.NOTHING
        default = defaults(vars(function.node)["args"]).get(parameter)
        for code, call in self._calls_to(function):
            if call is None or any(isinstance(each, ast.Starred) for each in call.args):
                found |= UNKNOWN
                continue
            callees = tracer.value(code, call.func)
            if function.name != "__init__" and function not in callees:
                found |= callees & UNKNOWN
            elif given := _given(call, parameter.arg, place + self._selves(function, code, call)):
                found |= tracer.either(code, given)
            elif default and all(keyword.arg for keyword in call.keywords):
                found |= tracer.value(function.code, default)
            else:
                found |= UNKNOWN
        is_doubtful = tracer.holds_record(found) and self._has_unnamed_callers(function)
        return found | UNKNOWN if is_doubtful else found

    def _selves(self, function: v.Definition, code: PythonFragment, call: ast.Call) -> int:
        """1 if the call passes `self` as an argument, as `Base.method(self, x)` does."""
        is_method = isinstance(function.code.parent_of(function.node), ast.ClassDef)
        if not is_method or decorators(function.node) & {"staticmethod", "classmethod"}:
            return 0
        owner = getattr(call.func, "value", None) if called_name(call) == function.name else None
        return int(owner is not None and any(map(is_class, self.tracer.value(code, owner))))

    def _has_unnamed_callers(self, function: v.Definition) -> bool:
        """Python calls a special method by itself, and a subclass calls the constructor."""
        owner = function.code.parent_of(function.node)
        if function.name == "__init__" and isinstance(owner, ast.ClassDef):
            return bool(self.tracer.classes.subclasses(v.Definition(function.code, owner)))
        return function.name.startswith("__") and function.name.endswith("__")

    def arguments_for(
        self, home: PythonFragment, parameter: ast.arg
    ) -> Iterator[tuple[PythonFragment, ast.expr]]:
        """What the sure calls to its function pass for a parameter."""
        node = home.parent_of(home.parent_of(parameter) or parameter)
        if not isinstance(node, FUNCTIONS):
            return
        function, listed = v.Definition(home, node), by_position(home, node)
        place = listed.index(parameter) if parameter in listed else None
        for code, call in self.sure_calls_to(function):
            yield from ((code, each) for each in _given(call, parameter.arg, place))

    def sure_calls_to(self, function: v.Definition) -> Iterator[tuple[PythonFragment, ast.Call]]:
        """Those whose callee is traced to the function, and not only named like it."""
        for code, call in self._calls_to(function):
            if call and function in self.tracer.value(code, call.func):
                yield code, call

    def _references(
        self, function: v.Definition
    ) -> Iterator[tuple[PythonFragment, ast.Call | None]]:
        """The calls that may be to this function; None for each use that is not a call."""
        home, name = function.code, function.name
        owner = home.parent_of(function.node)
        if name == "__init__" and isinstance(owner, ast.ClassDef):
            name = owner.name
        fragments = [home]
        if not isinstance(owner, FUNCTIONS) and not name.startswith("_"):
            users = self.tracer.project.containing(home.file.path.stem)
            users = [file for file in users if file.kind == "python" and file is not home.file]
            files = [file for file in users if f"{name}(".encode() in file.data]
            if len(files) > MAX_CALLER_FILES:
                yield home, None
            else:
                fragments += [code for file in files for code in python_in(file)]
        for code in fragments:
            for node in code.scopes.spelled(name):
                call = code.parent_of(node)
                if isinstance(call, ast.Call) and call.func is node:
                    yield code, call
                elif name == function.name:
                    yield code, None


def by_position(code: PythonFragment, function: Function) -> list[ast.arg]:
    """The parameters that a call's positional arguments fill, which `self` is not."""
    is_method = isinstance(code.parent_of(function), ast.ClassDef)
    is_bound = is_method and "staticmethod" not in decorators(function)
    return [*function.args.posonlyargs, *function.args.args][is_bound:]


def _given(call: ast.Call, name: str, place: int | None) -> list[ast.expr]:
    named = [each.value for each in call.keywords if each.arg == name]
    return named if named or place is None else call.args[place : place + 1]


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
