"""Plans a run, then tries the rules on what it leaves out, so that nothing there is lost unseen.

The rules read evidence across files, and an edit can remove evidence. Rather than have each rule
foresee that, a run on part of a project is tried out, in memory, against a run on all of it.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from unilab_migrate.catalog import VENDORED
from unilab_migrate.engine.findings import Finding, Plan
from unilab_migrate.engine.plan import ProgressHook, plan_projects
from unilab_migrate.engine.project import Project

_NOT_EDITED = {
    "submodule": "a submodule or worktree is not edited",
    "link": "a symbolic link is not followed",
    "ignored": "a .gitignore matches this, git cannot say whether it is tracked",
}
_NAMED_IN_A_MESSAGE = 5


def plan_run(projects: Sequence[Project], progress: ProgressHook) -> Plan:
    plan = plan_projects(projects, progress)
    for project in projects:
        if project.has_gaps:
            _report_unread(plan, project, progress)
            _compare_with_whole_run(plan, project, progress)
            project.close()
    return plan


def _report_unread(plan: Plan, project: Project, progress: ProgressHook) -> None:
    places = [place for place in project.unread if project.asks_for(f"{place.name}/")]
    if not places:
        return
    from unilab_migrate.engine.copies import Vendored

    # A library's own source has the old names for good reason, and is not the user's to change.
    copies = Vendored(project, *VENDORED)
    changed = {change.path for change in plan.changes}
    unread = {
        file.path: (file, place)
        for place in places
        for file in place.files
        if project.asks_for(file.name) and not copies.folder_of(file)
    }
    trial = project.editing((file for file, _ in unread.values()), {})
    # A file that is too large to read has a finding whatever it holds.
    triggers = "|".join(re.escape(word) for rule in project.rules for word in rule.triggers)
    first: dict[tuple[str, str], Finding] = {}
    for found in sorted(plan_projects([trial], progress).findings):
        if found.kind == "note" or found.path not in unread or found.path.resolve() in changed:
            continue
        file, place = unread[found.path]
        if file.may_match(f"(?i){triggers}".encode()):
            message = (
                f"{_NOT_EDITED[place.why]}, and {file.name}:{found.line} holds an old name: "
                f"run the codemod on {(project.root / place.name).resolve()} too, or --exclude it"
            )
            finding = Finding(project.root / place.name, 1, 1, found.rule, "manual", message)
            first.setdefault((place.name, found.rule), finding)
    plan.findings += first.values()
    for place in places:
        if not place.is_complete:
            message = f"{_NOT_EDITED[place.why]}, and it is too large to search in full"
            plan.findings.append(Finding(project.root / place.name, 1, 1, "files", "note", message))


def _compare_with_whole_run(plan: Plan, project: Project, progress: ProgressHook) -> None:
    """Hold back a partial run after which a whole one would, in silence, end differently."""
    outside = project.outside_paths()
    if not outside or not project.editing(outside, {}).triggered(progress):
        return
    files = [*project.files, *outside]
    inside = {file.path for file in project.files}

    def whole_run(contents: Mapping[Path, bytes]) -> Plan:
        return plan_projects([project.editing(files, contents)], progress)

    whole = whole_run({})
    wanted = {change.path: change.after for change in whole.changes}
    ours = {change.path: change.after for change in plan.changes if change.path in inside}
    if ours and ours != wanted:
        later = whole_run(ours)
        reached = ours | {change.path: change.after for change in later.changes}
        differing = {path for path in {*wanted, *reached} if wanted.get(path) != reached.get(path)}
        asked = {(f.path, f.message) for f in whole.findings}
        to_do = (f for f in later.findings if f.kind in ("manual", "error"))
        reported = {f.path for f in to_do if (f.path, f.message) not in asked}
        if silent := differing - reported:
            cause = (
                f"on its own, this run would change how {_names(project, silent)} ends up. "
                f"Run the codemod on {project.root}, or name the files that belong together"
            )
            plan.withdraw(dict.fromkeys(ours, cause))
            return
    told = {finding.path for finding in plan.findings if finding.kind != "edit"}
    made = {finding for finding in plan.findings if finding.kind == "edit"}
    for found in sorted(whole.findings):
        is_missed = found.kind == "edit" and found.path in inside and found not in made
        if is_missed and found.path not in told and wanted.get(found.path) != ours.get(found.path):
            told.add(found.path)
            message = f"only a run on all of {project.root} makes this edit: {found.message}"
            plan.findings.append(found._replace(kind="manual", message=message))


def _names(project: Project, paths: set[Path]) -> str:
    names = sorted(path.relative_to(project.root).as_posix() for path in paths)
    rest = len(names) - _NAMED_IN_A_MESSAGE
    return ", ".join(names[:_NAMED_IN_A_MESSAGE]) + (f" and {rest} more" if rest > 0 else "")
