"""The rule in both directions: find the sites, then rewrite those whose Sample has the new name."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from unilab_migrate.analysis.python.values import Definition
from unilab_migrate.engine.rule import Rule
from unilab_migrate.migrations.group_id.fields import TARGET, FieldSites
from unilab_migrate.migrations.group_id.functions import Functions
from unilab_migrate.migrations.group_id.keys import Keys
from unilab_migrate.migrations.group_id.libraries import REWRITE, Decision, Libraries
from unilab_migrate.migrations.group_id.model import (
    Sample,
)
from unilab_migrate.migrations.group_id.sites import Site
from unilab_migrate.migrations.group_id.spelling import GROUP, ROLLOUT, TELLING_FIELDS, Spelling
from unilab_migrate.syntax.fragment import Damage, Fragment
from unilab_migrate.syntax.python import PythonFragment, python_in
from unilab_migrate.syntax.source import SourceFile

if TYPE_CHECKING:
    from unilab_migrate.syntax.yaml import YamlFragment

# More questions than this with the same words in one file are asked once.
MOST_REPEATS = 3
_VALIDATOR_MOVED = (
    "this is the name in slime 0.3.1. Since commit 624b824 the function is "
    "slime.observability.rollout_data_utils.validate_rollout_id_annotated: there, use that."
)


class _Rename(Rule):
    old: Spelling
    new: Spelling

    @cached_property
    def _libraries(self) -> Libraries:
        return Libraries(self.project, self.old, self.new)

    @cached_property
    def _hint(self) -> re.Pattern[str]:
        """What every site looks like, and most mentions of the step counter do not."""
        field, *others = self.old
        keyword = rf"(?:(?:Sample|replace)\(|class Sample\b)(?:.|\n[ \t]){{0,400}}?\b{field} *[:=]"
        return re.compile("|".join([rf"\.{field}\b", rf"""["']{field}\\?["']""", keyword, *others]))

    def wants(self, file: SourceFile) -> bool:
        if folder := self._libraries.vendored_in(file):
            self.summary = f"{self.name} left the copy in {folder} alone"
            return False
        return file.kind in ("python", "notebook") or self._embeds_a_site(file)

    def _embeds_a_site(self, file: SourceFile) -> bool:
        text = file.searchable().decode("latin-1")
        if TARGET in text and re.search(rf"\b{self.old.field} *:", text):
            return True
        return bool(self._hint.search(text) or re.search(rf"[(,]\s*{self.old.field} *=", text))

    def prepare(self, files: Sequence[SourceFile]) -> None:
        self._sites: list[Site] = []
        tracer = self._libraries.tracer
        self._fields = FieldSites(tracer, self.old, self.new, files)
        self._keys = Keys(tracer, self.old, self.new)
        self._functions = Functions(tracer, self.old, self.new)

    def visit_python(self, code: PythonFragment) -> None:
        for finder in (self._fields, self._keys, self._functions):
            self._sites += finder.find(code)

    def visit_yaml(self, config: YamlFragment) -> None:
        self._sites += self._fields.in_config(config)

    def unreadable(self, fragment: Fragment, damage: Damage) -> None:
        """Docs are full of bare signatures, which do not parse and need no edit."""
        if not fragment.in_docs:
            super().unreadable(fragment, damage)
        elif isinstance(fragment, PythonFragment):
            hint = self._hint.search(fragment.text, damage.start, damage.end)
            if hint:
                why = f"this example does not parse ({damage.cause}), so update it by hand"
                self._sites.append(Site(fragment, hint.start(), why))

    def finish(self) -> None:
        first = {(site.code, site.offset): site for site in reversed(self._sites)}
        sites = [site for site in first.values() if not site.code.skipped(site.offset)]
        if not sites:
            return
        has_samples = bool(self._libraries.in_use) or any(map(_is_of_a_sample, sites))
        if not has_samples and not any(map(_names_a_sample, {site.code for site in sites})):
            return
        self._questions: dict[tuple[SourceFile, str], list[Site]] = defaultdict(list)
        said: set[Decision] = set()
        for site in sorted(sites, key=lambda s: (s.code.in_docs, s.code.file.name, s.offset)):
            for decision in self._apply(self._keys.reconsidered(site)) - said:
                said.add(decision)
                if decision.unknown:
                    self.unknown_versions.add(decision.unknown)
                if decision.kind:
                    report = self.note if decision.kind == "note" else self.manual
                    report(site.code, site.offset, decision.message)
        self._warn_of_users_left_out(sites)
        for same in self._questions.values():
            self._ask(same)

    def _apply(self, site: Site) -> set[Decision]:
        """Rewrite the site or ask about it. Returns the decisions that deserve a word."""
        decisions = self._libraries.decide(site.samples, site.code)
        answers = {each.rewrites for each in decisions}
        if answers == {False}:
            return decisions
        if site.edits and answers == {True}:
            is_done = self.edit(site.code, site.offset, site.message, *site.edits)
            if is_done and site.has_moved_since and not self._libraries.is_slime_0_3_1:
                self.manual(site.code, site.offset, _VALIDATOR_MOVED)
            return self._with_doubts(site, decisions) if is_done else set()
        if site.edits:
            why = f"only some of the Sample classes in use have `{self.new.field}`"
            site = site._replace(message=f"{why}; for those, {site.message}")
        self._questions[site.code.file, site.message].append(site)
        return set()

    def _with_doubts(self, site: Site, decisions: set[Decision]) -> set[Decision]:
        """An edit made on a name alone needs confirming if another record has the same field."""
        if decisions != {REWRITE} or not all(each.by_name for each in site.samples):
            return decisions
        classes = self._libraries.tracer.classes
        for rival in self._fields.rivals:
            if "sample" in rival.name.lower() or TELLING_FIELDS & classes.mentions(rival).keys():
                why = (
                    f"variables called `sample` were taken for Samples, but `{rival.name}` has a"
                    f" `{self.old.field}` too: check those edits, or run `unilab-migrate undo`"
                )
                return {Decision(True, "manual", why)}
        return decisions

    def _warn_of_users_left_out(self, sites: list[Site]) -> None:
        """Renaming the project's own field breaks the files that this run may not edit."""
        for site in sites:
            if site.code.file in self.edits and any(_is_own(each, site) for each in site.samples):
                if users := self._users_left_out():
                    why = f"files outside this run still use `{self.old.field}` on a Sample"
                    self.manual(site.code, site.offset, f"{why}: migrate {', '.join(users)} too")
                return

    def _users_left_out(self) -> list[str]:
        found = []
        for file in self.project.containing(self.old.field):
            if file.kind == "python" and not (file.editable or self._libraries.vendored_in(file)):
                sites = (site for code in python_in(file) for site in self._fields.find(code))
                if any(site.edits for site in sites):
                    found.append(file.name)
        return found

    def _ask(self, same: list[Site]) -> None:
        if len(same) > MOST_REPEATS:
            lines = dict.fromkeys(str(site.code.position(site.offset)[0]) for site in same)
            same = [same[0]._replace(message=f"{same[0].message} (lines {', '.join(lines)})")]
        for site in same:
            (self.note if site.is_note else self.manual)(site.code, site.offset, site.message)


def _is_own(sample: Sample, site: Site) -> bool:
    return isinstance(sample.origin, Definition) and sample.origin.code is site.code


def _is_of_a_sample(site: Site) -> bool:
    return any(each != Sample() for each in site.samples)


def _names_a_sample(code: Fragment) -> bool:
    if not isinstance(code, PythonFragment):
        return False
    names = (getattr(node, "id", None) or getattr(node, "arg", None) for node in code.near("ample"))
    return any(name in ("sample", "samples", "Sample") for name in names)


class GroupId(_Rename):
    old, new = ROLLOUT, GROUP


class RolloutId(_Rename):
    old, new = GROUP, ROLLOUT
