"""Renames fields and methods, with their overrides, and reports those that are gone."""

import ast
import re
from collections.abc import Collection, Iterable
from functools import cache
from itertools import chain
from typing import cast

from unilab_migrate.analysis.python.importers import words_of
from unilab_migrate.analysis.python.member_uses import MemberUses, Use, offset_of
from unilab_migrate.analysis.python.structure import spells
from unilab_migrate.analysis.python.values import Definition
from unilab_migrate.dotted import leaf, parent
from unilab_migrate.engine.rule import Edit
from unilab_migrate.operations.keywords import Calls, edited_keywords
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.receivers import Lineage, Receivers, own_binding
from unilab_migrate.syntax.nodes import FUNCTIONS, bound_name, called_name, enclosing, last_name
from unilab_migrate.syntax.python import PythonFragment, python_in

_REFERENCES = (ast.Name, ast.Attribute, ast.IfExp)
_BLOCKS = ("body", "orelse", "handlers", "finalbody", "cases")


class Members:
    def __init__(self, migration: Migration) -> None:
        self._migration = migration
        self._receivers = Receivers(migration)
        self._calls = Calls(migration, self._receivers)
        self._givers = cache(_givers)
        self._uses = cache(lambda word: MemberUses(migration.tracer, word))
        #: The old classes and functions that the project names, and that differ in the target.
        self._origins: set[str] = set()
        #: Their renamed methods whose old names are too particular to be anything else.
        self.hooks: dict[str, str] = {}
        self._renamed: dict[str, str] = {}
        #: The project's functions that may return an instance of an origin.
        self._factories: set[str] = set()
        #: By old name and fragment, the uses whose object could not be traced.
        self._untraced: dict[str, dict[PythonFragment, list[int]]] = {}

    def check(self, visited: list[PythonFragment]) -> None:
        fragments = self._reach(visited)
        derived, origins = self._migration.names.derived, self._origins
        self._renamed |= {
            leaf(old): new for old, new in derived["renamed"].items() if parent(old) in origins
        }
        gone = {name for origin in origins for name in derived["lacks"].get(origin, ())}
        self.hooks |= {old: new for old, new in self._renamed.items() if old.startswith("_")}
        changed = {p: c for p, c in derived["calls"].items() if origins & {p, parent(p)}}
        overridden = {leaf(path) for path in changed if parent(path) in origins}
        used = {*self._renamed, *gone}
        words = {*used, *overridden, *self._renamed.values()} - {"__init__"}
        keywords = (old for changes in changed.values() for old in edited_keywords(changes))
        for code in dict.fromkeys([*fragments, *self._holding([*self._sought(), *keywords])]):
            if code.file.editable:
                with self._migration.guarding(code):
                    self._check_words(code, words, used)
                    self._check_calls(code, fragments.get(code, set()) - self._factories)
        for subclass in self._receivers.related.values():
            if subclass.code.file.editable:
                with self._migration.guarding(subclass.code):
                    self._check_gains(subclass)
        self._report_untraced(fragments)

    def _sought(self) -> Collection[str]:
        """The members to look for even in files that cannot see their class."""
        return self._renamed

    def _check_words(self, code: PythonFragment, words: set[str], used: set[str]) -> None:
        for word in sorted(words & words_of(code.text)):
            for node in list(code.near(word)):
                if bound_name(node) == word:
                    self._definition(code, node, word)
                elif word in used:
                    self._use(code, node, word)

    def _check_calls(self, code: PythonFragment, spellings: set[str]) -> None:
        self._calls.check(code, self._origins, spellings)

    def _reach(self, visited: list[PythonFragment]) -> dict[PythonFragment, set[str]]:
        """The code that can see those origins, each with the names that may stand for one."""
        names = self._migration.names
        derived = names.derived
        owners = (
            p if p in names.homes else parent(p) for p in (*derived["renamed"], *derived["calls"])
        )
        spellings = {o: names.spellings(o) for o in (*owners, *derived["lacks"], *derived["gains"])}
        reached: dict[PythonFragment, set[str]] = {}
        self._origins.update(self._migration.always_checked if visited else ())
        for code in visited:
            words = words_of(code.text)
            named = [origin for origin in spellings if spellings[origin] & words]
            self._origins.update(named)
            reached[code] = {word for origin in named for word in spellings[origin] & words}
        members = {leaf(old) for old in derived["renamed"] if parent(old) in self._origins}
        members.update(name for o in self._origins for name in derived["lacks"].get(o, ()))
        pending, exported = list(reached), set[tuple[PythonFragment, str]]()
        for code in pending:
            with self._migration.guarding(code):
                found = {n for n in self._spread(code, reached) if (code, n) not in exported}
                exported.update((code, name) for name in found)
                importers = self._migration.importers.possible_importers
                # What a factory returns matters only to a file that names a changed member.
                users = importers(code, found & self._factories)
                users = [f for f in users if members & words_of(f.data) or "__init__" in f.name]
                for file in dict.fromkeys([*importers(code, found - self._factories), *users]):
                    for other in python_in(file):
                        reached.setdefault(other, set()).update(found)
                        pending.append(other)
        return reached

    def _spread(self, code: PythonFragment, reached: dict[PythonFragment, set[str]]) -> set[str]:
        """Add a file's aliases and subclasses to its names. Returns the importable ones."""
        names = reached[code]
        exported = set(names) if "import *" in code.text else set()
        pending = sorted(names)
        for name in pending:
            tables = (self._givers(code, piece) for piece in code.pieces_naming(name))
            for node, new, is_importable in (g for table in tables for g in table.get(name, ())):
                if isinstance(node, ast.ClassDef):
                    parts = self._receivers.add_subclass(Definition(code, node))
                    for part in parts:
                        reached.setdefault(part.code, set())
                    if not parts:
                        continue
                elif isinstance(node, FUNCTIONS) or name in self._factories:
                    self._factories.update({new} - names)
                if is_importable:
                    exported.add(new)
                if new not in names:
                    names.add(new)
                    pending.append(new)
        return exported

    def _holding(self, words: Iterable[str]) -> list[PythonFragment]:
        words = list(words)
        files = self._migration.project.containing(*words) if words else []
        wanted = (f for f in files if f.kind in ("python", "notebook"))
        return [c for f in wanted if not self._migration.is_foreign(f) for c in python_in(f)]

    def _definition(self, code: PythonFragment, node: ast.AST, word: str) -> None:
        owner = enclosing(code, node, (ast.ClassDef, *FUNCTIONS))
        if not isinstance(owner, ast.ClassDef):
            return
        start = offset_of(code, node, word)
        if word in self._sought() or owner in self._receivers.related:
            lineage = self._receivers.of_class(code, owner)
            self._member(code, node, word, start, lineage)
            if word in self.hooks and self._may_override(lineage, word):
                self._report_possible(code, start, word)
            elif self._receivers.is_open(lineage) or lineage.may_be_library:
                self._note_untraced(code, start, word, lineage)
        elif isinstance(node, FUNCTIONS) and word.startswith("_"):
            self._check_possibly_gone(code, owner, word, start)

    def _may_override(self, lineage: Lineage, word: str) -> bool:
        """A method is a class's own if that calls it, and gets no further base at run time."""
        return not lineage.origins and (self._receivers.is_open(lineage) or not lineage.reads(word))

    def _check_possibly_gone(
        self, code: PythonFragment, owner: ast.ClassDef, word: str, start: int
    ) -> None:
        names, lineage = self._migration.names, self._receivers.of_class(code, owner)
        lacking = [origin for origin in self._origins if names.member(origin, word) is None]
        if lacking and not lineage.origins and self._receivers.is_open(lineage):
            bases = " or ".join(sorted({leaf(names.homes[origin] or origin) for origin in lacking}))
            message = f"if this class is joined to {bases}, this override is never called any more."
            self._migration.rule.manual(code, start, f"{message} Move what it does, or delete it.")

    def _use(self, code: PythonFragment, node: ast.AST, word: str) -> None:
        use = self._uses(word).at(code, node)
        if (
            use
            and use.kind == "member"
            and (word in self._renamed or not isinstance(node, ast.Name))
        ):
            lineage, start = self._receivers.of_use(use), offset_of(code, node, word)
            self._member(code, node, word, start, lineage)
            is_inherited = called_name(use.subject) == "super"
            is_own = lineage.is_known and (not lineage.own or lineage.definition(word))
            if word in self.hooks and not lineage.origins and (is_inherited or not is_own):
                self._report_possible(code, start, word)
            elif lineage.may_be_library:
                self._note_untraced(code, start, word, lineage)
        elif word in self.hooks and spells(node, word):
            self._report_possible(code, code.span(node)[0], word)
        elif word in self._sought():
            uses = chain([use] if use else [], self._uses(word).elsewhere(code, node))
            if any(self._may_be_member(each, word) for each in uses):
                self._note_untraced(code, offset_of(code, node, word), word)

    def _may_be_member(self, use: Use, word: str) -> bool:
        """Whether a use that cannot be edited may mean a member that is renamed."""
        lineage, names = self._receivers.of_use(use), self._migration.names
        origins = [origin for origin in lineage.origins if names.member(origin, word) != word]
        if use.kind == "argument":  # It may fill a dataclass's field, unless a rule renames it.
            changes = (names.derived["calls"].get(f"{origin}.__init__", {}) for origin in origins)
            is_field = any(word not in each.get("renamed", ()) for each in changes)
            return is_field and not lineage.definition("__init__")
        if use.kind == "keyword":
            return last_name(use.subject) in ("replace", "evolve")
        return bool(origins) or (use.kind in ("member", "template") and lineage.may_be_library)

    def _report_possible(self, code: PythonFragment, start: int, word: str) -> None:
        message = self._migration.rename_advice(word, self.hooks[word])
        self._migration.rule.manual(code, start, message)

    def _note_untraced(
        self, code: PythonFragment, start: int, word: str, lineage: Lineage | None = None
    ) -> None:
        origins = lineage.origins if lineage else ()
        is_settled = any(self._migration.names.member(o, word) != word for o in origins)
        is_sought = word in self._sought() and word not in self.hooks
        if is_sought and not is_settled and not code.skipped(start):
            self._untraced.setdefault(word, {}).setdefault(code, []).append(start)

    def _report_untraced(self, reached: dict[PythonFragment, set[str]]) -> None:
        """One finding for each file that sees the library, and one for all the others."""
        for word, places in self._untraced.items():
            advice = self._migration.rename_advice(word, self._renamed[word])
            unnamed = (code for code in places if not reached.get(code))
            packages = self._migration.outside
            others = [code for code in unnamed if words_of(code.text).isdisjoint(packages)]
            for code in (code for code in places if code not in others[1:]):
                lines = list(dict.fromkeys(str(code.position(at)[0]) for at in places[code]))
                more = f" See lines {', '.join(lines)}." if len(lines) > 1 else ""
                if code in others and len(others) > 1:
                    more += f" It occurs in {', '.join(c.file.name for c in others[1:])} too."
                self._migration.rule.manual(code, places[code][0], advice + more)

    def _member(
        self, code: PythonFragment, node: ast.AST, word: str, start: int, lineage: Lineage
    ) -> None:
        """One definition or use of a method whose name is `word`."""
        migration, names = self._migration, self._migration.names
        defines = bound_name(node) == word
        for origin in lineage.origins:
            new, owner = names.member(origin, word), leaf(names.homes[origin] or origin)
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
            elif new is None and not lineage.definition(word) and not lineage.keeps(word):
                message = (
                    f"{owner} has no {word} any more: {migration.member_advice(origin, word)}."
                )
                migration.rule.manual(code, start, message)
            elif new and new != word:
                is_whole = code.text.startswith(word, start)
                obstacle = _obstacle(lineage, new) if is_whole else "it is written in pieces"
                is_sure = word in self.hooks or self._is_renamed_in_all(lineage, word, new)
                if not (obstacle or is_sure):
                    obstacle = "this object may also be of another class"
                self._rename(code, start, word, new, obstacle)
            elif defines and origin in lineage.old:
                self._check_clash(code, start, word, origin, lineage)
            if new and isinstance(node, FUNCTIONS):
                self._calls.check_override(code, node, start, origin)

    def _is_renamed_in_all(self, lineage: Lineage, old: str, new: str) -> bool:
        return lineage.agrees(lambda origin: self._migration.names.member(origin, old) == new)

    def _rename(self, code: PythonFragment, start: int, old: str, new: str, obstacle: str) -> None:
        if obstacle:
            message = f"{old} is now {new}, but {obstacle}. Make sure that {new} runs your code."
            self._migration.rule.manual(code, start, message)
        else:
            edit = Edit(start, start + len(old), new)
            self._migration.edit(code, start, f"{old} is now {new}", edit)

    def _check_gains(self, subclass: Definition) -> None:
        """A name that was the subclass's own would now take the place of one of the base's."""
        code, names = subclass.code, self._migration.names
        lineage = self._receivers.of_class(code, cast(ast.ClassDef, subclass.node))
        for origin in () if lineage.stays_old else lineage.old:
            for name in names.derived["gains"].get(origin, ()):
                if binding := own_binding(subclass, name):
                    message = (
                        f"{leaf(names.homes[origin] or origin)} now has its own {name}, which "
                        "this would replace: give yours another name."
                    )
                    start = code.text.index(name, code.span(binding)[0])
                    self._migration.rule.manual(code, start, message)

    def _check_clash(
        self, code: PythonFragment, start: int, word: str, origin: str, lineage: Lineage
    ) -> None:
        for old, new in self._migration.names.derived["renamed"].items():
            if new == word and parent(old) == origin and not lineage.definition(leaf(old)):
                message = f"{leaf(old)} is now {word}, so this method would override it: rename it."
                self._migration.rule.manual(code, start, message)


def _obstacle(lineage: Lineage, new: str) -> str:
    if lineage.stays_old:
        return "the import of its base class is skipped or excluded, so rename both together"
    if lineage.definition(new):
        return "the class has a method of that name already"
    return "the class is imported from either package" if lineage.old and lineage.new else ""


def _givers(code: PythonFragment, piece: int) -> dict[str, list[tuple[ast.AST, str, bool]]]:
    """By name: each import, subclass, factory or assignment that passes it on, and if globally."""
    found: dict[str, list[tuple[ast.AST, str, bool]]] = {}
    pending: list[tuple[ast.AST, bool]] = [(node, True) for node in code.statements(piece)]
    for node, is_global in pending:
        pairs: list[tuple[str, str | None]] = []
        if isinstance(node, ast.ImportFrom):
            pairs = [(alias.name, bound_name(alias)) for alias in node.names]
        elif isinstance(node, ast.ClassDef):
            pairs = [(word, node.name) for base in node.bases for word in _words(code, base)]
        elif isinstance(node, ast.Assign) and isinstance(node.value, _REFERENCES):
            pairs = [(word, bound_name(node.targets[0])) for word in _words(code, node.value)]
        elif isinstance(node, FUNCTIONS) and is_global and not node.col_offset:
            pairs = [(word, node.name) for word in _made_by(code, node)]
        for name, new in pairs:
            if new:
                found.setdefault(name, []).append((node, new, is_global))
        inner = is_global and not isinstance(node, FUNCTIONS)
        blocks = (getattr(node, field, ()) for field in _BLOCKS)
        pending += [(statement, inner) for block in blocks for statement in block]
    return found


def _made_by(code: PythonFragment, function: ast.AST) -> set[str]:
    """The words of a function that returns something, any of which may be its result's class."""
    source = code.source(function)
    return words_of(source) if "return " in source or "yield " in source else set()


def _words(code: PythonFragment, node: ast.AST) -> list[str]:
    return re.findall(r"\w+", code.source(node))
