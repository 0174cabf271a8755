"""Renames overridden methods with their calls, and reports those that the target lacks."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable

from unilab_migrate.engine.rule import Edit
from unilab_migrate.formats.python import PythonFragment
from unilab_migrate.formats.scopes import bound_name
from unilab_migrate.names import leaf, parent
from unilab_migrate.rules.rl_imports.calls import Calls
from unilab_migrate.rules.rl_imports.migration import Migration
from unilab_migrate.rules.rl_imports.receivers import FUNCTIONS, Lineage, Receivers
from unilab_migrate.rules.rl_imports.symbols import Defined, python_in, reflected, text_of

# Runners look this up on whatever learner they are given, so its class does not matter.
_SYNC, _NEW_SYNC = "dp_initial_sync_tensors", "dp_initial_sync"


class Members:
    def __init__(self, migration: Migration) -> None:
        self._migration = migration
        self._receivers = Receivers(migration)
        self._calls = Calls(migration, self._receivers)
        #: The old classes and functions that the project names, and that differ in the target.
        self._origins: set[str] = set()

    def check(self, visited: list[PythonFragment]) -> None:
        if not visited:
            return
        fragments = self._reach(visited)
        derived = self._migration.names.derived
        changed = (*derived["renamed"], *derived["calls"])
        methods = {leaf(path) for path in changed if parent(path) in self._origins}
        methods |= {name for origin in self._origins for name in derived["lacks"].get(origin, ())}
        renamed = {
            leaf(old): new
            for old, new in derived["renamed"].items()
            if parent(old) in self._origins
        }
        words = {*methods, *renamed.values(), _SYNC} - {"__init__"}
        distinctive = [old for old in renamed if old.startswith("_")]
        for code in dict.fromkeys([*fragments, *self._holding(distinctive)]):
            if code.file.editable:
                for word in sorted(word for word in words if word in code.text):
                    for node in list(code.near(word)):
                        self._visit(code, node, word, word in distinctive)
                self._calls.check(code, self._origins, fragments.get(code, set()))

    def _reach(self, visited: list[PythonFragment]) -> dict[PythonFragment, set[str]]:
        """The code that can see those origins, each with the names that may stand for one."""
        names = self._migration.names
        derived = names.derived
        owners = (
            p if p in names.homes else parent(p) for p in (*derived["renamed"], *derived["calls"])
        )
        spellings = {
            o: {leaf(o), leaf(names.homes.get(o) or o)} for o in (*owners, *derived["lacks"])
        }
        reached: dict[PythonFragment, set[str]] = {}
        for code in visited:
            words = set(re.findall(r"\w+", code.text))
            named = [origin for origin in spellings if spellings[origin] & words]
            self._origins.update(named)
            reached[code] = {word for origin in named for word in spellings[origin] & words}
        pending, exported = list(reached), set[str]()
        while pending:
            found = {name for code in pending for name in self._spread(code, reached)} - exported
            exported |= found
            pending = self._holding(found)
            for code in pending:
                reached.setdefault(code, set()).update(n for n in found if n in code.text)
        return reached

    def _spread(self, code: PythonFragment, reached: dict[PythonFragment, set[str]]) -> set[str]:
        """Add a file's aliases and subclasses to its names. Returns the importable ones."""
        names, exported = reached[code], set()
        pending = sorted(names)
        for name in pending:
            for node in list(code.near(name)):
                new = _another_name(code, node, name)
                if isinstance(node, ast.ClassDef) and new:
                    parts = self._receivers.add_subclass(Defined(code, node))
                    for part in parts:
                        reached.setdefault(part.code, set())
                    new = new if parts else None
                if new and not _in_function(code, node):
                    exported.add(new)
                if new and new not in names:
                    names.add(new)
                    pending.append(new)
        return exported

    def _holding(self, words: Iterable[str]) -> list[PythonFragment]:
        words = list(words)
        files = self._migration.project.containing(*words) if words else []
        wanted = (f for f in files if f.kind in ("python", "notebook"))
        return [c for f in wanted if not self._migration.layout.is_copied(f) for c in python_in(f)]

    def _visit(self, code: PythonFragment, node: ast.AST, word: str, distinctive: bool) -> None:
        holder = code.parent_of(node)
        owner = code.parent_of(holder) if isinstance(holder, ast.Assign) else holder
        access = reflected(holder)
        if bound_name(node) == word and isinstance(owner, ast.ClassDef):
            start = code.text.index(word, code.span(node)[0])
            lineage = self._receivers.of_class(code, owner)
            self._member(code, node, word, start, lineage)
            if (
                distinctive
                and not lineage.origins
                and any(type(b) is ast.Call for b in owner.bases)
            ):
                self._report_possible(code, start, word)
            return
        if isinstance(node, ast.Attribute) and node.attr == word:
            receiver, start = node.value, code.span(node)[1] - len(word)
        elif access and access[1] is node and text_of(node) == word:
            receiver, start = access[0], code.text.index(word, code.span(node)[0])
        else:
            return
        lineage = self._receivers.of_object(code, receiver)
        self._member(code, node, word, start, lineage)
        is_inherited = code.source(receiver) == "super()"
        is_own = lineage.is_known and (not lineage.own or lineage.definition(word))
        if distinctive and not lineage.origins and (is_inherited or not is_own):
            self._report_possible(code, start, word)

    def _report_possible(self, code: PythonFragment, start: int, word: str) -> None:
        renames = self._migration.names.derived["renamed"].items()
        new = next(new for old, new in renames if leaf(old) == word)
        message = f"if this is a SAC or FlashSAC learner or runner, rename {word} to {new}."
        self._migration.rule.manual(code, start, message)

    def _member(
        self, code: PythonFragment, node: ast.AST, word: str, start: int, lineage: Lineage
    ) -> None:
        """One definition or use of a method whose name is `word`."""
        migration, names = self._migration, self._migration.names
        defines = bound_name(node) == word
        if word == _SYNC:
            both = re.search(rf"def {_NEW_SYNC}\b", code.text)
            self._rename(code, start, word, _NEW_SYNC, "this file defines that too" if both else "")
            return
        for origin in lineage.origins:
            new, owner = names.member(origin, word), leaf(names.homes[origin] or origin)
            if new is None and defines:
                message = (
                    f"{owner} has no {word} any more, so this override is never called. Move what "
                    "it does into a method that still exists, or delete it."
                )
                migration.rule.manual(code, start, message)
            elif new is None and not lineage.definition(word):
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

    def _rename(self, code: PythonFragment, start: int, old: str, new: str, obstacle: str) -> None:
        if obstacle:
            message = f"{old} is now {new}, but {obstacle}. Make sure that {new} runs your code."
            self._migration.rule.manual(code, start, message)
        else:
            edit = Edit(start, start + len(old), new)
            self._migration.edit(code, start, f"{old} is now {new}", edit)

    def _check_clash(
        self, code: PythonFragment, start: int, word: str, origin: str, lineage: Lineage
    ) -> None:
        for old, new in self._migration.names.derived["renamed"].items():
            if new == word and parent(old) == origin and not lineage.definition(leaf(old)):
                message = f"{leaf(old)} is now {word}, so this method would override it: rename it."
                self._migration.rule.manual(code, start, message)


def _obstacle(lineage: Lineage, new: str) -> str:
    if lineage.definition(new):
        return "the class has a method of that name already"
    return "the class is imported from either package" if lineage.old and lineage.new else ""


def _another_name(code: PythonFragment, node: ast.AST, name: str) -> str | None:
    """The name that an import, a subclass or an assignment gives to `name`."""
    if isinstance(node, ast.alias) and node.name == name:
        return node.asname or name
    sources = getattr(node, "bases", [])
    if isinstance(node, ast.Assign) and not isinstance(node.value, ast.Call):
        node, sources = node.targets[0], [node.value]
    mentions = any(re.search(rf"\b{name}\b", code.source(source)) for source in sources)
    return bound_name(node) if mentions else None


def _in_function(code: PythonFragment, node: ast.AST) -> bool:
    holder = code.parent_of(node)
    while holder is not None and not isinstance(holder, FUNCTIONS):
        holder = code.parent_of(holder)
    return holder is not None
