"""Runs the rules over a project and works out each file's new bytes. Nothing is written here."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from unilab_migrate.engine.findings import Change, Plan
from unilab_migrate.engine.project import Project
from unilab_migrate.engine.source import SourceFile, spliced
from unilab_migrate.rules import RuleEntry

if TYPE_CHECKING:
    from unilab_migrate.engine.rule import Rule
    from unilab_migrate.formats.excerpt import Edit
    from unilab_migrate.formats.fragment import Fragment

#: Called with the current step, the files done and the files in all.
ProgressHook = Callable[[str, int, int], None]


class _Unsafe(Exception):
    """A file's edits must not be written."""


def plan_projects(projects: Sequence[Project], progress: ProgressHook) -> Plan:
    plan = Plan()
    for project in projects:
        _Planner(project, plan, progress).run()
    return plan


class _Planner:
    def __init__(self, project: Project, plan: Plan, progress: ProgressHook) -> None:
        self._project, self._plan, self._progress = project, plan, progress
        self._failures: dict[SourceFile, str] = {}

    def run(self) -> None:
        project, plan = self._project, self._plan
        edits: dict[SourceFile, list[Edit]] = {}
        for entry, files in self._triggered_files().items():
            if not files:
                continue
            try:
                rule = self._run_rule(entry, files)
            except Exception as error:  # Half of a rule's edits would be worse than none.
                message = f"the rule failed ({error!r}) and edited nothing; please report this"
                plan.error(files[0].path, message, entry.name)
                continue
            self._failures |= rule.failures
            plan.findings += rule.findings
            if rule.summary and rule.summary not in plan.remarks:
                plan.remarks.append(rule.summary)
            for file, found in rule.edits.items():
                edits.setdefault(file, []).extend(found)
        for done, (file, found) in enumerate(edits.items()):
            self._progress("checking results", done, len(edits))
            try:
                if file not in self._failures:
                    plan.changes.append(_change(file, found, project))
            except _Unsafe as cause:
                self._failures[file] = str(cause)
        plan.withdraw({file.path: cause for file, cause in self._failures.items()})
        plan.files_read += len(project.files)
        for name, fault in project.faults:
            plan.error(project.root / name, f"this folder could not be listed: {fault}")

    def _triggered_files(self) -> dict[RuleEntry, list[SourceFile]]:
        found: dict[RuleEntry, list[SourceFile]] = {e: [] for e in self._project.options.rules()}
        needles = {e: re.compile("|".join(map(re.escape, e.triggers)).encode()) for e in found}
        files = self._project.files
        numbers = iter(range(len(files)))

        def sort(file: SourceFile) -> bool:
            self._progress("reading", next(numbers), len(files))
            data = file.searchable().lower()
            if file.fault and file.editable:
                self._failures[file] = f"it could not be read: {file.fault}"
            entries = [entry for entry in found if needles[entry].search(data)]
            for entry in entries:
                found[entry].append(file)
            return bool(entries)

        self._project.scan(files, sort)
        return found

    def _run_rule(self, entry: RuleEntry, files: list[SourceFile]) -> Rule:
        module, name = entry.implementation.split(":")
        rule: Rule = getattr(import_module(f"unilab_migrate.rules.{module}"), name)(
            entry, self._project
        )
        files = [file for file in files if rule.wants(file)]
        rule.prepare(files)
        for done, file in enumerate(files):
            self._progress(rule.name, done, len(files))
            with rule.guarding(file):
                _visit(rule, file.root)
        rule.finish()
        return rule


def _visit(rule: Rule, fragment: Fragment) -> None:
    if not rule.triggered_by(fragment.text):
        return
    for damage in fragment.damage:
        if rule.triggered_by(fragment.text[damage.start : damage.end]):
            rule.unreadable(fragment, damage)
    if len(fragment.damage) == len(fragment.parts):
        return
    if visit := getattr(rule, f"visit_{fragment.language}", None):
        visit(fragment)
    for child in fragment.children:
        _visit(rule, child)


def _change(file: SourceFile, edits: list[Edit], project: Project) -> Change:
    try:
        splices = file.splices(_merged(edits))
    except UnicodeError:
        raise _Unsafe("its encoding cannot hold the new text") from None
    after = spliced(file.data, splices)
    # Only what is broken in the result needs a second look at the original.
    if (faults := _faults(file.with_data(after))) and (new := faults - _faults(file)):
        raise _Unsafe(f"the result would not parse as {next(iter(new))}; edit it by hand")
    return Change(file.path, project.bases[file.name], file.data, after, splices)


def _faults(file: SourceFile) -> Counter[str]:
    return Counter(fragment.language for fragment in file.fragments() for _ in fragment.damage)


def _merged(edits: list[Edit]) -> list[Edit]:
    """Edits in order. Insertions at one place keep the order in which they were made."""
    merged: list[Edit] = []
    for edit in sorted(dict.fromkeys(edits), key=lambda edit: (edit.start, edit.end)):
        if not merged or edit.start >= merged[-1].end:
            merged.append(edit)
        elif not edit.text and not merged[-1].text:
            merged[-1] = merged[-1]._replace(end=max(edit.end, merged[-1].end))
        else:
            raise _Unsafe("two edits overlap; run one rule at a time with --select")
    return merged
