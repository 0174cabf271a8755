"""Where code spells the key of a dict, and what stands around it."""

import ast

from unilab_migrate.analysis.python.accesses import as_access
from unilab_migrate.analysis.python.structure import statement_of
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.syntax.nodes import called_name, last_name, text_of
from unilab_migrate.syntax.python import PythonFragment

_NOT_KEYS = ("getattr", "setattr", "hasattr", "delattr", "attrgetter", "print", "add_argument")
_TAKE_KEYS = ("dict", "update", "OrderedDict")
_NAME_LISTS = ("__slots__", "__all__", "__match_args__")


def is_key(tracer: Tracer, code: PythonFragment, node: ast.AST, name: str) -> bool:
    """Whether a node spells the name where it may be a dict's key, or one of a list of keys."""
    parent = code.parent_of(node)
    if isinstance(node, ast.keyword):
        if node.arg != name or called_name(parent) in _TAKE_KEYS:
            return node.arg == name
        made = tracer.definitions(code, parent.func) if isinstance(parent, ast.Call) else []
        return any(is_typed_dict(each.node) for each in made)
    if isinstance(node, ast.Name) and node.id == name and isinstance(parent, ast.AnnAssign):
        return is_typed_dict(code.parent_of(parent))
    if text_of(node) != name or isinstance(parent, (ast.Expr, ast.JoinedStr)):
        return False
    if isinstance(parent, ast.keyword):
        parent = code.parent_of(parent)
    if isinstance(parent, ast.Call):
        return called_name(parent) not in _NOT_KEYS
    targets = getattr(statement_of(code, node), "targets", ())
    return not any(last_name(target) in _NAME_LISTS for target in targets)


def is_typed_dict(cls: ast.AST | None) -> bool:
    return any(last_name(base) == "TypedDict" for base in getattr(cls, "bases", ()))


def keys_beside(code: PythonFragment, parent: ast.AST | None) -> set[str]:
    """The keys that a literal, a call or a `TypedDict` spells, given the parent of one."""
    if isinstance(parent, ast.Call):
        names = {each.arg for each in parent.keywords}
    elif isinstance(parent, ast.AnnAssign):
        body = getattr(code.parent_of(parent), "body", ())
        names = {last_name(each.target) for each in body if isinstance(each, ast.AnnAssign)}
    else:
        names = set(map(text_of, getattr(parent, "keys", None) or getattr(parent, "elts", ())))
    return set(filter(None, names))


def key_taken(node: ast.AST | None) -> str | None:
    """The `"key"` of `x["key"]`, `x.get("key")` and their like."""
    access = as_access(node)
    return access.name if access and access.is_item else None


def key_taken_from(code: PythonFragment, holder: ast.AST) -> str | None:
    """The same, given the `x`."""
    user = code.parent_of(holder)
    return key_taken(code.parent_of(user) if type(user) is ast.Attribute else user)


def keys_used_with(tracer: Tracer, code: PythonFragment, holder: ast.expr) -> set[str]:
    """The keys that are taken from a variable, or put into it."""
    uses = tracer.flow(code).uses(holder) if isinstance(holder, ast.Name) else []
    return {key for use in uses if (key := key_taken_from(code, use))}


def given_to(code: PythonFragment, key: ast.AST) -> ast.AST | None:
    """What is put under the key or, if that is a list made on the spot, into the list."""
    parent = code.parent_of(key)
    user = code.parent_of(parent) if parent else None
    given: ast.AST | None = None
    if isinstance(key, ast.keyword):
        given = key.value
    elif isinstance(parent, ast.Dict):
        given = next(item for at, item in zip(parent.keys, parent.values, strict=True) if at is key)
    elif isinstance(user, ast.Assign) and parent is not user.value:
        given = user.value
    elif user and last_name(user) in ("append", "extend"):
        given = next(iter(getattr(code.parent_of(user), "args", ())), None)
    while True:
        match given:
            case (
                ast.ListComp(elt=inner)
                | ast.GeneratorExp(elt=inner)
                | ast.List(elts=[inner, *_])
                | ast.Call(func=ast.Name(id="list" | "sorted" | "range" | "int"), args=[inner, *_])
            ):
                given = inner
            case _:
                return given
