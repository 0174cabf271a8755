"""The `unilab-migrate` command. Subcommands load on demand, to keep start-up short."""

from importlib import import_module
from typing import Any

import click

from unilab_migrate import __version__
from unilab_migrate.engine.errors import UsageError
from unilab_migrate.terminal import plain

_COMMANDS = ("snapshot", "codemod", "verify", "undo", "explain", "derive", "checkpoint")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return getattr(import_module(f"unilab_migrate.commands.{cmd_name}"), cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (UsageError, OSError) as error:
            click.echo(f"Error: {plain(str(error))}", err=True)
            raise SystemExit(2) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="unilab-migrate")
def main() -> None:
    """Move a reinforcement-learning project to unilab, and read its old records."""
