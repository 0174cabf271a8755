"""The rule in both directions: find the sites, then rewrite those whose Sample has the new name."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from functools import cached_property

from unilab_migrate.engine.rule import Rule
from unilab_migrate.engine.source import SourceFile
from unilab_migrate.formats.python import PythonFragment
from unilab_migrate.rules.group_id import values as v
from unilab_migrate.rules.group_id.fields import Fields
from unilab_migrate.rules.group_id.functions import Functions
from unilab_migrate.rules.group_id.keys import Keys
from unilab_migrate.rules.group_id.libraries import Decision, Libraries
from unilab_migrate.rules.group_id.modules import python_in
from unilab_migrate.rules.group_id.sites import Site
from unilab_migrate.rules.group_id.spelling import GROUP, ROLLOUT, Spelling

_SAMPLE_WORD = re.compile(rb"\b(Sample|samples?|get_samples|sampling_params)\b")


class _Rename(Rule):
    old: Spelling
    new: Spelling

    @cached_property
    def libraries(self) -> Libraries:
        return Libraries(self.project, self.old, self.new)

    def wants(self, file: SourceFile) -> bool:
        return not self.libraries.vendored_in(file)

    def prepare(self, files: Sequence[SourceFile]) -> None:
        self._files = files
        self._sites: list[Site] = []
        tracer = self.libraries.tracer
        self._fields = Fields(tracer, self.old, self.new)
        self._keys = Keys(tracer, self.old, self.new)
        self._finders = (self._fields, self._keys, Functions(tracer, self.old, self.new))

    def visit_python(self, code: PythonFragment) -> None:
        self._fields.rivals = self._rivals
        for finder in self._finders:
            self._sites += finder.find(code)

    @cached_property
    def _rivals(self) -> list[v.Definition]:
        classes, found = self.libraries.tracer.classes, []
        declaration = re.compile(rf"{self.old.field} *(:|= )".encode())
        for file in self._files:
            for code in python_in(file) if declaration.search(file.data) else ():
                nodes = (n for n in code.near(self.old.field) if isinstance(n, ast.ClassDef))
                for cls in (v.Definition(code, node) for node in nodes):
                    if classes.declarations(cls, self.old.field):
                        if classes.instance(cls) == v.one(v.Instance(cls)):
                            found.append(cls)
        return found

    def finish(self) -> None:
        if not self._sites or not self._has_sign_of_samples():
            return
        said: set[Decision] = set()
        unique = {(site.code, site.offset): site for site in reversed(self._sites)}
        for site in sorted(
            unique.values(), key=lambda s: (s.code.in_docs, s.code.file.name, s.offset)
        ):
            if site in self._keys.unproven and self._keys.has_other_meaning:
                site = self._keys.ask(site)
            if site.code.skipped(site.offset):
                continue
            for decision in self._apply(site) - said:
                said.add(decision)
                if decision.kind:
                    report = self.note if decision.kind == "note" else self.manual
                    report(site.code, site.offset, decision.message)

    def _apply(self, site: Site) -> set[Decision]:
        """Rewrite or report the site. Returns the decisions that deserve a word of their own."""
        decisions = self.libraries.decide(site.samples, site.code)
        answers = {each.rewrites for each in decisions}
        if answers == {False}:
            return decisions
        if not site.edits:
            self.manual(site.code, site.offset, site.message)
        elif answers == {True}:
            return (
                decisions if self.edit(site.code, site.offset, site.message, *site.edits) else set()
            )
        else:
            why = f"of the project's Sample classes only some have `{self.new.field}`"
            self.manual(site.code, site.offset, f"{why}; for those, {site.message}")
        return set()

    def _has_sign_of_samples(self) -> bool:
        if any(
            sample.origin or sample.by_name or sample.nested
            for site in self._sites
            for sample in site.samples
        ):
            return True
        if self.libraries.in_use:
            return True
        return any(
            isinstance(node, (ast.Name, ast.arg))
            and site.code.source(node) in ("sample", "samples", "Sample")
            for site in {site.code: site for site in self._sites}.values()
            for node in site.code.near("ample")
        )


class GroupId(_Rename):
    old, new = ROLLOUT, GROUP


class RolloutId(_Rename):
    old, new = GROUP, ROLLOUT
