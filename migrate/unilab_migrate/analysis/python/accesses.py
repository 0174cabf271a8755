"""The ways in which code takes an attribute from an object."""

import ast
from collections.abc import Hashable

from unilab_migrate.syntax.nodes import attribute_chain, called_name, text_of
from unilab_migrate.syntax.python import PythonFragment

IMPORTERS = ("import_module", "importorskip")
#: Their first two arguments are an object and an attribute's name. `object` is `patch.object`.
BY_NAME = (
    *("getattr", "hasattr", "setattr", "delattr", "__setattr__", "__getattribute__"),
    *("object", "spy"),
)


def reflected(call: ast.AST | None) -> tuple[ast.expr, ast.expr] | None:
    """The object and the attribute's name in `getattr(object, "name")` and its like."""
    if not isinstance(call, ast.Call) or called_name(call) not in BY_NAME or len(call.args) < 2:
        return None
    return (call.args[0], call.args[1]) if text_of(call.args[1]) else None


def spelling(code: PythonFragment, expression: ast.AST) -> Hashable:
    """The same for all expressions that take the same attributes from the same variable."""
    node, attributes = attribute_chain(expression)
    if not isinstance(node, ast.Name):
        return expression
    return code.scopes.owner_of(node) or code, node.id, *attributes
