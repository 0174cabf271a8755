"""`unilab-migrate verify`."""

from pathlib import Path

import click

from unilab_migrate.commands import recording as shared
from unilab_migrate.engine.errors import UsageError
from unilab_migrate.terminal import paint, plain


@click.command(
    short_help="Check that a command still trains as recorded.", context_settings=shared.SETTINGS
)
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@shared.file_option
@click.option("--trust", is_flag=True, help="Run the stored command, though you did not record it.")
@shared.timeout_option
def verify(command: tuple[str, ...], file: Path, trust: bool, timeout: float) -> None:
    """Run the snapshot's command, or COMMAND, and compare its first optimiser steps.

    Exits 0 if they are the same, 1 if they differ, and 2 if it cannot tell.
    """
    from unilab_migrate.snapshots import report
    from unilab_migrate.snapshots.recording import Job
    from unilab_migrate.snapshots.stored import Snapshot
    from unilab_migrate.snapshots.trust import confirm
    from unilab_migrate.snapshots.verdict import verdict_on

    snapshot = Snapshot.read(file)
    directory = (Path.cwd() if command else file.parent / snapshot.directory).resolve()
    if not directory.is_dir():
        raise UsageError(f"the command was recorded in {directory}, which is not there")
    words = command or tuple(snapshot.command)
    click.echo(f"In {plain(str(directory))}: {shared.spelled(words)}", err=True)
    if not (command or trust):
        confirm(words, directory)
    before = snapshot.recording
    verdict = verdict_on(snapshot, Job(words, directory, before.updates, timeout, shared.warn))
    for line in report.what_changed(before, verdict):
        shared.say(line)
    colour = ("green", "red", "yellow")[verdict.status]
    click.echo(paint(plain(report.conclusion(before, verdict)), colour))
    raise SystemExit(verdict.status)
