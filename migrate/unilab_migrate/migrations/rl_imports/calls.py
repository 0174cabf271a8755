"""Reports calls and overrides whose arguments no longer fit the target."""

import ast
import re
from collections.abc import Hashable, Iterator
from typing import Any

from unilab_migrate.dotted import leaf, parent
from unilab_migrate.migrations.rl_imports.migration import Migration
from unilab_migrate.migrations.rl_imports.receivers import Lineage, Receivers
from unilab_migrate.migrations.rl_imports.symbols import spelling, words_of
from unilab_migrate.names import OLD_PACKAGE
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.nodes import (
    FUNCTIONS,
    called_name,
    last_name,
    text_of,
    through_partial,
)
from unilab_migrate.syntax.python import PythonFragment

# No function of either target takes these, so they are reported even when the callee is unknown.
_NOWHERE = re.compile(r"backend_device_binder|use_cuda_graph_(?:actor|critic)\w*")
_REMEDIES = {
    "backend_device_binder": "delete it, and bind the simulator's device in the env factory",
    "use_cuda_graph_": "delete it, as a CUDA graph now covers a whole update",
    "devices": "choose them with CUDA_VISIBLE_DEVICES, and give a launcher only world_size",
}
_FAST_SAC = "uni_rl.algos.fast_sac.learner.FastSACLearner"
_ACTOR_HOOK = ("_actor_loss_tensors", "_actor_objective")
TARGET_KEYS = {"_target_", "class_name"}
# Past this many words, one walk over every node is quicker than a search for each.
_FEW_WORDS = 16


class Calls:
    def __init__(self, migration: Migration, receivers: Receivers) -> None:
        self._migration, self._receivers = migration, receivers
        self._mappings_read: set[Hashable] = set()
        #: By place, the report of a keyword. One that names the callee replaces one that cannot.
        self._refusals: dict[ast.AST, str] = {}

    @property
    def _changes(self) -> dict[str, dict[str, Any]]:
        return self._migration.names.derived["calls"]

    def check(self, code: PythonFragment, origins: set[str], spellings: set[str]) -> None:
        """`spellings` are the names that may stand for one of `origins` in this code."""
        for call in self._suspicious(code, origins, spellings):
            lineage, paths = self._callee(code, through_partial(call))
            for path in paths:
                self._check_call(code, call, path, lineage)
            if not paths and not lineage.own and (spellings or OLD_PACKAGE in code.text):
                for keyword in _taken_nowhere(call):
                    self._refusals.setdefault(keyword, _refusal("unilab", keyword.arg or ""))
        while self._refusals:
            node, message = self._refusals.popitem()
            self._migration.rule.manual(code, code.span(node)[0], message)

    def _suspicious(
        self, code: PythonFragment, origins: set[str], spellings: set[str]
    ) -> Iterator[ast.Call]:
        """Finding out what is called costs far more than seeing that nothing could be wrong."""
        changed = {p: c for p, c in self._changes.items() if origins & {p, parent(p)}}
        present, nowhere = words_of(code.text), set(_NOWHERE.findall(code.text))
        may_unpack_refused = nowhere or any(
            present & {*c.get("gone", ())} for c in changed.values()
        )
        methods = {leaf(path) for path in changed} if spellings else set()
        words = (spellings | methods) & present | nowhere
        # A refused keyword may be put into a mapping far from the call that unpacks it.
        sought = words | {"**"} if nowhere else words
        near = (node for word in sorted(sought) for node in code.near(word))
        nodes = near if len(words) <= _FEW_WORDS else code.nodes
        for call in dict.fromkeys(node for node in nodes if isinstance(node, ast.Call)):
            function, keywords = through_partial(call), {keyword.arg for keyword in call.keywords}
            named = last_name(function)
            suspects = [c for p, c in changed.items() if named in p.split(".")[-2:]]
            misfits = (
                keywords & {*changes.get("gone", ())} or any(_misfits(code, call, changes, True))
                for changes in suspects or changed.values()
            )
            unpacks = may_unpack_refused and None in keywords
            is_refused = _taken_nowhere(call) or (nowhere and unpacks)
            if is_refused or (named in words and (unpacks or any(misfits))):
                yield call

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
        if origin == _FAST_SAC and method.name in _ACTOR_HOOK and _has_three_results(method):
            message = (
                "up to unilab-rl 1.4.0 this hook gave three values. It now gives the loss and the "
                "entropy: drop the third."
            )
            self._migration.rule.manual(code, offset, message)

    def _callee(self, code: PythonFragment, function: ast.expr) -> tuple[Lineage, list[str]]:
        """The old functions, constructors or methods that a call may reach."""
        lineage = self._receivers.of_callee(code, function)
        if lineage.origins or not isinstance(function, ast.Attribute):
            is_class = (leaf(origin).lstrip("_")[0].isupper() for origin in lineage.origins)
            pairs = zip(lineage.origins, is_class, strict=True)
            return lineage, [f"{origin}.__init__" if made else origin for origin, made in pairs]
        lineage = self._receivers.of_object(code, function.value)
        if code.source(function.value).startswith("super("):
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
        for node, keyword in self._keywords(code, call, path):
            if keyword not in caught and (
                keyword in changes.get("gone", ()) or _NOWHERE.fullmatch(keyword)
            ):
                self._refusals[node] = _refusal(label, keyword)
        is_old = path in lineage.old or parent(path) in lineage.old
        for misfit in () if own else _misfits(code, call, changes, is_old):
            self._migration.rule.manual(code, code.span(call)[0], f"{label} {misfit}.")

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
        changes = calls.get(origin) or calls.get(f"{origin}.__init__", {})
        for key, offset in offsets.items():
            if key in changes.get("gone", ()) or _NOWHERE.fullmatch(key):
                migration.rule.manual(fragment, offset, _refusal(dotted, key))


def _refusal(callee: str, keyword: str) -> str:
    return f"{callee} does not take {keyword}: {_remedy(keyword, {'gone': [keyword]})}."


def _has_three_results(method: ast.AST) -> bool:
    """Whether the actor's hook returns three values, or takes three from the inherited one."""
    for node in ast.walk(method):
        values = node.value if isinstance(node, ast.Return) else None
        if isinstance(node, ast.Assign) and called_name(node.value) in _ACTOR_HOOK:
            values = node.targets[0]
        if isinstance(values, ast.Tuple) and len(values.elts) == 3:
            return True
    return False


def _taken_nowhere(call: ast.Call) -> list[ast.keyword]:
    return [keyword for keyword in call.keywords if _NOWHERE.fullmatch(keyword.arg or "")]


def _is_partial(call: ast.Call) -> bool:
    return through_partial(call) is not call.func


def _misfits(
    code: PythonFragment, call: ast.Call, changes: dict[str, Any], is_old: bool
) -> Iterator[str]:
    """What is wrong with a call's positions, and what it leaves out."""
    passes_self = isinstance(call.func, ast.Attribute) and [
        getattr(node, "id", "") for node in call.args[:1]
    ] == ["self"]
    arguments = call.args[_is_partial(call) or passes_self :]
    if any(isinstance(node, ast.Starred) for node in arguments):
        return
    if shifted := _shifted_argument(code, call, arguments, changes, is_old):
        yield f"no longer takes {shifted} here: {_remedy(shifted, changes)}"
    given = {*changes.get("positional", [])[: len(arguments)], *(k.arg for k in call.keywords)}
    missing = [name for name in changes.get("required", ()) if name not in given]
    if missing and (shifted or call.keywords) and None not in given and not _is_partial(call):
        yield f"now needs {', '.join(missing)}"


def _remedy(parameter: str, changes: dict[str, Any]) -> str:
    for start, remedy in _REMEDIES.items():
        if parameter.startswith(start):
            return remedy
    if parameter in changes.get("gone", ()):
        return "delete it, or see the new signature for what replaced it"
    return "pass it and what follows by name"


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


def _shifted_argument(
    code: PythonFragment,
    call: ast.Call,
    arguments: list[ast.expr],
    changes: dict[str, Any],
    is_old: bool,
) -> str | None:
    """The old parameter that a positional argument was for, if its position means another now."""
    if is_old and (shift := changes.get("shifted")) and len(arguments) > shift[0]:
        return shift[1]
    # The call may have been written for a later release, so it must show that it was not.
    for index, name in changes.get("once_shifted", ()):
        room = len(changes["positional"])
        too_many = len(arguments) > room and bool(room or call.keywords)
        if len(arguments) > index and (
            too_many or ((is_old or index >= room) and name in code.source(arguments[index]))
        ):
            return name
    return None
