"""Prints a plan as text, JSON, GitHub annotations or a patch."""

import os
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import click

from unilab_migrate.engine.findings import Finding, Plan
from unilab_migrate.terminal import count, paint, plain

_COLOURS = {"edit": "green", "note": "cyan", "error": "red", "manual": "yellow"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_ANNOTATIONS = {"edit": "warning", "note": "notice", "error": "error", "manual": "error"}


class Report:
    """With `to_stderr`, stdout is left to the patch."""

    def __init__(self, plan: Plan, base: Path, written: bool, to_stderr: bool) -> None:
        self._plan, self._written, self._err = plan, written, to_stderr
        order = list(_COLOURS)
        self._findings = sorted(plan.findings, key=lambda f: (order.index(f.kind), str(f.path), f))
        self._changes = sorted(plan.changes, key=lambda change: str(change.path))
        self._name = cache(lambda path: Path(os.path.relpath(path, base)).as_posix())

    def text(self) -> None:
        # A patch already shows the edits.
        lines = [self._line(f) for f in self._findings if not (self._err and f.kind == "edit")]
        click.echo("\n".join([*lines, self._summary()]), err=self._err)

    def json(self) -> None:
        import json

        report = {
            "changed": [self._name(change.path) for change in self._changes],
            "findings": [f._asdict() | {"path": self._name(f.path)} for f in self._findings],
        }
        # No string may read as a CI runner's command. See `plain`.
        click.echo(json.dumps(report, indent=2).replace("##", r"#\u0023"), err=self._err)
        if not self._err:
            click.echo(self._summary(), err=True)

    def github(self) -> None:
        """GitHub resolves a file from the checkout, so paths start at the current folder."""
        here = Path.cwd()
        for path, line, column, rule, kind, message in self._findings:
            name = path.relative_to(here).as_posix() if here in path.parents else self._name(path)
            where = f"file={_property(name)},line={line},col={column}"
            title = _property(f"{rule} ({kind})")
            annotation = f"::{_ANNOTATIONS[kind]} {where},title={title}::{_data(message)}"
            click.echo(annotation, err=self._err)
        click.echo(self._summary(), err=self._err)

    def patch(self) -> None:
        from unilab_migrate.engine.patch import unified_diff

        for change in self._changes:
            patch = b"".join(unified_diff(change, self._name(change.path)))
            if not sys.stdout.isatty():
                click.echo(patch, nl=False)
                continue
            for line in patch.decode(errors="replace").split("\n")[:-1]:
                line = plain(line.removesuffix("\r").expandtabs())
                click.echo(paint(line, _DIFF_COLOURS.get(line[0], "reset")))

    def _line(self, finding: Finding) -> str:
        path, line, column, rule, kind, message = finding
        label = paint(f"{kind} [{rule}]", _COLOURS[kind])
        return f"{plain(self._name(path))}:{line}:{column}: {label} {plain(message)}"

    def _summary(self) -> str:
        kinds = Counter(finding.kind for finding in self._findings)
        if self._changes:
            verb = "Changed" if self._written else "Would change"
            parts = [f"{verb} {count(len(self._changes), 'file')} ({count(kinds['edit'], 'edit')})"]
        else:
            verb = "changed" if self._written else "to change"
            parts = [f"Nothing {verb} in {count(self._plan.files_read, 'file')}"]
        nouns = {"note": "note", "manual": "manual item", "error": "error"}
        parts += [count(kinds[kind], noun) for kind, noun in nouns.items() if kinds[kind]]
        return plain("; ".join([", ".join(parts), *self._plan.remarks])) + "."


def _data(text: str) -> str:
    return plain(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
