"""Which old class an object, or a class of the project, descends from."""

import ast
import re
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple, cast

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.calls import callee_value, is_class
from unilab_migrate.analysis.python.class_patches import may_be_patched
from unilab_migrate.analysis.python.classes import mentions
from unilab_migrate.analysis.python.importers import words_of
from unilab_migrate.analysis.python.member_uses import Use
from unilab_migrate.analysis.python.structure import object_behind, takes
from unilab_migrate.analysis.python.values import Definition, Value
from unilab_migrate.dotted import is_class_name, root
from unilab_migrate.operations.migration import Migration
from unilab_migrate.syntax.nodes import called_name, enclosing, is_stored, last_name
from unilab_migrate.syntax.python import PythonFragment

_NAME_AND_BASES = rb"\([^(),]*,\s*\(([^()]*)"


class Lineage(NamedTuple):
    #: The project's own classes or functions, nearest first.
    own: list[Definition]
    #: The table's definitions behind them, whether reached by an old path or by a new one.
    old: list[str]
    new: list[str]
    #: The origins of each thing that the expression may be. One that is not traced has none.
    alternatives: list[list[str]]
    #: The project's part of each alternative that has an origin.
    heirs: list[list[Definition]]
    #: Whether anything at all is known.
    is_known: bool = False
    #: Whether it may be something of the library's that the table does not name.
    may_be_library: bool = False
    #: Whether it may descend from a third library's class, which may in turn descend from any.
    has_unread_base: bool = False
    #: Whether an old path's import is skipped or excluded, and so stays.
    stays_old: bool = False
    #: Whether an annotation speaks for it, and what the annotated place is given was given up.
    is_unchecked: bool = False

    def agrees(self, holds: Callable[[str], bool]) -> bool:
        """Whether each alternative has an origin for which this holds."""
        return all(any(map(holds, origins)) for origins in self.alternatives)

    def of_each_heir(self) -> Iterator["Lineage"]:
        """One alternative's own definition of a member does not shield another from a change."""
        return (self._replace(own=own) for own in self.heirs)

    @property
    def origins(self) -> list[str]:
        return list(dict.fromkeys([*self.old, *self.new]))

    def keeps(self, attribute: str) -> bool:
        """Whether the project's classes define it, or set and read it, so that it is theirs."""
        uses = (node for node in self._mentions(attribute) if isinstance(node, ast.Attribute))
        contexts = {type(use.ctx) for use in uses}
        return bool(self.definition(attribute)) or {ast.Store, ast.Load} <= contexts

    def sets(self, attribute: str) -> bool:
        return any(map(is_stored, self._mentions(attribute)))

    def reads(self, member: str) -> bool:
        """Whether one of the project's classes takes `member` from itself."""
        return any(isinstance(node, ast.Attribute) for node in self._mentions(member))

    def definition(self, member: str) -> ast.AST | None:
        """The node by which the body of one of the project's classes defines `member`."""
        return next((n for n in self._mentions(member) if not isinstance(n, ast.Attribute)), None)

    def _mentions(self, name: str) -> Iterator[ast.AST]:
        return (node for own in self.own for node in reversed(mentions(own.node).get(name, ())))


class Receivers:
    def __init__(self, migration: Migration) -> None:
        self._migration = migration
        #: For a mixin, the classes that join it to an old class.
        self._joined: dict[ast.AST | None, list[Definition]] = {}
        #: The project's classes that descend from an old class, or are mixed into one that does.
        self.related: dict[ast.AST, Definition] = {}

    def add_subclass(self, subclass: Definition) -> list[Definition]:
        """Returns the project's classes that it is made of, if it descends from an old class."""
        lineage = self._lineage([subclass])
        for own in lineage.own[1:] if lineage.origins else ():
            self._joined.setdefault(own.node, []).append(subclass)
        parts = lineage.own if lineage.origins else []
        self.related |= {part.node: part for part in parts}
        return parts

    def is_mixed_into_others(self, lineage: Lineage) -> bool:
        """Whether it is a mixin that also serves a class with no old one among its bases."""
        classes = self._migration.tracer.classes
        mixins = (own for own in lineage.own[:1] if own.node in self._joined)
        users = (user for mixin in mixins for user in classes.subclasses(mixin))
        return any(not self.of_class(e.code, cast(ast.ClassDef, e.node)).origins for e in users)

    def is_open(self, lineage: Lineage) -> bool:
        """Whether a base is chosen at run time: by a factory, or in a call of `type`."""
        for own in lineage.own:
            is_made = any(isinstance(base, ast.Call) for base in getattr(own.node, "bases", ()))
            if is_made or v.UNTRACED in self._bases(own):
                return True
        return any(own.name in self._bases_in_calls for own in lineage.own)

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
        return self._lineage([Definition(code, node)], with_mixins=True)

    def of_callee(self, code: PythonFragment, function: ast.expr) -> Lineage:
        if instance := object_behind(function):
            return self.of_object(code, instance)
        callees = callee_value(self._migration.tracer, code, function) - v.CIRCULAR
        if callees and all(map(is_class, callees)):  # As `type[Box]` declares.
            callees |= self._rivals(code, function, self._lineage(_ordered(callees)))
        return self.of_callees(callees)

    def of_callees(self, callees: Value) -> Lineage:
        return self._lineage(_ordered(callees))

    def of_object(self, code: PythonFragment, value: ast.expr) -> Lineage:
        """For a class or any of its instances."""
        is_self = called_name(value) == "super" or getattr(value, "id", "") == "self"
        traced = self._migration.tracer.value(code, value) - v.CIRCULAR
        # A mixin's `self` is judged by the classes that it is joined to.
        owner = enclosing(code, value, ast.ClassDef) if is_self else None
        if owner and (called_name(value) or v.Instance(Definition(code, owner)) in traced):
            lineage = self.of_class(code, owner)
        else:
            lineage = self.of_value(code, traced)
        rivals = self._rivals(code, value, lineage)
        if seen := rivals - v.GAVE_UP:
            lineage = self.of_value(code, traced | seen)
        return lineage._replace(is_unchecked=bool(rivals & v.GAVE_UP))

    def may_be_namesake(self, lineage: Lineage, member: str) -> bool:
        """Whether its annotation is unchecked, and a class of the project has this member too."""
        owners = self._migration.tracer.classes.declaring(member) if lineage.is_unchecked else []
        others = (self._lineage([owner], with_mixins=True) for owner in owners)
        return any(_is_all_own(other) and not other.origins for other in others)

    def may_take_instead(self, call: ast.Call, made: Lineage, method: str, keyword: str) -> bool:
        """Whether a patch may get the keyword, or the `__init__` of a subclass that `cls` is."""
        tracer = self._migration.tracer
        if any(may_be_patched(tracer, own, method) for own in made.own):
            return True
        is_open = last_name(call.func) == "cls" or object_behind(call.func)
        heirs = tracer.classes.descendants(made.own[0]) if made.own and is_open else []
        inits = (node for heir in heirs for node in tracer.classes.declarations(heir, "__init__"))
        return any(takes(each, keyword) for each in inits)

    def _rivals(self, code: PythonFragment, value: ast.expr, declared: Lineage) -> Value:
        """What it is given despite an annotation, where only one of the two is the table's."""

        def is_rival(given: object) -> bool:
            other = self.of_value(code, v.one(given))
            if not declared.origins:
                return bool(other.origins)
            return given in v.GAVE_UP or _is_all_own(other)

        if declared.may_be_library and not declared.origins:  # It counts as untraced already.
            return v.NOTHING
        return frozenset(filter(is_rival, self._migration.tracer.undeclared(code, value)))

    def of_receiver(self, code: PythonFragment, value: ast.expr) -> Lineage:
        """Where a method is looked up. `super()` skips its class, and what descends from that."""
        lineage, classes = self.of_object(code, value), self._migration.tracer.classes
        if called_name(value) != "super":
            return lineage
        own = [each for each in lineage.own if lineage.own[0] not in classes.lineage(each)]
        return lineage._replace(own=own, heirs=[own])

    def of_use(self, use: Use) -> Lineage:
        if isinstance(use.subject, ast.ClassDef):
            return self.of_class(use.code, use.subject)
        if use.kind == "member" and use.owner and all(map(self._is_other_module, use.owner)):
            return self._lineage([v.Other("module")])
        if isinstance(use.subject, ast.expr) and use.kind != "argument":
            return self.of_object(use.code, use.subject)
        return self.of_value(use.code, use.owner - v.CIRCULAR)

    def _is_other_module(self, each: object) -> bool:
        """The library's own may pass on the members of one object, as `random` does."""
        if not isinstance(each, v.Imported) or root(each.dotted) in self._migration.outside:
            return False
        is_top = "." not in each.dotted and not is_class_name(each.dotted)
        return is_top or bool(self._migration.tracer.module(each.dotted, each.importer))

    def of_value(self, code: PythonFragment, value: Value) -> Lineage:
        classes = (_class_of(each, code) for each in value if not isinstance(each, v.Lookalike))
        return self._lineage(_ordered(frozenset(classes)), with_mixins=True)

    def _lineage(self, alternatives: list[object], with_mixins: bool = False) -> Lineage:
        migration = self._migration
        lineage = Lineage([], [], [], [], [], may_be_library=not alternatives)
        for first in alternatives:
            origins: list[str] = []
            joined = self._joined.get(getattr(first, "node", None), []) if with_mixins else []
            ancestry = list(self._ancestry([first, *joined]))
            own = [each for each in ancestry if isinstance(each, Definition)]
            lineage.own.extend(each for each in own if each not in lineage.own)
            for each in ancestry:
                if isinstance(each, v.Imported):
                    found, is_old = migration.origins_of(each.dotted, each.is_frozen)
                    (lineage.old if is_old else lineage.new).extend(found)
                    origins += found
                    if found and is_old and each.is_frozen:
                        lineage = lineage._replace(stays_old=True)
                    if root(each.dotted) in migration.outside:
                        lineage = lineage._replace(may_be_library=True)
                    elif root(each.dotted) not in sys.stdlib_module_names and "." in each.dotted:
                        lineage = lineage._replace(has_unread_base=True)
                elif isinstance(each, v.Untraced):
                    lineage = lineage._replace(may_be_library=True)
            if isinstance(first, Definition) and migration.tracer.classes.is_protocol(first):
                lineage = lineage._replace(may_be_library=True)  # Any class may fit it.
            lineage.alternatives.append(origins)
            if origins:
                lineage.heirs.append(own)
                if any(map(self._has_doubtful_base, own)):
                    lineage.alternatives.append([])
        return lineage._replace(is_known=any(not isinstance(e, v.Untraced) for e in alternatives))

    def _has_doubtful_base(self, own: Definition) -> bool:
        """Whether a base may be the library's class, and may be something of the project's."""
        for base in self._migration.tracer.classes.each_base(own):
            rivals = (each for each in base if each in v.GAVE_UP or isinstance(each, Definition))
            if len(base) > 1 and self._descends(*base) and not all(map(self._descends, rivals)):
                return True
        return False

    def _descends(self, *classes: object) -> bool:
        imported = (e for e in self._ancestry(list(classes)) if isinstance(e, v.Imported))
        return any(self._migration.origins_of(each.dotted, False)[0] for each in imported)

    def _ancestry(self, classes: list[object]) -> Iterator[object]:
        """The classes with all of their bases, depth first."""
        pending, seen = classes[::-1], set()
        while pending:
            if (each := pending.pop()) in seen:
                continue
            seen.add(each)
            yield each
            if isinstance(each, Definition):
                pending += self._bases(each)[::-1]

    def _bases(self, own: Definition) -> list[object]:
        each_base = self._migration.tracer.classes.each_base(own)
        return [base for value in each_base for base in _ordered(value - v.CIRCULAR)]


def _is_all_own(lineage: Lineage) -> bool:
    return bool(lineage.own) and not (lineage.may_be_library or lineage.has_unread_base)


def _class_of(each: object, code: PythonFragment) -> object:
    """The class of an instance. What a function or a constant stands for says nothing of one."""
    match each:
        case v.Instance():
            return each.of
        case v.Other() if "." in each.name:
            return v.Imported(each.name, code, each.is_frozen)
        case v.Other():  # A literal, or a class with no import.
            return each if each.name == "literal" else v.UNTRACED
        case v.Modelled():
            return v.UNTRACED
        case v.Imported() if root(each.dotted) in sys.stdlib_module_names:
            return v.Other(each.dotted)
        case v.Imported():
            return each if is_class_name(each.dotted) else v.UNTRACED
    return each


def _ordered(value: Value) -> list[object]:
    """In an order that is the same in every run. A name with no import is not traced."""
    found = (v.UNTRACED if isinstance(e, v.Imported) and "." not in e.dotted else e for e in value)
    return sorted(found, key=lambda each: getattr(each, "dotted", getattr(each, "name", "")))
