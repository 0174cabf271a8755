"""The functions that a keyword may reach without being written in a call of theirs."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.accesses import dict_of, is_read
from unilab_migrate.analysis.python.backward_flow import sources
from unilab_migrate.analysis.python.records import dumped
from unilab_migrate.analysis.python.structure import (
    collects,
    function_of,
    parameter_named,
    spells,
    takes,
    user_of,
)
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.engine.project import Project
from unilab_migrate.syntax.nodes import attribute_chain, called_name, through_partial, values_of
from unilab_migrate.syntax.python import PythonFragment

Callee = tuple[PythonFragment, ast.expr]
_MAY_BE_CALLED = (ast.Name, ast.Attribute, ast.Subscript, ast.Call)


def passed_on_to(
    tracer: Tracer, code: PythonFragment, node: ast.AST, name: str
) -> Iterator[Callee]:
    """For a keyword or a dict's key: through `**`, wrappers, `submit(f, ...)` and their like."""
    if isinstance(node, ast.Attribute) or not spells(node, name) or is_read(code, node):
        return
    call = code.parent_of(node)
    if isinstance(node, ast.keyword) and isinstance(call, ast.Call) and not dict_of(code, node):
        yield from _handed_to(tracer, code, call, name)
    for home, holder in dicts_with(tracer, code, node, name):
        yield from unpacked_into(tracer, home, holder, name)


@lru_cache(maxsize=16)  # One dict may be given the key in thousands of places.
def unpacked_into(
    tracer: Tracer, home: PythonFragment, holder: ast.expr, name: str
) -> list[Callee]:
    found: list[Callee] = []
    for code, node in places_with_key(tracer, home, holder, name):
        keyword, call = code.parent_of(node), user_of(code, node)
        if not (isinstance(call, ast.Call) and isinstance(keyword, ast.keyword)):
            continue
        if keyword.arg is None:
            found.append((code, through_partial(call)))
        if keyword.arg is None or keyword.arg.endswith(("kwargs", "kwds")):
            found += _handed_to(tracer, code, call, name)
    distinct = {(function_of(code, f), code.source(f)): (code, f) for code, f in found}
    return list(distinct.values())


def dicts_with(
    tracer: Tracer, code: PythonFragment, node: ast.AST, name: str
) -> Iterator[tuple[PythonFragment, ast.expr]]:
    """The dict of a key, or each `**kwargs` that a keyword lands in, at its first use."""
    call = code.parent_of(node)
    if holder := dict_of(code, node):
        yield code, tracer.flow(code).first_use(holder)
    elif isinstance(node, ast.keyword) and isinstance(call, ast.Call):
        yield from collectors(tracer, tracer.value(code, through_partial(call)), name)


def collectors(
    tracer: Tracer, callees: v.Value, name: str
) -> Iterator[tuple[PythonFragment, ast.expr]]:
    """Each `**kwargs` of the project that a keyword lands in, at its first use."""
    own = (each for each in callees if isinstance(each, v.Definition))
    for function in (function for each in own for function in tracer.classes.run_by_call(each)):
        if rest := collects(function.node, name):
            scopes = function.code.scopes
            uses = scopes.uses(rest.arg, scopes.inside(function.node))
            yield from ((function.code, first) for first in uses[:1])


def places_with_key(
    tracer: Tracer, code: PythonFragment, holder: ast.expr, name: str
) -> Iterator[tuple[PythonFragment, ast.AST]]:
    """Where a dict goes, unless a parameter of that name catches the key on the way."""
    for there, node, keys, callers in tracer.forward.places(code, holder):
        unpacking = (pair for pair in callers if not all(each.arg for each in pair[1].keywords))
        if not (keys or any(_is_declared(tracer, *pair, name) for pair in unpacking)):
            yield there, node


def takers(tracer: Tracer, callees: v.Value, name: str) -> Iterator[tuple[PythonFragment, ast.AST]]:
    """What a keyword fills in the project: a parameter, or a dataclass's field."""
    classes = tracer.classes
    for callee in (each for each in callees if isinstance(each, v.Definition)):
        functions = classes.run_by_call(callee)
        for cls in () if functions else classes.lineage(callee):
            yield from ((cls.code, node) for node in classes.declarations(cls, name)[:1])
        for function in functions:
            if parameter := parameter_named(function.node, name):
                yield function.code, parameter


def unpacks_field(tracer: Tracer, code: PythonFragment, unpacked: ast.expr, name: str) -> bool:
    """Whether `**unpacked` passes an object's field of this name, as `**asdict(config)` may."""
    classes = tracer.classes
    for home, node in sources(tracer, (code, unpacked)):
        whole = tracer.value(home, node) if isinstance(node, ast.Call) else v.NOTHING
        for each in tracer.value(home, owner) if (owner := dumped(node)) else whole:
            lineage = classes.lineage(each.of) if isinstance(each, v.Instance) else []
            if any(classes.has_field(cls, name) for cls in lineage):
                return True
            is_parsed = owner and not lineage and called_name(node) in ("vars", "")
            if is_parsed and any(b"dest" not in e for e in flag_definitions(tracer.project, name)):
                return True
    return False


def flag_definitions(project: Project, name: str) -> list[bytes]:
    """The text of each call by which the project defines the flag `--name`."""
    flags = f"--{name}", f"--{name.replace('_', '-')}"
    call = rf"""(?:add_argument|option)\([^)]{{0,40}}["'](?:{"|".join(flags)})["'][^)]*"""
    return [e for file in project.containing(*flags) for e in re.findall(call.encode(), file.data)]


def _is_declared(tracer: Tracer, code: PythonFragment, call: ast.Call, name: str) -> bool:
    return any(takes(each.node, name) for each in tracer.callees(code, call))


def _handed_to(tracer: Tracer, code: PythonFragment, call: ast.Call, name: str) -> Iterator[Callee]:
    """What a call may run with its keywords: one of its arguments, or what its callee wraps."""
    if _is_declared(tracer, code, call, name):
        return
    wrappers = values_of(code, attribute_chain(call.func)[0])
    given = [*call.args, *(each.value for each in call.keywords if each.arg not in (name, None))]
    given += [first for each in wrappers if isinstance(each, ast.Call) for first in each.args[:1]]
    yield from ((code, each) for each in given if isinstance(each, _MAY_BE_CALLED))
