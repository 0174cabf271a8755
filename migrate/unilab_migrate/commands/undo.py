"""`unilab-migrate undo`."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from unilab_migrate.engine.errors import UsageError
from unilab_migrate.terminal import count, paint, plain

if TYPE_CHECKING:
    from unilab_migrate.engine.journal import Entry, Run


@click.command(short_help="Take back the latest codemod run.")
@click.argument("path", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option(
    "--skip", is_flag=True, help="Give up on files that cannot be restored, and keep a copy."
)
@click.option("--yes", is_flag=True, help="Apply undo data that was copied here, without asking.")
def undo(path: Path, skip: bool, yes: bool) -> None:
    """Restore what the latest codemod run changed at or under PATH.

    A file that was edited, moved or deleted since is left as it is, and the exit status is then 1.
    """
    from unilab_migrate.engine import journal
    from unilab_migrate.engine.lock import exclusive
    from unilab_migrate.engine.project import base_of

    base, runs = base_of(path), _own_runs(journal.runs_around(path), path)
    with exclusive([base, *(run.base for run in runs)]):
        if not runs:
            click.echo(f"Nothing to undo in {plain(str(path))}.")
            return
        *earlier, latest = sorted({run.number for run in runs})
        runs = [run for run in runs if run.number == latest]
        if not yes:
            _confirm_unsealed(runs, path)
        elsewhere = {other for run in runs for other in run.companions()}
        restored, refused, copies = journal.undo(runs, path, skip)
        unfinished = [run for run in {*runs, *elsewhere} if run.folder.exists()]
    for file, cause in refused.items():
        name = plain(os.path.relpath(file, base))
        click.echo(f"{name}: {paint('not restored', 'red')}: {cause}")
    summary = f"Restored {count(len(restored), 'file')}."
    if refused:
        kept = copies or [run.folder / journal.ARCHIVE for run in runs if run in unfinished]
        summary += f" The originals of {count(len(refused), 'other')} stay in {_listed(kept)}."
        summary += "" if skip else " `undo --skip` goes on without them."
    elif unfinished:
        summary += f" That run changed more in {_listed([run.base for run in unfinished])}."
    if earlier and (skip or not refused):
        summary += f" {count(len(earlier), 'earlier run')} can be undone too."
    click.echo(summary)
    raise SystemExit(int(bool(refused) and not skip))


def _listed(paths: list[Path]) -> str:
    return plain(", ".join(sorted(map(str, paths))))


def _own_runs(runs: list[Run], path: Path) -> list[Run]:
    found = []
    for run in runs:
        why = run.why_foreign()
        if why and run.base.is_relative_to(path):
            click.echo(f"Ignored {plain(str(run.folder))}: {why}.", err=True)
        elif not why and run.touches(path):
            found.append(run)
    return found


def _confirm_unsealed(runs: list[Run], path: Path) -> None:
    """Show what data of unknown origin would write, and go on only with the user's word."""
    can_ask = bool(sys.stdin) and sys.stdin.isatty()
    doubtful = (run for run in runs if not run.is_sealed() and (can_ask or not run.is_in_place()))
    entries = [each for run in doubtful for each in run.entries() if each.path.is_relative_to(path)]
    if not entries:
        return
    click.echo("This undo data was copied here, or is from an earlier release. It would write:")
    for entry in entries:
        for line in _preview(entry):
            click.echo(plain(line.expandtabs()))
    if not can_ask:
        raise UsageError("nothing was restored. If you ran that migration yourself, add --yes")
    click.confirm("Did you run that migration yourself?", abort=True)


def _preview(entry: Entry) -> list[str]:
    from difflib import unified_diff

    if not entry.is_as_migrated():
        return [f"{entry.path} is not as that run left it, and stays as it is."]
    versions = (entry.path.read_bytes(), entry.original)
    now, then = (data.decode(errors="backslashreplace").split("\n") for data in versions)
    return list(unified_diff(now, then, str(entry.path), str(entry.path), n=1, lineterm=""))
