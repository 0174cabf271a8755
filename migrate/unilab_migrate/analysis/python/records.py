"""Follows what is keyed by an object's fields, such as `vars(x)` or a data frame of them."""

import ast
from dataclasses import dataclass

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.annotations import instance_of, words
from unilab_migrate.analysis.python.calls import FROM_DICT, constructed
from unilab_migrate.analysis.python.model import Model
from unilab_migrate.analysis.python.structure import SEQUENCES, user_of
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.analysis.python.values import UNKNOWN, Modelled, Value
from unilab_migrate.dotted import leaf
from unilab_migrate.syntax.nodes import called_name, text_of, through_partial
from unilab_migrate.syntax.python import PythonFragment

_ATTRIBUTES = words("__dict__ __dataclass_fields__ model_fields model_fields_set __fields__")
_METHODS = words("to_dict _asdict model_dump dict")
_FUNCTIONS = words("""
    vars asdict fields DataFrame json_normalize from_records from_dicts from_list from_pylist
""")


@dataclass(frozen=True)
class Fields(Modelled):
    """Something that is keyed by a record's fields: a dict, a data frame, or one of their names."""

    is_mapping = True

    def iterated(self, beside_container: bool) -> Value:
        return _FIELDS | UNKNOWN


_FIELDS = v.one(Fields())


class RecordModel(Model):
    """Traces the `Fields` of whatever `is_record`."""

    def attribute(self, owner: object, name: str) -> Value | None:
        objects = instance_of(self.tracer, v.one(owner)) | {owner} if name in _ATTRIBUTES else ()
        return _FIELDS if owner == Fields() or any(map(self.is_record, objects)) else None

    def subscript(self, whole: Value, index: ast.expr) -> Value | None:
        return _FIELDS | UNKNOWN if Fields() in whole and text_of(index) is None else None

    def function_result(self, code: PythonFragment, call: ast.Call, dotted: str) -> Value | None:
        if leaf(dotted) in ("SimpleNamespace", "Namespace", "concat"):
            unpacked = [*call.args[:1], *(each.value for each in call.keywords if not each.arg)]
            return _FIELDS if Fields() in v.leaves(self.tracer.either(code, unpacked)) else None
        if leaf(dotted) not in _FUNCTIONS:
            return None
        given = [*call.args[:1], *(each.value for each in call.keywords)]
        classes = v.union(constructed(self.tracer, code, each) for each in given)
        held = v.leaves(self.tracer.either(code, given) | classes)
        return _FIELDS if Fields() in held or any(map(self.is_record, held)) else None

    def method_result(self, owner: Value, name: str) -> Value | None:
        if Fields() in owner and name == "items":
            return _FIELDS | v.many(v.one(v.Row((_FIELDS | UNKNOWN, UNKNOWN))))
        if Fields() in owner and name not in ("get", "pop"):
            return _FIELDS
        return _FIELDS if name in _METHODS and any(map(self.is_record, owner)) else None


def dumped(node: ast.AST) -> ast.expr | None:
    """The `x` of `vars(x)`, `x.to_dict()` and their like."""
    match node:
        case ast.Attribute(value=owner, attr="__dict__"):
            return owner
        case ast.Call(args=[owner, *_]) if called_name(node) in ("vars", "asdict"):
            return owner
        case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in _METHODS:
            return owner
    return None


def filled_by(code: PythonFragment, fields: ast.AST) -> ast.expr | None:
    """The `C` of `C(**fields)` or `C.from_dict(fields)`."""
    parent, call = code.parent_of(fields), user_of(code, fields)
    if not isinstance(call, ast.Call):
        return None
    if isinstance(parent, ast.keyword) and parent.arg is None:
        return through_partial(call)
    return getattr(call.func, "value", None) if called_name(call) in FROM_DICT else None


def meets_fields(tracer: Tracer, code: PythonFragment, string: ast.AST) -> bool:
    """Whether a string, or the literal that holds it, is looked up in `Fields` or compared so."""
    parent = code.parent_of(string)
    whole = parent if parent and isinstance(parent, (*SEQUENCES, ast.Dict)) else string
    match user_of(code, whole):
        case ast.Subscript(value=other) | ast.Call(func=ast.Attribute(value=other)):
            return Fields() in tracer.value(code, other)
        case ast.Compare(left=left, comparators=others):
            return Fields() in v.leaves(tracer.either(code, [left, *others]))
    return False
