"""A rule that hands each fragment to the operations that read its language."""

from __future__ import annotations

from typing import TYPE_CHECKING

from unilab_migrate.engine.rule import Rule
from unilab_migrate.operations.keywords import report_config_keys
from unilab_migrate.operations.move import paths
from unilab_migrate.operations.move.imports import move_imports
from unilab_migrate.operations.move.strings import Strings
from unilab_migrate.syntax.fragment import Spans

if TYPE_CHECKING:
    from unilab_migrate.catalog import RuleEntry
    from unilab_migrate.engine.project import Project
    from unilab_migrate.operations.members import Members
    from unilab_migrate.operations.migration import Migration
    from unilab_migrate.syntax.dependencies import Dependency
    from unilab_migrate.syntax.fragment import Damage, Fragment
    from unilab_migrate.syntax.python import PythonFragment
    from unilab_migrate.syntax.shell import ShellFragment
    from unilab_migrate.syntax.toml import TomlFragment
    from unilab_migrate.syntax.yaml import YamlFragment

_MAY_INSTALL = ("yaml", "shell", "toml", "requirements", "ini", "dockerfile", "make")


class MigrationRule(Rule):
    #: A subclass sets it in `prepare`, at the latest.
    _migration: Migration
    _strings = Strings

    def __init__(self, entry: RuleEntry, project: Project) -> None:
        super().__init__(entry, project)
        self._visited: list[Fragment] = []
        self._python: list[PythonFragment] = []
        #: The requirements in each fragment that has been visited and may list some.
        self._listings: dict[Fragment, list[Dependency]] = {}

    def _collect(self, fragment: Fragment) -> Spans:
        """Remember a fragment's requirements, and return where they stand."""
        from unilab_migrate.syntax.dependencies import dependencies, embedded_lists

        found = self._listings[fragment] = dependencies(fragment)
        spans = [(entry.start, entry.end) for entry in found]
        for listing in embedded_lists(fragment):
            self._collect(listing)
            spans.append((listing.parts[0].start, listing.parts[0].end))
        return Spans(spans)

    def read(self, fragment: Fragment) -> None:
        self._visited.append(fragment)
        if fragment.language in _MAY_INSTALL or (
            fragment.language == "text" and not fragment.in_docs
        ):
            self._collect(fragment)
        super().read(fragment)

    def unreadable(self, fragment: Fragment, damage: Damage) -> None:
        super().unreadable(fragment, damage)
        if any(old in fragment.text[damage.start : damage.end] for old in self._migration.retired):
            self._migration.remains(fragment, damage.offset)

    def visit_python(self, code: PythonFragment) -> None:
        self._python.append(code)
        report_config_keys(self._migration, code)
        followed = move_imports(self._migration, code) if self._migration.may_move(code) else set()
        listed = self._collect(code) if code.file.may_list_requirements() else Spans([])
        for program in self._strings(self._migration, code, followed, listed).move():
            self.visit_python(program)

    def visit_yaml(self, document: YamlFragment) -> None:
        report_config_keys(self._migration, document)
        paths.in_yaml(self._migration, document)

    def visit_shell(self, script: ShellFragment) -> None:
        paths.in_shell(self._migration, script)

    def visit_toml(self, document: TomlFragment) -> None:
        paths.in_toml(self._migration, document)

    def visit_text(self, fragment: Fragment) -> None:
        paths.in_lines(self._migration, fragment)

    visit_ini = visit_dockerfile = visit_make = visit_text

    def visit_inline(self, fragment: Fragment) -> None:
        language = paths.language_of(fragment.text)
        program = fragment.child(language, paths.whole(fragment)) if language else None
        if program and program.readable:
            self.visit(program)
        else:
            paths.in_value(self._migration, fragment, 0, len(fragment.text))

    def _check_members(self, members: Members) -> None:
        """Follow the members and keywords, and then the strings that hold a renamed name."""
        members.check(self._python)
        if self._migration.renamed or members.hooks:
            from unilab_migrate.operations.move.lookups import Lookups

            Lookups(self._migration, members.hooks).report()
