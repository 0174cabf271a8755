"""What `snapshot` and `verify` share."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import click

from unilab_migrate.snapshots import FILE_NAME
from unilab_migrate.terminal import plain

#: Options after the command's first word are the command's own, with or without `--`.
SETTINGS = {"allow_interspersed_args": False}
file_option = click.option(
    "--file",
    type=click.Path(dir_okay=False, path_type=Path),
    default=FILE_NAME,
    show_default=True,
    help="The snapshot.",
)
timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=120,
    show_default=True,
    help="Seconds to wait for each update, the first included.",
)


def say(line: str) -> None:
    click.echo(plain(line))


def warn(line: str) -> None:
    click.echo(plain(f"Note: {line}."), err=True)


def spelled(command: Sequence[str]) -> str:
    return plain(shlex.join(command))
