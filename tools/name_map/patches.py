"""The old names whose patch would miss the code that has moved."""

import ast
import inspect
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from unilab_migrate.dotted import leaf, parent
from unilab_migrate.names import NameMap


def bypassed_names(names: NameMap, load: Callable[[str], Any]) -> dict[str, list[str]]:
    """By old module. A patch there reached all of that module's code, which may now lie in several.

    It is missed if any of those but the patched one runs the name, or if none does and the old
    module had merely imported it.
    """
    result: dict[str, list[str]] = {}
    for module in names.modules.keys() - names.packages.keys():
        own = names.defined_in(module)
        successors = {m for new in own.values() if new for m in _modules_of(load(new))}
        for word in sorted({*own, *names.merely_imported(module)}):
            name = names.find(f"{module}.{word}")
            holder = name and names.find(name.origin) and names.holder(name)
            if not holder:
                continue
            users = {each for each in successors if leaf(holder) in _names_run_by(each)}
            if users - {parent(holder)} or not (users or word in own):
                result.setdefault(module, []).append(word)
    return result


def _modules_of(value: Any) -> set[str]:
    """Where the library defines a function, or a class and its bases."""
    parts = inspect.getmro(value) if inspect.isclass(value) else [value]
    modules = (getattr(part, "__module__", None) or "" for part in parts)
    return {module for module in modules if module.startswith("unilab.")}


@cache
def _names_run_by(module: str) -> set[str]:
    """The variables that a module reads, apart from those in annotations."""
    found, nodes = set(), list[ast.AST]([ast.parse(inspect.getsource(sys.modules[module]))])
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            found.add(node.id)
        hints = (getattr(node, "annotation", None), getattr(node, "returns", None))
        nodes += (child for child in ast.iter_child_nodes(node) if child not in hints)
    return found
