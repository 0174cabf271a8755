"""Tells a dict that is read from, or written to, a file or the network."""

import ast
import re
from collections.abc import Iterable
from functools import cache
from itertools import islice

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.annotations import words
from unilab_migrate.analysis.python.flow import MAX_SOURCES
from unilab_migrate.analysis.python.forward_flow import Place
from unilab_migrate.analysis.python.structure import own_nodes, user_of
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.syntax.nodes import FUNCTIONS, assigned_value, called_name, enclosing, text_of
from unilab_migrate.syntax.python import PythonFragment

_FORMATS = "jsonl?|ya?ml|toml|csv|parquet|pickle"
_READS = re.compile(rf"(safe_|full_)?load(s|_all)?|json|(read|load|get|recv|receive)_({_FORMATS})")
_WRITES = re.compile(
    rf"(safe_)?dumps?|savez?|post|writerows?|jsonify|JSONResponse|json_response"
    rf"|(write|save|dump|send)_({_FORMATS})"
)
_REQUEST_KEYWORDS = ("json", "params")
_ROUTES = words("get post put patch delete route api_route")
_PASSES_ON = words("get pop copy deepcopy values items dict list sorted enumerate")

Source = tuple[PythonFragment, ast.AST]


class ExternalData:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.crosses = cache(self._crosses)

    def _crosses(self, code: PythonFragment, holder: ast.expr) -> bool:
        places = self.tracer.forward.places(code, holder)
        return self._is_read(code, holder) or any(map(_is_written, places))

    def _is_read(self, code: PythonFragment, holder: ast.expr) -> bool:
        trail: list[Source] = [(code, holder)]
        for code, node in trail:
            if _READS.fullmatch(called_name(node)) and not self._functions(code, node):
                return True
            sources = islice(self._sources(code, node), MAX_SOURCES - len(trail))
            trail += [each for each in sources if each not in trail]
        return False

    def _functions(self, code: PythonFragment, call: ast.AST) -> list[v.Definition]:
        callees = self.tracer.value(code, call.func) if isinstance(call, ast.Call) else ()
        return [e for e in callees if isinstance(e, v.Definition) and isinstance(e.node, FUNCTIONS)]

    def _sources(self, code: PythonFragment, node: ast.AST) -> Iterable[Source]:
        """What the value, or the container that it is taken from, comes from."""
        found: Iterable[ast.AST | None] = ()
        match node:
            case ast.Name(ctx=ast.Load()):
                found = self.tracer.flow(code).reaching(node)
            case ast.Attribute(ctx=ast.Load(), value=ast.Name(id="self")):
                cls = enclosing(code, node, ast.ClassDef)
                owner = v.Definition(code, cls)
                found = self.tracer.classes.declarations(owner, node.attr) if cls else ()
            case ast.Name() | ast.Attribute() | ast.Tuple() if isinstance(node.ctx, ast.Store):
                parent = code.parent_of(node)
                whole = parent if isinstance(parent, ast.Tuple) else getattr(parent, "iter", None)
                found = [assigned_value(code, node) or whole]
            case ast.arg():
                return self.tracer.parameters.arguments_for(code, node)
            case ast.Subscript() | ast.Await() | ast.Return():
                found = [node.value]
            case ast.ListComp() | ast.GeneratorExp():
                found = [node.elt]
            case ast.BoolOp():
                found = node.values
            case ast.IfExp():
                found = [node.body, node.orelse]
            case ast.Call() if functions := self._functions(code, node):
                exits = ((each.code, e) for each in functions for e in own_nodes(each.node))
                return (each for each in exits if isinstance(each[1], ast.Return))
            case ast.Call() if called_name(node) in _PASSES_ON:
                found = [getattr(node.func, "value", None), *node.args[:1]]
        return ((code, each) for each in found if each)


def _is_written(place: Place) -> bool:
    code, node = place.code, place.node
    parent, call = code.parent_of(node), user_of(code, node)
    if isinstance(parent, ast.Return):
        marks = getattr(enclosing(code, parent, FUNCTIONS), "decorator_list", ())
        return any(called_name(each) in _ROUTES and _is_path(each.args) for each in marks)
    is_sent = isinstance(parent, ast.keyword) and parent.arg in _REQUEST_KEYWORDS
    return is_sent or bool(_WRITES.fullmatch(called_name(call)))


def _is_path(arguments: list[ast.expr]) -> bool:
    """Tells `@app.patch("/runs")` from `@mock.patch("pkg.name")`."""
    return any((text_of(each) or "").startswith("/") for each in arguments[:1])
