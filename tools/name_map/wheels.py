"""What the old releases held, read from their unpacked wheels without running them."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.version import Version

from unilab_migrate.analysis.python.declarations import Parameters, bindings, callables

#: Under this key, the signatures list the optional hooks: names asked of any object by `getattr`.
PROBED = "getattr"
Facts = dict[str, Any]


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
            for name, value in bindings(tree, module, path.stem == "__init__"):
                if isinstance(value, str):
                    facts["imports"][name] = imports[f"{module}.{name}"] = value
                    continue
                definitions[f"{module}.{name}"] = value
                if name.startswith("_") and not name.endswith("__"):
                    facts["private"] = sorted({*facts["private"], name})
        for name in definitions:
            for callable_name, parameters in callables(name, definitions, imports):
                _record(signatures, callable_name, parameters)
    return modules, signatures


def _probed(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Call(
                func=ast.Name("getattr" | "hasattr"), args=[_, ast.Constant(str(name)), *_]
            ):
                yield name


def _record(signatures: Facts, name: str, parameters: Parameters | None) -> None:
    """Keep each distinct signature as `positional names|keyword-only names`, the latest last."""
    latest = ["|".join(map(" ".join, parameters[:2]))] if parameters else []
    signatures[name] = [old for old in signatures.get(name, []) if old not in latest] + latest
