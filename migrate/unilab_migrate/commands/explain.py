"""`unilab-migrate explain`."""

from pathlib import Path

import click

from unilab_migrate.rules import RULES

_EXPLANATIONS = Path(__file__).parent.parent / "explanations"


@click.command()
@click.argument("topic", required=False, metavar="[RULE | uni_rl.dotted.name]")
def explain(topic: str | None) -> None:
    """List the rules, explain one, or say where an old name went."""
    if topic is None:
        for rule in RULES.values():
            when = " (only when selected)" if rule.inverse_of else ""
            click.echo(f"{rule.name:<15}{rule.summary}{when}")
    elif topic in RULES:
        click.echo((_EXPLANATIONS / f"{topic}.md").read_text("utf-8"), nl=False)
    else:
        from unilab_migrate.names import describe

        description = describe(topic)
        if description is None:
            raise click.UsageError(
                f"{topic!r} is neither an old name nor a rule ({', '.join(RULES)})"
            )
        click.echo(description)
