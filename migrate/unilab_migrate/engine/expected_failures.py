"""The places where a test may prove that an old name is gone, which an edit would turn around."""

import ast
import re
from collections.abc import Iterator

from unilab_migrate.syntax.fragment import Span
from unilab_migrate.syntax.nodes import called_name, last_name
from unilab_migrate.syntax.python import PythonFragment

_WORDS = ("raises", "Raises", "warns", "Warns", "deprecated_call", "hasattr")
_EXPECTS = re.compile(r"raises|warns|deprecated_call|assert(Raises|Warns)(Regex)?")
_IMPORTS = (ast.Import, ast.ImportFrom, ast.Constant)
_MEMBERS = (ast.Attribute, ast.Constant)
#: By the end of its name, what an error or a warning can be about. Hydra raises `Exception`s.
_CAUSES: dict[tuple[str, ...], tuple[type[ast.AST], ...]] = {
    ("TypeError",): (ast.keyword,),
    ("AttributeError", "CompositionException"): _MEMBERS,
    ("ImportError", "ModuleNotFoundError"): _IMPORTS,
    ("DeprecationWarning", "FutureWarning", "deprecated_call"): (*_IMPORTS, *_MEMBERS, ast.keyword),
}


def expected_failures(code: PythonFragment) -> list[Span]:
    """The names, in order, that could each be why a test expects what it does."""
    nodes = {node for word in _WORDS if word in code.text for node in code.near(word)}
    return sorted({_name_span(code, cause) for node in nodes for cause in _causes(node)})


def _causes(node: ast.AST) -> Iterator[ast.AST]:
    if isinstance(node, ast.With):
        calls = (item.context_expr for item in node.items)
        expecting = (call for call in calls if _EXPECTS.fullmatch(called_name(call)))
        if kinds := tuple(kind for call in expecting for kind in _kinds_behind(call)):
            inside = (part for statement in node.body for part in ast.walk(statement))
            yield from (part for part in inside if isinstance(part, kinds))
    elif isinstance(denied := _denied(node), ast.Call) and called_name(denied) == "hasattr":
        yield from denied.args[1:]


def _kinds_behind(call: ast.AST) -> Iterator[type[ast.AST]]:
    for name in map(last_name, ast.walk(call)):
        yield from (kind for ends in _CAUSES if name.endswith(ends) for kind in _CAUSES[ends])


def _denied(node: ast.AST) -> ast.AST | None:
    match node:
        case ast.Assert(test=ast.UnaryOp(op=ast.Not(), operand=claim)):
            return claim
        case ast.Call(func=ast.Attribute(attr="assertFalse"), args=[claim, *_]):
            return claim
    return None


def _name_span(code: PythonFragment, node: ast.AST) -> Span:
    start, end = code.span(node)
    if isinstance(node, ast.keyword):
        return start, start + len(node.arg or "")
    return (end - len(node.attr), end) if isinstance(node, ast.Attribute) else (start, end)
