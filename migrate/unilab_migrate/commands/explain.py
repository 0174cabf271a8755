"""`unilab-migrate explain`."""

from collections.abc import Sequence
from pathlib import Path

import click

from unilab_migrate.catalog import RULES, RuleEntry
from unilab_migrate.engine.options import Options, read_options
from unilab_migrate.terminal import plain


@click.command(short_help="List the rules, explain one, or say where an old name went.")
@click.argument("topic", required=False, metavar="[RULE | old.dotted.name]")
@click.option("--rules", multiple=True, metavar="FILE", help="Know this rule file too.")
def explain(topic: str | None, rules: Sequence[str]) -> None:
    """List the rules, explain one, or say where an old name went."""
    known = Options(rules=rules).over(read_options(Path("pyproject.toml"))).known_rules()
    if topic is None:
        for rule in known.values():
            when = " (only when selected)" if rule.inverse_of else ""
            click.echo(plain(f"{rule.name:<14} {rule.summary}{when}"))
    elif topic in RULES:
        from importlib.resources import files

        page = files("unilab_migrate") / "explanations" / f"{topic}.md"
        click.echo(page.read_text("utf-8"), nl=False)
    elif topic in known:
        click.echo("\n".join(map(plain, str(known[topic].source).splitlines())))
    else:
        from unilab_migrate.engine.user_rules import from_rule_file
        from unilab_migrate.names import DATA, UPSTREAM_RELEASES, describe

        files_known = [rule for rule in known.values() if rule.source]
        if topic.startswith("unilab."):
            files_known.append(from_rule_file(DATA / f"upstream-{UPSTREAM_RELEASES[-1]}.toml"))
        declared = (_describe(rule, topic) for rule in files_known)
        description = next(filter(None, declared), None) or describe(topic)
        if description is None:
            raise click.UsageError(
                f"{topic!r} is neither an old name nor a rule ({', '.join(known)})"
            )
        click.echo(description)


def _describe(rule: RuleEntry, path: str) -> str | None:
    from unilab_migrate.operations.rule_table import RuleTable

    table = RuleTable(rule.source)
    new = table.resolve(path)
    return None if new == path else plain(f"{rule.name}: {new or table.advice(path)}")
