"""Printing that keeps users' text inert, and progress for long runs."""

import os
import re
import sys
import time

import click

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1
_CLEAR_LINE = "\r\x1b[K"
# GitHub obeys `::name` at the start of a line and `##[name]` anywhere; Azure obeys `##vso[`.
_RUNNER_COMMAND = re.compile(r"^ *:|##(?:vso)?\[")


def plain(text: str) -> str:
    """Spell out what would let a file name drive the terminal, or a CI runner that reads it."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return _RUNNER_COMMAND.sub(lambda sign: f"{sign[0][:-1]}\\x{ord(sign[0][-1]):02x}", text)


def paint(text: str, colour: str) -> str:
    """Colour `text`. `click.echo` takes the colour out again when the stream is piped."""
    return text if os.environ.get("NO_COLOR") else click.style(text, fg=colour)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "s")


class Progress:
    """One line on stderr that rewrites itself. Short or piped runs show nothing."""

    def __init__(self) -> None:
        self._enabled = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._due = self._first_due = time.monotonic() + _QUIET_SECONDS

    def __call__(self, step: str, done: int, total: int) -> None:
        if self._enabled and time.monotonic() >= self._due:
            self._due = time.monotonic() + _REDRAW_SECONDS
            click.echo(f"{_CLEAR_LINE}{step}: {done}/{total} files\r", err=True, nl=False)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._enabled and time.monotonic() >= self._first_due:
            click.echo(_CLEAR_LINE, err=True, nl=False)
