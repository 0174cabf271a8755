"""Reports calls and overrides whose arguments no longer fit the target."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from unilab_migrate.formats.python import PythonFragment
from unilab_migrate.names import OLD_PACKAGE, leaf, parent
from unilab_migrate.rules.rl_imports.migration import Migration
from unilab_migrate.rules.rl_imports.receivers import FUNCTIONS, Lineage, Receivers
from unilab_migrate.rules.rl_imports.symbols import called_name, text_of

# No function of either target takes these, so they are reported even when the callee is unknown.
_NOWHERE = re.compile(r"backend_device_binder|use_cuda_graph_(?:actor|critic)\w*")
_REMEDIES = {
    "backend_device_binder": "delete it, and bind the simulator's device in the env factory",
    "use_cuda_graph_": "delete it, as a CUDA graph now covers a whole update",
    "devices": "choose them with CUDA_VISIBLE_DEVICES, and give a launcher only world_size",
}
_THREE_RESULTS = "uni_rl.algos.fast_sac.learner.FastSACLearner._actor_loss_tensors"


class Calls:
    def __init__(self, migration: Migration, receivers: Receivers) -> None:
        self._migration, self._receivers = migration, receivers

    @property
    def _changes(self) -> dict[str, dict[str, Any]]:
        return self._migration.names.derived["calls"]

    def check(self, code: PythonFragment, origins: set[str], spellings: set[str]) -> None:
        """`spellings` are the names that may stand for one of `origins` in this code."""
        changed = [path for path in self._changes if path in origins or parent(path) in origins]
        words = {*spellings, *_NOWHERE.findall(code.text)}
        words |= {leaf(path) for path in changed if spellings and f".{leaf(path)}(" in code.text}
        calls = (node for word in sorted(words) for node in code.near(word))
        for call in dict.fromkeys(node for node in calls if isinstance(node, ast.Call)):
            function = call.args[0] if _is_partial(call) else call.func
            named = getattr(function, "attr", None) or getattr(function, "id", "")
            keywords = [k for k in call.keywords if _NOWHERE.fullmatch(k.arg or "")]
            # Finding out what is called costs far more than seeing that nothing could be wrong.
            suspects = [p for p in changed if named in p.split(".")[-2:]] or changed
            if not keywords and not (named in words and self._may_fail(code, call, suspects)):
                continue
            lineage, paths = self._callee(code, function)
            for path in paths:
                self._check_call(code, call, path, lineage)
            if not paths and not lineage.own and OLD_PACKAGE in code.text:
                for keyword in keywords:
                    self._report_keyword(code, keyword, keyword.arg or "", "unilab")

    def _may_fail(self, code: PythonFragment, call: ast.Call, paths: list[str]) -> bool:
        keywords = {keyword.arg for keyword in call.keywords}
        return None in keywords or any(
            keywords.intersection(self._changes[path].get("gone", ()))
            or any(_misfits(code, call, self._changes[path]))
            for path in paths
        )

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
        results = (n for n in ast.walk(method) if isinstance(n, ast.Tuple) and len(n.elts) == 3)
        if path == _THREE_RESULTS and any(
            isinstance(code.parent_of(node), ast.Return | ast.Assign) for node in results
        ):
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
        for node, keyword in _keywords(code, call):
            if keyword not in caught and (
                keyword in changes.get("gone", ()) or _NOWHERE.fullmatch(keyword)
            ):
                self._report_keyword(code, node, keyword, label)
        if not own and (path in lineage.old or parent(path) in lineage.old):
            for misfit in _misfits(code, call, changes):
                self._migration.rule.manual(code, code.span(call)[0], f"{label} {misfit}.")

    def _report_keyword(
        self, code: PythonFragment, node: ast.AST, keyword: str, label: str
    ) -> None:
        message = f"{label} does not take {keyword}: {_remedy(keyword, {'gone': [keyword]})}."
        self._migration.rule.manual(code, code.span(node)[0], message)


def _is_partial(call: ast.Call) -> bool:
    return called_name(call) == "partial" and bool(call.args)


def _misfits(code: PythonFragment, call: ast.Call, changes: dict[str, Any]) -> Iterator[str]:
    """What is wrong with a call's positions, and what it leaves out."""
    passes_self = isinstance(call.func, ast.Attribute) and [
        getattr(node, "id", "") for node in call.args[:1]
    ] == ["self"]
    arguments = call.args[_is_partial(call) or passes_self :]
    if any(isinstance(node, ast.Starred) for node in arguments):
        return
    if shifted := _shifted_argument(code, arguments, changes):
        yield f"no longer takes {shifted} here: {_remedy(shifted, changes)}"
    given = {*changes.get("positional", [])[: len(arguments)], *(k.arg for k in call.keywords)}
    missing = [name for name in changes.get("required", ()) if name not in given]
    if missing and None not in given and not _is_partial(call):
        yield f"now needs {', '.join(missing)}"


def _remedy(parameter: str, changes: dict[str, Any]) -> str:
    for start, remedy in _REMEDIES.items():
        if parameter.startswith(start):
            return remedy
    if parameter in changes.get("gone", ()):
        return "delete it, or see the new signature for what replaced it"
    return "pass it and what follows by name"


def _keywords(code: PythonFragment, call: ast.Call) -> Iterator[tuple[ast.AST, str]]:
    """The keywords of a call, with the keys that the code puts into a `**mapping`."""
    for keyword in call.keywords:
        if keyword.arg:
            yield keyword, keyword.arg
            continue
        places: list[ast.AST | None] = [keyword.value]
        if isinstance(keyword.value, ast.Name):
            uses = code.scopes.uses(keyword.value.id, code.scopes.owner_of(keyword.value))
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
    code: PythonFragment, arguments: list[ast.expr], changes: dict[str, Any]
) -> str | None:
    """The old parameter that a positional argument was for, if its position means another now."""
    if (shift := changes.get("shifted")) and len(arguments) > shift[0]:
        return shift[1]
    # The call may have been written for a later release, so it must show that it was not.
    for index, name in changes.get("once_shifted", ()):
        too_many = len(arguments) > len(changes["positional"])
        if len(arguments) > index and (too_many or name in code.source(arguments[index])):
            return name
    return None
