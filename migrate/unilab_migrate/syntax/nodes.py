"""Small questions about a Python syntax tree."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unilab_migrate.syntax.python import PythonFragment

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def children(node: ast.AST) -> list[ast.AST]:
    """`ast.iter_child_nodes` without the `Load` and `Store` marks, at half its cost."""
    found: list[ast.AST] = []
    for field in node._fields:
        value = getattr(node, field, None)
        if type(value) is list:
            found += [item for item in value if isinstance(item, ast.AST)]
        elif field != "ctx" and isinstance(value, ast.AST):
            found.append(value)
    return found


def first_line(node: Any) -> int:
    """The line that a node starts on, its decorators included."""
    return (getattr(node, "decorator_list", None) or [node])[0].lineno


def ancestors(code: PythonFragment, node: ast.AST) -> Iterator[ast.AST]:
    while parent := code.parent_of(node):
        yield parent
        node = parent


def enclosing(code: PythonFragment, node: ast.AST, kinds: type | tuple[type, ...]) -> Any:
    """The nearest node around `node` that is of one of these kinds, or None."""
    return next((up for up in ancestors(code, node) if isinstance(up, kinds)), None)


def last_name(node: ast.AST | None) -> str:
    """`c` for the expression `a.b.c` or `c`."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def attribute_chain(node: ast.AST) -> tuple[ast.AST, list[str]]:
    """For `a.b.c`, the node of `a` and the names after it."""
    names = []
    while isinstance(node, ast.Attribute):
        names.append(node.attr)
        node = node.value
    return node, names[::-1]


def called_name(node: ast.AST | None) -> str:
    """The last name in what a call calls: `object` for `mock.patch.object(...)`."""
    return last_name(getattr(node, "func", None))


def through_partial(call: ast.Call) -> ast.expr:
    """What a call calls or, for `partial(f, ...)`, will call."""
    return call.args[0] if called_name(call) == "partial" and call.args else call.func


def targets_of(statement: ast.AST | None) -> list[Any]:
    return getattr(statement, "targets", None) or [getattr(statement, "target", None)]


def is_stored(node: ast.AST | None) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def text_of(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def assigned_value(code: PythonFragment, target: ast.AST) -> ast.expr | None:
    holder = code.parent_of(target)
    is_assignment = isinstance(holder, ast.Assign | ast.AnnAssign | ast.NamedExpr)
    return vars(holder)["value"] if is_assignment else None


def values_of(code: PythonFragment, node: Any) -> list[ast.expr | None]:
    """What a variable is assigned, with None for any other binding. Anything else is itself."""
    is_variable = isinstance(node, ast.Name)
    return [assigned_value(code, e) for e in code.scopes.bindings(node)] if is_variable else [node]


def bound_name(node: ast.AST) -> str | None:
    """The name that `node` binds, if it binds one."""
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
            return name
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return node.name
        case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
            return node.name
        case ast.MatchMapping():
            return node.rest
    return None


def reads_of_targets(code: PythonFragment, statement: ast.AST | None) -> Iterator[ast.Name]:
    """The reads of the variables that a statement assigns to."""
    parts = (part for target in targets_of(statement) for part in getattr(target, "elts", [target]))
    for name in (part for part in parts if isinstance(part, ast.Name)):
        uses = code.scopes.uses(name.id, code.scopes.owner_of(name))
        yield from (use for use in uses if isinstance(use.ctx, ast.Load))
