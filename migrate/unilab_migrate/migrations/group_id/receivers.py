"""Turns what is known of the field's owner into an edit, a question, or silence."""

import ast
from collections.abc import Callable

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.annotations import instance_of
from unilab_migrate.analysis.python.calls import is_class
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.analysis.python.values import UNKNOWN, Value
from unilab_migrate.migrations.group_id.dual_spelling import NewSpelling
from unilab_migrate.migrations.group_id.sample_dicts import names_a_sample
from unilab_migrate.migrations.group_id.samples import Sample, SampleFrame, named, samples_in
from unilab_migrate.migrations.group_id.sites import Site, question, rename
from unilab_migrate.migrations.group_id.spelling import SAMPLE_ATTRIBUTES
from unilab_migrate.syntax.nodes import FUNCTIONS, last_name
from unilab_migrate.syntax.python import PythonFragment

LONGEST_QUOTE = 40


class Receivers:
    """Judges the sites of one fragment. `rivals` are the other classes that have the field."""

    def __init__(
        self,
        tracer: Tracer,
        code: PythonFragment,
        names: tuple[str, str],
        rivals: Callable[[], list[v.Definition]],
    ) -> None:
        self.tracer, self.code, self.rivals = tracer, code, rivals
        self.old, self.new = names
        self.already = NewSpelling(tracer, code, self.new)

    def of_expression(self, node: ast.AST, receiver: ast.expr) -> Site | None:
        """The site for `node`, which names the field of `receiver`."""
        traced = self.tracer.value(self.code, receiver)
        value = named(last_name(receiver), v.union(map(self._as_object, traced)))
        if value == UNKNOWN and last_name(receiver) == "args":
            return None
        if is_plain_mock(value) and not names_a_sample(last_name(receiver)):
            return None
        is_unsure = v.UNTRACED in value or any(each.by_name for each in samples_in(value))
        if is_unsure and (rival := self._rival_used_alike(receiver)):
            value = value - UNKNOWN | v.one(v.Instance(rival))
        return self.of_value(node, value, self.quoted(receiver))

    def of_value(self, node: ast.AST, value: Value, subject: str) -> Site | None:
        """The site for the field of an object that may be any of `value`."""
        objects = {each for each in value - v.CIRCULAR if not isinstance(each, v.CONTAINERS)}
        samples = samples_in(value)
        change = f"rename `{self.old}` to `{self.new}`"
        if samples and len(samples) == len(objects):
            return self.rename(node, samples)
        if samples:
            why = f"{subject} may be a Sample or something else: where it is a Sample, {change}"
            return self.ask(node, why, samples)
        if SampleFrame() in objects:
            return self.ask(node, f"{subject} seems to have a Sample's fields: if so, {change}")
        if objects & (UNKNOWN | v.GAVE_UP) or not value - v.CIRCULAR:
            why = f"cannot tell what {subject} is: if it is a Sample, {change}"
            return self.ask(node, f"{why}; if not, annotate its type")
        if any(isinstance(each, v.Lookalike) for each in objects):
            why = f"{subject} is of another class, so it stays: if it stands in for a Sample, "
            return self.ask(node, why + change)._replace(is_note=True)
        return None

    def rename(self, node: ast.AST, samples: list[Sample]) -> Site:
        if clash := next(filter(None, map(self._clash, samples)), None):
            return self.ask(node, clash, samples)
        if not isinstance(node, ast.keyword) and self.already.on_same_subject(node):
            why = (
                f"this function uses both `{self.old}` and `{self.new}` on one Sample, and they"
                " would become one field: merge them, or give the other use its own name"
            )
            return self.ask(node, why, samples)
        return rename(self.code, [node], (self.old, self.new), "the Sample field", samples)

    def ask(self, node: ast.AST, why: str, samples: list[Sample] | None = None) -> Site:
        return question(self.code, node, self.old, why, samples or ())

    def quoted(self, node: ast.AST) -> str:
        text = " ".join(self.code.source(node).split())
        return f"`{text}`" if len(text) <= LONGEST_QUOTE else f"`{text[:LONGEST_QUOTE]}...`"

    def _as_object(self, each: object) -> Value:
        """A class has its instances' fields. Of an imported name, only a module is known."""
        if is_class(each):
            return instance_of(self.tracer, v.one(each))
        if isinstance(each, v.Imported):
            is_module = self.tracer.module(each.dotted, each.importer)
            return v.one(v.Other(each.dotted)) if is_module else UNKNOWN
        return v.one(each)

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

    def _rival_used_alike(self, receiver: ast.expr) -> v.Definition | None:
        """A class with every attribute used on this variable, if a Sample lacks one of them."""
        if not isinstance(receiver, ast.Name):
            return None
        classes = self.tracer.classes
        used = self.tracer.flow(self.code).attributes_used_on(receiver)
        for rival in self.rivals() if used - SAMPLE_ATTRIBUTES else ():
            lineage = classes.lineage(rival)
            if all(any(classes.declarations(cls, name) for cls in lineage) for name in used):
                return rival
        return None


def is_plain_mock(value: Value) -> bool:
    """A `SimpleNamespace` or a `Mock`, which may stand for anything."""
    mocks = [each for each in value if isinstance(each, v.Lookalike) and "Sample" not in each.name]
    return bool(mocks) and len(mocks) == len(value)
