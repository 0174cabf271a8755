"""`unilab-migrate explain`."""

import click

from unilab_migrate.catalog import RULES


@click.command(short_help="List the rules, explain one, or say where an old name went.")
@click.argument("topic", required=False, metavar="[RULE | uni_rl.dotted.name]")
def explain(topic: str | None) -> None:
    """List the rules, explain one, or say where an old name went."""
    if topic is None:
        for rule in RULES.values():
            when = " (only when selected)" if rule.inverse_of else ""
            click.echo(f"{rule.name:<15}{rule.summary}{when}")
    elif topic in RULES:
        from importlib.resources import files

        page = files("unilab_migrate") / "explanations" / f"{topic}.md"
        click.echo(page.read_text("utf-8"), nl=False)
    else:
        from unilab_migrate.names import describe

        description = describe(topic)
        if description is None:
            raise click.UsageError(
                f"{topic!r} is neither an old name nor a rule ({', '.join(RULES)})"
            )
        click.echo(description)
