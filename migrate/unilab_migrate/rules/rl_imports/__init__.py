"""`uni_rl.*` becomes `unilab.rl.*`, one name at a time."""

from unilab_migrate.rules.rl_imports.rule import RlImports

__all__ = ["RlImports"]
