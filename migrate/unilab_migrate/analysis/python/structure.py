"""Where nodes stand in a syntax tree, and what functions take."""

import ast
import re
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
_TAKE_TYPES = ("cast", "TypeVar", "ForwardRef", "NewType", "assert_type")
_GENERICS = (
    r"(\w+\.)*(Optional|Union|Callable|Sequence|Iterable|Iterator|Generator|Mapping|Annotated"
    r"|(?i:type|list|tuple|dict|set))"
)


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


def parameter_named(function: ast.AST, name: str) -> ast.arg | None:
    listed = parameters(function) if isinstance(function, Function) else []
    return next((each for each in listed if each.arg == name), None)


def takes(function: ast.AST, name: str) -> bool:
    return parameter_named(function, name) is not None


def collects(function: ast.AST, keyword: str) -> ast.arg | None:
    """Its `**kwargs`, if that is where the keyword lands."""
    is_left = isinstance(function, Function) and not takes(function, keyword)
    return vars(function)["args"].kwarg if is_left else None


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


def is_type_expression(code: PythonFragment, part: ast.AST) -> bool:
    """Whether a node is in an annotation, or a type handed to `cast` or a generic."""
    node, holder = part, code.parent_of(part)
    while holder is not None:
        if isinstance(holder, ast.Subscript):
            generic = code.source(holder.value)
            first = getattr(holder.slice, "elts", [holder.slice])[0]
            in_metadata = generic.endswith("Annotated") and part not in ast.walk(first)
            if generic.endswith("Literal") or in_metadata:
                return False
            if re.fullmatch(_GENERICS, generic):
                return True
        elif isinstance(holder, ast.Call):
            is_value = called_name(holder) == "cast" and node not in holder.args[:1]
            return called_name(holder) in _TAKE_TYPES and not is_value
        elif isinstance(holder, ast.arg | ast.stmt):
            annotation = getattr(holder, "annotation", None) or getattr(holder, "returns", None)
            is_alias = annotation is not None and code.source(annotation).endswith("TypeAlias")
            return node is annotation or is_alias
        node, holder = holder, code.parent_of(holder)
    return False
