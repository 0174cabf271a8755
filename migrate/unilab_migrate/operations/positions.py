"""Tells when a call's positional arguments no longer fit, or a new parameter is left out."""

import ast
from collections.abc import Iterator
from typing import Any

from unilab_migrate.syntax.nodes import last_name, through_partial
from unilab_migrate.syntax.python import PythonFragment


def misfits(
    code: PythonFragment, call: ast.Call, changes: dict[str, Any], is_old: bool
) -> Iterator[tuple[str, str]]:
    """What is wrong with a call's positions, with the parameter, and what it leaves out."""
    is_partial = through_partial(call) is not call.func
    first = getattr(call.args[0], "id", "") if call.args else ""
    passes_self = isinstance(call.func, ast.Attribute) and first == "self"
    arguments = call.args[is_partial or passes_self :]
    if any(isinstance(node, ast.Starred) for node in arguments):
        return
    if shifted := _shifted_argument(code, call, arguments, changes, is_old):
        yield f"no longer takes {shifted} here", shifted
    given = {*changes.get("positional", [])[: len(arguments)], *(k.arg for k in call.keywords)}
    missing = [name for name in changes.get("required", ()) if name not in given]
    if missing and (shifted or call.keywords) and None not in given and not is_partial:
        yield f"now needs {', '.join(missing)}", ""


def _shifted_argument(
    code: PythonFragment,
    call: ast.Call,
    arguments: list[ast.expr],
    changes: dict[str, Any],
    is_old: bool,
) -> str | None:
    """The old parameter that a positional argument was for, if its position means another now."""
    if is_old and (shift := changes.get("shifted")) and len(arguments) > shift[0]:
        return shift[1]
    # The call may have been written for a later release, so it must show that it was not.
    for index, name in changes.get("once_shifted", ()):
        room = len(changes["positional"])
        too_many = len(arguments) > room and bool(room or call.keywords)
        if len(arguments) > index and (
            too_many or ((is_old or index >= room) and name in code.source(arguments[index]))
        ):
            return name
    # A rule file gives no positions, so only an argument's own name tells what it is for.
    dropped = () if "positional" in changes else changes.get("dropped", ())
    return next((name for name in map(last_name, arguments) if name in dropped), None)
