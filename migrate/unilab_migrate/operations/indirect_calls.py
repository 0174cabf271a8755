"""Where a library's function gets keywords that no call of it spells."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property, reduce
from typing import TYPE_CHECKING, NamedTuple, cast

from unilab_migrate.analysis.python.accesses import GETTERS, access_named_by, as_access
from unilab_migrate.analysis.python.backward_flow import sources
from unilab_migrate.analysis.python.importers import words_of
from unilab_migrate.analysis.python.structure import collects, function_of, user_of
from unilab_migrate.dotted import TARGET_KEYS, is_class_name, leaf, parent
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.receivers import Receivers
from unilab_migrate.syntax.nodes import called_name, is_stored, last_name, text_of, through_partial
from unilab_migrate.syntax.python import PythonFragment, python_in

if TYPE_CHECKING:
    from yaml import Node

    from unilab_migrate.syntax.fragment import Fragment
    from unilab_migrate.syntax.yaml import YamlFragment

_DO_NOT_CALL = ("isinstance", "issubclass", "cast", "TypeVar", "super")


class Uses(NamedTuple):
    """What one file does with the function, other than call it with keywords."""

    #: The sources of each mapping after `**` in its calls, but for a wrapper's own `**kwargs`.
    unpacked: set[ast.AST]
    #: The project's functions that are put in its place.
    patches: set[ast.AST]
    #: Whether it is patched or looked up by a string, so that its calls cannot be traced.
    is_hidden: bool
    #: Whether it is that, an argument, or a dict's value. A variable that holds it is traced.
    is_handed_on: bool


class IndirectCalls:
    """`owner` is the path of a function, a class or a method."""

    def __init__(self, migration: Migration, receivers: Receivers) -> None:
        self._migration, self._receivers = migration, receivers
        self.uses, self.sections = cache(self._uses), cache(self._sections)

    def _uses(self, code: PythonFragment, owner: str) -> Uses:
        tracer = self._migration.tracer
        unpacked: list[ast.AST] = []
        patches: list[ast.AST] = []
        is_hidden = is_handed_on = False
        names = self._migration.names.spellings(owner) & words_of(code.text)
        for node in code.near_any(*sorted(names)):
            if not (isinstance(node, ast.expr) and self._is_owner(code, node, owner, names)):
                continue
            user = user_of(code, node)
            if isinstance(user, ast.Call) and through_partial(user) is node:
                rest = getattr(getattr(function_of(code, node), "args", None), "kwarg", None)
                given = (each.value for each in user.keywords if not each.arg)
                given = (each for each in given if not rest or last_name(each) != rest.arg)
                unpacked += (found for each in given for _, found in sources(tracer, (code, each)))
            elif isinstance(user, ast.Call | ast.Dict) or is_stored(node):
                is_handed_on |= called_name(user) not in _DO_NOT_CALL
                if is_stored(node) or (text_of(node) and isinstance(user, ast.Call)):
                    is_hidden = True
                    parts = (e for e in ast.walk(user or node) if isinstance(e, ast.expr))
                    found = (tracer.functions(code, each) for each in parts)
                    patches += (each.node for functions in found for each in functions)
        return Uses(set(unpacked), set(patches), is_hidden, is_handed_on)

    def _is_owner(self, code: PythonFragment, node: ast.expr, owner: str, names: set[str]) -> bool:
        if text := text_of(node):
            return leaf(text) in names and self._is_named(code, node, text, owner)
        if last_name(node) not in names:
            return False
        if isinstance(node, ast.Attribute) and is_class_name(parent(owner)):
            return parent(owner) in self._receivers.of_receiver(code, node.value).origins
        return owner in self._receivers.of_callee(code, node).origins

    def _is_named(self, code: PythonFragment, node: ast.expr, text: str, owner: str) -> bool:
        """Whether a string leads to it: as a path, or as an attribute of the object beside it."""
        tracer = self._migration.tracer
        if called_name(code.parent_of(node)) in GETTERS:
            return not words_of(code.text).isdisjoint(self._migration.outside)
        first, *steps = text.split(".")
        if (access := access_named_by(code, node)) and not (access.is_item or steps):
            holder = tracer.value(code, access.owner)
        elif steps:
            holder = reduce(tracer.attribute, steps[:-1], tracer.imported(first, code))
        else:
            return False
        if is_class_name(parent(owner)):
            return parent(owner) in self._receivers.of_value(code, holder).origins
        return owner in self._receivers.of_callees(tracer.attribute(holder, leaf(text))).origins

    def _sections(self, owner: str) -> set[str]:
        """The names of the config sections that it is `_target_` of, or gets through `**`."""
        found, project, names = set[str](), self._migration.project, self._migration.names
        files = project.containing(*names.spellings(owner))
        for code in python_in(*(file for file in files if b"**" in file.data)):
            nodes = self.uses(code, owner).unpacked
            copied = (node.args[0] for node in nodes if isinstance(node, ast.Call) and node.args)
            found.update(a.name or "" for a in map(as_access, (*nodes, *copied)) if a)
        return found.union(self._targeting.get(owner, ())) - {""}

    @cached_property
    def _targeting(self) -> dict[str, set[str]]:
        """The sections with a `_target_`, by what of the library's gets their keys."""
        found = defaultdict(set)
        files = self._migration.project.containing(*TARGET_KEYS)
        for config in (each for file in files if file.kind == "yaml" for each in file.fragments()):
            for section, key, value in entries_of(config):
                if str(key.value) in TARGET_KEYS:
                    for owner in self._owners_at(config, str(value.value)):
                        found[owner].add(section)
        return found

    def _owners_at(self, config: Fragment, target: str) -> list[str]:
        names, tracer = self._migration.names, self._migration.tracer
        lineage = self._receivers.of_callees(tracer.imported(target.replace(":", "."), config))
        if lineage.own:
            init = lineage.definition("__init__")
            return lineage.origins if init is None or collects(init, "") else []
        return lineage.origins or [names.resolve(target) or ""]


def entries_of(config: Fragment) -> Iterator[tuple[str, Node, Node]]:
    """The section, key and value of each YAML entry. At the top, the folder names the section."""
    entries = cast("YamlFragment", config).walk() if config.language == "yaml" else ()
    for path, key, value in entries:
        section = (config.file.path.parent.name, *path)[-2] if key else None
        if key and isinstance(section, str):  # An item of a list has no name.
            yield section, key, value
