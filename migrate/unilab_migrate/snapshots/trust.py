"""Remembers, outside any project, which commands this user recorded."""

import contextlib
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import click


def remember(command: Sequence[str], directory: Path) -> None:
    with contextlib.suppress(OSError):  # With no home to write to, `verify` will ask.
        marker = _marker(command, directory)
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def is_remembered(command: Sequence[str], directory: Path) -> bool:
    return _marker(command, directory).exists()


def _marker(command: Sequence[str], directory: Path) -> Path:
    digest = hashlib.sha256(json.dumps([str(directory), *command]).encode()).hexdigest()
    return Path(click.get_app_dir("unilab-migrate"), "recorded", digest)
