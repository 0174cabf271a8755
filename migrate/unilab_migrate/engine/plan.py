"""Runs the rules over projects and works out each file's new bytes. Nothing is written here."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from unilab_migrate.catalog import RuleEntry
from unilab_migrate.engine.findings import Change, Finding, Plan
from unilab_migrate.engine.project import Project
from unilab_migrate.syntax.source import OUT_OF_MEMORY, SourceFile

if TYPE_CHECKING:
    from unilab_migrate.engine.changes import Edited
    from unilab_migrate.engine.rule import Rule
    from unilab_migrate.workers import Workers

T = TypeVar("T")
#: Called with the current step, the files done and the files in all.
ProgressHook = Callable[[str, int, int], None]
#: Less source than this is not worth a process.
WORKER_BYTES = 200_000
#: Trees are many times the size of their source, and are freed once this much has been parsed.
_SWEEP_BYTES = 1_000_000
_DIED = "the rule's process died, perhaps for lack of memory, and edited nothing"


class _Outcome(NamedTuple):
    """What one rule made of one project. It holds no tree, so it can leave a child process."""

    findings: list[Finding]
    summary: str | None = None
    edited: Sequence[Edited] = ()
    #: The files that must stay as they are, with the cause.
    failures: Mapping[Path, str] = {}
    unknown_versions: Sequence[str] = ()


#: Waits for a rule's outcome, and has the error to report if there is none.
_Job = tuple[Callable[[], _Outcome | None], Finding]


def plan_projects(projects: Sequence[Project], progress: ProgressHook) -> Plan:
    """Rules and projects do not depend on each other, so large ones run side by side."""
    with contextlib.ExitStack() as cleanup:
        planner = _Planner(progress, cleanup, has_several=len(projects) > 1)
        started = [(project.root, *planner.start_rules(project)) for project in projects]
        checks = [planner.start_checks(*each) for each in started]
        for finish in checks:
            finish()
    if any(project.has_gaps for project in projects):  # Trial runs follow.
        planner.sweep()
    return planner.plan


class _Planner:
    def __init__(
        self, progress: ProgressHook, cleanup: contextlib.ExitStack, has_several: bool
    ) -> None:
        self.plan, self._progress, self._cleanup = Plan(), progress, cleanup
        self._has_several = has_several
        self._unswept_bytes = 0

    def start_rules(self, project: Project) -> tuple[list[_Job], dict[Path, str]]:
        """Returns a job for each rule that has work, and the files that could not be read."""
        jobs, triggered = [], project.triggered(self._progress)
        self._has_several |= len(triggered) > 1
        for entry, files in triggered.items():
            self.sweep()
            module, name = entry.implementation.split(":")
            kind = getattr(import_module(f"unilab_migrate.migrations.{module}"), name)
            place = files[0].path if files else project.root
            failure = Finding(place, 1, 1, entry.name, "error", _DIED)
            work = partial(_run_rule, kind, entry, project, files, failure)
            jobs.append((self._start(work, files), failure))
            self._unswept_bytes += sum(file.release_trees() for file in project.opened())
        self.plan.files_read += len(project.files)
        for name, fault in project.faults:
            self.plan.error(project.root / name, f"this could not be searched: {fault}")
        unread = _unread(project)
        project.close()
        return jobs, unread

    def start_checks(
        self, root: Path, jobs: list[_Job], failures: dict[Path, str]
    ) -> Callable[[], None]:
        """Returns a function that puts the project's changes, once checked, in the plan."""
        files: dict[Path, Edited] = {}
        for wait, failure in jobs:
            outcome = wait() or _Outcome([failure])
            self.plan.findings += outcome.findings
            for library in outcome.unknown_versions:
                self.plan.unknown_versions.setdefault(root, set()).add(library)
            if outcome.summary and outcome.summary not in self.plan.remarks:
                self.plan.remarks.append(outcome.summary)
            failures |= outcome.failures
            for edited in outcome.edited:
                first = files.setdefault(edited.file.path, edited._replace(edits=[]))
                first.edits.extend(edited.edits)
                if first.file.data != edited.file.data:
                    failures[edited.file.path] = "something else changed it during this run"
        safe = [edited for path, edited in files.items() if path not in failures]
        if sum(len(edited.file.data) for edited in safe) > _SWEEP_BYTES:
            self.sweep()
        checked = self._start(partial(_check_all, safe), [edited.file for edited in safe])

        def finish() -> None:
            for edited, change in zip(safe, checked() or [OUT_OF_MEMORY] * len(safe), strict=True):
                if isinstance(change, Change):
                    self.plan.changes.append(change)
                else:
                    failures[edited.file.path] = change
            self.plan.withdraw(failures)

        return finish

    def _start(
        self, work: Callable[[ProgressHook], T], files: list[SourceFile]
    ) -> Callable[[], T | None]:
        is_large = sum(len(file.data) for file in files) > WORKER_BYTES
        if is_large and self._has_several and sys.platform == "linux":
            with contextlib.suppress(OSError):  # With no process to be had, do the work here.
                return self._workers.start(partial(work, self._progress))
        result = work(self._progress)
        return lambda: result

    @cached_property
    def _workers(self) -> Workers:
        from unilab_migrate.workers import Workers

        return self._cleanup.enter_context(Workers())

    def sweep(self) -> None:
        """Free the trees of earlier rules. That is slow, so it waits until more is to be parsed."""
        if self._unswept_bytes > _SWEEP_BYTES:
            self._unswept_bytes = 0
            gc.collect()


def _run_rule(
    kind: type[Rule],
    entry: RuleEntry,
    project: Project,
    files: list[SourceFile],
    failure: Finding,
    progress: ProgressHook,
) -> _Outcome:
    from unilab_migrate.engine.changes import Edited

    try:
        rule = kind(entry, project)
        rule.run(files, progress)
    except Exception as error:  # Half of a rule's edits would be worse than none.
        message = f"the rule failed ({error!r}) and edited nothing; please report this"
        if isinstance(error, MemoryError):
            message = "the rule ran out of memory, and edited nothing"
        return _Outcome([failure._replace(message=message)])
    edited = [Edited(file.with_data(file.data), edits) for file, edits in rule.edits.items()]
    failures = {file.path: cause for file, cause in rule.failures.items()}
    failures |= _unread(project)
    return _Outcome(list(rule.findings), rule.summary, edited, failures, [*rule.unknown_versions])


def _unread(project: Project) -> dict[Path, str]:
    faulty = (file for file in project.files if file.fault and file.editable)
    return {file.path: f"it could not be read: {file.fault}" for file in faulty}


def _check_all(files: list[Edited], progress: ProgressHook) -> list[Change | str]:
    changes = []
    for done, edited in enumerate(files):
        progress("checking results", done, len(files))
        changes.append(edited.change())
    return changes
