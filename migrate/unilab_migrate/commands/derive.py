"""`unilab-migrate derive`."""

from collections.abc import Sequence

import click

from unilab_migrate.terminal import count, plain


@click.command(short_help="Print a rule file for the changes between two releases of a library.")
@click.argument("old", nargs=-1, required=True, metavar="OLD...")
@click.argument("new")
def derive(old: Sequence[str], new: str) -> None:
    """Print a rule file for the changes between two releases of a library.

    Each release is a folder, a wheel, or a requirement such as 'shapes==1.2', whose wheel pip
    downloads. Nothing is imported. Give several old releases, oldest first, to cover them all.
    """
    from unilab_migrate.derive.api import Api, is_public
    from unilab_migrate.derive.rules import derive_rules
    from unilab_migrate.derive.sources import read_release
    from unilab_migrate.syntax.rule_file import MAX_BYTES

    releases = [Api(read_release(given)) for given in old]
    latest = Api(read_release(new), releases)
    rules = derive_rules(f"{latest.package}-upgrade", releases, latest)
    click.echo(text := str(rules), nl=False)
    moves, removals = (len(rules.steps[operation]) for operation in ("move", "removed"))
    click.echo(f"{count(moves, 'move')}, {count(removals, 'removal')}.", err=True)
    if len(text.encode()) > MAX_BYTES:
        limit = f"A rule file may have {MAX_BYTES // 10**6} MB"
        click.echo(f"{limit}: delete the rules that you do not need, or split it.", err=True)
    unread = sorted(filter(is_public, latest.opaque))
    if unread:
        why = "as they are compiled, do not parse, or take every name from another library"
        click.echo(plain(f"Names in {', '.join(unread)} are assumed to stay, {why}."), err=True)
