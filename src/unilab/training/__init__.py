"""Config, run folders and the `unilab` command."""
