"""`unilab-migrate undo`."""

import os

import click

from unilab_migrate.terminal import count, paint, plain


@click.command(short_help="Take back the latest codemod run.")
@click.argument("path", type=click.Path(exists=True, resolve_path=True))
def undo(path: str) -> None:
    """Restore the files that the latest codemod run under PATH changed.

    A file that was edited since is left as it is, and the exit status is then 1.
    """
    from pathlib import Path

    from unilab_migrate.engine import journal
    from unilab_migrate.engine.find import Walk
    from unilab_migrate.engine.lock import exclusive
    from unilab_migrate.engine.project import base_of

    base = base_of(Path(path))
    with exclusive([base]):
        runs = [run for folder in Walk(base).undo_folders for run in journal.runs_in(folder)]
        if not runs:
            click.echo(f"Nothing to undo in {plain(str(base))}.")
            return
        *earlier, latest = sorted({int(run.name) for run in runs})
        runs = [run for run in runs if int(run.name) == latest]
        restored, refused = journal.undo(runs)
    for file, cause in refused.items():
        name = plain(os.path.relpath(file, base))
        click.echo(f"{name}: {paint('not restored', 'red')}: {cause}")
    summary = f"Restored {count(len(restored), 'file')}."
    if refused:
        kept = ", ".join(str(run / journal.ARCHIVE) for run in runs if run.exists())
        summary += f" The originals of {count(len(refused), 'other')} stay in {plain(kept)}."
    elif earlier:
        summary += f" {count(len(earlier), 'earlier run')} can be undone too."
    click.echo(summary)
    raise SystemExit(int(bool(refused)))
