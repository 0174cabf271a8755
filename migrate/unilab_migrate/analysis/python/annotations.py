"""From a class or an annotation to the values that it describes."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.contradictions import unmarked
from unilab_migrate.analysis.python.values import UNKNOWN, Value
from unilab_migrate.syntax.nodes import attribute_chain, last_name, text_of
from unilab_migrate.syntax.python import PythonFragment

if TYPE_CHECKING:
    from unilab_migrate.analysis.python.tracer import Tracer


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Lower case, so that `List` and `list` are one.
COLLECTIONS = words("""
    list set frozenset deque tuple sequence mutablesequence collection iterable iterator generator
    asynciterable asynciterator asyncgenerator abstractset mutableset queue simplequeue lifoqueue
""")
MAPPINGS = words("dict defaultdict ordereddict mapping mutablemapping")
WRAPPERS = words("optional annotated final classvar awaitable future task objectref initvar")
VAGUE = words("any object self callable type moduletype")
MOCKS = words("SimpleNamespace Mock MagicMock AsyncMock NonCallableMock")
MAX_ANNOTATION_CHARS = 1000


def is_informative(value: Value) -> bool:
    return bool(unmarked(v.leaves(value)) - UNKNOWN)


def instance_of(tracer: Tracer, classes: Value) -> Value:
    return v.union(_instance_of(tracer, each) for each in classes) or UNKNOWN


def _instance_of(tracer: Tracer, cls: object) -> Value:
    match cls:
        case v.Definition(node=ast.ClassDef()):
            return tracer.classes.instance(cls)
        case v.Imported():
            return tracer.model.outside_instance(cls.dotted) or _outside_instance(tracer, cls)
        case v.TypeAlias():
            return annotated(tracer, cls.code, cls.node)
        case v.Row():
            return instance_of(tracer, v.union(cls.places))
    return UNKNOWN


def _outside_instance(tracer: Tracer, cls: v.Imported) -> Value:
    module, _, name = cls.dotted.rpartition(".")
    if tracer.model.exports(module, name):  # The library may have a `Sequence` of its own.
        return v.one(v.Other(cls.dotted, cls.is_frozen))
    if name in MOCKS:
        return v.one(v.Lookalike(name))
    if name.lower() in COLLECTIONS:
        return v.many(UNKNOWN)
    if name.lower() in MAPPINGS:
        return v.one(v.Table(UNKNOWN, UNKNOWN))
    return UNKNOWN if name.lower() in VAGUE else v.one(v.Other(cls.dotted, cls.is_frozen))


def annotated(
    tracer: Tracer, code: PythonFragment, node: ast.expr, place: ast.AST | None = None
) -> Value:
    """What an annotation allows. `place` stands in the tree for the nodes of a quoted one."""
    return tracer.once(("type", node), lambda: _annotated(tracer, code, node, place or node))


def _annotated(tracer: Tracer, code: PythonFragment, node: ast.expr, place: ast.AST) -> Value:
    if (text := text_of(node)) is not None:
        quoted = _parsed(text)
        return annotated(tracer, code, quoted, place) if quoted else UNKNOWN
    if isinstance(node, ast.Constant):
        return v.NOTHING
    if isinstance(node, ast.BinOp):
        return v.union(annotated(tracer, code, side, place) for side in (node.left, node.right))
    if not isinstance(node, ast.Subscript):
        return instance_of(tracer, _meaning(tracer, code, node, place))
    arguments = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    inside = [annotated(tracer, code, each, place) for each in arguments] or [UNKNOWN]
    generic = last_name(node.value).lower()
    if generic == "tuple" and all(inside):
        return v.one(v.Row(tuple(inside)))
    if generic in COLLECTIONS:
        return v.many(inside[0])
    if generic in MAPPINGS:
        return v.one(v.Table(inside[0], inside[-1]))
    if generic in WRAPPERS:
        return inside[0]
    if generic in ("union", "coroutine"):
        return v.union(inside) if generic == "union" else inside[-1]
    if generic == "type":
        return _meaning(tracer, code, arguments[0], place) if arguments else UNKNOWN
    return annotated(tracer, code, node.value, place)


def _meaning(tracer: Tracer, code: PythonFragment, node: ast.expr, place: ast.AST) -> Value:
    root, attributes = attribute_chain(node)
    if not isinstance(root, ast.Name):
        return UNKNOWN
    value = tracer.variables.visible(code, root.id, place)
    for name in attributes:
        value = tracer.attribute(value, name)
    return value


def _parsed(text: str) -> ast.expr | None:
    try:
        return ast.parse(text.strip()[:MAX_ANNOTATION_CHARS], mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
