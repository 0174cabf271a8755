"""Carries a project over the changes to upstream's own API, which `derive` has listed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from unilab_migrate.engine.user_rules import from_rule_file
from unilab_migrate.migrations.declared import Declared
from unilab_migrate.names import DATA, UPSTREAM_RELEASES

if TYPE_CHECKING:
    from unilab_migrate.migrations.rl_imports.migration import RlMigration
    from unilab_migrate.syntax.source import SourceFile


def follow_simulators(migration: RlMigration, files: Sequence[SourceFile]) -> None:
    """The findings and edits count as those of the migration's own rule."""
    rule, path = migration.rule, DATA / f"upstream-{_release(migration)}.toml"
    part = Declared(from_rule_file(path)._replace(name=rule.name), rule.project)
    part.findings, part.edits, part.failures = rule.findings, rule.edits, rule.failures
    part.run(files, lambda *_: None)


def _release(migration: RlMigration) -> str:
    """The newest, which `unilab>=1.4` installs, unless the project names an earlier one."""
    from packaging.requirements import Requirement

    first, newest = UPSTREAM_RELEASES
    if given := migration.project.options.requirement:
        return newest if newest in Requirement(given).specifier else first
    return first if migration.simulator.is_within(f">={first},<{newest}") else newest
