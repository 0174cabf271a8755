"""What the old releases held, read from their unpacked wheels without running them."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.version import Version

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
#: Under this key, the signatures list the optional hooks: names asked of any object by `getattr`.
PROBED = "getattr"
Facts = dict[str, Any]
#: The positional names, and the keyword-only ones.
Parameters = tuple[list[str], list[str]]


def read_releases(folder: Path) -> tuple[Facts, Facts]:
    """The contents of every old module, and the signatures of every old callable."""
    modules: Facts = {}
    signatures: Facts = {}
    releases = sorted(folder.glob("unilab-rl-*"), key=lambda p: Version(p.name.split("-")[-1]))
    for root, package in [
        *((r, "uni_rl") for r in releases),
        (folder / "unilab-1.3.5", "unilab/rl"),
    ]:
        definitions: dict[str, ast.stmt] = {}
        imports: dict[str, str] = {}
        for path in sorted((root / package).rglob("*.py")):
            module = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(
                ".__init__"
            )
            facts = modules.setdefault(module, {"imports": {}, "private": []})
            tree = ast.parse(path.read_bytes())
            signatures[PROBED] = sorted({*signatures.get(PROBED, ()), *_probed(tree)})
            for name, value in _bindings(tree, module, path):
                if isinstance(value, str):
                    facts["imports"][name] = imports[f"{module}.{name}"] = value
                    continue
                definitions[f"{module}.{name}"] = value
                if name.startswith("_") and not name.endswith("__"):
                    facts["private"] = sorted({*facts["private"], name})
        for name in definitions:
            for callable_name, parameters in _callables(name, definitions, imports):
                _record(signatures, callable_name, parameters)
    return modules, signatures


def _probed(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Call(
                func=ast.Name("getattr" | "hasattr"), args=[_, ast.Constant(str(name)), *_]
            ):
                yield name


def _bindings(tree: ast.Module, module: str, path: Path) -> Iterator[tuple[str, str | ast.stmt]]:
    """Each module-level name, with the path it was imported from or its definition."""
    pending = tree.body[::-1]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.If | ast.Try):
            pending += node.body[::-1]
        elif isinstance(node, ast.Import):
            for alias in node.names:
                imported = alias.name if alias.asname else alias.name.partition(".")[0]
                yield alias.asname or imported, imported
        elif isinstance(node, ast.ImportFrom) and node.module != "__future__":
            package = f"{module}.{path.stem}" if path.stem == "__init__" else module
            base = package.split(".")[: -node.level] if node.level else []
            for alias in node.names:
                yield (
                    alias.asname or alias.name,
                    ".".join(filter(None, [*base, node.module, alias.name])),
                )
        elif isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            yield node.name, node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield from ((target.id, node) for target in targets if isinstance(target, ast.Name))


def _callables(
    name: str, definitions: dict[str, ast.stmt], imports: dict[str, str]
) -> Iterator[tuple[str, Parameters | None]]:
    """A function's parameters, or those of each member of a class: None for an attribute."""
    node = definitions[name]
    if isinstance(node, FUNCTIONS):
        yield name, _parameters(node, bound=False)
    if not isinstance(node, ast.ClassDef):
        return
    members: dict[str, Parameters | None] = {}
    for base in node.bases[::-1]:
        parent = f"{name.rpartition('.')[0]}.{ast.unparse(base)}"
        while parent in imports:
            parent = imports[parent]
        if parent in definitions:
            inherited = _callables(parent, definitions, imports)
            members |= {path.rpartition(".")[2]: value for path, value in inherited}
    if any("dataclass" in ast.unparse(decorator) for decorator in node.decorator_list):
        fields = [ast.unparse(item.target) for item in node.body if isinstance(item, ast.AnnAssign)]
        members["__init__"] = (fields, [])
    inner = (n for n in ast.walk(node) if isinstance(n, ast.ClassDef) and n is not node)
    foreign = {item for nested in inner for item in ast.walk(nested)}
    for item in (item for item in ast.walk(node) if item not in foreign):
        match item:
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                members.setdefault(item.attr, None)
            case ast.Call(
                func=ast.Attribute(attr="register_buffer"), args=[ast.Constant(str(key)), *_]
            ):
                members.setdefault(key, None)
    for item in node.body:
        if isinstance(item, ast.Assign | ast.AnnAssign):
            for target in getattr(item, "targets", None) or [vars(item)["target"]]:
                members.setdefault(ast.unparse(target), None)
        if isinstance(item, FUNCTIONS):
            static = any(
                ast.unparse(decorator) == "staticmethod" for decorator in item.decorator_list
            )
            members[item.name] = _parameters(item, bound=not static)
    yield from ((f"{name}.{member}", value) for member, value in members.items())


def _parameters(node: ast.FunctionDef | ast.AsyncFunctionDef, *, bound: bool) -> Parameters:
    positional = [argument.arg for argument in node.args.posonlyargs + node.args.args]
    return positional[bound:], [argument.arg for argument in node.args.kwonlyargs]


def _record(signatures: Facts, name: str, parameters: Parameters | None) -> None:
    """Keep each distinct signature as `positional names|keyword-only names`, the latest last."""
    latest = ["|".join(map(" ".join, parameters))] if parameters else []
    signatures[name] = [old for old in signatures.get(name, []) if old not in latest] + latest
