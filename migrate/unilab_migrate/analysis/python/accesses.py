"""The ways in which code takes an attribute or an item from an object."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from unilab_migrate.syntax.nodes import called_name, is_stored, text_of
from unilab_migrate.syntax.python import PythonFragment

IMPORTERS = ("import_module", "importorskip")
#: Given a name, they make a function that takes that attribute from its argument.
GETTERS = ("attrgetter", "methodcaller")
#: Their first two arguments are an object and an attribute's name. `object` is `patch.object`.
_BY_NAME = (
    *("getattr", "hasattr", "setattr", "delattr", "__setattr__", "__getattribute__"),
    *("object", "spy"),
)
#: OmegaConf's functions, which take a config and a dotted key.
BY_DOTTED_KEY = ("select", "update", "is_missing")
_ITEM_METHODS = ("get", "pop", "setdefault")


class Access(NamedTuple):
    """`node` reads, writes or tests for the part of `owner` that `key` names."""

    node: ast.expr
    owner: ast.expr
    #: None for a plain attribute.
    key: ast.expr | None = None
    is_item: bool = False

    @property
    def name(self) -> str | None:
        """None if it is computed."""
        return self.node.attr if isinstance(self.node, ast.Attribute) else text_of(self.key)


def as_access(node: ast.AST | None) -> Access | None:
    match node:
        case ast.Attribute():
            return Access(node, node.value)
        case ast.Subscript():
            return Access(node, node.value, node.slice, is_item=True)
        case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[owner]):
            return Access(node, owner, node.left, is_item=True)
        case ast.Call(args=[_, *_]):
            return _as_call(node)
    return None


def _as_call(call: ast.Call) -> Access | None:
    name, (first, *rest) = called_name(call), call.args
    if name in _BY_NAME and len(rest) > (name == "__setattr__"):
        return Access(call, first, rest[0])
    if name in BY_DOTTED_KEY and rest:
        return Access(call, first, rest[0], is_item=True)
    if isinstance(call.func, ast.Attribute) and name in (
        *_BY_NAME,
        *_ITEM_METHODS,
        "register_buffer",
    ):
        return Access(call, call.func.value, first, is_item=name in _ITEM_METHODS)
    return None


def access_named_by(code: PythonFragment, node: ast.AST) -> Access | None:
    """The access that takes its key from this expression."""
    access = as_access(code.parent_of(node))
    return access if access and access.key is node else None


def computed_attributes(code: PythonFragment) -> Iterator[tuple[ast.expr, ast.expr]]:
    """The object and the name in each `getattr(object, name)` and its like, unless that is text."""
    for access in filter(None, map(as_access, code.near("attr("))):
        if access.key and not (access.name or access.is_item):
            yield access.owner, access.key


def is_read(code: PythonFragment, key: ast.AST) -> bool:
    """Whether a key is only looked up, and so puts nothing into its dict."""
    access = access_named_by(code, key)
    return bool(access and not is_stored(access.node) and called_name(access.node) != "setdefault")


def holder_of(code: PythonFragment, key: ast.AST) -> ast.expr | None:
    """The dict that is read or written with this key."""
    if (access := access_named_by(code, key)) and access.is_item:
        return access.owner
    match code.parent_of(key):
        case ast.Call(func=ast.Attribute(attr="update", value=holder)):
            return holder
    return None


def dict_of(code: PythonFragment, key: ast.AST) -> ast.expr | None:
    """The same, or the `{...}` or `dict(...)` that spells the key."""
    parent = code.parent_of(key)
    if isinstance(parent, ast.Dict) and key in parent.keys:
        return parent
    if isinstance(parent, ast.DictComp) and key is parent.key:
        return parent
    if isinstance(parent, ast.Call) and called_name(parent) in ("dict", "OrderedDict"):
        return parent if isinstance(key, ast.keyword) else None
    return holder_of(code, key)


def reflected(call: ast.AST | None) -> tuple[ast.expr, ast.expr] | None:
    """The object and the attribute's name in `getattr(object, "name")` and its like."""
    access = as_access(call)
    if access and access.key and access.name and not access.is_item:
        return access.owner, access.key
    return None
