"""`unilab-migrate snapshot`."""

import os
from pathlib import Path

import click

from unilab_migrate.commands import recording as shared
from unilab_migrate.engine.errors import UsageError
from unilab_migrate.terminal import count


@click.command(
    short_help="Record how a command trains, before a migration.", context_settings=shared.SETTINGS
)
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option(
    "--updates",
    type=click.IntRange(1, 10_000),
    default=50,
    show_default=True,
    help="Optimiser steps to record.",
)
@shared.file_option
@click.option("--force", is_flag=True, help="Replace an existing snapshot.")
@shared.timeout_option
def snapshot(
    command: tuple[str, ...], updates: int, file: Path, force: bool, timeout: float
) -> None:
    """Run COMMAND twice, and record the weights and gradients of its first optimiser steps.

    Do this in the old environment. After the migration, `unilab-migrate verify` compares.
    """
    from unilab_migrate.snapshots import report, stored, trust
    from unilab_migrate.snapshots.comparison import compare, spread_of
    from unilab_migrate.snapshots.recording import Job

    if file.exists() and not force:
        raise UsageError(
            f"{file} exists, and may be the only record of the old numbers. --force replaces it"
        )
    if not os.access(file.parent, os.W_OK):
        raise UsageError(f"{file.parent} is not a folder that can be written to")
    job = Job(command, Path.cwd().resolve(), updates, timeout, shared.warn)
    runs = []
    for number in (1, 2):
        click.echo(f"Run {number} of 2: {shared.spelled(command)}", err=True)
        runs.append(job.record())
        runs[-1].check_finite()
        job = job.with_other_timing(runs[-1])
    first, second = runs
    comparison = compare(first, second)
    spread = spread_of(comparison, first.updates)
    directory = Path(os.path.relpath(job.directory, file.parent.resolve())).as_posix()
    is_whole = first.updates == second.updates < updates
    stored.Snapshot(list(command), directory, first, spread, is_whole).write(file)
    trust.remember(command, job.directory)
    recorded = f"{count(first.updates, 'update')} of {count(len(first.tensors), 'tensor')}"
    ending = " The command made no more." if first.updates < updates else ""
    shared.say(f"Recorded {recorded} in {file}.{ending}")
    for line in report.whether_it_repeats(first, second, comparison, spread):
        shared.say(line)
