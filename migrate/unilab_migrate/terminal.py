"""Printing that keeps users' text inert, and progress for long runs."""

import os
import sys
import time

import click

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1


def plain(text: str) -> str:
    """Spell out control characters, so that a file name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def paint(text: str, colour: str) -> str:
    """Colour `text`. `click.echo` takes the colour out again when the stream is piped."""
    return text if os.environ.get("NO_COLOR") else click.style(text, fg=colour)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "s")


class Progress:
    """One line on stderr that rewrites itself. Short or piped runs show nothing."""

    def __init__(self) -> None:
        self._enabled = sys.stderr.isatty()
        self._due = time.monotonic() + _QUIET_SECONDS
        self._width = 0

    def __call__(self, step: str, done: int, total: int) -> None:
        if self._enabled and time.monotonic() >= self._due:
            self._due = time.monotonic() + _REDRAW_SECONDS
            self._draw(f"{step}: {done}/{total} files")

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._width:
            self._draw("")

    def _draw(self, line: str) -> None:
        click.echo(f"\r{line.ljust(self._width)}\r", err=True, nl=False)
        self._width = len(line)
