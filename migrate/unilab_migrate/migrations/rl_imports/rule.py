"""Decides which files matter, and what follows once the general operations have run."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from unilab_migrate.migrations.rl_imports.migration import RlMigration
from unilab_migrate.migrations.rl_imports.settings import TIMEOUT_KEY, report_settings
from unilab_migrate.migrations.rl_imports.strings import (
    RlStrings,
    move_guards,
    report_installed_files,
    report_module_tests,
    report_version_tests,
)
from unilab_migrate.migrations.rl_imports.target import Layout, Simulator
from unilab_migrate.operations.rule import MigrationRule
from unilab_migrate.syntax.kinds import DOCS
from unilab_migrate.syntax.search import search_for

if TYPE_CHECKING:
    from unilab_migrate.catalog import RuleEntry
    from unilab_migrate.engine.project import Project
    from unilab_migrate.syntax.fragment import Fragment
    from unilab_migrate.syntax.python import PythonFragment
    from unilab_migrate.syntax.shell import ShellFragment
    from unilab_migrate.syntax.source import SourceFile

# Projects on upstream say "unilab" in nearly every file, so more is asked before a parse.
_HAS_OLD_WORD = search_for(("uni_rl", "uni-rl", "dp_initial_sync_tensors", TIMEOUT_KEY))
_MAY_BE_OLD = search_for(
    ("unilab-", "unilab_", "unilab.rl", "unilab import", "dp_config", "process_device")
)
_OLD_DISTRIBUTION = rb"unilab[-_]+rl"
_NOT_A_PATH = re.compile(rb"unilab(?!/|\.(?!git))")
_PINNED = rb"""unilab["']?[ \t]*(?:[\[<>~!@(]|=[= "'{\d])"""
_UNPINNED = rb"""(?m)(?:^|[\s"'])unilab(?:[-_]addon\b|["']|[ \t;]|\r?$)|/unilab(?:\.git|@)"""
_PATH_OF_1_3 = (
    rb"unilab(?:\.rl\b(?!\.(?:adapters|algos|contracts|logging|runtime)\b)| import [^\n]*\brl\b)"
)
# Code whose imports have moved may still override or pass what the target lacks.
_NEW_MODULE = rb"unilab\.(?:rl\.|training\b.*dp_config|base\b.*process_device)"


class RlImports(MigrationRule):
    _migration: RlMigration
    _strings = RlStrings

    def __init__(self, entry: RuleEntry, project: Project) -> None:
        super().__init__(entry, project)
        self._layout = Layout(project)
        self._mentioning: list[SourceFile] = []
        self._locks: list[Fragment] = []

    def wants(self, file: SourceFile) -> bool:
        if self._layout.is_copied(file):
            return False
        self._mentioning.append(file)
        data = file.searchable().lower()
        if _HAS_OLD_WORD(data) or (_MAY_BE_OLD(data) and self._is_old(file, data)):
            return True
        if not (file.may_list_requirements() and _NOT_A_PATH.search(data)):
            return False
        if file.kind == "yaml":  # Requirements stand in lists, and not in labels or comments.
            data = re.sub(rb"""(?m): +["']?unilab["']?\r?$|(?:^| )#.*""", b"", data)
        if re.search(_PINNED, data):
            return True
        return file.kind not in DOCS and bool(re.search(_UNPINNED, data))

    def _is_old(self, file: SourceFile, data: bytes) -> bool:
        if re.search(_OLD_DISTRIBUTION, data):
            return True
        may_call = file.is_program or b"_target_" in data
        found = re.search(_PATH_OF_1_3, data) or (may_call and re.search(_NEW_MODULE, data))
        return bool(found) and not self._layout.owns_unilab_rl

    def prepare(self, files: Sequence[SourceFile]) -> None:
        simulator = Simulator(self.project, self._layout, self._mentioning)
        asked = self.project.options.target
        target, self._why = simulator.choose_target() if files or asked else ("here", "")
        self._migration = RlMigration(self, target, self._layout, simulator)

    def visit_python(self, code: PythonFragment) -> None:
        super().visit_python(code)
        report_version_tests(self._migration, code)
        report_module_tests(self._migration, code)
        report_installed_files(self._migration, code)

    def visit_shell(self, script: ShellFragment) -> None:
        super().visit_shell(script)
        report_installed_files(self._migration, script)

    def visit_dockerfile(self, fragment: Fragment) -> None:
        super().visit_dockerfile(fragment)
        report_installed_files(self._migration, fragment)

    def visit_lock(self, fragment: Fragment) -> None:
        self._locks.append(fragment)

    def finish(self) -> None:
        migration = self._migration
        self._layout.report_copies(self)
        words = ("uni_rl", "unilab-rl", "unilab_rl", "unilab.rl")
        self.visit_configs(words, lambda file: not migration.is_foreign(file))
        for patch, offset in self.in_patches("uni_rl", ""):
            message = "this patches uni_rl, which moved code no longer runs: port it to unilab.rl."
            self.manual(patch, offset, message)
        if self._python:
            from unilab_migrate.migrations.rl_imports.members import RlMembers

            self._check_members(RlMembers(migration))
        move_guards(migration)
        report_settings(migration, self._visited)
        if migration.target == "beside" and migration.has_moved_code:
            from unilab_migrate.migrations.rl_imports.plugins import Plugins

            Plugins(migration).report(self._python)
        if migration.target == "upstream" and not migration.simulator.fork:
            from unilab_migrate.migrations.rl_imports.simulators import SimulatorChanges

            SimulatorChanges(migration).run(self._mentioning, lambda *_: None)
        if migration.first_edit or self._listings or self._locks:
            from unilab_migrate.migrations.rl_imports.requirements import RlRequirements

            RlRequirements(migration, self._listings, self._locks).rewrite()
        if self.findings and self._why:
            self.summary = f"target {migration.target}: {self._why}"
