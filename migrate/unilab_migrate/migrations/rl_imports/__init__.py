"""`uni_rl.*` becomes `unilab.rl.*`, one name at a time."""

from unilab_migrate.migrations.rl_imports.rule import RlImports

__all__ = ["RlImports"]
