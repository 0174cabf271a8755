"""Where nodes stand in a syntax tree, and what functions take."""

import ast
from collections.abc import Iterator

from unilab_migrate.syntax.nodes import (
    FUNCTIONS,
    called_name,
    children,
    enclosing,
    last_name,
    text_of,
)
from unilab_migrate.syntax.python import PythonFragment

SEQUENCES = (ast.List, ast.Tuple, ast.Set)
Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Position = tuple[int, int]


def start(node: ast.AST) -> Position:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def end(node: ast.AST) -> Position:
    return getattr(node, "end_lineno", 1 << 60), getattr(node, "end_col_offset", 0)


def encloses(outer: ast.AST, inner: ast.AST) -> bool:
    return start(outer) <= start(inner) and end(inner) <= end(outer)


def statement_of(code: PythonFragment, node: ast.AST) -> ast.AST:
    return node if isinstance(node, ast.stmt) else enclosing(code, node, ast.stmt) or node


def function_of(code: PythonFragment, node: ast.AST) -> ast.AST:
    """The function around the node, or else the module."""
    return enclosing(code, node, FUNCTIONS) or code.module


def end_of_block(code: PythonFragment, statement: ast.AST) -> Position:
    """Where the list of statements that this one is in ends."""
    parent = code.parent_of(statement)
    for name in ("body", "orelse", "finalbody"):
        block = getattr(parent, name, None)
        if isinstance(block, list) and block and end(statement) <= end(block[-1]):
            return end(block[-1])
    return end(code.module if parent is code.module else statement)


def user_of(code: PythonFragment, node: ast.AST) -> ast.AST | None:
    """The node's parent or, for the value of a keyword, the call."""
    parent = code.parent_of(node)
    return code.parent_of(parent) if isinstance(parent, ast.keyword) else parent


def object_behind(cls: ast.expr) -> ast.expr | None:
    """The `x` of `type(x)` or `x.__class__`."""
    if isinstance(cls, ast.Call) and called_name(cls) == "type" and len(cls.args) == 1:
        return cls.args[0]
    return cls.value if isinstance(cls, ast.Attribute) and cls.attr == "__class__" else None


def parameters(function: Function) -> list[ast.arg]:
    return [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]


def defaults(listed: ast.arguments) -> dict[ast.arg, ast.expr]:
    positional = zip([*listed.posonlyargs, *listed.args][::-1], listed.defaults[::-1], strict=False)
    pairs = [*positional, *zip(listed.kwonlyargs, listed.kw_defaults, strict=True)]
    return {parameter: value for parameter, value in pairs if value}


def takes(function: ast.AST, name: str) -> bool:
    return isinstance(function, Function) and any(
        parameter.arg == name for parameter in parameters(function)
    )


def decorators(function: ast.AST) -> set[str]:
    return {last_name(e) or called_name(e) for e in getattr(function, "decorator_list", ())}


def own_nodes(function: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a function's body, without those of the functions and classes in it."""
    pending = children(function)
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, (*FUNCTIONS, ast.Lambda, ast.ClassDef)):
            pending += children(node)


def spells(node: ast.AST, name: str) -> bool:
    """Whether the node is an attribute, a keyword or a string with this name."""
    if isinstance(node, ast.Attribute):
        return node.attr == name
    return node.arg == name if isinstance(node, ast.keyword) else text_of(node) == name
