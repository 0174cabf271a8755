"""`unilab-migrate verify`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from unilab_migrate.commands import recording as shared
from unilab_migrate.commands.recording import say
from unilab_migrate.engine.errors import UsageError
from unilab_migrate.terminal import count, paint, plain

if TYPE_CHECKING:
    from unilab_migrate.snapshots.stored import Snapshot
    from unilab_migrate.snapshots.verdict import Verdict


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
    from unilab_migrate.snapshots.recording import Job
    from unilab_migrate.snapshots.stored import Snapshot
    from unilab_migrate.snapshots.verdict import EXTRA_UPDATES, verdict_on

    snapshot = Snapshot.read(file)
    directory = (Path.cwd() if command else file.parent / snapshot.directory).resolve()
    if not directory.is_dir():
        raise UsageError(f"the command was recorded in {directory}, which is not there")
    words = command or tuple(snapshot.command)
    click.echo(f"In {plain(str(directory))}: {shared.spelled(words)}", err=True)
    if not (command or trust):
        _check_trust(words, directory)
    job = Job(words, directory, snapshot.recording.updates + EXTRA_UPDATES, timeout, shared.warn)
    with shared.showing_output_on_failure():
        verdict = verdict_on(snapshot, job)
    _say_what_changed(snapshot, verdict)
    colour = ("green", "red", "yellow")[verdict.status]
    click.echo(paint(plain(_conclusion(snapshot, verdict)), colour))
    raise SystemExit(verdict.status)


def _check_trust(command: tuple[str, ...], directory: Path) -> None:
    from unilab_migrate.snapshots.trust import is_remembered

    if is_remembered(command, directory):
        return
    question = "You did not record this command here. Run it?"
    try:
        if sys.stdin.isatty() and click.confirm(question, err=True):
            return
    except click.Abort:  # Click would exit with 1, which here means "different".
        pass
    raise UsageError("you did not record that command here. Read it, then run it with --trust")


def _say_what_changed(snapshot: Snapshot, verdict: Verdict) -> None:
    from unilab_migrate.snapshots import causes

    before, now = snapshot.recording, verdict.now
    for line in list(causes.changed_versions(before, now)) or ["No package's version changed"]:
        say(f"{line}.")
    if before.device != now.device:
        say(f"Device: {before.device} -> {now.device}.")
    if deliberate := list(causes.deliberate_differences(before, now)):
        later = "" if verdict.status else " later in the run"
        say(f"Deliberate differences from unilab-rl that could apply{later}:")
        for each in deliberate:
            say(f"  - {each.description}.")
    if not (gap := verdict.difference):
        return
    if likely := next((each for each in deliberate if each.explains(gap)), None):
        say(f"Likely cause: {likely.description}.")
        say(f"If you changed more than the library, also look at {causes.where_to_look(gap)}.")
    else:
        say(f"Look at {causes.where_to_look(gap)}.")


def _conclusion(snapshot: Snapshot, verdict: Verdict) -> str:
    from unilab_migrate.snapshots import causes
    from unilab_migrate.snapshots.comparison import TOLERANCES
    from unilab_migrate.snapshots.verdict import SAME

    if gap := verdict.difference:
        return f"Different at update {gap.update}: {causes.describe(gap)}."
    agreeing, recorded = verdict.agreeing, snapshot.recording.updates
    same = f"Same for {count(agreeing, 'update')}"
    noise = "rounding alone" if verdict.amplifies_rounding else "chance alone"
    if agreeing == recorded:
        largest = verdict.comparison.largest_before(recorded + 1)
        if largest <= TOLERANCES["step"]:
            return f"{same}."
        return f"{same}, to within {causes.percent(largest)}; {noise} moves this program as much."
    if agreeing == verdict.comparison.covered:
        return f"Cannot tell: the command made only the first {agreeing} of the {recorded} updates."
    why = f"from update {agreeing + 1} on, {noise} can give this program other numbers"
    return f"{same} of {recorded}: {why}." if verdict.status == SAME else f"Cannot tell: {why}."
