"""Applies a table's changes to members: renames, and reports of those that are gone or new."""

import ast
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import Any, cast

from unilab_migrate.analysis.python.importers import words_of
from unilab_migrate.analysis.python.member_uses import Use, offset_of
from unilab_migrate.analysis.python.values import Definition
from unilab_migrate.dotted import leaf, parent
from unilab_migrate.engine.findings import untraced
from unilab_migrate.operations.keywords import Calls
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.proposals import Proposal, as_one, question
from unilab_migrate.operations.reach import Reach
from unilab_migrate.operations.receivers import Lineage, Receivers
from unilab_migrate.operations.table_rename import TableRename
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.nodes import FUNCTIONS, bound_name, enclosing, last_name
from unilab_migrate.syntax.python import PythonFragment, python_in
from unilab_migrate.syntax.rule_file import MAY_BE_SERVED


class Members:
    def __init__(self, migration: Migration) -> None:
        self._migration = migration
        self._receivers = Receivers(migration)
        self._reach = Reach(migration, self._receivers)
        self._calls = Calls(migration, self._receivers, self._reach)
        self._origins = self._reach.origins
        self._operation = cache(self._new_operation)
        #: The renamed methods whose old names are too particular to be anything else.
        self.hooks: dict[str, str] = {}
        self._renamed: dict[str, str] = {}
        #: The classes that have lost a member, by its name.
        self._lacking: dict[str, list[str]] = {}
        #: The uses whose object could not be traced, or whose member may not be lost.
        self._untraced: list[Proposal] = []

    def check(self, visited: list[PythonFragment]) -> None:
        fragments = self._reach.follow(visited)
        derived, origins = self._migration.names.derived, self._origins
        self._renamed |= {
            leaf(old): new for old, new in derived["renamed"].items() if parent(old) in origins
        }
        unique = self._migration.names.unique
        for origin, lost in sorted(derived["lacks"].items()):
            for name in (name for name in lost if origin in origins or name in unique):
                self._lacking.setdefault(name, []).append(origin)
        gone = set(self._lacking)
        self.hooks |= {old: new for old, new in self._renamed.items() if old.startswith("_")}
        overridden = {leaf(path) for path in self._calls.changed if parent(path) in origins}
        used = {*self._renamed, *gone}
        words = {*used, *overridden, *self._renamed.values()} - {"__init__"}
        sought = {*self._sought(), *self._calls.sought}
        sought |= gone if self._migration.traces_every_loss else set()
        for code in dict.fromkeys([*fragments, *self._holding(sorted(sought))]):
            if code.file.editable:
                with self._migration.rule.guarding(code.file):
                    self._check_words(code, words, used)
                    self._check_calls(code, fragments.get(code, set()) - self._reach.factories)
        for subclass in self._receivers.related.values():
            if subclass.code.file.editable:
                with self._migration.rule.guarding(subclass.code.file):
                    self._check_gains(subclass)
        self._calls.check_own_targets(self._sought())
        self._report_untraced(fragments)

    def _sought(self) -> Collection[str]:
        """The members to look for even in files that cannot see their class."""
        return self._renamed

    def _check_words(self, code: PythonFragment, words: set[str], used: set[str]) -> None:
        for word in sorted(words & words_of(code.text)):
            for node in list(code.near(word)):
                if word in used or bound_name(node) == word:
                    self._check_node(code, node, word)
            if word in self._sought() and word not in self.hooks:
                self._apply(self._operation(word).computed_names(code), word)
                self._apply(self._operation(word).filled_parameters(code), word)

    def _check_calls(self, code: PythonFragment, spellings: set[str]) -> None:
        self._calls.check(code, spellings)

    def _holding(self, words: list[str]) -> list[PythonFragment]:
        files = self._migration.project.containing(*words) if words else []
        return python_in(*(f for f in files if f.is_program and not self._migration.is_foreign(f)))

    def _new_operation(self, old: str) -> TableRename:
        new, is_sought = self._renamed.get(old, old), old in self._sought()
        return TableRename(self._migration, self._receivers, old, new, is_sought, old in self.hooks)

    def _check_node(self, code: PythonFragment, node: ast.AST, word: str) -> None:
        operation, owner = self._operation(word), None
        if bound_name(node) == word:
            owner = enclosing(code, node, (ast.ClassDef, *FUNCTIONS))
            if not isinstance(owner, ast.ClassDef):
                return
            if word not in self._sought() and owner not in self._receivers.related:
                if isinstance(node, FUNCTIONS) and word.startswith("_"):
                    self._check_possibly_gone(code, owner, word, offset_of(code, node, word))
                return
        if word in self._renamed:
            self._apply(filter(None, [operation.site(code, node)]), word)
        is_variable = isinstance(node, ast.Name) and not owner
        if not is_variable and (use := operation.uses.member_at(code, node)):
            lineage = self._receivers.of_use(use)
            self._check_member(code, node, word, lineage)
            if lineage.may_be_library and not lineage.origins:
                self._check_by_name(use, word)

    def _check_by_name(self, use: Use, word: str) -> None:
        """Report a lost member on an untraced object, if its name or the object's speaks for it."""
        for origin in self._likely_owners(use, word):
            cls = self._migration.names.called_now(origin)
            advice = self._migration.member_advice(origin, word)
            message = f"{untraced(word)}: {cls} has no {word} any more: {advice}."
            self._untraced.append(question(use.code, use.node, word, message))

    def _likely_owners(self, use: Use, word: str) -> list[str]:
        names, origins = self._migration.names, self._lacking.get(word, [])
        spelled = last_name(use.subject).replace("_", "").lower()
        if named := [each for each in origins if spelled.endswith(names.called_now(each).lower())]:
            return named
        if word not in names.unique or self._migration.tracer.classes.declaring(word):
            return []
        return sorted(origins, key=lambda origin: origin not in self._origins)[:1]

    def _apply(self, sites: Iterable[Proposal], word: str) -> None:
        for site in sites:
            if site.edits:
                self._migration.edit(site.code, site.offset, site.message, *site.edits)
            elif word in self.hooks or site.message != self._operation(word).untraced:
                self._migration.rule.manual(site.code, site.offset, site.message)
            else:
                self._untraced.append(site)

    def _report_untraced(self, reached: Mapping[Any, set[str]]) -> None:
        """One finding for each file that sees the library, and one for all the others."""
        groups: dict[tuple[str, Fragment | None], list[Proposal]] = {}
        for site in (site for site in self._untraced if not site.code.skipped(site.offset)):
            code, packages = site.code, self._migration.outside
            sees_library = reached.get(code) or not words_of(code.text).isdisjoint(packages)
            is_apart = sees_library and MAY_BE_SERVED not in site.message
            groups.setdefault((site.message, code if is_apart else None), []).append(site)
        for site in map(as_one, groups.values()):
            self._migration.rule.manual(site.code, site.offset, site.message)

    def _check_possibly_gone(
        self, code: PythonFragment, owner: ast.ClassDef, word: str, start: int
    ) -> None:
        names, lineage = self._migration.names, self._receivers.of_class(code, owner)
        lacking = [origin for origin in self._origins if names.member(origin, word) is None]
        if lacking and not lineage.origins and self._receivers.is_open(lineage):
            bases = " or ".join(sorted(set(map(names.called_now, lacking))))
            message = f"if this class is joined to {bases}, this override is never called any more."
            self._migration.rule.manual(code, start, f"{message} Move what it does, or delete it.")

    def _check_member(
        self, code: PythonFragment, node: ast.AST, word: str, lineage: Lineage
    ) -> None:
        """Report a definition or use of a member that is gone, or that no longer fits."""
        migration, names = self._migration, self._migration.names
        defines, start = bound_name(node) == word, offset_of(code, node, word)
        for origin in lineage.origins:
            new, owner = names.member(origin, word), names.called_now(origin)
            if new is None and isinstance(node, FUNCTIONS):
                message = (
                    f"{owner} has no {word} any more, so this override is never called. Move what "
                    "it does into a method that still exists, or delete it."
                )
                migration.rule.manual(code, start, message)
            elif new is None and defines:
                migration.rule.manual(
                    code, start, f"{owner} no longer reads {word}: check what this was for."
                )
            elif new is None and not all(heir.keeps(word) for heir in lineage.of_each_heir()):
                message = (
                    f"{owner} has no {word} any more: {migration.member_advice(origin, word)}."
                )
                if MAY_BE_SERVED in message:
                    self._untraced.append(Proposal(code, start, message))
                else:
                    migration.rule.manual(code, start, message)
            elif new == word and defines and origin in lineage.old:
                self._check_clash(code, start, word, origin, lineage)
            if new and isinstance(node, FUNCTIONS):
                self._calls.check_override(code, node, start, origin)

    def _check_gains(self, subclass: Definition) -> None:
        """A name that was the subclass's own would now take the place of one of the base's."""
        code, names = subclass.code, self._migration.names
        lineage = self._receivers.of_class(code, cast(ast.ClassDef, subclass.node))
        for origin in () if lineage.stays_old else lineage.old:
            for name in names.derived["gains"].get(origin, ()):
                if binding := self._first_value(subclass, name):
                    message = (
                        f"{names.called_now(origin)} now has its own {name}, which "
                        "this would replace: give yours another name."
                    )
                    start = code.text.index(name, code.span(binding)[0])
                    self._migration.rule.manual(code, start, message)

    def _first_value(self, cls: Definition, name: str) -> ast.AST | None:
        """The first place where a class gives `name` a value, in its body or else on `self`."""
        code, declared = cls.code, self._migration.tracer.classes.declarations(cls, name)
        on_self = sorted((n for n in declared if isinstance(n, ast.Attribute)), key=code.span)
        for node in (*code.scopes.bound_in(code.scopes.inside(cls.node), name), *on_self):
            is_bare = isinstance(line := code.parent_of(node), ast.AnnAssign) and not line.value
            if not is_bare and enclosing(code, node, ast.ClassDef) is cls.node:
                return node
        return None

    def _check_clash(
        self, code: PythonFragment, start: int, word: str, origin: str, lineage: Lineage
    ) -> None:
        for old, new in self._migration.names.derived["renamed"].items():
            if new == word and parent(old) == origin and not lineage.definition(leaf(old)):
                message = f"{leaf(old)} is now {word}, so this method would override it: rename it."
                self._migration.rule.manual(code, start, message)
