"""What a library's source declares: its modules' names, and its classes' members."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from unilab_migrate.dotted import leaf, parent, prefixes_of
from unilab_migrate.syntax.nodes import FUNCTIONS, targets_of

_LONGEST_CHAIN = 20
#: Each of these gives a class an `__init__` that takes its fields, and those of all its bases.
_RECORD_DECORATOR = re.compile(r"dataclass|\battrs?\.|^(define|frozen)\b")
_RECORD_BASES = ("BaseModel", "BaseSettings", "NamedTuple", "TypedDict", "Struct")
#: Members that stand for a record's fields, and for making records of all subclasses.
_FIELDS, _MAKES_RECORDS = "__dataclass_fields__", "__dataclass_transform__"


class Parameters(NamedTuple):
    positional: list[str]
    keyword_only: list[str]
    takes_any_keyword: bool = False


def followed(path: str, imports: dict[str, str]) -> str:
    """Where a name is defined, after each import along its path."""
    for _ in range(_LONGEST_CHAIN):
        alias = next((prefix for prefix in prefixes_of(path) if prefix in imports), None)
        # A package's function may have the name of the module that it comes from.
        if alias is None or (alias != path and imports[alias].startswith(f"{alias}.")):
            break
        path = imports[alias] + path[len(alias) :]
    return path


def flattened(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements of a module or a class, with those in its branches."""
    pending = body[::-1]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.If | ast.Try | ast.With):
            handled = [inner for each in getattr(node, "handlers", ()) for inner in each.body]
            # The last binding counts, so the main branch comes after its fallbacks.
            pending += [*handled, *getattr(node, "orelse", ()), *node.body][::-1]
        else:
            yield node


def bindings(
    tree: ast.Module, module: str, is_package: bool
) -> Iterator[tuple[str, str | ast.stmt]]:
    """Each module-level name, with the path it was imported from or its definition."""
    for node in flattened(tree.body):
        if isinstance(node, ast.Import):
            for alias in node.names:
                imported = alias.name if alias.asname else alias.name.partition(".")[0]
                yield alias.asname or imported, imported
        elif isinstance(node, ast.ImportFrom) and node.module != "__future__":
            package = f"{module}.__init__" if is_package else module
            base = package.split(".")[: -node.level] if node.level else []
            for alias in node.names:
                path = ".".join(filter(None, [*base, node.module, alias.name]))
                yield alias.asname or alias.name, path
        elif isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            yield node.name, node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names = (name for each in targets_of(node) for name in getattr(each, "elts", [each]))
            yield from ((name.id, node) for name in names if isinstance(name, ast.Name))


def callables(
    name: str,
    definitions: dict[str, ast.stmt],
    imports: dict[str, str],
    below: tuple[str, ...] = (),
) -> Iterator[tuple[str, Parameters | None]]:
    """A function's parameters, or those of each member of a class: None for an attribute."""
    node = definitions[name]
    if isinstance(node, FUNCTIONS):
        yield name, _parameters(node, bound=False)
    if not isinstance(node, ast.ClassDef):
        return
    members: dict[str, Parameters | None] = {}
    fields: list[str] = []
    for base in node.bases[::-1]:
        plain = base.value if isinstance(base, ast.Subscript) else base
        path = followed(f"{parent(name)}.{ast.unparse(plain)}", imports)
        if path in definitions and path not in (name, *below):
            found = callables(path, definitions, imports, (name, *below))
            members |= (inherited := {leaf(member): value for member, value in found})
            fields += getattr(inherited.get(_FIELDS), "positional", ())
        elif leaf(path) in _RECORD_BASES:
            members[_MAKES_RECORDS] = None
    decorators = " ".join(map(ast.unparse, node.decorator_list))
    if "dataclass_transform" in decorators:  # PEP 681
        members[_MAKES_RECORDS] = None
    if _RECORD_DECORATOR.search(decorators) or _MAKES_RECORDS in members:
        fields += [
            ast.unparse(item.target) for item in node.body if isinstance(item, ast.AnnAssign)
        ]
        members["__init__"] = members[_FIELDS] = Parameters(list(dict.fromkeys(fields)), [])
    attributes, methods = _own_members(node)
    members = dict.fromkeys(attributes) | members | methods
    yield from ((f"{name}.{member}", value) for member, value in members.items())


@lru_cache(maxsize=256)  # One large base may have thousands of subclasses.
def _own_members(cls: ast.ClassDef) -> tuple[list[str], dict[str, Parameters]]:
    attributes, methods = _set_by_methods(cls), {}
    for item in flattened(cls.body):
        if isinstance(item, ast.Assign | ast.AnnAssign):
            attributes += map(ast.unparse, targets_of(item))
        if isinstance(item, FUNCTIONS):
            is_static = "staticmethod" in map(ast.unparse, item.decorator_list)
            methods[item.name] = _parameters(item, bound=not is_static)
    return attributes, methods


def _set_by_methods(cls: ast.ClassDef) -> list[str]:
    found, nodes = [], list(ast.iter_child_nodes(cls))
    for node in nodes:
        match node:
            case ast.ClassDef():
                continue
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                found.append(node.attr)
            case ast.Call(
                func=ast.Attribute(attr="register_buffer"), args=[ast.Constant(str(key)), *_]
            ):
                found.append(key)
        nodes += ast.iter_child_nodes(node)
    return found


def _parameters(node: ast.FunctionDef | ast.AsyncFunctionDef, *, bound: bool) -> Parameters:
    positional = [argument.arg for argument in node.args.posonlyargs + node.args.args]
    keyword_only = [argument.arg for argument in node.args.kwonlyargs]
    return Parameters(positional[bound:], keyword_only, node.args.kwarg is not None)
