"""Tells a dict that is read from, or written to, a file or the network."""

import ast
import re

from unilab_migrate.analysis.python.annotations import words
from unilab_migrate.analysis.python.backward_flow import sources
from unilab_migrate.analysis.python.forward_flow import Place, is_cut_short
from unilab_migrate.analysis.python.structure import user_of
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.syntax.nodes import FUNCTIONS, called_name, enclosing, text_of
from unilab_migrate.syntax.python import PythonFragment

_FORMATS = "jsonl?|ya?ml|toml|csv|parquet|pickle"
_READS = re.compile(
    rf"(safe_|full_)?load(s|_all)?|json|DictReader|(read|load|get|recv|receive)_({_FORMATS})"
)
_WRITES = re.compile(
    rf"(safe_)?dumps?|savez?|post|writerows?|jsonify|JSONResponse|json_response"
    rf"|(write|save|dump|send)_({_FORMATS})"
)
_REQUEST_KEYWORDS = ("json", "params")
_ROUTES = words("get post put patch delete route api_route")


def is_external(tracer: Tracer, code: PythonFragment, holder: ast.expr) -> bool:
    if is_loaded(tracer, code, holder):
        return True
    places = tracer.forward.places(code, holder)
    return is_cut_short(places) or any(map(is_written, places))


def is_loaded(tracer: Tracer, code: PythonFragment, holder: ast.expr) -> bool:
    return any(
        _READS.fullmatch(called_name(node)) and not tracer.functions(there, vars(node)["func"])
        for there, node in sources(tracer, (code, holder))
    )


def is_written(place: Place) -> bool:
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
