"""Finds the sites, then rewrites those whose Sample has the new name."""

from __future__ import annotations

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, cast

from unilab_migrate.analysis.python.classes import mentions
from unilab_migrate.analysis.python.values import Definition
from unilab_migrate.catalog import RuleEntry
from unilab_migrate.engine.project import Project
from unilab_migrate.engine.rule import Rule
from unilab_migrate.migrations.group_id.fields import SampleField
from unilab_migrate.migrations.group_id.hints import is_draw
from unilab_migrate.migrations.group_id.keys import IdsKey
from unilab_migrate.migrations.group_id.libraries import REWRITE, Decision, Libraries
from unilab_migrate.migrations.group_id.model import THE_PROJECTS, Sample, library_of
from unilab_migrate.migrations.group_id.searches import (
    loaded_models,
    named_by_settings,
    taken_names,
)
from unilab_migrate.migrations.group_id.spelling import (
    FAN_OUT,
    GROUP,
    LIBRARIES,
    REMOVED,
    ROLLOUT,
    SCHEDULER,
    TELLING_FIELDS,
)
from unilab_migrate.migrations.group_id.train_key import TrainKey
from unilab_migrate.operations.namesakes import RemoveKeyword, RenameFunction, RenameKeyword
from unilab_migrate.operations.proposals import Proposal, as_one
from unilab_migrate.syntax.fragment import Damage, Fragment
from unilab_migrate.syntax.nodes import values_of
from unilab_migrate.syntax.python import PythonFragment, python_in
from unilab_migrate.syntax.source import SourceFile
from unilab_migrate.syntax.templates import members_in_templates

if TYPE_CHECKING:
    from unilab_migrate.syntax.yaml import YamlFragment

# More questions than this with the same words in one file are asked once.
MOST_REPEATS = 3
_VALIDATOR_MOVED = (
    "this is the name in slime 0.3.1. Since commit 624b824 the function is "
    "slime.observability.rollout_data_utils.validate_rollout_id_annotated: there, use that."
)


class GroupId(Rule):
    old, new = ROLLOUT, GROUP

    def __init__(self, entry: RuleEntry, project: Project) -> None:
        super().__init__(entry, project)
        self.sites: list[Proposal] = []
        self._libraries = Libraries(project, self.old, self.new)
        tracer, old, new = self._libraries.tracer, self.old, self.new
        self._fields = SampleField(self._libraries, old, new)
        self._ids = IdsKey(tracer, old, new)
        self._sums = TrainKey(tracer, old.sums_key, new.sums_key)
        self._functions: list[RenameKeyword | RenameFunction | RemoveKeyword] = [
            RenameKeyword(tracer, SCHEDULER, old.indices, new.indices),
            RenameFunction(tracer, old.validator, new.validator, self._validator_advice),
        ]
        if new is GROUP:
            removal = RemoveKeyword(tracer, FAN_OUT, REMOVED["keyword"], REMOVED["advice"])
            self._functions.append(removal)
        self._questions: dict[tuple[SourceFile, str], list[Proposal]] = defaultdict(list)

    @cached_property
    def _hint(self) -> re.Pattern[str]:
        """What every site looks like, and most mentions of the step counter do not."""
        field, *others = self.triggers
        keyword = rf"(?:(?:Sample|replace)\(|class Sample\b)(?:.|\n[ \t]){{0,400}}?\b{field} *[:=]"
        spellings = [rf"\.{field}\b", rf"""["']{field}\\?["']""", keyword]
        return re.compile("|".join([*spellings, f"{field}s", f"_{field}_annotated", *others]))

    def wants(self, file: SourceFile) -> bool:
        if folder := self._libraries.vendored.folder_of(file):
            self.summary = (
                f"{self.name} left the copy in {os.path.relpath(folder, self.project.root)}/ alone"
            )
            return False
        return file.is_program or self._embeds_a_site(file)

    def _embeds_a_site(self, file: SourceFile) -> bool:
        text, field = file.searchable().decode("latin-1"), self.triggers[0]
        if "_target_" in text and re.search(rf"\b{field} *:", text):
            return True
        return bool(self._hint.search(text) or re.search(rf"[(,]\s*{field} *=", text))

    def read(self, fragment: Fragment) -> None:
        if isinstance(fragment, PythonFragment):
            for finder in (self._fields, self._ids, self._sums):
                self.sites += finder.find(fragment)
            for site in (site for finder in self._functions for site in finder.find(fragment)):
                # A function changes together with the Sample of its library.
                owners = tuple(Sample(library_of(path)) for path in site.owners)
                self.sites.append(site._replace(owners=owners))
        elif fragment.language == "yaml":
            self.sites += self._fields.in_config(cast("YamlFragment", fragment))
        for offset, _ in members_in_templates(fragment, self.old.field):
            self.sites.append(Proposal(fragment, offset, self._fields.untraced))

    def unreadable(self, fragment: Fragment, damage: Damage) -> None:
        """Docs are full of bare signatures, which do not parse and need no edit."""
        hint = self._hint.search(fragment.text, damage.start, damage.end)
        if not fragment.in_docs:
            super().unreadable(fragment, damage)
        elif hint and fragment.language == "python":
            why = f"this example does not parse ({damage.cause}), so update it by hand"
            self.sites.append(Proposal(fragment, hint.start(), why))

    def _search_other_files(self) -> Iterator[Proposal]:
        tracer, old, new = self._libraries.tracer, self.old, self.new
        edits = [site for site in self.sites if site.edits]
        own = {s.origin: None for site in edits for s in site.owners if _is_own(s, site)}
        yield from named_by_settings(tracer, old.field, new.field)
        yield from loaded_models(tracer, own, old.field, new.field)
        if new is GROUP and edits:
            yield from taken_names(tracer, old, new, {site.code.file for site in edits})

    def finish(self) -> None:
        for file in filter(self.wants, self.project.configs_holding(self.old.field)):
            with self.guarding(file):
                self.read(file.root)
        for library in LIBRARIES:
            for patch, offset in self.in_patches(library, self._hint.pattern):
                why = f"this patch of {library} adds old names: on a Sample, use {self.new.field}."
                self.sites.append(Proposal(patch, offset, why, (Sample(library),)))
        found = self._search_other_files()
        self.sites += [e for e in found if not self._libraries.vendored.folder_of(e.code.file)]
        first = {(site.code, site.offset): site for site in reversed(self.sites)}
        kept = [site for site in first.values() if not site.code.skipped(site.offset)]
        sites = self._ids.reconsidered(kept)
        if not sites:
            return
        owners = {owner for site in sites for owner in site.owners}
        has_samples = self._libraries.in_use or owners - {Sample()}
        if not has_samples and not any(map(_names_a_sample, {site.code for site in sites})):
            return
        said: set[Decision] = set()
        for site in sorted(sites, key=lambda s: (s.code.in_docs, s.code.file.name, s.offset)):
            for decision in self._apply(site) - said:
                said.add(decision)
                if decision.unknown:
                    self.unknown_versions.add(decision.unknown)
                if decision.kind:
                    report = self.note if decision.kind == "note" else self.manual
                    report(site.code, site.offset, decision.message)
        self._warn_of_users_left_out(sites)
        for same in self._questions.values():
            self._ask(same)

    def _apply(self, site: Proposal) -> set[Decision]:
        """Rewrite the site or ask about it. Returns the decisions that deserve a word."""
        decisions = self._libraries.decide(site.owners or THE_PROJECTS, site.code)
        answers = {each.rewrites for each in decisions}
        if answers == {False}:
            return decisions
        if site.edits and answers == {True}:
            is_done = self.edit(site.code, site.offset, site.message, *site.edits)
            if is_done and site.follow_up:
                self.manual(site.code, site.offset, site.follow_up)
            return self._with_doubts(site, decisions) if is_done else set()
        if site.edits:
            why = f"only some of the Sample classes in use have `{self.new.field}`"
            site = site._replace(message=f"{why}; for those, {site.message}")
        self._questions[site.code.file, site.message].append(site)
        return set()

    def _validator_advice(self, path: str) -> str:
        has_moved = self.new is ROLLOUT and path.startswith("slime.")
        return _VALIDATOR_MOVED if has_moved and not self._libraries.is_slime_0_3_1 else ""

    def _with_doubts(self, site: Proposal, decisions: set[Decision]) -> set[Decision]:
        """An edit made on a name alone needs confirming if another record has the same field."""
        if decisions != {REWRITE} or not all(each.by_name for each in site.owners or THE_PROJECTS):
            return decisions
        for rival in self._fields.rivals:
            if "sample" in rival.name.lower() or TELLING_FIELDS & mentions(rival.node).keys():
                why = (
                    f"variables called `sample` were taken for Samples, but `{rival.name}` has a"
                    f" `{self.old.field}` too: check those edits, or run `unilab-migrate undo`"
                )
                return {Decision(True, "manual", why)}
        return decisions

    def _warn_of_users_left_out(self, sites: list[Proposal]) -> None:
        """Renaming the project's own field breaks the files that this run may not edit."""
        for site in sites:
            if site.code.file in self.edits and any(_is_own(each, site) for each in site.owners):
                if users := self._users_left_out():
                    why = f"files outside this run still use `{self.old.field}` on a Sample"
                    self.manual(site.code, site.offset, f"{why}: migrate {', '.join(users)} too")
                return

    def _users_left_out(self) -> list[str]:
        found = []
        for file in self.project.containing(self.old.field):
            if file.kind == "python" and not (
                file.editable or self._libraries.vendored.folder_of(file)
            ):
                sites = (site for code in python_in(file) for site in self._fields.find(code))
                if any(site.edits for site in sites):
                    found.append(file.name)
        return found

    def _ask(self, same: list[Proposal]) -> None:
        for site in [as_one(same)] if len(same) > MOST_REPEATS else same:
            (self.note if site.is_note else self.manual)(site.code, site.offset, site.message)


class RolloutId(GroupId):
    old, new = GROUP, ROLLOUT


def _is_own(sample: Sample, site: Proposal) -> bool:
    return isinstance(sample.origin, Definition) and sample.origin.code is site.code


def _names_a_sample(code: Fragment) -> bool:
    if not isinstance(code, PythonFragment):
        return False
    named = (
        node
        for node in code.near("ample")
        if (getattr(node, "id", None) or getattr(node, "arg", None))
        in ("sample", "samples", "Sample")
    )
    return not all(_holds_a_draw(code, node) for node in named)


def _holds_a_draw(code: PythonFragment, variable: ast.AST) -> bool:
    """`sample = buffer.sample(4)` is a batch in any RL code, and so no sign of slime's class."""
    values = values_of(code, variable) if getattr(variable, "id", "") == "sample" else []
    return bool(values) and all(map(is_draw, values))
