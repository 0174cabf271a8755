"""Moves a project to unilab, and reads its old records and checkpoints."""

__version__ = "1.4.0+rl"
