"""What may answer a call in a class's place, though the class's body does not show it."""

import ast
import re
from functools import lru_cache

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.accesses import as_access
from unilab_migrate.analysis.python.structure import own_nodes, takes
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.syntax.nodes import called_name, is_stored, last_name
from unilab_migrate.syntax.python import nodes_near


def may_be_patched(tracer: Tracer, cls: v.Definition, method: str) -> bool:
    """Whether the project's code may replace the method or, for `__init__`, the class's call."""
    if not isinstance(cls.node, ast.ClassDef):
        return False
    classes, code = tracer.classes, cls.code
    wrappers = tracer.either(code, cls.node.decorator_list)
    metaclasses = tracer.either(code, [k.value for k in cls.node.keywords if k.arg == "metaclass"])
    owners = _assigned_on(tracer, method)
    if method == "__init__":
        callers = tracer.attribute(wrappers | metaclasses, "__call__")
        if classes.declarations(cls, "__new__") or not all(map(_hands_back, wrappers | callers)):
            return True
        owners |= _assigned_on(tracer, "__new__")
    hooks = wrappers | metaclasses | classes.member(cls, "__init_subclass__")
    is_handed_over = any(isinstance(each, (v.Definition, v.Instance)) for each in hooks)
    if is_handed_over:  # A hook's parameter is not traced to the classes that it is given.
        return not all(isinstance(each, (v.Imported, v.Other)) for each in owners)
    return cls in owners or v.Instance(cls) in owners


def _hands_back(function: object) -> bool:
    """Whether it only returns what it is given. Another library's is taken to do so."""
    if not isinstance(function, v.Definition):
        return True
    returns = [node for node in own_nodes(function.node) if isinstance(node, ast.Return)]
    return bool(returns) and all(takes(function.node, last_name(each.value)) for each in returns)


@lru_cache(maxsize=64)
def _assigned_on(tracer: Tracer, name: str) -> v.Value:
    """The `x` of each `x.name = ...`, `setattr(x, "name", ...)` and `x["name"] = ...`."""
    found, spelling = v.NOTHING, re.compile(rf"""\.{name} *=(?!=)|["']{name}["'][,\]]""".encode())
    files = (file for file in tracer.project.containing(name) if spelling.search(file.data))
    for code, node in nodes_near(files, name):
        is_set = is_stored(node) or called_name(node) == "setattr"
        if is_set and (access := as_access(node)) and access.name == name:
            found |= tracer.value(code, access.owner)
    return found
