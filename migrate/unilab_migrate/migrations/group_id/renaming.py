"""Finds the sites, then rewrites those whose Sample has the new name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from unilab_migrate.analysis.python.classes import mentions
from unilab_migrate.analysis.python.values import Definition
from unilab_migrate.engine.rule import Rule
from unilab_migrate.migrations.group_id.fields import SampleField
from unilab_migrate.migrations.group_id.keys import IdsKey
from unilab_migrate.migrations.group_id.libraries import REWRITE, Decision, Libraries
from unilab_migrate.migrations.group_id.model import THE_PROJECTS, Sample, library_of
from unilab_migrate.migrations.group_id.spelling import (
    FAN_OUT,
    GROUP,
    REMOVED,
    ROLLOUT,
    SCHEDULER,
    TELLING_FIELDS,
)
from unilab_migrate.operations.namesakes import RemoveKeyword, RenameFunction, RenameKeyword
from unilab_migrate.operations.rename_key import RenameKey
from unilab_migrate.operations.sites import Site, see_lines
from unilab_migrate.syntax.fragment import Fragment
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


class Renaming:
    def __init__(
        self, rule: Rule, files: Sequence[SourceFile], vendored: tuple[str, ...], is_inverse: bool
    ) -> None:
        self.rule, self.sites = rule, list[Site]()
        self.old, self.new = (GROUP, ROLLOUT) if is_inverse else (ROLLOUT, GROUP)
        self._libraries = Libraries(rule.project, self.old, self.new, vendored)
        tracer, old, new = self._libraries.tracer, self.old, self.new
        self._fields = SampleField(tracer, old, new, files)
        self._ids = IdsKey(tracer, old, new)
        self._sums = RenameKey(tracer, old.sums_key, new.sums_key)
        self._functions: list[RenameKeyword | RenameFunction | RemoveKeyword] = [
            RenameKeyword(tracer, SCHEDULER, old.indices, new.indices),
            RenameFunction(tracer, old.validator, new.validator, self._validator_advice),
        ]
        if not is_inverse:
            removal = RemoveKeyword(tracer, FAN_OUT, REMOVED["keyword"], REMOVED["advice"])
            self._functions.append(removal)
        self._questions: dict[tuple[SourceFile, str], list[Site]] = defaultdict(list)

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

    def add_unparsed(self, example: Fragment, offset: int, cause: str) -> None:
        if example.language == "python":
            why = f"this example does not parse ({cause}), so update it by hand"
            self.sites.append(Site(example, offset, why))

    def finish(self) -> None:
        first = {(site.code, site.offset): site for site in reversed(self.sites)}
        sites = [site for site in first.values() if not site.code.skipped(site.offset)]
        if not sites:
            return
        has_samples = bool(self._libraries.in_use) or any(map(_is_of_a_sample, sites))
        if not has_samples and not any(map(_names_a_sample, {site.code for site in sites})):
            return
        said: set[Decision] = set()
        for site in sorted(sites, key=lambda s: (s.code.in_docs, s.code.file.name, s.offset)):
            for decision in self._apply(self._ids.reconsidered(site)) - said:
                said.add(decision)
                if decision.unknown:
                    self.rule.unknown_versions.add(decision.unknown)
                if decision.kind:
                    report = self.rule.note if decision.kind == "note" else self.rule.manual
                    report(site.code, site.offset, decision.message)
        self._warn_of_users_left_out(sites)
        for same in self._questions.values():
            self._ask(same)

    def _apply(self, site: Site) -> set[Decision]:
        """Rewrite the site or ask about it. Returns the decisions that deserve a word."""
        decisions = self._libraries.decide(site.owners or THE_PROJECTS, site.code)
        answers = {each.rewrites for each in decisions}
        if answers == {False}:
            return decisions
        if site.edits and answers == {True}:
            is_done = self.rule.edit(site.code, site.offset, site.message, *site.edits)
            if is_done and site.follow_up:
                self.rule.manual(site.code, site.offset, site.follow_up)
            return self._with_doubts(site, decisions) if is_done else set()
        if site.edits:
            why = f"only some of the Sample classes in use have `{self.new.field}`"
            site = site._replace(message=f"{why}; for those, {site.message}")
        self._questions[site.code.file, site.message].append(site)
        return set()

    def _validator_advice(self, path: str) -> str:
        has_moved = self.new is ROLLOUT and path.startswith("slime.")
        return _VALIDATOR_MOVED if has_moved and not self._libraries.is_slime_0_3_1 else ""

    def _with_doubts(self, site: Site, decisions: set[Decision]) -> set[Decision]:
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

    def _warn_of_users_left_out(self, sites: list[Site]) -> None:
        """Renaming the project's own field breaks the files that this run may not edit."""
        for site in sites:
            if site.code.file in self.rule.edits and any(
                _is_own(each, site) for each in site.owners
            ):
                if users := self._users_left_out():
                    why = f"files outside this run still use `{self.old.field}` on a Sample"
                    self.rule.manual(
                        site.code, site.offset, f"{why}: migrate {', '.join(users)} too"
                    )
                return

    def _users_left_out(self) -> list[str]:
        found = []
        for file in self.rule.project.containing(self.old.field):
            if file.kind == "python" and not (file.editable or self._libraries.vendored_in(file)):
                sites = (site for code in python_in(file) for site in self._fields.find(code))
                if any(site.edits for site in sites):
                    found.append(file.name)
        return found

    def _ask(self, same: list[Site]) -> None:
        if len(same) > MOST_REPEATS:
            lines = see_lines(same)
            same = [same[0]._replace(message=f"{same[0].message.rstrip('.')}.{lines}")]
        for site in same:
            (self.rule.note if site.is_note else self.rule.manual)(
                site.code, site.offset, site.message
            )


def _is_own(sample: Sample, site: Site) -> bool:
    return isinstance(sample.origin, Definition) and sample.origin.code is site.code


def _is_of_a_sample(site: Site) -> bool:
    return any(each != Sample() for each in site.owners)


def _names_a_sample(code: Fragment) -> bool:
    if not isinstance(code, PythonFragment):
        return False
    names = (getattr(node, "id", None) or getattr(node, "arg", None) for node in code.near("ample"))
    return any(name in ("sample", "samples", "Sample") for name in names)
