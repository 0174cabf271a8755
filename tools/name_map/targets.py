"""How the importable `unilab` differs from the old releases, found by importing it."""

import inspect
import json
import pkgutil
import re
from functools import cache
from pathlib import Path
from typing import Any

from tools.name_map.patches import bypassed_names
from tools.name_map.wheels import PROBED
from unilab_migrate.dotted import leaf, parent
from unilab_migrate.names import NEW_PACKAGE, NameMap, read_table

SIGNATURES = Path(__file__).with_name("signatures.json")
ABSENT = object()
_BOOKKEEPING = ("__", "_abc_", "_is_protocol", "_is_runtime_protocol")
Kind = inspect.Parameter


def load(path: str) -> Any:
    """A module's attribute. A module that is there but fails to import raises."""
    try:
        return getattr(pkgutil.resolve_name(f"{parent(path)}:"), leaf(path), ABSENT)
    except ModuleNotFoundError as error:
        if not path.startswith(f"{error.name}."):
            raise
        return ABSENT


def compare(target: str) -> dict[str, Any]:
    """Everything that the codemod knows of a target beyond `names.tsv`."""
    signatures = json.loads(SIGNATURES.read_bytes())
    derived: dict[str, Any] = {"private": {}}
    names = NameMap(target, derived)
    derived["private"] = _surviving_private_names(names, signatures)
    derived["imported"] = _still_imported(names)
    derived["bypassed"] = bypassed_names(names, load)
    derived |= {"renamed": {}, "lacks": {}, "calls": {}}
    renames = {(row["class"], row["old"]): row["new"] for row in read_table("methods")}
    homes = names.homes | derived["private"]
    for old in sorted(signatures):
        home = homes.get(old) or homes.get(parent(old))
        value = load(home) if home else ABSENT
        if old in homes:
            parameters = _parameters(value) if callable(value) else None
        elif home and inspect.isclass(value):
            method = renames.get((leaf(home), leaf(old)), "")
            if hasattr(value, method):
                derived["renamed"][old] = method
            elif not _has_member(value, method := leaf(old)):
                derived["lacks"].setdefault(parent(old), []).append(method)
            parameters = _method_parameters(value, method)
        else:
            continue
        if (
            signatures[old]
            and parameters is not None
            and (changes := _changes(signatures[old], parameters))
        ):
            derived["calls"][old] = changes
    derived["gains"] = _gains(homes, signatures, derived["renamed"])
    if target == "here":
        derived["offers"] = _offers()
    else:
        of_1_3 = (f"{NEW_PACKAGE}.{name}" for name in names.merely_imported(NEW_PACKAGE))
        derived["stays"] = {NEW_PACKAGE: [leaf(p) for p in of_1_3 if load(p) is not ABSENT]}
    return json.loads(json.dumps(derived))


def _gains(
    homes: dict[str, Any], signatures: dict[str, list[str]], renamed: dict[str, str]
) -> dict[str, list[str]]:
    """By old class, the members that no release of it had. A subclass may use those names."""
    had: dict[str, set[str]] = {}
    for old in signatures:
        had.setdefault(parent(old), set()).update([leaf(old), renamed.get(old, "")])
    loaded = {old: load(homes[old]) for old in sorted(had) if homes.get(old)}
    classes = {old: value for old, value in loaded.items() if inspect.isclass(value)}
    gains = {}
    for old, value in classes.items():
        # An attribute that moved up from the old subclasses means what it did.
        below = (other for other in classes if value in inspect.getmro(classes[other]))
        moved_up = {
            n for other in below for n in had[other] if signatures.get(f"{other}.{n}") == []
        }
        gains[old] = sorted(_own_members(value) - had[old] - moved_up - {*signatures[PROBED]})
    return {old: names for old, names in gains.items() if names}


def _own_members(owner: type) -> set[str]:
    """What unilab's classes add to those of torch, rsl-rl and Python that they build on."""
    ours, inherited = set[str](), set[str]()
    for base in inspect.getmro(owner):
        side = ours if base.__module__.startswith("unilab") else inherited
        side.update(vars(base), inspect.get_annotations(base), _attributes(base))
    return {name for name in ours - inherited if not name.startswith(_BOOKKEEPING)}


def _offers() -> dict[str, list[str]]:
    """Our modules outside `unilab.rl`. An import of any other one shows a project on upstream.

    Upstream's modules in `unilab.base` have our names and hold more, so there the names count too.
    """
    offers = {}
    for package in ("unilab", "unilab.base", "unilab.training"):
        found = pkgutil.iter_modules(pkgutil.resolve_name(package).__path__)
        offers[package] = sorted(module.name for module in found)
    for module in (f"unilab.base.{name}" for name in offers["unilab.base"]):
        members = vars(pkgutil.resolve_name(module)).items()
        offers[module] = sorted(n for n, v in members if getattr(v, "__module__", "") == module)
    return offers


def _has_member(owner: type, name: str) -> bool:
    """An instance's attributes show only in the source. Python itself calls the special methods."""
    if hasattr(owner, name) or name.endswith("__"):
        return True
    return any(name in _attributes(base) for base in inspect.getmro(owner))


@cache
def _attributes(owner: type) -> set[str]:
    if not owner.__module__.startswith(("unilab", "rsl_rl")):
        return set()
    source = inspect.getsource(owner)
    found = re.findall(r"""self\.(\w+)|register_buffer\(\s*["'](\w+)""", source)
    return {*inspect.get_annotations(owner), *map("".join, found)}


def _surviving_private_names(names: NameMap, signatures: dict[str, list[str]]) -> dict[str, str]:
    """Private names that a successor module has too; a function must take the same arguments."""
    survivors: dict[str, str] = {}
    for module, facts in names.modules.items():
        for name in facts["private"]:
            old = f"{module}.{name}"
            for new in (f"{home}.{name}" for home in names.module_homes(module)):
                value = load(new)
                if value is ABSENT:
                    continue
                if old not in signatures or (
                    callable(value)
                    and _positional(_parameters(value)) == signatures[old][-1].split("|")[0].split()
                ):
                    survivors.setdefault(old, new)
    return survivors


def _still_imported(names: NameMap) -> dict[str, list[str]]:
    """By old module, the names that its one successor imports too."""
    result: dict[str, list[str]] = {}
    for module, facts in names.modules.items():
        homes = names.module_homes(module)
        if len(homes) != 1 or module in names.packages:
            continue
        for name, origin in facts["imports"].items():
            found = names.find(f"{module}.{name}")
            if found and found.new:
                new_name = leaf(found.new) if leaf(origin) == name else name
                if load(f"{homes[0]}.{new_name}") is not ABSENT:
                    result.setdefault(module, []).append(name)
    return result


def _parameters(function: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def _method_parameters(owner: type, name: str) -> list[inspect.Parameter] | None:
    """A method's parameters after `self`, with those that `**kwargs` passes to a base class."""
    parameters: list[inspect.Parameter] | None = None
    for base in inspect.getmro(owner):
        member = vars(base).get(name)
        function = getattr(member, "__func__", member)
        if not inspect.isfunction(function):
            continue
        own = _parameters(function)[not isinstance(member, staticmethod) :]
        if parameters is None:
            parameters = own
        else:
            forwards_positions = any(p.kind is Kind.VAR_POSITIONAL for p in parameters)
            parameters = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            parameters += [_forwarded(p, forwards_positions) for p in own]
        if not any(p.kind is Kind.VAR_KEYWORD for p in parameters):
            break
    return parameters


def _forwarded(parameter: inspect.Parameter, by_position: bool) -> inspect.Parameter:
    """A base class's parameter is not required of callers, as the subclass may supply it."""
    if parameter.kind in (Kind.VAR_POSITIONAL, Kind.VAR_KEYWORD):
        return parameter
    return parameter.replace(
        kind=parameter.kind if by_position else Kind.KEYWORD_ONLY, default=None
    )


def _positional(parameters: list[inspect.Parameter]) -> list[str]:
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _changes(signatures: list[str], parameters: list[inspect.Parameter]) -> dict[str, Any]:
    """What can break a call or an override that was written for any old signature."""
    kinds = {parameter.kind for parameter in parameters}
    orders = [signature.partition("|")[0].split() for signature in signatures]
    accepted = [set(signature.replace("|", " ").split()) for signature in signatures]
    new = _positional(parameters)
    changes: dict[str, Any] = {}
    if Kind.VAR_KEYWORD not in kinds:
        changes["gone"] = sorted(set.union(*accepted) - {p.name for p in parameters})
    changes["required"] = [
        p.name
        for p in parameters
        if p.default is p.empty
        and p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        and p.name not in set.intersection(*accepted)
    ]
    if Kind.VAR_POSITIONAL not in kinds:
        changes["shifted"] = _first_shift(orders[-1], new)
        earlier = {_first_difference(order, orders[-1]) for order in orders[:-1]}
        changes["once_shifted"] = sorted(
            (index, name) for index, name in earlier - {None} if new[index : index + 1] != [name]
        )
    changes = {key: value for key, value in changes.items() if value}
    return {**changes, "positional": new} if changes else {}


def _first_difference(old: list[str], new: list[str]) -> Any:
    return next((pair for pair in enumerate(old) if pair not in enumerate(new)), None)


def _first_shift(old: list[str], new: list[str]) -> tuple[int, str] | None:
    """The first position that changed its meaning. A parameter that was only renamed kept it."""
    for index, name in enumerate(old):
        if index >= len(new) or (new[index] != name and (name in new or new[index] in old)):
            return index, name
    return None
