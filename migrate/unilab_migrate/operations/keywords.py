"""Renames and drops keywords, and reports calls and overrides whose arguments no longer fit."""

import ast
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

from unilab_migrate.analysis.python.accesses import dict_of
from unilab_migrate.analysis.python.importers import words_of
from unilab_migrate.analysis.python.keyword_uses import (
    Callee,
    collectors,
    passed_on_to,
    unpacked_into,
    unpacks_field,
)
from unilab_migrate.analysis.python.structure import takes
from unilab_migrate.analysis.python.values import Value
from unilab_migrate.dotted import TARGET_KEYS, is_class_name, leaf, parent, root
from unilab_migrate.engine.findings import untraced
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.positions import misfits
from unilab_migrate.operations.reach import Reach
from unilab_migrate.operations.receivers import Lineage, Receivers
from unilab_migrate.syntax.config_calls import config_calls, may_pass
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.nodes import FUNCTIONS, called_name, last_name, through_partial
from unilab_migrate.syntax.python import PythonFragment

_CONVERSIONS = ("int", "float", "bool", "str", "getattr")
# Past this many words, one walk over every node is quicker than a search for each.
_FEW_WORDS = 16
#: For each function's path, what became of its parameters.
_Changes = dict[str, dict[str, Any]]


class Calls:
    def __init__(self, migration: Migration, receivers: Receivers, reach: Reach) -> None:
        self._migration, self._receivers, self._reach = migration, receivers, reach
        #: By place, the report of a keyword. One that names the callee replaces one that cannot.
        self._refusals: dict[ast.AST, str] = {}

    @property
    def _changes(self) -> _Changes:
        return self._migration.names.derived["calls"]

    @cached_property
    def changed(self) -> _Changes:
        """Those of what the project names. Ask only after `Reach` has followed it."""
        origins = self._reach.origins
        return {p: changes for p, changes in self._changes.items() if origins & {p, parent(p)}}

    @cached_property
    def sought(self) -> set[str]:
        """The keywords that are traced wherever they are. Calls have too many to trace all."""
        return {old for changes in self.changed.values() for old in self._sought_in(changes)}

    def _sought_in(self, changes: dict[str, Any]) -> set[str]:
        return _affected(changes) if self._migration.traces_every_loss else edited_keywords(changes)

    def check(self, code: PythonFragment, spellings: set[str]) -> None:
        """`spellings` are the names that may stand for an origin in this code."""
        migration = self._migration
        sees_library = bool(spellings) or any(old in code.text for old in migration.retired)
        pattern = migration.refused_keywords
        refused = set(pattern.findall(code.text) if pattern else ())
        for call in self._suspicious(code, spellings, refused):
            function = through_partial(call)
            lineage, paths = self._callee(code, function)
            for path in paths:
                self._check_call(code, call, path, lineage)
            for keyword in (keyword for keyword in call.keywords if keyword.arg):
                name = keyword.arg or ""
                if not (paths or lineage.own) and sees_library and _is_refused(migration, name):
                    self._refusals[keyword] = _refusal(migration, "", migration.library, name)
                elif not paths and lineage.may_be_library:
                    self._report_untraced(keyword, name, function, sees_library)
        for node, name, (there, function) in self._passed_on(code, refused):
            lineage, paths = self._callee(there, function)
            for path in paths:
                self._check_keyword(code, None, node, name, path, lineage)
            if not paths and lineage.may_be_library and dict_of(code, node):
                self._report_untraced(node, name, function, sees_library)
        while self._refusals:
            node, message = self._refusals.popitem()
            self._migration.rule.manual(code, code.span(node)[0], message)

    def check_own_targets(self, members: Collection[str]) -> None:
        """The keys beside a `_target_` of the project's, such as a subclass or a factory."""
        migration, project = self._migration, self._migration.project
        keys = {*members, *(key for each in self.changed.values() for key in _affected(each))}
        for file in project.containing(*TARGET_KEYS) if keys else ():
            if file.editable and may_pass(file, keys):
                with migration.rule.guarding(file):
                    for fragment in file.fragments():
                        self._check_own_targets_in(fragment, keys)

    def _check_own_targets_in(self, fragment: Fragment, keys: set[str]) -> None:
        migration = self._migration
        for target, offsets in config_calls(fragment):
            for key in () if root(target) in migration.outside else sorted(keys & offsets.keys()):
                callees = migration.tracer.imported(target.replace(":", "."), fragment)
                for origin in self._given_key(callees, key):
                    if message := _key_advice(migration, origin, self._label(origin), key):
                        migration.rule.manual(fragment, offsets[key], message)

    def _given_key(self, callees: Value, key: str) -> list[str]:
        """The library's classes and functions that get a keyword which these are called with."""
        tracer, lineage = self._migration.tracer, self._receivers.of_callees(callees)
        found = [] if lineage.definition("__init__") else lineage.origins
        for home, rest in collectors(tracer, callees, key):
            for callee in unpacked_into(tracer, home, rest, key):
                found += (path.removesuffix(".__init__") for path in self._callee(*callee)[1])
        return list(dict.fromkeys(found))

    def _passed_on(
        self, code: PythonFragment, refused: set[str]
    ) -> Iterator[tuple[ast.AST, str, Callee]]:
        """The keys and keywords that reach a function through a dict, a wrapper or an executor."""
        gone = {old for changes in self.changed.values() for old in changes.get("gone", ())}
        for name in sorted(words_of(code.text) & (self.sought | gone) | refused):
            for node in code.near(name):
                if name in self.sought or dict_of(code, node):
                    callees = passed_on_to(self._migration.tracer, code, node, name)
                    yield from ((node, name, callee) for callee in callees)

    def _suspicious(
        self, code: PythonFragment, spellings: set[str], refused: set[str]
    ) -> Iterator[ast.Call]:
        """Finding out what is called costs far more than seeing that nothing could be wrong."""
        present, changed = words_of(code.text), self.changed
        sought = present & self.sought | refused
        methods = {leaf(path) for path in changed} if spellings else set()
        words = (spellings | methods) & present | sought
        nodes = code.near_any(*sorted(words)) if len(words) <= _FEW_WORDS else code.nodes
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            named, keywords = last_name(through_partial(call)), {k.arg for k in call.keywords}
            origins = self._reach.origins_called(named) if named in words else ()
            doubts = (
                keywords & _affected(changes)
                or (None in keywords and self._sought_in(changes))
                or any(misfits(code, call, changes, True))
                for path, changes in changed.items()
                if leaf(path) == named or path.removesuffix(".__init__") in origins
            )
            if keywords & sought or (named in words and any(doubts)):
                yield call

    def _report_untraced(
        self, node: ast.AST, old: str, function: ast.expr, sees_library: bool
    ) -> None:
        """A dropped keyword, or a renamed one given to something that has the function's name."""
        migration = self._migration
        is_dropped = any(old in changes.get("dropped", ()) for changes in self.changed.values())
        if is_dropped and (sees_library or "_" in old):
            why = f"{untraced(old)}: if it goes to {migration.library}, stop passing it."
            self._refusals.setdefault(node, why)
        for path, changes in self._changes.items():
            owner, new = path.removesuffix(".__init__"), changes.get("renamed", {}).get(old)
            if new and last_name(function) in migration.names.spellings(owner):
                why = f"{untraced(old)}: if this calls {owner}, write {new}."
                self._refusals.setdefault(node, why)

    def check_override(
        self,
        code: PythonFragment,
        method: ast.FunctionDef | ast.AsyncFunctionDef,
        offset: int,
        origin: str,
    ) -> None:
        path, arguments = f"{origin}.{method.name}", method.args
        passed = self._changes.get(path, {}).get("positional")
        most = len(arguments.posonlyargs + arguments.args) - 1
        if passed is not None and (
            most - len(arguments.defaults) > len(passed)
            or (most < len(passed) and not arguments.vararg)
        ):
            message = f"{method.name} is now called with ({', '.join(passed)}): take just those."
            self._migration.rule.manual(code, offset, message)
        changes = self._changes.get(path, {}) if passed is None else {}
        for parameter in (*arguments.args, *arguments.kwonlyargs):
            if parameter.arg in _affected(changes):
                new = changes.get("renamed", {}).get(parameter.arg)
                fate = f"now pass it as {new}" if new else "no longer pass it by that name"
                message = f"change the parameter {parameter.arg}: callers of {method.name} {fate}."
                self._migration.rule.manual(code, code.span(parameter)[0], message)
        self._migration.check_override(code, method, offset, origin)

    def _callee(self, code: PythonFragment, function: ast.expr) -> tuple[Lineage, list[str]]:
        """The old functions, constructors or methods that a call may reach."""
        # `replace(x, ...)` calls the constructor of the object's class.
        call, receivers = code.parent_of(function), self._receivers
        is_copy = called_name(call) in ("replace", "evolve") and function in vars(call)["args"][:1]
        lineage = (receivers.of_object if is_copy else receivers.of_callee)(code, function)
        if lineage.origins or not isinstance(function, ast.Attribute):
            return lineage, [f"{o}.__init__" if is_class_name(o) else o for o in lineage.origins]
        owner = receivers.of_receiver(code, function.value)
        owner = owner._replace(may_be_library=lineage.may_be_library and owner.may_be_library)
        return owner, [f"{origin}.{function.attr}" for origin in owner.origins]

    def _check_call(
        self, code: PythonFragment, call: ast.Call, path: str, lineage: Lineage
    ) -> None:
        for keyword in (keyword for keyword in call.keywords if keyword.arg):
            self._check_keyword(code, call, keyword, keyword.arg or "", path, lineage)
        changes, tracer = self._changes.get(path, {}), self._migration.tracer
        for unpacking in (keyword for keyword in call.keywords if not keyword.arg):
            for name in sorted(self._sought_in(changes)):
                if unpacks_field(tracer, code, unpacking.value, name):
                    self._check_keyword(code, None, unpacking, name, path, lineage)
        if lineage.definition(leaf(path)):
            return
        is_old = path in lineage.old or parent(path) in lineage.old
        for misfit, parameter in misfits(code, call, changes, is_old):
            if parameter:
                is_gone = parameter in (*changes.get("gone", ()), *changes.get("dropped", ()))
                misfit += f": {_remedy(self._migration, path, parameter, is_gone)}"
            self._migration.rule.manual(code, code.span(call)[0], f"{self._label(path)} {misfit}.")

    def _check_keyword(
        self,
        code: PythonFragment,
        call: ast.Call | None,
        node: ast.AST,
        name: str,
        path: str,
        lineage: Lineage,
    ) -> None:
        """With no `call` it is passed on, and only reported, as other code may read it too."""
        if all(_keeps(heir.definition(leaf(path)), name) for heir in lineage.of_each_heir()):
            return
        own, changes = lineage.definition(leaf(path)), self._changes.get(path, {})
        # Where the library is imported from either package, the call must serve both.
        is_sure = not (own or lineage.stays_old or (lineage.old and lineage.new)) and all(
            any(_edits(self._changes_of(origin, path)) == _edits(changes) for origin in origins)
            for origins in lineage.alternatives
        )
        is_sure &= not self._receivers.may_be_namesake(lineage, leaf(path))
        if call and is_sure and name in edited_keywords(changes):
            is_sure = not self._receivers.may_take_instead(call, lineage, leaf(path), name)
        if leaf(path) == "__init__" and lineage.definition(name):  # It may be a dataclass's field.
            is_sure &= self._migration.names.member(parent(path), name) != name
        if new := changes.get("renamed", {}).get(name):
            if is_sure and call and all(each.arg != new for each in call.keywords):
                start = code.span(node)[0]
                edit = Edit(start, start + len(name), new)
                self._migration.edit(code, start, f"the keyword {name} is now {new}", edit)
            else:
                why = f"{untraced(name)}: where it reaches the library, write {new}."
                self._refusals[node] = why
        elif name in changes.get("dropped", ()):
            is_done = is_sure and call and self._drop(code, call, node, changes["dropped"])
            if not (is_done or lineage.stays_old):
                why = f"{self._label(path)} has no use for {name} any more: stop passing it."
                self._refusals[node] = why
        elif name in changes.get("gone", ()) or _is_refused(self._migration, name):
            self._refusals[node] = _refusal(self._migration, path, self._label(path), name)

    def _label(self, path: str) -> str:
        return self._migration.names.resolve(path.removesuffix(".__init__")) or path

    def _changes_of(self, origin: str, path: str) -> dict[str, Any]:
        """The changes to `origin`'s own counterpart of the callable at `path`."""
        return self._changes.get(origin) or self._changes.get(f"{origin}.{leaf(path)}", {})

    def _drop(
        self, code: PythonFragment, call: ast.Call, node: ast.AST, dropped: Collection[str]
    ) -> bool:
        """Delete a keyword argument, unless working out its value may do something."""
        from unilab_migrate.syntax.mappings import remove_item

        going = [k for k in call.keywords if k.arg in dropped and _is_inert(k.value)]
        if node not in going:
            return False
        later = (each for each in (*call.args, *call.keywords) if code.span(each) > code.span(node))
        edits = remove_item(code, code.span(node), is_last=all(each in going for each in later))
        if edits:
            message = f"{vars(node)['arg']} does nothing any more, so it is deleted"
            self._migration.edit(code, code.span(node)[0], message, *edits)
        return bool(edits)


def report_config_keys(migration: Migration, fragment: Fragment) -> None:
    """Hydra and rsl-rl call what a path names, with the keys beside it as keywords."""
    names = migration.names
    for path, offsets in config_calls(fragment):
        if root(path) not in map(root, migration.stems):
            continue
        dotted = (names.resolve(path) or "").replace(":", ".")
        methods = (f"{owner}.{leaf(dotted)}" for owner in names.origins.get(parent(dotted), ()))
        for origin in names.origins.get(dotted) or filter(names.derived["calls"].get, methods):
            for key, offset in offsets.items():
                if message := _key_advice(migration, origin, dotted, key):
                    migration.rule.manual(fragment, offset, message)


def _key_advice(migration: Migration, origin: str, label: str, key: str) -> str | None:
    derived = migration.names.derived
    callee = origin if origin in derived["calls"] else f"{origin}.__init__"
    changes, member = derived["calls"].get(callee, {}), derived["renamed"].get(f"{origin}.{key}")
    if member and origin in migration.always_checked and key not in _affected(changes):
        return migration.rename_advice(key, member)
    if renamed := changes.get("renamed", {}).get(key):
        return f"{label} now takes {key} as {renamed}: rename it, with its overrides."
    if key in _affected(changes) or _is_refused(migration, key):
        return _refusal(migration, callee, label, key)
    return None


def _keeps(own: ast.AST | None, keyword: str) -> bool:
    """Whether the project's own member, which comes before the library's, takes the keyword."""
    return own is not None and (takes(own, keyword) or not isinstance(own, FUNCTIONS))


def _refusal(migration: Migration, path: str, callee: str, keyword: str) -> str:
    return f"{callee} does not take {keyword}: {_remedy(migration, path, keyword, True)}."


def _remedy(migration: Migration, path: str, parameter: str, is_gone: bool) -> str:
    if remedy := migration.keyword_remedy(path, parameter):
        return remedy
    if is_gone:
        return "delete it, or see the new signature for what replaced it"
    return "pass it and what follows by name"


def _is_refused(migration: Migration, keyword: str) -> bool:
    return bool(migration.refused_keywords and migration.refused_keywords.fullmatch(keyword))


def edited_keywords(changes: dict[str, Any]) -> set[str]:
    return {*changes.get("renamed", ()), *changes.get("dropped", ())}


def _affected(changes: dict[str, Any]) -> set[str]:
    """The keywords that are gone, dropped or renamed."""
    return {*changes.get("gone", ()), *edited_keywords(changes)}


def _edits(changes: dict[str, Any]) -> object:
    return changes.get("renamed"), changes.get("dropped")


def _is_inert(value: ast.expr) -> bool:
    """Reading a variable, an attribute or an item counts as having no effect."""
    return not any(
        isinstance(node, ast.NamedExpr | ast.Await | ast.Yield | ast.YieldFrom)
        or (isinstance(node, ast.Call) and last_name(node.func) not in _CONVERSIONS)
        for node in ast.walk(value)
    )
