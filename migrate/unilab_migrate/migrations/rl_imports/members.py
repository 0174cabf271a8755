"""Renames overridden methods with their calls, and reports those that the target lacks."""

import ast
import re
from collections.abc import Iterable
from functools import cache
from typing import cast

from unilab_migrate.dotted import leaf, parent
from unilab_migrate.engine.rule import Edit
from unilab_migrate.migrations.rl_imports.calls import Calls
from unilab_migrate.migrations.rl_imports.metrics import report_old_keys
from unilab_migrate.migrations.rl_imports.migration import Migration
from unilab_migrate.migrations.rl_imports.receivers import Lineage, Receivers, own_binding
from unilab_migrate.migrations.rl_imports.symbols import Defined, reflected, words_of
from unilab_migrate.syntax.nodes import FUNCTIONS, bound_name, enclosing, text_of
from unilab_migrate.syntax.python import PythonFragment, python_in

# Runners look this up on whatever learner they are given, so its class does not matter.
_SYNC, _NEW_SYNC = "dp_initial_sync_tensors", "dp_initial_sync"
_REFERENCES = (ast.Name, ast.Attribute, ast.IfExp)
_BLOCKS = ("body", "orelse", "handlers", "finalbody", "cases")


class Members:
    def __init__(self, migration: Migration) -> None:
        self._migration = migration
        self._receivers = Receivers(migration)
        self._calls = Calls(migration, self._receivers)
        self._givers = cache(_givers)
        #: The old classes and functions that the project names, and that differ in the target.
        self._origins: set[str] = set()
        #: Their renamed methods whose old names are too particular to be anything else.
        self.hooks: dict[str, str] = {}

    def check(self, visited: list[PythonFragment]) -> None:
        if not visited:
            return
        fragments = self._reach(visited)
        derived, origins = self._migration.names.derived, self._origins
        renamed = {
            leaf(old): new for old, new in derived["renamed"].items() if parent(old) in origins
        }
        gone = {name for origin in origins for name in derived["lacks"].get(origin, ())}
        distinctive = [old for old in renamed if old.startswith("_")]
        self.hooks = {old: renamed[old] for old in (*distinctive, _SYNC) if old in renamed}
        overridden = {leaf(path) for path in derived["calls"] if parent(path) in origins}
        used = {*renamed, *gone, _SYNC}
        words = {*used, *overridden, *renamed.values()} - {"__init__"}
        for code in dict.fromkeys([*fragments, *self._holding(distinctive)]):
            if not code.file.editable:
                continue
            with self._migration.guarding(code):
                for word in sorted(words & words_of(code.text)):
                    for node in list(code.near(word)):
                        if bound_name(node) == word:
                            self._definition(code, node, word, word in distinctive)
                        elif word in used:
                            self._use(code, node, word, word in distinctive)
                self._calls.check(code, origins, fragments.get(code, set()))
                report_old_keys(self._migration, self._receivers, code)
        for subclass in self._receivers.related.values():
            if subclass.code.file.editable:
                with self._migration.guarding(subclass.code):
                    self._check_gains(subclass)

    def _reach(self, visited: list[PythonFragment]) -> dict[PythonFragment, set[str]]:
        """The code that can see those origins, each with the names that may stand for one."""
        names = self._migration.names
        derived = names.derived
        owners = (
            p if p in names.homes else parent(p) for p in (*derived["renamed"], *derived["calls"])
        )
        spellings = {
            o: {leaf(o), leaf(names.homes.get(o) or o)}
            for o in (*owners, *derived["lacks"], *derived["gains"])
        }
        reached: dict[PythonFragment, set[str]] = {}
        for code in visited:
            words = words_of(code.text)
            named = [origin for origin in spellings if spellings[origin] & words]
            self._origins.update(named)
            reached[code] = {word for origin in named for word in spellings[origin] & words}
        pending, exported = list(reached), set[tuple[PythonFragment, str]]()
        for code in pending:
            with self._migration.guarding(code):
                found = {n for n in self._spread(code, reached) if (code, n) not in exported}
                exported.update((code, name) for name in found)
                for file in self._migration.symbols.possible_importers(code, found):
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
                    parts = self._receivers.add_subclass(Defined(code, node))
                    for part in parts:
                        reached.setdefault(part.code, set())
                    if not parts:
                        continue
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
        return [c for f in wanted if not self._migration.layout.is_copied(f) for c in python_in(f)]

    def _definition(
        self, code: PythonFragment, node: ast.AST, word: str, distinctive: bool
    ) -> None:
        owner = enclosing(code, node, (ast.ClassDef, *FUNCTIONS))
        if not isinstance(owner, ast.ClassDef):
            return
        start = code.text.index(word, code.span(node)[0])
        if distinctive or word == _SYNC or owner in self._receivers.related:
            lineage = self._receivers.of_class(code, owner)
            self._member(code, node, word, start, lineage)
            if distinctive and self._may_override(lineage, word):
                self._report_possible(code, start, word)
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

    def _use(self, code: PythonFragment, node: ast.AST, word: str, distinctive: bool) -> None:
        access = _named_by_string(code.parent_of(node))
        if isinstance(node, ast.Attribute) and node.attr == word:
            receiver, start = node.value, code.span(node)[1] - len(word)
        elif access and access[1] is node and text_of(node) == word:
            receiver, start = access[0], code.text.index(word, code.span(node)[0])
        else:
            if text_of(node) == word == _SYNC:
                self._rename_sync(code, code.text.index(word, code.span(node)[0]))
            elif distinctive and word in (text_of(node), getattr(node, "arg", None)):
                self._report_possible(code, code.span(node)[0], word)
            return
        lineage = self._receivers.of_object(code, receiver)
        self._member(code, node, word, start, lineage)
        is_inherited = code.source(receiver) == "super()"
        is_own = lineage.is_known and (not lineage.own or lineage.definition(word))
        if distinctive and not lineage.origins and (is_inherited or not is_own):
            self._report_possible(code, start, word)

    def _report_possible(self, code: PythonFragment, start: int, word: str) -> None:
        self._migration.rule.manual(code, start, hook_advice(word, self.hooks[word]))

    def _member(
        self, code: PythonFragment, node: ast.AST, word: str, start: int, lineage: Lineage
    ) -> None:
        """One definition or use of a method whose name is `word`."""
        migration, names = self._migration, self._migration.names
        defines = bound_name(node) == word
        if word == _SYNC:
            self._rename_sync(code, start)
            return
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
                    f"{owner} has no {word} any more: stop using it, or write it in a subclass."
                )
                migration.rule.manual(code, start, message)
            elif new and new != word:
                self._rename(code, start, word, new, _obstacle(lineage, new))
            elif defines and origin in lineage.old:
                self._check_clash(code, start, word, origin, lineage)
            if new and isinstance(node, FUNCTIONS):
                self._calls.check_override(code, node, start, origin)

    def _rename_sync(self, code: PythonFragment, start: int) -> None:
        self.hooks[_SYNC] = _NEW_SYNC
        both = re.search(rf"def {_NEW_SYNC}\b", code.text)
        self._rename(code, start, _SYNC, _NEW_SYNC, "this file defines that too" if both else "")

    def _rename(self, code: PythonFragment, start: int, old: str, new: str, obstacle: str) -> None:
        if obstacle:
            message = f"{old} is now {new}, but {obstacle}. Make sure that {new} runs your code."
            self._migration.rule.manual(code, start, message)
        else:
            edit = Edit(start, start + len(old), new)
            self._migration.edit(code, start, f"{old} is now {new}", edit)

    def _check_gains(self, subclass: Defined) -> None:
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


def hook_advice(old: str, new: str) -> str:
    return f"if this is a SAC or FlashSAC learner or runner, rename {old} to {new}."


def _named_by_string(call: ast.AST | None) -> tuple[ast.expr, ast.expr] | None:
    """An object and a member's name, in `getattr` and its like or in torch's `register_buffer`."""
    match call:
        case ast.Call(func=ast.Attribute(attr="register_buffer", value=module), args=[name, *_]):
            return module, name
    return reflected(call)


def _obstacle(lineage: Lineage, new: str) -> str:
    if lineage.stays_old:
        return "the import of its base class is skipped or excluded, so rename both together"
    if lineage.definition(new):
        return "the class has a method of that name already"
    return "the class is imported from either package" if lineage.old and lineage.new else ""


def _givers(code: PythonFragment, piece: int) -> dict[str, list[tuple[ast.AST, str, bool]]]:
    """By name: each import, subclass or assignment that gives it another, and if that is global."""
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
        for name, new in pairs:
            if new:
                found.setdefault(name, []).append((node, new, is_global))
        inner = is_global and not isinstance(node, FUNCTIONS)
        blocks = (getattr(node, field, ()) for field in _BLOCKS)
        pending += [(statement, inner) for block in blocks for statement in block]
    return found


def _words(code: PythonFragment, node: ast.AST) -> list[str]:
    return re.findall(r"\w+", code.source(node))
