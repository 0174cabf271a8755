"""The policy for `rename_member`: which uses of the field's name are a Sample's."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.annotations import instance_of
from unilab_migrate.analysis.python.calls import FROM_DICT, is_class
from unilab_migrate.analysis.python.classes import mentions
from unilab_migrate.analysis.python.dict_keys import is_typed_dict
from unilab_migrate.analysis.python.member_uses import Use
from unilab_migrate.analysis.python.records import Fields
from unilab_migrate.analysis.python.structure import collects, takes, user_of
from unilab_migrate.analysis.python.values import UNKNOWN, Value
from unilab_migrate.engine.findings import untraced
from unilab_migrate.migrations.group_id import hints
from unilab_migrate.migrations.group_id.dumps import Dumps
from unilab_migrate.migrations.group_id.libraries import Libraries
from unilab_migrate.migrations.group_id.model import Sample, samples_in
from unilab_migrate.migrations.group_id.spelling import SAMPLE_ATTRIBUTES, Spelling
from unilab_migrate.operations.proposals import Proposal, question
from unilab_migrate.operations.rename_member import RenameMember
from unilab_migrate.syntax.config_calls import config_calls
from unilab_migrate.syntax.nodes import FUNCTIONS, bound_name, enclosing, last_name, text_of
from unilab_migrate.syntax.python import PythonFragment

if TYPE_CHECKING:
    from unilab_migrate.syntax.yaml import YamlFragment

_ALIAS_HOOKS = ("__getattr__", "__getattribute__", "__setattr__")


class SampleField(RenameMember):
    def __init__(self, libraries: Libraries, old: Spelling, new: Spelling) -> None:
        advice = f"{untraced(old.field)}: if it is a Sample's field, write {new.field}."
        super().__init__(libraries.tracer, old.field, new.field, advice)
        self._libraries = libraries
        self._is_sample_dict = cache(partial(hints.is_sample_dict, self.tracer))
        self._dumps = Dumps(self.uses)
        self._is_at_large = cache(self._find_is_at_large)
        self._attributes_of = cache(partial(hints.attributes_of, self.tracer))

    @cached_property
    def rivals(self) -> list[v.Definition]:
        """The project's classes, other than Samples, that have a member of this name."""
        classes, vendored = self.tracer.classes, self._libraries.vendored
        ours = (cls for cls in classes.declaring(self.old) if not vendored.folder_of(cls.code.file))
        return [cls for cls in ours if classes.instance(cls) == v.one(v.Instance(cls))]

    @cached_property
    def _samples_have_keys(self) -> bool:
        """Whether the project's own Sample is read like a dict, so that any dict may be one."""
        own = (each for each in self._libraries.in_use if isinstance(each, v.Definition))
        return any(is_typed_dict(e.node) or "__getitem__" in mentions(e.node) for e in own)

    def find(self, code: PythonFragment) -> Iterator[Proposal]:
        for node in code.near(self.old):
            if site := self.site(code, node):
                yield site
            elif self._is_twin(code, node):
                yield self.ask(code, node)
        yield from self.computed_names(code)

    def _is_twin(self, code: PythonFragment, node: ast.AST) -> bool:
        if bound_name(node) != self.old:
            return False
        is_taker = isinstance(node, ast.arg) or isinstance(code.scopes.of(node).node, ast.ClassDef)
        return is_taker and node in self._dumps.twins and not self.is_deliberate(code, node)

    def in_config(self, config: YamlFragment) -> Iterator[Proposal]:
        """A key beside Hydra's `_target_`. Overrides elsewhere may name it, so it is not edited."""
        for target, offsets in config_calls(config):
            found = self.tracer.imported(target, config) if self.old in offsets else v.NOTHING
            made = samples_in(instance_of(self.tracer, frozenset(filter(is_class, found))))
            samples = tuple(each for each in made if not self._init_takes(each))
            functions = (each for each in found if isinstance(each, v.Definition))
            if samples or any(collects(each.node, self.old) for each in functions):
                yield Proposal(config, offsets[self.old], self.untraced, samples)

    def indirect_site(self, code: PythonFragment, node: ast.AST) -> Proposal | None:
        if text_of(node) == self.old and hints.stands_among_fields(code, node):
            return self.ask(code, node)
        site = super().indirect_site(code, node)
        return site or (self.ask(code, node) if self._dumps.is_named_by(code, node) else None)

    def judge(self, use: Use) -> Proposal | None:
        kind, code, node, owner, subject = use
        if kind == "member":
            return self._of_object(use, self._object(use))
        if kind == "argument":
            return self._of_argument(use)
        if kind == "item" and isinstance(subject, ast.expr):
            is_named = self._is_sample_dict(code, subject)
            is_named |= self._samples_have_keys and "meta" not in last_name(subject)
            is_likely = is_named or self._dumps.has_key(code, node, subject)
        elif kind == "keyword" and isinstance(subject, ast.expr):
            is_factory = hints.may_be_factory(self.tracer, code, subject, self.old)
            is_likely = is_factory or hints.reaches_a_constructor(self.tracer, code, node, self.old)
        else:
            is_unknown = kind == "template" and v.UNTRACED in owner
            is_likely = is_unknown or bool(samples_in(v.leaves(owner)))
        return self.ask(code, node) if is_likely else None

    def _object(self, use: Use) -> Value:
        """What a member's owner may be, with what its name and its other attributes suggest."""
        if not isinstance(use.subject, ast.expr):
            return use.owner
        name = last_name(use.subject)
        value = self.tracer.model.by_name(name, v.union(map(self._as_object, use.owner)))
        if _is_plain_mock(value) and not hints.names_a_sample(name):
            return v.one(v.Other("mock"))
        is_guess = any(each.by_name for each in samples_in(value))
        if is_guess and name == "samples":  # It speaks for the items, not for a batch or a frame.
            return UNKNOWN
        if is_guess and hints.comes_from_elsewhere(self.tracer, use.code, use.subject):
            return UNKNOWN
        is_unsure = is_guess or v.UNTRACED in value
        if is_unsure and (rival := self._likely_rival(use.code, use.subject, is_guess)):
            return value - UNKNOWN | v.one(v.Instance(rival))
        if v.UNTRACED in value or not self._libraries.in_use:
            return value
        return value.union(self._despite_annotations(use.code, use.subject, value))

    def _despite_annotations(
        self, code: PythonFragment, owner: ast.expr, declared: Value
    ) -> Iterable[object]:
        """A Sample that is passed for another class, or a rival that is passed for a Sample."""
        if not samples_in(declared):
            return (e for e in samples_in(self.tracer.undeclared(code, owner)) if not e.by_name)
        given = self.tracer.undeclared(code, owner) if self.rivals else v.NOTHING
        objects = (each for each in given if isinstance(each, v.Instance))
        rivals = (e for e in objects if {*self.rivals} & {*self.tracer.classes.lineage(e.of)})
        return (given & v.GAVE_UP).union(rivals)

    def _as_object(self, each: object) -> Value:
        """A class has its instances' fields. Of an imported name, only a module is known."""
        if is_class(each):
            return instance_of(self.tracer, v.one(each))
        if isinstance(each, v.Imported):
            is_module = self.tracer.module(each.dotted, each.importer)
            return v.one(v.Other(each.dotted)) if is_module else UNKNOWN
        return v.one(each)

    def _likely_rival(
        self, code: PythonFragment, owner: ast.expr, is_guess: bool
    ) -> v.Definition | None:
        """A class that has every attribute used on this value, and more than a name speaks for."""
        bindings = self.tracer.flow(code).reaching(owner) if isinstance(owner, ast.Name) else []
        used = {name for each in bindings for name in self._attributes_of(code, each)}
        classes = self.tracer.classes
        for rival in self.rivals if is_guess or used - SAMPLE_ATTRIBUTES else ():
            lineage = classes.lineage(rival)
            fits = all(any(classes.declarations(cls, name) for cls in lineage) for name in used)
            is_namesake = rival.name == "Sample" and rival.code is code
            if fits and (used - SAMPLE_ATTRIBUTES or is_namesake or self._is_at_large(code, rival)):
                return rival
        return None

    def _find_is_at_large(self, code: PythonFragment, rival: v.Definition) -> bool:
        """Whether this file names the class, and an object of it goes where no trace follows."""
        tracer = self.tracer
        made = tracer.callers.calls_of_class(rival) if rival.name in code.text else ()
        places = (place for each in made for place in tracer.forward.places(*each))
        calls = ((place.code, user_of(place.code, place.node)) for place in places)
        return any(
            isinstance(call, ast.Call) and hints.hands_on(tracer, there, call)
            for there, call in calls
        )

    def _of_argument(self, use: Use) -> Proposal | None:
        made, method = use.owner - UNKNOWN, last_name(use.subject)
        if method not in FROM_DICT and any(map(self._init_takes, samples_in(made))):
            return None
        call = use.subject and use.code.parent_of(use.subject)
        if _is_plain_mock(made) and isinstance(call, ast.Call):
            is_sample_like = hints.has_telling_keyword(call) or self._is_sample_dict(use.code, call)
            return self._of_object(use, made) if is_sample_like else None
        is_constructor = method not in (*FROM_DICT, "__init__")
        return self._of_object(use, made) if made or is_constructor else None

    def _init_takes(self, sample: Sample) -> bool:
        """A hand-written `__init__` keeps its parameter, like every other function."""
        inits = self.tracer.attribute(v.one(sample), "__init__")
        return any(isinstance(each, v.Definition) and takes(each.node, self.old) for each in inits)

    def _of_object(self, use: Use, value: Value) -> Proposal | None:
        """The site for the field of an object that may be any of `value`."""
        objects = v.objects(value - v.CIRCULAR)
        samples = samples_in(value)
        if samples and len(samples) == len(objects):
            return self._rename(use.code, use.node, samples)
        # A list has no such member, so what seems to be one was traced or annotated wrongly.
        if samples or objects & {v.UNTRACED, *v.GAVE_UP, Fields()} or not objects:
            return self.ask(use.code, use.node, samples)
        if joined := [sample for each in objects for sample in self._mixed_into(each)]:
            return self.ask(use.code, use.node, joined)
        if any(isinstance(each, v.Lookalike) for each in objects):
            why = f"this stays, as it is of another class: if it mocks a Sample, write {self.new}."
            return question(use.code, use.node, self.old, why)._replace(is_note=True)
        return None

    def _mixed_into(self, each: object) -> list[Sample]:
        """The Samples that have this object's class among their bases."""
        classes = self.tracer.classes
        joined = classes.subclasses(each.of) if isinstance(each, v.Instance) else []
        return samples_in(v.union(map(classes.instance, joined)))

    def _rename(self, code: PythonFragment, node: ast.AST, samples: list[Sample]) -> Proposal:
        if clash := next(filter(None, map(self._clash, samples)), None):
            return question(code, node, self.old, clash, samples)
        return self.rename(code, node, samples)

    def _clash(self, sample: Sample) -> str | None:
        """Why the rename is unsafe on this subclass, if it is."""
        classes = self.tracer.classes
        for cls in classes.lineage(sample.subclass) if sample.subclass else ():
            old, new = (classes.declarations(cls, name) for name in (self.old, self.new))
            is_computed = any(isinstance(each, FUNCTIONS) for each in old)
            has_both = old and any(isinstance(each, ast.Name) for each in new)
            if cls != sample.origin and (is_computed or has_both):
                name = self.old if is_computed else self.new
                return f"`{cls.name}` defines its own `{name}`: merge it with the Sample field"
        return None

    def is_deliberate(self, code: PythonFragment, node: ast.AST) -> bool:
        cls = enclosing(code, node, ast.ClassDef)
        if cls and self._keeps_an_alias(v.Definition(code, cls)):
            return True
        is_matched = self.new in getattr(node, "kwd_attrs", ())
        return is_matched or self.new_spelling(code).is_served_too(node, self.old)

    def _keeps_an_alias(self, cls: v.Definition) -> bool:
        """Whether this Sample class has the new name, and code that serves the old one."""
        classes = self.tracer.classes
        if not classes.declarations(cls, self.new) or not samples_in(classes.instance(cls)):
            return False
        serving = (classes.declarations(cls, name) for name in (self.old, *_ALIAS_HOOKS))
        return any(isinstance(node, FUNCTIONS) for nodes in serving for node in nodes)


def _is_plain_mock(value: Value) -> bool:
    """A `SimpleNamespace` or a `Mock`, which may stand for anything."""
    mocks = [each for each in value if isinstance(each, v.Lookalike) and "Sample" not in each.name]
    return bool(mocks) and len(mocks) == len(value)
