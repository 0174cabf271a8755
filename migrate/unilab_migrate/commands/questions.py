"""Asks a person at a terminal for the versions that a project does not show."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from unilab_migrate.catalog import DECISIVE
from unilab_migrate.engine.assumptions import parse_assumptions
from unilab_migrate.engine.errors import UsageError
from unilab_migrate.engine.project import Project
from unilab_migrate.terminal import plain


def with_answers(projects: Sequence[Project], unknown: dict[Path, set[str]]) -> list[Project]:
    """The projects, opened again with what the user said. Empty if there is nothing new."""
    # With its output piped, as to a pager, the run must not compete for the keyboard.
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)):
        return []
    informed, has_answers = [], False
    for project in projects:
        libraries = sorted(unknown.get(project.root, ()))
        answers = [answer for library in libraries if (answer := _ask(project.root, library))]
        options = project.options._replace(assume=(*project.options.assume, *answers))
        informed.append(Project(project.root, project.paths, options))
        has_answers |= bool(answers)
    return informed if has_answers else []


def _ask(root: Path, library: str) -> str:
    def to_statement(answer: str) -> str:
        version = answer.strip().lower().removeprefix(library).strip().removeprefix("v")
        if not version:
            return ""
        statement = f"{library}{'==' if version[0].isdigit() else ''}{version}"
        try:
            parse_assumptions([statement])
        except UsageError as error:
            raise click.UsageError(plain(str(error))) from None
        return statement

    question = (
        f"Which release of {library} does {plain(root.name)} run on? "
        f"Type one such as {DECISIVE[library][1]}, or nothing if you do not know"
    )
    statement = click.prompt(question, "", show_default=False, value_proc=to_statement, err=True)
    if statement:
        click.echo(f"Next time, --assume '{statement}' answers this.", err=True)
    return statement
