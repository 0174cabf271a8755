"""The other names under which code may put something into a container."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.forward_flow import COPIERS, MAX_PLACES, Place, is_cut_short
from unilab_migrate.analysis.python.variables import ADDS_MANY, ADDS_ONE
from unilab_migrate.syntax.nodes import called_name, enclosing, last_name
from unilab_migrate.syntax.python import PythonFragment, python_in

if TYPE_CHECKING:
    from unilab_migrate.analysis.python.tracer import Tracer

_FILLS = rf"(?:\.(?:{'|'.join(ADDS_ONE | ADDS_MANY)}|setdefault)\(|\[.*\] *=[^=])"


class Aliases:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self._outside_fills = cache(self._find_outside_fills)

    def of(self, code: PythonFragment, uses: Sequence[ast.AST]) -> Sequence[Place] | None:
        """What is the same object as a variable, or as `self.name`. None if there is too much."""
        tracer, first = self.tracer, Place(code, uses[0])
        starts = [first.at(use) for use in uses[:MAX_PLACES]]
        if isinstance(first.node, ast.Name):
            starts += tracer.forward.exported(first)
        elif isinstance(first.node, ast.Attribute):
            fills = self._outside_fills(code, first.node.attr)
            owners = tracer.value(code, first.node.value) - v.UNKNOWN
            starts += (place for place, owner in fills if owners & tracer.value(place.code, owner))
        places = tracer.forward.spread(starts, _is_same_object)
        return None if is_cut_short(places) else places

    def _find_outside_fills(self, home: PythonFragment, name: str) -> list[tuple[Place, ast.expr]]:
        """Each `x.name`, with its `x`, in the files that fill one from outside its class."""
        filled = re.compile(rf"(?<!\bself)\.{name}{_FILLS}".encode())
        return [
            (Place(code, node), node.value)
            for file in (home.file, *self.tracer.forward.importers(home))
            if filled.search(file.data)
            for code in python_in(file)
            for node in code.scopes.spelled(name)
            if isinstance(node, ast.Attribute) and last_name(node.value) != "self"
        ][:MAX_PLACES]


def _is_same_object(before: Place, after: Place) -> bool:
    """Whether a step makes no copy, and leads to no other class's attribute of the same name."""
    if isinstance(after.node, ast.Attribute):
        classes = (enclosing(place.code, place.node, ast.ClassDef) for place in (before, after))
        return not after.keys and len(set(classes)) == 1
    is_new = isinstance(after.node, (ast.BinOp, ast.Dict, ast.DictComp))
    return not (after.keys or is_new or called_name(after.node) in COPIERS)
