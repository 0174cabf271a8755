"""Renames and drops keywords, and reports calls and overrides whose arguments no longer fit."""

import ast
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from typing import Any

from unilab_migrate.analysis.python.accesses import spelling
from unilab_migrate.analysis.python.importers import words_of
from unilab_migrate.analysis.python.keyword_uses import passed_on_to
from unilab_migrate.dotted import is_class_name, leaf, parent
from unilab_migrate.operations.findings import untraced
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.positions import misfits
from unilab_migrate.operations.receivers import Lineage, Receivers
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.mappings import remove_item
from unilab_migrate.syntax.nodes import (
    FUNCTIONS,
    called_name,
    last_name,
    text_of,
    through_partial,
)
from unilab_migrate.syntax.python import PythonFragment

_CONVERSIONS = ("int", "float", "bool", "str", "getattr")
TARGET_KEYS = {"_target_", "class_name"}
# Past this many words, one walk over every node is quicker than a search for each.
_FEW_WORDS = 16


class Calls:
    def __init__(self, migration: Migration, receivers: Receivers) -> None:
        self._migration, self._receivers = migration, receivers
        self._mappings_read: set[Hashable] = set()
        #: By place, the report of a keyword. One that names the callee replaces one that cannot.
        self._refusals: dict[ast.AST, str] = {}
        #: The keywords of calls that are traced to a changed function.
        self._settled: set[ast.AST] = set()

    @property
    def _changes(self) -> dict[str, dict[str, Any]]:
        return self._migration.names.derived["calls"]

    def check(self, code: PythonFragment, origins: set[str], spellings: set[str]) -> None:
        """`spellings` are the names that may stand for one of `origins` in this code."""
        migration = self._migration
        sees_library = spellings or any(package in code.text for package in migration.retired)
        for call in self._suspicious(code, origins, spellings):
            lineage, paths = self._callee(code, through_partial(call))
            for path in paths:
                self._check_call(code, call, path, lineage)
            for keyword in call.keywords if not (paths or lineage.own) and sees_library else ():
                if _is_refused(migration, name := keyword.arg or ""):
                    self._refusals.setdefault(
                        keyword, _refusal(migration, "", migration.library, name)
                    )
            if not paths and lineage.may_be_library:
                self._report_untraced(code, call, origins, bool(sees_library))
        self._report_passed_on(code)
        while self._refusals:
            node, message = self._refusals.popitem()
            self._migration.rule.manual(code, code.span(node)[0], message)

    def _report_passed_on(self, code: PythonFragment) -> None:
        """Keywords and keys that reach their function through a dict, a wrapper or an executor."""
        migration, fates = self._migration, defaultdict[str, dict[str, str]](dict)
        for path, changes in self._changes.items():
            if path in migration.always_checked or parent(path) in migration.always_checked:
                for old in edited_keywords(changes):
                    new = changes.get("renamed", {}).get(old)
                    fates[old][path] = f"write {new}" if new else "stop passing it"
        for old in sorted(fates.keys() & words_of(code.text) if fates else ()):
            for node in (node for node in code.near(old) if node not in self._settled):
                for callee in passed_on_to(migration.tracer, code, node, old):
                    for path in fates[old].keys() & self._callee(*callee)[1]:
                        why = f"{untraced(old)}: where it reaches the library, {fates[old][path]}."
                        self._refusals.setdefault(node, why)

    def _suspicious(
        self, code: PythonFragment, origins: set[str], spellings: set[str]
    ) -> Iterator[ast.Call]:
        """Finding out what is called costs far more than seeing that nothing could be wrong."""
        changed = {p: c for p, c in self._changes.items() if origins & {p, parent(p)}}
        refused = self._migration.refused_keywords
        present, nowhere = words_of(code.text), set(refused.findall(code.text) if refused else ())
        renamed = present & {old for c in changed.values() for old in edited_keywords(c)}
        affected = nowhere | (present & {old for c in changed.values() for old in _affected(c)})
        unpacked: dict[Hashable, bool] = {}
        methods = {leaf(path) for path in changed} if spellings else set()
        words = (spellings | methods) & present | nowhere | renamed
        # A refused keyword may be put into a mapping far from the call that unpacks it.
        sought = words | {"**"} if nowhere or renamed else words
        near = (node for word in sorted(sought) for node in code.near(word))
        nodes = near if len(words) <= _FEW_WORDS else code.nodes
        for call in dict.fromkeys(node for node in nodes if isinstance(node, ast.Call)):
            function, keywords = through_partial(call), {keyword.arg for keyword in call.keywords}
            named = last_name(function)
            suspects = [c for p, c in changed.items() if named in p.split(".")[-2:]]
            doubts = (
                keywords & _affected(changes) or any(misfits(code, call, changes, True))
                for changes in suspects or changed.values()
            )
            unpacks = False
            for mapping in (k.value for k in call.keywords if affected and not k.arg):
                if (key := spelling(code, mapping)) not in unpacked:
                    unpacked[key] = any(k in affected for _, k in _keys_put_into(code, mapping))
                unpacks |= unpacked[key]
            is_refused = keywords & (nowhere | renamed) or ((nowhere or renamed) and unpacks)
            if is_refused or (named in words and (unpacks or any(doubts))):
                yield call

    def _report_untraced(
        self, code: PythonFragment, call: ast.Call, origins: set[str], sees_library: bool
    ) -> None:
        """A dropped keyword, or a renamed one given to something that has the function's name."""
        changed = (c for path, c in self._changes.items() if origins & {path, parent(path)})
        dropped = {keyword for changes in changed for keyword in changes.get("dropped", ())}
        for node, old in self._keywords(code, call, "") if dropped else ():
            if old in dropped and (sees_library or "_" in old):
                why = f"{untraced(old)}: if it goes to {self._migration.library}, stop passing it."
                self._refusals.setdefault(node, why)
        named, names = last_name(through_partial(call)), self._migration.names
        for path, changes in self._changes.items():
            owner = path.removesuffix(".__init__")
            if "renamed" in changes and named in names.spellings(owner):
                for node, old in self._keywords(code, call, path):
                    if new := changes["renamed"].get(old):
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
        lineage = self._receivers.of_callee(code, function)
        if lineage.origins or not isinstance(function, ast.Attribute):
            return lineage, [f"{o}.__init__" if is_class_name(o) else o for o in lineage.origins]
        may_be_library = lineage.may_be_library
        lineage = self._receivers.of_object(code, function.value)
        lineage = lineage._replace(may_be_library=may_be_library and lineage.may_be_library)
        if called_name(function.value) == "super":
            lineage = lineage._replace(own=lineage.own[1:])
        return lineage, [f"{origin}.{function.attr}" for origin in lineage.origins]

    def _check_call(
        self, code: PythonFragment, call: ast.Call, path: str, lineage: Lineage
    ) -> None:
        changes = self._changes.get(path, {})
        label = self._migration.names.resolve(path.removesuffix(".__init__")) or path
        # The project's own method comes first, and passes on only what `**kwargs` catches.
        own = lineage.definition(leaf(path))
        if own and not (isinstance(own, FUNCTIONS) and own.args.kwarg):
            return
        parameters = ast.walk(own.args) if isinstance(own, FUNCTIONS) else ()
        caught = {node.arg for node in parameters if isinstance(node, ast.arg)}
        # Where the library is imported from either package, the call must serve both.
        is_sure = not (own or lineage.stays_old or (lineage.old and lineage.new)) and all(
            any(_edits(self._changes_of(origin, path)) == _edits(changes) for origin in origins)
            for origins in lineage.alternatives
        )
        for node, keyword in self._keywords(code, call, path):
            self._settled.add(node)
            if keyword in caught:
                continue
            if new := changes.get("renamed", {}).get(keyword):
                self._rename(code, call, node, (keyword, new), is_sure)
            elif keyword in changes.get("dropped", ()):
                if not (is_sure and self._drop(code, call, node, changes["dropped"])):
                    message = f"{label} has no use for {keyword} any more: stop passing it."
                    self._refusals |= {} if lineage.stays_old else {node: message}
            elif keyword in changes.get("gone", ()) or _is_refused(self._migration, keyword):
                self._refusals[node] = _refusal(self._migration, path, label, keyword)
        is_old = path in lineage.old or parent(path) in lineage.old
        for misfit, parameter in () if own else misfits(code, call, changes, is_old):
            if parameter:
                is_gone = parameter in changes.get("gone", ())
                misfit += f": {_remedy(self._migration, path, parameter, is_gone)}"
            self._migration.rule.manual(code, code.span(call)[0], f"{label} {misfit}.")

    def _changes_of(self, origin: str, path: str) -> dict[str, Any]:
        """The changes to `origin`'s own counterpart of the callable at `path`."""
        return self._changes.get(origin) or self._changes.get(f"{origin}.{leaf(path)}", {})

    def _drop(
        self, code: PythonFragment, call: ast.Call, node: ast.AST, dropped: Collection[str]
    ) -> bool:
        """Delete a keyword argument, unless working out its value may do something."""
        going = [k for k in call.keywords if k.arg in dropped and _is_inert(k.value)]
        if node not in going:
            return False
        later = (each for each in (*call.args, *call.keywords) if code.span(each) > code.span(node))
        edits = remove_item(code, code.span(node), is_last=all(each in going for each in later))
        if edits:
            message = f"{vars(node)['arg']} does nothing any more, so it is deleted"
            self._migration.edit(code, code.span(node)[0], message, *edits)
        return bool(edits)

    def _rename(
        self,
        code: PythonFragment,
        call: ast.Call,
        node: ast.AST,
        names: tuple[str, str],
        is_sure: bool,
    ) -> None:
        """A mapping's key is only reported, as other code may read that mapping too."""
        (old, new), start = names, code.span(node)[0]
        if is_sure and node in call.keywords and all(each.arg != new for each in call.keywords):
            edit = Edit(start, start + len(old), new)
            self._migration.edit(code, start, f"the keyword {old} is now {new}", edit)
        else:
            self._refusals[node] = f"{untraced(old)}: where it reaches the library, write {new}."

    def _keywords(
        self, code: PythonFragment, call: ast.Call, path: str
    ) -> Iterator[tuple[ast.AST, str]]:
        """The keywords of a call, with the keys that the code puts into a `**mapping`."""
        for keyword in call.keywords:
            if keyword.arg:
                yield keyword, keyword.arg
            elif (key := (spelling(code, keyword.value), path)) not in self._mappings_read:
                self._mappings_read.add(key)
                yield from _keys_put_into(code, keyword.value)


def report_config_keys(
    migration: Migration, fragment: Fragment, path: str, offsets: dict[str, int]
) -> None:
    """Hydra and rsl-rl call what `path` names, with the keys beside it as keywords."""
    new = migration.names.resolve(path) or ""
    dotted, calls = new.replace(":", "."), migration.names.derived["calls"]
    for origin in migration.names.origins.get(dotted, ()):
        callee = origin if origin in calls else f"{origin}.__init__"
        changes = calls.get(callee, {})
        for key, offset in offsets.items():
            member = migration.names.derived["renamed"].get(f"{origin}.{key}")
            if member and origin in migration.always_checked and key not in _affected(changes):
                migration.rule.manual(fragment, offset, migration.rename_advice(key, member))
            elif renamed := changes.get("renamed", {}).get(key):
                message = f"{dotted} now takes {key} as {renamed}: rename it, with its overrides."
                migration.rule.manual(fragment, offset, message)
            elif key in _affected(changes) or _is_refused(migration, key):
                migration.rule.manual(fragment, offset, _refusal(migration, callee, dotted, key))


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


def _keys_put_into(code: PythonFragment, mapping: ast.expr) -> Iterator[tuple[ast.AST, str]]:
    places: list[ast.AST | None] = [mapping]
    if isinstance(mapping, ast.Name):
        uses = code.scopes.uses(mapping.id, code.scopes.owner_of(mapping))
        places = [code.parent_of(use) for use in uses]
    for place in places:
        if isinstance(place, ast.Assign | ast.AnnAssign):
            place = place.value
        elif getattr(place, "attr", "") in ("update", "setdefault") and place:
            place = code.parent_of(place)
        yield from _keys(place)


def _keys(place: ast.AST | None) -> Iterator[tuple[ast.AST, str]]:
    keys: list[ast.AST | None] = []
    if isinstance(place, ast.Dict):
        keys = [*place.keys]
    elif isinstance(place, ast.Subscript) and isinstance(place.ctx, ast.Store):
        keys = [place.slice]
    elif isinstance(place, ast.Call) and called_name(place) in ("dict", "update", "setdefault"):
        yield from ((keyword, keyword.arg) for keyword in place.keywords if keyword.arg)
        keys = [key for first in place.args[:1] for key in getattr(first, "keys", [first])]
    yield from ((key, text) for key in keys if key and (text := text_of(key)))
