"""A comparison in words, for a terminal or a pipe."""

import os
import shutil
import sys
import textwrap

import click

from unilab.rl.logging.progress import format_number, printable
from unilab.training.compare.verdict import Comparison

_INDENT = 9
_COLOURS = {True: "green", False: "red", None: None}


def print_comparison(comparison: Comparison) -> None:
    for letter, path in zip("AB", comparison.paths, strict=True):
        _row(letter, str(path))
    click.echo()
    for name in ("config", "curves", "weights"):
        finding = getattr(comparison, name)
        _row(name, finding.summary, _COLOURS[finding.same])
        if finding.first:
            _row("", f"first: {finding.first}")
    if comparison.final_returns:
        in_a, in_b = map(format_number, comparison.final_returns)
        _row("return", f"{in_a} in A, {in_b} in B, over the last tenth")
    click.echo()
    _row("verdict", comparison.verdict, _COLOURS[comparison.same])


def _row(label: str, text: str, colour: str | None = None) -> None:
    lines = [printable(text)]
    if sys.stdout.isatty():
        width = max(shutil.get_terminal_size().columns - _INDENT, 20)
        lines = textwrap.wrap(lines[0], width, break_on_hyphens=False)
    styled = click.style(f"{label:<{_INDENT}}", bold=True) + click.style(
        ("\n" + " " * _INDENT).join(lines), fg=colour
    )
    click.echo(styled, color=False if os.environ.get("NO_COLOR") else None)
