"""Runs a rule file."""

from __future__ import annotations

import re
from functools import cached_property
from typing import TYPE_CHECKING

from unilab_migrate.analysis.python.importers import words_of
from unilab_migrate.dotted import is_class_name, is_within, leaf, parent, prefixes_of, root
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.move.stray_paths import StrayPaths
from unilab_migrate.operations.receivers import Receivers
from unilab_migrate.operations.rule import MigrationRule
from unilab_migrate.operations.rule_table import RuleTable

if TYPE_CHECKING:
    from unilab_migrate.catalog import RuleEntry
    from unilab_migrate.engine.project import Project
    from unilab_migrate.engine.rule import Rule
    from unilab_migrate.operations.move_setting import MoveSettings
    from unilab_migrate.syntax.fragment import Damage, Fragment
    from unilab_migrate.syntax.rule_file import RuleFile
    from unilab_migrate.syntax.source import SourceFile

_NAMES_AN_IMPORT = re.compile(r"(?:_target_|entry_point\w*|import_module|__import__|\s-m)\W*\Z")
_BUILD_FILE = re.compile(r"(.*/)(?:setup\.py|setup\.cfg|pyproject\.toml)")


class DeclaredMigration(Migration):
    names: RuleTable
    traces_every_loss = True

    def __init__(self, rule: Rule, rules: RuleFile) -> None:
        super().__init__(rule)
        self.names = names = RuleTable(rules)
        self.outside = {*rules.packages, *map(root, names.destinations)}
        self.stems, self.holders = tuple(rules.packages), names.holders
        kept = set(map(root, names.destinations))
        self.retired = tuple(old for old in self.stems if old in names.moves and old not in kept)
        renamed = [
            path for path, changes in names.derived["calls"].items() if {*changes} != {"gone"}
        ]
        self.always_checked = {
            path if path in names.homes else parent(path)
            for path in (*names.derived["renamed"], *renamed)
        }
        self._moved_words = set(map(leaf, names.moves))
        self._origins_named: dict[str, list[str]] = {}
        for origin in (origin for origin in names.homes if origin not in self.always_checked):
            self._origins_named.setdefault(leaf(origin), []).append(origin)

    def is_new(self, path: str) -> bool:
        return not self.names.destinations.isdisjoint(prefixes_of(path))

    def origins_of(self, path: str, is_frozen: bool) -> tuple[list[str], bool]:
        new = self.names.path_now(path)
        if new in self.names.origins:
            return self.names.origins[new], is_frozen and new != path
        # A package above may pass the name on. That is likely enough to report, but not to edit.
        return [
            origin
            for origin in self._origins_named.get(leaf(new), ())
            if is_within(origin, parent(new))
        ], False

    def may_move(self, code: Fragment) -> bool:
        return not self._moved_words.isdisjoint(words_of(code.text))

    def is_certain(self, fragment: Fragment, start: int, path: str) -> bool:
        """A package's name, such as `gym`, also starts the names of settings and metrics."""
        before = fragment.text[max(start - 40, 0) : start]
        if before.endswith("{"):  # An interpolation, or a template's field.
            return False
        is_specific = "." in (self.names.match(path.replace(":", ".")) or "")
        is_object = ":" in path or is_class_name(path)
        return is_specific or is_object or bool(_NAMES_AN_IMPORT.search(before))

    def keyword_remedy(self, callable_path: str, keyword: str) -> str | None:
        return self.names.advice_for(callable_path, keyword)

    def member_advice(self, origin: str, member: str) -> str:
        return self.names.advice_for(f"{origin}.{member}") or super().member_advice(origin, member)


class Declared(MigrationRule):
    _migration: DeclaredMigration

    def __init__(self, entry: RuleEntry, project: Project) -> None:
        super().__init__(entry, project)
        self._rules: RuleFile = entry.source
        self._migration = DeclaredMigration(self, self._rules)
        self._moves_settings = bool(self._rules.settings)
        self._library_words = [word.encode() for word in self._rules.triggers]
        self._renamed, names = self._rules.renamed, self._migration.names
        self._words = {leaf(old) for old in (*names.moves, *self._rules.settings)}
        self._words.update(word for origin in names.homes for word in names.spellings(origin))

    def wants(self, file: SourceFile) -> bool:
        """A library's name is in most of its users' files, and the names that changed in few."""
        data = file.searchable()
        if not any(word in data.lower() for word in self._library_words):
            return file.is_program and self._is_in_use and bool(self._renamed & words_of(data))
        if file.may_list_requirements() or self._renamed:
            return True
        return not self._words.isdisjoint(words_of(data))

    @cached_property
    def _settings(self) -> MoveSettings:
        from unilab_migrate.analysis.config.schema import Schema
        from unilab_migrate.operations.move_setting import MoveSettings

        return MoveSettings(self, Schema(self.project, self._rules.settings))

    @cached_property
    def _is_in_use(self) -> bool:
        return bool(self.project.containing(*self._migration.outside))

    def unreadable(self, fragment: Fragment, damage: Damage) -> None:
        """Code that holds no name which changed need not parse. Docs are full of such examples."""
        text = fragment.text[damage.start : damage.end] if fragment.in_docs else fragment.text
        may_require = self._rules.steps["requirement"] and not fragment.in_docs
        if may_require or words_of(text) & (self._words | self._renamed):
            super().unreadable(fragment, damage)

    def read(self, fragment: Fragment) -> None:
        self._migration.names.forget_modules()
        super().read(fragment)
        if self._moves_settings:
            self._settings.reader.read(fragment)

    def finish(self) -> None:
        migration = self._migration
        keys = (leaf(old) for old in self._rules.settings if "." in old)
        self.visit_configs([*migration.stems, *keys], lambda file: not migration.is_foreign(file))
        if self._moves_settings:
            self._settings.finish()
        migration.names.forget_modules()
        if self._python:
            from unilab_migrate.operations.members import Members

            self._check_members(Members(migration))
        StrayPaths(migration, migration.names).report(self._visited)
        self._report_own_modules()
        if self._renamed:
            from unilab_migrate.operations.stray_names import StrayNames

            StrayNames(migration, Receivers(migration)).report(set(map(leaf, self._rules.settings)))
        for step in self._rules.steps["requirement"]:
            from unilab_migrate.operations.entries import Wanted
            from unilab_migrate.operations.requirement import Requirements

            Requirements(migration, self._listings, Wanted.parse(step["new"])).replace(step["old"])

    def _report_own_modules(self) -> None:
        """Rules may move the project's own modules, whose imports then need the files to follow."""
        names, modules = self._migration.names, {}
        files = self.project.files if self._migration.has_moved_code else []
        homes = ["", *(found[1] for file in files if (found := _BUILD_FILE.fullmatch(file.name)))]
        for file in (file for file in files if file.kind == "python"):
            for path in (file.name[len(home) :] for home in homes if file.name.startswith(home)):
                module = re.sub(r"(/__init__)?\.py$", "", path).replace("/", ".")
                modules[module] = modules[module.removeprefix("src.")] = file
        # A folder with no `__init__.py` is a package too, if it lies in one of the project's.
        inside = (module for module in modules if root(module) in modules)
        owners = {above: modules[module] for module in inside for above in prefixes_of(module)}
        for old, file in (owners | modules).items():
            if new := names.moves.get(old):
                with self.guarding(file):
                    message = f"{old} is now {new}, and the codemod moves no files: move it."
                    self.manual(file.root, 0, message)
