"""A comparison in words, for a terminal or a pipe."""

import os
import shutil
import sys
import textwrap
from statistics import fmean

import click

from unilab.rl.logging.progress import format_number, printable
from unilab.training.compare.groups import Overview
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
        for other in finding.others:
            _row("", f"then:  {other}")
    if comparison.final_returns:
        in_a, in_b = map(format_number, comparison.final_returns)
        _row("return", f"{in_a} in A, {in_b} in B, over the last tenth")
    click.echo()
    _row("verdict", comparison.verdict, _COLOURS[comparison.same])


def print_overview(overview: Overview) -> None:
    for group in overview.groups:
        returns, steps = group.final_returns, sorted({int(c.x[-1]) for c in group.curves})
        span = " to ".join(f"{count:,}" for count in dict.fromkeys((steps[0], steps[-1])))
        text = f"return {format_number(fmean(returns))} after {span} {group.unit}"
        if len(returns) > 1:
            low, high = map(format_number, (min(returns), max(returns)))
            text += f", from {low} to {high} over {len(returns)} runs"
        _row(group.label, f"{group.config.get('algo.algo', 'no config')}, {group.env}: {text}")
        for path in group.paths:
            _row("", str(path))
    click.echo()
    _row("config", f"settings that differ, seeds aside: {len(overview.differences)}")
    for key, values in overview.differences.items():
        _row("", f"{key}: " + ", ".join(f"{value!r} in {label}" for label, value in values.items()))


def _row(label: str, text: str, colour: str | None = None) -> None:
    lines = [printable(text)]
    if sys.stdout.isatty():
        width = max(shutil.get_terminal_size().columns - _INDENT, 20)
        lines = textwrap.wrap(lines[0], width, break_on_hyphens=False)
    styled = click.style(f"{label:<{_INDENT}}", bold=True) + click.style(
        ("\n" + " " * _INDENT).join(lines), fg=colour
    )
    click.echo(styled, color=False if os.environ.get("NO_COLOR") else None)
