"""`unilab-migrate snapshot`."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from unilab_migrate.commands import recording as shared
from unilab_migrate.commands.recording import say
from unilab_migrate.engine.errors import UsageError
from unilab_migrate.terminal import count

if TYPE_CHECKING:
    from unilab_migrate.snapshots.comparison import Comparison
    from unilab_migrate.snapshots.stored import Recording, Spread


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
    from unilab_migrate.snapshots import stored, trust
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
    with shared.showing_output_on_failure():
        for number in (1, 2):
            click.echo(f"Run {number} of 2: {shared.spelled(command)}", err=True)
            runs.append(job.record())
            _check_finite(runs[-1])
            job = job.with_other_timing(runs[-1])
    first, second = runs
    comparison = compare(first, second)
    spread = spread_of(comparison, first.updates)
    directory = Path(os.path.relpath(job.directory, file.parent.resolve())).as_posix()
    stored.Snapshot(list(command), directory, first, spread).write(file)
    trust.remember(command, job.directory)
    recorded = f"{count(first.updates, 'update')} of {count(len(first.tensors), 'tensor')}"
    say(
        f"Recorded {recorded} in {file}." + " The command made no more." * (first.updates < updates)
    )
    _say_whether_it_repeats(first, second, comparison, spread)


def _check_finite(run: Recording) -> None:
    steps = ((step, tensor.name) for tensor in run.tensors for step in tensor.steps)
    broken = [(step.update, name) for step, name in steps if not math.isfinite(sum(step.values))]
    if broken:
        update, name = min(broken)
        raise UsageError(f"{name} or its gradient is NaN or infinite at update {update}")


def _say_whether_it_repeats(
    first: Recording, second: Recording, comparison: Comparison, spread: Spread
) -> None:
    from unilab_migrate.snapshots import causes
    from unilab_migrate.snapshots.comparison import judge
    from unilab_migrate.snapshots.verdict import MIN_UPDATES

    if not spread:
        say("The program repeats itself exactly.")
        return
    gap, usable = judge(comparison, []).difference, judge(comparison, spread).agreeing
    if gap:
        say(f"The program does not repeat itself: at update {gap.update}, {causes.describe(gap)}.")
    elif comparison.covered < first.updates:
        say(f"The program does not repeat itself: it then made {count(second.updates, 'update')}.")
    else:
        say("The program repeats itself only to within rounding.")
    if gap or comparison.covered == first.updates:
        say(f"Likely cause: {causes.why_runs_differ(first, second, gap)}.")
    if usable == first.updates:
        say("The spread is stored, and `verify` will allow for it.")
    elif usable >= MIN_UPDATES:
        say(f"The spread is stored. `verify` can judge the first {count(usable, 'update')}.")
    else:
        say("The runs are too far apart for `verify` to tell. Fix that, then record with --force.")
