"""Follows a value back to the expressions that it, or a container of it, comes from."""

import ast
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.annotations import words
from unilab_migrate.analysis.python.flow import MAX_SOURCES
from unilab_migrate.analysis.python.forward_flow import COPIERS
from unilab_migrate.analysis.python.structure import own_nodes
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.syntax.nodes import assigned_value, called_name, enclosing
from unilab_migrate.syntax.python import PythonFragment

_PASSES_ON = COPIERS | words("get pop values items enumerate iter next tqdm islice choice")
_DRAWS_FROM_ALL = words("zip zip_longest filter chain from_iterable")
_EXITS = (ast.Return, ast.Yield, ast.YieldFrom)
Source = tuple[PythonFragment, ast.AST]


def sources(
    tracer: Tracer,
    start: Source,
    stops_at: Callable[[ast.AST], object] = lambda node: False,
    with_owners: bool = False,
) -> Iterator[Source]:
    """The expression itself, then its sources, nearest first.

    `with_owners` goes on where those end, from a member or a method's result to its object.
    """
    trail = [start]
    for code, node in trail:
        yield code, node
        if not stops_at(node):
            room, member = MAX_SOURCES - len(trail), getattr(node, "func", node)
            found = list(islice(_steps_back(tracer, code, node), room))
            if with_owners and room and not found and isinstance(member, ast.Attribute):
                found.append((code, member.value))
            trail += [each for each in found if each not in trail]


def _steps_back(tracer: Tracer, code: PythonFragment, node: ast.AST) -> Iterable[Source]:
    found: Iterable[ast.AST | None] = ()
    match node:
        case ast.Name(ctx=ast.Load()):
            found = tracer.flow(code).reaching(node)
        case ast.Attribute(ctx=ast.Load(), value=ast.Name(id="self")):
            cls = enclosing(code, node, ast.ClassDef)
            owner = v.Definition(code, cls)
            found = tracer.classes.declarations(owner, node.attr) if cls else ()
        case ast.Name() | ast.Attribute() | ast.Tuple() if isinstance(node.ctx, ast.Store):
            parent = code.parent_of(node)
            whole = parent if isinstance(parent, ast.Tuple) else getattr(parent, "iter", None)
            found = [assigned_value(code, node) or whole]
        case ast.arg():
            return tracer.parameters.arguments_for(code, node)
        case ast.Subscript() | ast.Await() | ast.Return() | ast.Yield() | ast.YieldFrom():
            found = [node.value]
        case ast.ListComp() | ast.GeneratorExp():
            found = [node.elt]
        case ast.BoolOp():
            found = node.values
        case ast.IfExp():
            found = [node.body, node.orelse]
        case ast.Call() if functions := tracer.functions(code, node.func):
            exits = ((each.code, e) for each in functions for e in own_nodes(each.node))
            return (each for each in exits if isinstance(each[1], _EXITS))
        case ast.Call() if called_name(node) in _PASSES_ON:
            found = [getattr(node.func, "value", None), *node.args[:1]]
        case ast.Call() if called_name(node) in _DRAWS_FROM_ALL:
            found = node.args
    return ((code, each) for each in found if each)
