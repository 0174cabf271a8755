"""Remembers, outside any project, which commands this user recorded."""

import contextlib
import hashlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from unilab_migrate.engine.errors import UsageError


def remember(command: Sequence[str], directory: Path) -> None:
    with contextlib.suppress(OSError):  # With no home to write to, `verify` will ask.
        marker = _marker(command, directory)
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def confirm(command: Sequence[str], directory: Path) -> None:
    """Raise unless this user recorded the command, or agrees to run it."""
    if _marker(command, directory).exists():
        return
    question = "You did not record this command here. Run it?"
    with contextlib.suppress(click.Abort):  # Click would exit with 1, which here means "different".
        if sys.stdin.isatty() and click.confirm(question, err=True):
            return
    raise UsageError("you did not record that command here. Read it, then run it with --trust")


def _marker(command: Sequence[str], directory: Path) -> Path:
    digest = hashlib.sha256(json.dumps([str(directory), *command]).encode()).hexdigest()
    return Path(click.get_app_dir("unilab-migrate"), "recorded", digest)
