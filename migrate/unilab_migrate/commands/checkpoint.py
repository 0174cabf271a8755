"""`unilab-migrate checkpoint`: map one old record or checkpoint, or survey a folder of them."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

import click

from unilab_migrate.snapshots import FILE_NAME
from unilab_migrate.terminal import count, plain

_REMARKS_SHOWN = 50
_FEW_FILES = 200


class _Row(NamedTuple):
    kind: str
    verdict: str
    is_old: bool = False
    needs_a_person: bool = False


@click.command(short_help="Map an old run record or checkpoint, or list a folder of them.")
@click.argument("path", type=click.Path())
@click.option(
    "-o",
    "--output",
    type=click.Path(),
    metavar="NEW_FILE",
    help="Write the mapped copy here. An existing file is never overwritten.",
)
@click.option("--check", is_flag=True, help="Write nothing, and exit 1 if there is work to do.")
@click.option(
    "--target",
    type=click.Choice(["here", "upstream"]),
    default="here",
    show_default=True,
    help="Which `unilab` dotted paths should point into: this one, or PyPI's.",
)
def checkpoint(path: str, output: str | None, check: bool, target: str) -> None:
    """Map the old run record or checkpoint at PATH. The file itself is never modified.

    JSON and JSON Lines go to stdout, and what was mapped goes to stderr. A .pt file is opened
    with weights_only, so no pickle runs. For a folder, each record and checkpoint in it gets a
    row: what it is, and whether it loads.

    \b
    Exit status:
      0  mapped, or already current
      1  something has no successor, or --check found work
      2  unreadable
    """
    if output is not None and check:
        raise click.UsageError("--check writes nothing, so it cannot be used with -o.")
    if os.path.isdir(path):
        if output is not None:
            raise click.UsageError("-o takes the copy of one file, and PATH is a folder.")
        sys.exit(_list_folder(path, check, target))
    sys.exit(_map_file(path, output, check, target))


def _map_file(path: str, output: str | None, check: bool, target: str) -> int:
    from unilab_migrate.records import RecordError
    from unilab_migrate.records.stored import StoredRecord

    try:
        stored = StoredRecord(path, target)
        if output is not None:
            stored.save_as(output)
        elif not check and not stored.is_tensor_file:
            click.echo(stored.to_bytes(), nl=False)
    except RecordError as error:
        _say(f"Error: {error}", err=True)
        return 2
    changes, problems = stored.mapped.changes, stored.mapped.problems
    for label, remarks in (("mapped", changes), ("manual", problems)):
        for remark in remarks[:_REMARKS_SHOWN]:
            _say(f"{label} {remark}", err=True)
        if len(remarks) > _REMARKS_SHOWN:
            _say(f"{label}: and {len(remarks) - _REMARKS_SHOWN} more", err=True)
    summary = f"{path}: {stored.description}, {stored.verdict}"
    only_summary = stored.is_tensor_file and output is None
    if output is not None:
        summary += f"; wrote {output}"
    elif only_summary and changes:
        summary += "; -o NEW_FILE writes a mapped copy"
    if stored.obstacle:
        summary += f"; it does not load, as {stored.obstacle}"
    _say(summary, err=not only_summary)
    return 1 if stored.obstacle or problems or (check and changes) else 0


def _list_folder(folder: str, check: bool, target: str) -> int:
    from unilab_migrate.records.stored import find_records

    # A snapshot names the old release so that `verify` can compare with it, and is never mapped.
    paths = [path for path in find_records(folder) if os.path.basename(path) != FILE_NAME]
    names = [os.path.relpath(path, folder) for path in paths]
    width = min(max(map(len, names), default=0), 60)
    old = manual = unreadable = 0
    for name, row in zip(names, _rows(paths, target), strict=True):
        _say(f"{name:<{width}}  {row.kind:<32}  {row.verdict}")
        unreadable += row.kind == "unreadable"
        old, manual = old + row.is_old, manual + row.needs_a_person
    counts = f"{old} mapped on load, {manual} for a person, {unreadable} unreadable"
    files = count(len(paths), "file")
    _say(f"{files}: {counts}." if paths else f"No records or checkpoints in {folder}.", err=True)
    return 2 if unreadable else 1 if manual or (check and old) else 0


def _rows(paths: list[str], target: str) -> Iterator[_Row]:
    """A child process reads the second half of a long list meanwhile."""
    from unilab_migrate.workers import Workers, cores

    def rows_of(part: list[str]) -> Iterator[_Row]:
        return (_row(path, target) for path in part)

    half, later = len(paths) // 2, None
    with Workers() as workers:
        if len(paths) > _FEW_FILES and cores() > 1:
            with contextlib.suppress(OSError):  # With no process to be had, all is read here.
                later = workers.start(lambda: list(rows_of(paths[half:])))
        yield from rows_of(paths[:half])
        yield from (later and later()) or rows_of(paths[half:])


def _row(path: str, target: str) -> _Row:
    from unilab_migrate.records import RecordError
    from unilab_migrate.records.stored import StoredRecord
    from unilab_migrate.records.torch_files import is_torchscript

    try:
        stored = StoredRecord(path, target)
    except RecordError as error:
        if is_torchscript(path):
            return _Row("TorchScript program", "runs without this library, nothing to map")
        return _Row("unreadable", str(error).removeprefix(f"{path}: "))
    if stored.obstacle:
        return _Row(stored.description, f"does not load, as {stored.obstacle}", needs_a_person=True)
    changes, problems = stored.mapped.changes, stored.mapped.problems
    verdict = f"{stored.use}, {stored.verdict}" + (f" ({problems[0]})" if problems else "")
    return _Row(stored.description, verdict, bool(changes), bool(problems))


def _say(text: str, err: bool = False) -> None:
    click.echo(plain(text), err=err)
