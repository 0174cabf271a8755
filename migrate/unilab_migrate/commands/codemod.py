"""`unilab-migrate codemod`."""

from collections.abc import Sequence
from typing import Any

import click

from unilab_migrate.engine.options import CHOICES, Options


def _rule_names(_context: object, _option: object, values: Sequence[str]) -> list[str]:
    return [name for value in values for name in value.replace(",", " ").split()]


@click.command(short_help="Rewrite a project's code, configs, scripts and requirements.")
@click.argument(
    "paths", nargs=-1, required=True, metavar="PATH...", type=click.Path(True, readable=False)
)
@click.option("--diff", is_flag=True, help="Print a patch for `git apply`, and change nothing.")
@click.option("--check", is_flag=True, help="Report what is left to do, and change nothing.")
@click.option(
    "--select", multiple=True, metavar="RULE,...", callback=_rule_names, help="Run only these."
)
@click.option(
    "--ignore", multiple=True, metavar="RULE,...", callback=_rule_names, help="Leave these out."
)
@click.option("--rules", multiple=True, metavar="FILE", help="Run this rule file too.")
@click.option(
    "--libcst",
    multiple=True,
    metavar="MODULE:CLASS",
    help="Run this LibCST codemod too. Its own options follow, inside the same quotes.",
)
@click.option("--exclude", multiple=True, metavar="GLOB", help="Skip matches, relative to PATH.")
@click.option(
    "--target",
    type=click.Choice(CHOICES["target"]),
    help="This library alone, this library beside PyPI's unilab before 1.4, or PyPI's unilab from "
    "1.4 on. By default, told from the project.",
)
@click.option("--requirement", metavar="SPEC", help="The requirement to write for the target.")
@click.option(
    "--assume",
    multiple=True,
    metavar="SPEC",
    help="State the version of slime, verl or PyPI's unilab, as in 'slime==0.3.0'.",
)
@click.option(
    "--engine",
    type=click.Choice(CHOICES["engine"]),
    help="The engine for router replay, where a command or config names none.",
)
@click.option("--output-format", type=click.Choice(CHOICES["output_format"]), help="Default: text.")
def codemod(paths: Sequence[str], diff: bool, check: bool, **given: Any) -> None:
    """Rewrite a project's code, configs, scripts and requirements.

    Exits 0 when nothing is left to do, 1 when something is, and 2 on bad usage.
    `unilab-migrate undo PATH` takes a run back.
    """
    if diff and check:
        raise click.UsageError("--diff and --check cannot be used together")
    from unilab_migrate.commands import migration

    raise SystemExit(migration.run(paths, Options(**given), diff, check))
