"""Code that may be about an old name itself, so that an edit would turn its meaning around.

That is a test or a guard which proves that the name is gone, or a probe that tells releases apart.
"""

import ast
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from unilab_migrate.engine.project import Project
from unilab_migrate.syntax.fragment import Span
from unilab_migrate.syntax.nodes import (
    FUNCTIONS,
    ancestors,
    called_name,
    enclosing,
    last_name,
    targets_of,
)
from unilab_migrate.syntax.python import PythonFragment, python_in

_PROBE_WORDS = ("hasattr", "find_spec", "except")
_WORDS = ("raise", "Raises", "warns", "Warns", "deprecated_call", ".replace(", *_PROBE_WORDS)
_EXPECTS = re.compile(r"raises|warns|deprecated_call|assert(Raises|Warns)(Regex)?")
_IMPORTS = (ast.Import, ast.ImportFrom, ast.Constant)
_MEMBERS = (ast.Attribute, ast.Constant)
#: By the end of its name, what an error or a warning can be about.
_CAUSES: dict[tuple[str, ...], tuple[type[ast.AST], ...]] = {
    ("TypeError",): (ast.keyword,),
    ("AttributeError", "CompositionException"): _MEMBERS,
    ("ImportError", "ModuleNotFoundError"): _IMPORTS,
    ("DeprecationWarning", "FutureWarning", "deprecated_call"): (*_IMPORTS, *_MEMBERS, ast.keyword),
}


class _Flag(NamedTuple):
    """The variable, attribute or function that holds a probe's answer."""

    name: str
    #: The function that it is local to, if it is.
    function: ast.AST | None = None


class _Place(NamedTuple):
    span: Span
    #: None where the name is expected to fail.
    flag: _Flag | None = None


class OnPurpose:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._places_in = cache(_places)
        self._chooses = cache(self._chooses_by)

    def doubt(self, code: PythonFragment, offset: int, new_word: str) -> str | None:
        """Why the name at `offset` may have to stay, and not become one that has `new_word`."""
        statement = code.top_statement_at(offset)
        places = self._places_in(code, statement) if statement else []
        index = bisect_right(places, offset, key=lambda place: place.span[0]) - 1
        while index >= 0 and offset < places[index].span[1]:
            if (flag := places[index].flag) is None:
                return "this code is about the old name itself"
            if new_word and self._chooses(code, flag, new_word):
                return f"`{flag.name}` tells the old release from the new"
            index -= 1
        return None

    def _chooses_by(self, code: PythonFragment, flag: _Flag, new_word: str) -> bool:
        """Whether code that names the flag has the new name. An optional import's does not."""
        spelled = re.compile(rf"(?<![\w-]){re.escape(new_word)}(?![\w-])")
        if flag.function:
            return bool(spelled.search(code.source(flag.function)))
        files = (f for f in self._project.containing(flag.name) if new_word.encode() in f.data)
        for other in {code, *python_in(*files)}:
            uses = [node for node in other.near(flag.name) if last_name(node) == flag.name]
            if any(spelled.search(other.source(s)) for s in {_scope(other, u) for u in uses}):
                return True
        return False


def _places(code: PythonFragment, statement: ast.stmt) -> list[_Place]:
    places: list[_Place] = []
    for node in code.near_any(*_WORDS, within=statement):
        places += (_Place(_name_span(code, name)) for name in _expected_to_fail(node))
        if names := list(_probed(node)):
            flags = dict.fromkeys(_flags(code, node))
            places += (_Place(_name_span(code, name), flag) for name in names for flag in flags)
    return sorted(places, key=lambda place: place.span)


def _expected_to_fail(node: ast.AST) -> Iterable[ast.AST]:
    match node:
        case ast.With(items=items, body=body):
            calls = (item.context_expr for item in items)
            return _causes((call for call in calls if _EXPECTS.fullmatch(called_name(call))), body)
        case ast.Try(orelse=[ast.Raise()]):
            return _probed(node)
        case ast.If(test=ast.Compare(left=ast.Constant() as key, ops=[ast.In()])):
            return [key] if isinstance(node.body[0], ast.Raise) else ()
        case (
            ast.If(test=claim, body=[ast.Raise()])
            | ast.Assert(test=ast.UnaryOp(op=ast.Not(), operand=claim))
            | ast.Call(func=ast.Attribute(attr="assertFalse"), args=[claim, *_])
        ):
            return _probed(claim)
        case ast.Call(func=ast.Attribute(attr="replace"), args=[ast.Constant() as old, _, *_]):
            return [old]
    return ()


def _probed(node: ast.AST) -> Iterable[ast.AST]:
    """The names whose existence a call or a `try` finds out."""
    if isinstance(node, ast.Try):
        return _causes((handler.type for handler in node.handlers if handler.type), node.body)
    arguments = node.args if isinstance(node, ast.Call) else []
    return {"hasattr": arguments[1:2], "find_spec": arguments[:1]}.get(called_name(node), ())


def _causes(errors: Iterable[ast.AST], body: list[ast.stmt]) -> list[ast.AST]:
    """The parts of a block that could bring about one of some errors."""
    names = [last_name(part) for error in errors for part in ast.walk(error)]
    caught = [ends for ends in _CAUSES if any(name.endswith(ends) for name in names)]
    kinds = tuple(kind for ends in caught for kind in _CAUSES[ends])
    parts = (part for statement in body for part in ast.walk(statement)) if kinds else ()
    return [part for part in parts if isinstance(part, kinds)]


def _flags(code: PythonFragment, probe: ast.AST) -> Iterator[_Flag]:
    """What is given the answer itself, or a constant that depends on it."""
    statement = probe if isinstance(probe, ast.stmt) else enclosing(code, probe, ast.stmt)
    function = enclosing(code, statement, FUNCTIONS)
    for node in ast.walk(statement) if isinstance(statement, ast.If | ast.Try) else [statement]:
        is_given = isinstance(node, ast.Assign | ast.AnnAssign | ast.Return)
        if not (is_given and _is_answer(vars(node)["value"], node is statement)):
            continue
        if isinstance(node, ast.Return) and function:
            yield from (_Flag(function.name), _Flag(function.name, function))
        for target in targets_of(node):
            if name := last_name(target):
                yield _Flag(name, function if isinstance(target, ast.Name) else None)


def _is_answer(value: ast.AST | None, holds_probe: bool) -> bool:
    """`x.old if hasattr(x, "old") else 0` is a use of the name, and no answer."""
    if isinstance(value, ast.IfExp):
        return _is_answer(value.body, False) and _is_answer(value.orelse, False)
    if isinstance(value, ast.Constant):
        return isinstance(value.value, bool | str) and value.value != ""
    return holds_probe and isinstance(value, ast.Call | ast.Compare | ast.UnaryOp | ast.BoolOp)


def _scope(code: PythonFragment, node: ast.AST) -> ast.AST:
    """The function around a node, or else its top-level statement."""
    return enclosing(code, node, FUNCTIONS) or [node, *ancestors(code, node)][-2]


def _name_span(code: PythonFragment, node: ast.AST) -> Span:
    start, end = code.span(node)
    if isinstance(node, ast.keyword):
        return start, start + len(node.arg or "")
    return (end - len(node.attr), end) if isinstance(node, ast.Attribute) else (start, end)
