"""Decides which files matter, and hands each fragment to the part of the rule that reads it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from unilab_migrate.engine.rule import Rule
from unilab_migrate.migrations.rl_imports import evidence, paths, probes
from unilab_migrate.migrations.rl_imports.imports import move_imports
from unilab_migrate.migrations.rl_imports.members import Members
from unilab_migrate.migrations.rl_imports.migration import Migration
from unilab_migrate.migrations.rl_imports.strings import Strings
from unilab_migrate.migrations.rl_imports.target import Simulator
from unilab_migrate.syntax.fragment import Spans
from unilab_migrate.syntax.kinds import DOCS

if TYPE_CHECKING:
    from unilab_migrate.catalog import RuleEntry
    from unilab_migrate.engine.project import Project
    from unilab_migrate.migrations.rl_imports.requirements import Requirements
    from unilab_migrate.syntax.fragment import Damage, Fragment
    from unilab_migrate.syntax.python import PythonFragment
    from unilab_migrate.syntax.shell import ShellFragment
    from unilab_migrate.syntax.source import SourceFile
    from unilab_migrate.syntax.toml import TomlFragment
    from unilab_migrate.syntax.yaml import YamlFragment

# Projects on upstream say "unilab" in nearly every file, so more is asked before a parse.
_OLD_WORDS = (b"uni_rl", b"uni-rl", b"dp_initial_sync_tensors", b"inference_request_timeout_sec")
_OLD_DISTRIBUTION = re.compile(rb"unilab[-_]+rl")
_PINNED = re.compile(rb"""unilab["']?[ \t]*(?:[\[<>~!@(]|=[= "'{\d])""")
_UNPINNED = re.compile(
    rb"""(?m)(?:^|[\s"'])unilab(?:[-_]addon\b|["']|[ \t;]|\r?$)|/unilab(?:\.git|@)"""
)
_PATH_OF_1_3 = re.compile(
    rb"unilab(?:\.rl\b(?!\.(?:adapters|algos|contracts|logging|runtime)\b)| import [^\n]*\brl\b)"
)
# Code whose imports have moved may still override or pass what the target lacks.
_NEW_MODULE = re.compile(rb"unilab\.(?:rl\.|training\b.*dp_config|base\b.*process_device)")
_NOT_EDITED = "files of this type are not edited (--exclude it if it is the record of a run)"


def _may_list_requirements(file: SourceFile) -> bool:
    return file.kind != "python" or file.name.endswith("setup.py") or b"# /// script" in file.data


class RlImports(Rule):
    def __init__(self, entry: RuleEntry, project: Project) -> None:
        super().__init__(entry, project)
        self._layout = evidence.Layout(project)
        self._mentioning: list[SourceFile] = []
        self._python: list[PythonFragment] = []

    def wants(self, file: SourceFile) -> bool:
        if self._layout.is_copied(file):
            return False
        self._mentioning.append(file)
        data = file.searchable().lower()
        if any(word in data for word in _OLD_WORDS) or _OLD_DISTRIBUTION.search(data):
            return True
        if not self._layout.owns_unilab_rl:
            if _PATH_OF_1_3.search(data):
                return True
            may_call = file.kind in ("python", "notebook") or b"_target_" in data
            if may_call and _NEW_MODULE.search(data):
                return True
        if not _may_list_requirements(file):
            return False
        return bool(_PINNED.search(data) or (file.kind not in DOCS and _UNPINNED.search(data)))

    def prepare(self, files: Sequence[SourceFile]) -> None:
        simulator = Simulator(self.project, self._layout, self._mentioning)
        target, self._why = simulator.choose_target() if files else ("here", "")
        self._migration = Migration(self, target, self._layout, simulator)

    @cached_property
    def _requirements(self) -> Requirements:
        from unilab_migrate.migrations.rl_imports.requirements import Requirements

        return Requirements(self._migration)

    def unreadable(self, fragment: Fragment, damage: Damage) -> None:
        super().unreadable(fragment, damage)
        if "uni_rl" in fragment.text[damage.start : damage.end]:
            self._migration.remains(fragment, damage.offset)

    def visit_python(self, code: PythonFragment) -> None:
        self._python.append(code)
        followed = move_imports(self._migration, code)
        probes.report_version_tests(self._migration, code)
        listed = (
            self._requirements.collect(code) if _may_list_requirements(code.file) else Spans([])
        )
        for program in Strings(self._migration, code, followed, listed).move():
            self.visit_python(program)

    def visit_yaml(self, document: YamlFragment) -> None:
        self._requirements.collect(document)
        paths.in_yaml(self._migration, document)

    def visit_shell(self, script: ShellFragment) -> None:
        self._requirements.collect(script)
        paths.in_shell(self._migration, script)

    def visit_toml(self, document: TomlFragment) -> None:
        self._requirements.collect(document)
        paths.in_toml(self._migration, document)

    def visit_requirements(self, fragment: Fragment) -> None:
        self._requirements.collect(fragment)

    def visit_ini(self, fragment: Fragment) -> None:
        self._requirements.collect(fragment)
        paths.in_lines(self._migration, fragment)

    visit_dockerfile = visit_make = visit_ini

    def visit_text(self, fragment: Fragment) -> None:
        if not fragment.in_docs:
            self._requirements.collect(fragment)
        paths.in_lines(self._migration, fragment)

    def visit_inline(self, fragment: Fragment) -> None:
        language = paths.language_of(fragment.text)
        program = fragment.child(language, paths.whole(fragment)) if language else None
        if program and program.readable:
            self.visit(program)
        else:
            paths.in_value(self._migration, fragment, 0, len(fragment.text))

    def visit_lock(self, fragment: Fragment) -> None:
        self._requirements.locks.append(fragment)

    def _visit_configs(self) -> None:
        """Each edit that a file without a reader needs becomes a finding."""
        for file in self.project.configs_holding("uni_rl", "unilab-rl", "unilab_rl", "unilab.rl"):
            for fragment in () if self._layout.is_copied(file) else file.fragments():
                fragment.frozen = _NOT_EDITED
                with self.guarding(file):
                    self.visit(fragment)

    def finish(self) -> None:
        migration = self._migration
        self._layout.report_copies(self)
        self._visit_configs()
        members = Members(migration)
        members.check(self._python)
        if migration.renamed or members.hooks:
            from unilab_migrate.migrations.rl_imports.lookups import Lookups

            Lookups(migration, members.hooks).report()
        for file in self._mentioning:
            is_left = file in self.failures or file.fault
            if is_left and evidence.IMPORTS_OLD_PACKAGE.search(file.searchable()):
                migration.remaining.append(file.name)
        probes.move_guards(migration)
        if migration.target == "beside" and migration.has_moved_code:
            from unilab_migrate.migrations.rl_imports.plugins import Plugins

            Plugins(migration).report(self._python)
        if migration.first_edit or "_requirements" in vars(self):
            self._requirements.rewrite()
        if self.findings and self._why:
            self.summary = f"target {migration.target}: {self._why}"
