"""The subcommands of `unilab-migrate`."""
