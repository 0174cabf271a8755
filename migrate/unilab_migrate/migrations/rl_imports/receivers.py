"""Which old class an object, or a class of the project, descends from."""

import ast
import builtins
import re
from collections.abc import Hashable
from functools import cached_property, lru_cache
from typing import NamedTuple

from unilab_migrate.migrations.rl_imports.migration import Migration
from unilab_migrate.migrations.rl_imports.symbols import (
    Defined,
    Meaning,
    Untouched,
    distinct,
    spelling,
    words_of,
)
from unilab_migrate.names import OLD_PACKAGE
from unilab_migrate.syntax.nodes import (
    assigned_value,
    bound_name,
    called_name,
    enclosing,
    last_name,
    text_of,
)
from unilab_migrate.syntax.python import PythonFragment

_NAME_AND_BASES = rb"\([^(),]*,\s*\(([^()]*)"


class Lineage(NamedTuple):
    #: The project's own classes or functions, nearest first.
    own: list[Defined]
    #: The old definitions behind them, whether reached by an old path or by a new one.
    old: list[str]
    new: list[str]
    #: Whether anything at all is known.
    is_known: bool

    @property
    def stays_old(self) -> bool:
        return any(isinstance(origin, Untouched) for origin in self.old)

    @property
    def origins(self) -> list[str]:
        return list(dict.fromkeys([*self.old, *self.new]))

    def keeps(self, attribute: str) -> bool:
        """Whether the project's classes both set and read an attribute, which so is their own."""
        contexts = {kind for own in self.own for kind in _contexts(own.node).get(attribute, ())}
        return {ast.Store, ast.Load} <= contexts

    def reads(self, member: str) -> bool:
        """Whether one of the project's classes takes `member` from itself."""
        uses = (use for own in self.own for use in _attributes(own.node).get(member, ()))
        return any(getattr(use.value, "id", "") in ("self", "cls") for use in uses)

    def definition(self, member: str) -> ast.AST | None:
        """The statement by which one of the project's classes defines `member`."""
        return next(filter(None, (_members(own.node).get(member) for own in self.own)), None)


@lru_cache(maxsize=1024)
def _members(holder: ast.AST) -> dict[str | None, ast.AST]:
    body = holder.body[::-1] if isinstance(holder, ast.ClassDef) else ()
    return {bound_name(name): node for node in body for name in getattr(node, "targets", [node])}


@lru_cache(maxsize=1024)
def _attributes(holder: ast.AST) -> dict[str, list[ast.Attribute]]:
    found: dict[str, list[ast.Attribute]] = {}
    for node in ast.walk(holder):
        if isinstance(node, ast.Attribute):
            found.setdefault(node.attr, []).append(node)
    return found


def own_binding(cls: Defined, name: str) -> ast.AST | None:
    """The first place where a class gives `name` a value, in its body or else on `self`."""
    code, scopes = cls.code, cls.code.scopes
    on_self = (
        node
        for node in _attributes(cls.node).get(name, ())
        if type(node.ctx) is ast.Store
        and getattr(node.value, "id", "") == "self"
        and enclosing(code, node, ast.ClassDef) is cls.node
    )
    in_body = scopes.bound_in(scopes.inside(cls.node), name)
    for node in (*in_body, *sorted(on_self, key=code.span)):
        if not isinstance(code.parent_of(node), ast.AnnAssign) or assigned_value(code, node):
            return node
    return None


@lru_cache(maxsize=1024)
def _contexts(holder: ast.AST) -> dict[str, set[type]]:
    return {name: {type(n.ctx) for n in nodes} for name, nodes in _attributes(holder).items()}


class Receivers:
    def __init__(self, migration: Migration) -> None:
        self._migration, self._symbols = migration, migration.symbols
        #: For a mixin, the classes that join it to an old class.
        self._joined: dict[ast.AST, list[Defined]] = {}
        #: The project's classes that descend from an old class, or are mixed into one that does.
        self.related: dict[ast.AST, Defined] = {}
        self._known: dict[Hashable, list[Meaning]] = {}

    def add_subclass(self, subclass: Defined) -> list[Defined]:
        """Returns the project's classes that it is made of, if it descends from an old class."""
        lineage = self._lineage([subclass])
        for own in lineage.own[1:] if lineage.origins else ():
            self._joined.setdefault(own.node, []).append(subclass)
        parts = lineage.own if lineage.origins else []
        self.related |= {part.node: part for part in parts}
        return parts

    def is_open(self, lineage: Lineage) -> bool:
        """Whether a base is chosen at run time: by a factory, or in a call of `type`."""
        for code, node in lineage.own:
            bases = (b for b in getattr(node, "bases", ()) if last_name(b) not in vars(builtins))
            if not all(self._symbols.meanings(code, base) for base in bases):
                return True
        return any(own.node.name in self._bases_in_calls for own in lineage.own)

    @cached_property
    def _bases_in_calls(self) -> set[str]:
        """The words among the bases that any file hands to `type` or `new_class`."""
        return {
            word
            for maker in ("type", "new_class")
            for file in self._migration.project.containing(f"{maker}(")
            for bases in re.findall(maker.encode() + _NAME_AND_BASES, file.data)
            for word in words_of(bases)
        }

    def of_class(self, code: PythonFragment, node: ast.ClassDef) -> Lineage:
        return self._with_mixins([Defined(code, node)])

    def of_callee(self, code: PythonFragment, function: ast.expr) -> Lineage:
        return self._lineage(self._symbols.meanings(code, function))

    def of_object(self, code: PythonFragment, value: ast.expr) -> Lineage:
        """For a class or any of its instances."""
        return self._with_mixins(self._classes(code, value, depth=6))

    def _with_mixins(self, classes: list[Meaning]) -> Lineage:
        lineage = self._lineage(classes)
        joined = [user for own in lineage.own[:1] for user in self._joined.get(own.node, ())]
        return self._lineage([*classes, *joined]) if joined else lineage

    def _lineage(self, meanings: list[Meaning]) -> Lineage:
        lineage = Lineage([], [], [], is_known=bool(meanings))
        pending, seen = meanings[::-1], set()
        while pending:
            meaning = pending.pop()
            if isinstance(meaning, str):
                name = self._migration.find(meaning)
                new = name.new if name and name.old == meaning else meaning
                if name and new != meaning and meaning.startswith(OLD_PACKAGE):
                    lineage.old.extend([type(meaning)(name.origin)] if new else [])
                elif new:
                    lineage.new.extend(self._migration.names.origins.get(new, ()))
            elif meaning not in seen:
                seen.add(meaning)
                lineage.own.append(meaning)
                for base in reversed(getattr(meaning.node, "bases", [])):
                    pending += self._symbols.meanings(meaning.code, base)
        return lineage

    def _classes(self, code: PythonFragment, value: ast.AST | None, depth: int) -> list[Meaning]:
        if value is None or depth == 0:
            return []
        key = spelling(code, value), enclosing(code, value, ast.ClassDef), depth
        if key not in self._known:
            self._known[key] = distinct(self._find_classes(code, value, depth))
        return self._known[key]

    def _find_classes(self, code: PythonFragment, value: ast.AST, depth: int) -> list[Meaning]:
        if isinstance(value, ast.Call):
            if called_name(value) == "super":
                owner = enclosing(code, value, ast.ClassDef)
                return [Defined(code, owner)] if owner else []
            if called_name(value) in ("__new__", "cast", "type", "deepcopy") and value.args:
                return self._classes(code, value.args[0], depth - 1)
            return self._named_classes(code, value.func)
        if not isinstance(value, ast.Name | ast.Attribute):
            return []
        if named := self._named_classes(code, value):
            return named
        if isinstance(value, ast.Name):
            sources = code.scopes.bindings(value)
        else:
            owner = enclosing(code, value, ast.ClassDef)
            same = (
                _attributes(owner).get(value.attr, []) if owner else code.scopes.spelled(value.attr)
            )
            sources = [
                node
                for node in same
                if type(node.ctx) is ast.Store and code.source(node) == code.source(value)
            ]
        return [found for node in sources for found in self._given(code, node, depth - 1)]

    def _given(self, code: PythonFragment, target: ast.AST, depth: int) -> list[Meaning]:
        """The classes of what a parameter or an assignment gives to a variable."""
        holder = code.parent_of(target)
        if isinstance(target, ast.arg) and isinstance(holder, ast.arguments):
            method = code.parent_of(holder)
            owner = code.parent_of(method) if method else None
            if isinstance(owner, ast.ClassDef) and target.arg in ("self", "cls"):
                return [Defined(code, owner)]
        elif not isinstance(getattr(target, "ctx", None), ast.Store):
            return []
        annotation = getattr(target, "annotation", None) or getattr(holder, "annotation", None)
        parts = ast.walk(annotation) if annotation and not text_of(annotation) else ()
        declared = [
            m for p in parts if isinstance(p, ast.expr) for m in self._named_classes(code, p)
        ]
        return declared or self._classes(code, assigned_value(code, target), depth)

    def _named_classes(self, code: PythonFragment, value: ast.expr) -> list[Meaning]:
        """What a function or `Any` stands for says nothing of an object's class."""
        return [
            meaning
            for meaning in self._symbols.meanings(code, value)
            if (
                meaning.rpartition(".")[2][:1].isupper() and not meaning.startswith("typing.")
                if isinstance(meaning, str)
                else isinstance(meaning.node, ast.ClassDef)
            )
        ]
