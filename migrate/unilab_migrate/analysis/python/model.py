"""What a migration can teach the tracer about a library whose source it does not read."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unilab_migrate.analysis.python.tracer import Tracer
    from unilab_migrate.analysis.python.values import Definition, Value
    from unilab_migrate.syntax.python import PythonFragment


class Model:
    """Each hook is asked before the tracer's own rules, which apply if it returns None."""

    #: The string literals to trace as values of their own.
    strings: Collection[str] = ()
    #: The library's functions whose result has the contents of their arguments.
    copiers: Collection[str] = ()
    #: Set by the tracer that is given this model.
    tracer: Tracer

    def exports(self, module: str, name: str) -> bool:
        """Whether `from module import *` may bring in a name."""
        return False

    def is_record(self, possibility: object) -> bool:
        """Whether it is an object, or a function, whose members or keywords are edited."""
        return False

    def outside_instance(self, dotted: str) -> Value | None:
        """An instance of a class that the project imports."""
        return None

    def instance(self, cls: Definition, inherited: Value) -> Value | None:
        """An instance of one of the project's classes, given those of its bases."""
        return None

    def attribute(self, owner: object, name: str) -> Value | None:
        return None

    def subscript(self, whole: Value, index: ast.expr) -> Value | None:
        return None

    def function_result(self, code: PythonFragment, call: ast.Call, dotted: str) -> Value | None:
        """What an imported function returns."""
        return None

    def method_result(self, owner: Value, name: str) -> Value | None:
        return None

    def parameter(
        self, function: Definition, names: list[str], place: int, passed: Callable[[], Value]
    ) -> Value | None:
        """What a parameter with no annotation holds. `passed` traces what its callers give it."""
        return None

    def without(self, value: Value, tested: Value) -> Value | None:
        """What is left of a value where an `isinstance` test has failed."""
        return None

    def by_name(self, name: str, value: Value) -> Value:
        """The value, with what the name of its variable, attribute or key suggests."""
        return value
