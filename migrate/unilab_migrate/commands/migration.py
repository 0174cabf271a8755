"""One run of the codemod: plan, write, report."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from unilab_migrate.catalog import RULES
from unilab_migrate.commands.questions import with_answers
from unilab_migrate.commands.report import Report
from unilab_migrate.engine.errors import UsageError
from unilab_migrate.engine.findings import Finding, Plan
from unilab_migrate.engine.gaps import plan_run
from unilab_migrate.engine.lock import exclusive
from unilab_migrate.engine.options import Options
from unilab_migrate.engine.project import Project, base_of, open_projects
from unilab_migrate.terminal import Progress, count


def run(paths: Sequence[str], options: Options, diff: bool, check: bool) -> int:
    """Returns the exit status."""
    resolved = [_resolve(Path(path)) for path in paths]
    projects = open_projects(resolved, options)
    dry_run = diff or check
    plan = _plan(projects) if dry_run else _migrate(projects)
    for project in projects:
        for path in (p for p in project.paths if not (p.is_dir() or project.kind_of(p))):
            what = "a symbolic link" if path.is_symlink() else "a file of this type"
            plan.findings.append(Finding(path, 1, 1, "files", "note", f"{what} is left alone"))
    base = Path(os.path.commonpath([base_of(path) for path in resolved]))
    report = Report(plan, base, written=not dry_run, to_stderr=diff)
    if diff:
        report.patch()
    output_format = projects[0].options.output_format or "text"
    getattr(report, output_format)()
    is_of_training = any(each.kind == "edit" and each.rule in RULES for each in plan.findings)
    if plan.changes and is_of_training and output_format == "text":
        _suggest_snapshot([base, *(project.root for project in projects)], dry_run)
    unfinished = any(finding.kind in ("manual", "error") for finding in plan.findings)
    return int(unfinished or (dry_run and bool(plan.changes)))


def _suggest_snapshot(folders: Sequence[Path], dry_run: bool) -> None:
    if not any(any(folder.glob("*snapshot*.json")) for folder in folders):
        first = "first" if dry_run else "`undo` this, then"
        click.echo(
            f"To prove that training stays the same, {first} run `unilab-migrate snapshot -- "
            "python train.py` in the old environment.",
            err=True,
        )


def _resolve(path: Path) -> Path:
    """The real path, except that a link to a file stays the link, which is never followed."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _plan(projects: Sequence[Project]) -> Plan:
    with Progress() as progress:
        plan = plan_run(projects, progress)
    if plan.unknown_versions and (informed := with_answers(projects, plan.unknown_versions)):
        with Progress() as progress:
            return plan_run(informed, progress)
    return plan


def _migrate(projects: Sequence[Project]) -> Plan:
    bases = {base_of(path) for project in projects for path in project.paths}
    with exclusive([*bases, *(project.root for project in projects)]):
        for folder in (folder for project in projects for folder in project.undo_folders):
            if folder.exists():
                _roll_back_interrupted_runs(folder, bases)
        plan = _plan(projects)
        if plan.changes:
            from unilab_migrate.engine.journal import apply

            apply(plan, bases)
    return plan


def _roll_back_interrupted_runs(folder: Path, bases: set[Path]) -> None:
    """Rules read evidence across files, so a half-migrated project would mislead them."""
    from unilab_migrate.engine import journal

    for stopped in reversed(journal.runs_in(folder)):
        if not stopped.is_half_done():
            continue
        ways_on = (
            f"run `unilab-migrate undo {stopped.base}` if that run was yours, "
            f"or delete {stopped.folder} to go on from here"
        )
        if not (stopped.is_sealed() and any(map(stopped.base.is_relative_to, bases))):
            raise UsageError(f"there is undo data of an interrupted run: {ways_on}")
        restored, refused, _ = journal.undo([stopped], stopped.base)
        if refused:
            changed = next(iter(refused))
            raise UsageError(f"a run was interrupted, and {changed} has changed since: {ways_on}")
        click.echo(f"Rolled back an interrupted run ({count(len(restored), 'file')}).", err=True)
