"""Turns the differences between releases into the fewest rules that cover them."""

import ast
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher

from unilab_migrate.analysis.python.declarations import Parameters
from unilab_migrate.derive.api import Api, is_public
from unilab_migrate.derive.successors import Successors, closest
from unilab_migrate.dotted import (
    is_class_name,
    is_distinctive,
    is_within,
    leaf,
    parent,
    prefixes_of,
    root,
)
from unilab_migrate.syntax.rule_file import MAY_BE_SERVED, RuleFile, Step


def derive_rules(name: str, releases: Sequence[Api], new: Api) -> RuleFile:
    """`releases` go from the oldest to the newest, whose word on a name counts."""
    fates: dict[str, str | None] = {}
    advice: dict[str, str] = {}
    lost: list[Step] = []
    incidental: dict[str, str] = {}
    for old in releases:
        successors = Successors(old, new)
        for definition, aliases in old.aliases.items():
            successor = successors.of(definition)
            for path in (path for path in aliases if not new.has(path)):
                home = successor and _destination(new, successor, path == definition)
                fates[path] = successors.kept(path) or home
                advice[path] = "" if fates[path] else _see(successors.candidates(path))
            for path, after in _paths_to_check(new, aliases, successor).items():
                lost += _losses(old, definition, new, after, path)
        for path in (path for path in old.incidental if path not in old.aliases):
            lost += _losses(old, path, new, path, path)
        for path in (path for path in old.incidental if not new.has(path)):
            successor = successors.of(source := old.definition_of(path))
            home = successor and _destination(new, successor, True)
            foreign = [] if root(source) in old.modules else [source]
            incidental[path] = _see([home] if home else foreign)
            if home and parent(path) in old.shims and not new.has_module(parent(path)):
                fates[path] = successor and _destination(new, successor, False)
    had = {module for old in releases for module in old.modules}
    gone = [module for module in had if releases[-1].covers(module) and not new.has_module(module)]
    fates |= _module_fates(gone, fates, new.modules - had)
    for path, follows in _variables_that_follow(fates, new):
        fates[path], advice[path] = follows, ""

    rules, written = RuleFile(name), dict[str, str | None]()
    # These are never moved: a patch of one would then miss the code that it was meant for.
    advice = {path: text for path, text in incidental.items() if path not in fates} | advice
    for path, fate in sorted((dict.fromkeys(incidental) | fates).items()):
        implied = _implied(path, written)
        if implied == fate and not advice.get(path):
            continue
        if path not in fates and (implied is None or new.has(implied)):
            continue  # Its module's rule reports it, or takes it along.
        written[path] = fate
        if fate:
            rules.steps["move"].append({"old": path, "new": fate})
        else:
            rules.steps["removed"].append(_removed(path, advice.get(path, "")))
    losses = {(step["name"], step.get("keyword", "")): step for step in lost}
    rules.steps["removed"] += [step for key, step in sorted(losses.items()) if key[0] not in fates]
    owners = {path for name, _ in losses if name not in fates for path in (name, parent(name))}
    rules.steps["alias"] = _aliases(owners, new)
    return rules


def _variables_that_follow(fates: dict[str, str | None], new: Api) -> Iterator[tuple[str, str]]:
    """A variable follows its module, as it would have stayed in it, whatever its value is now."""
    for path, fate in fates.items():
        if not fate and (home := fates.get(parent(path))):
            follows = f"{home}.{leaf(path)}"
            if isinstance(new.definitions.get(follows), ast.Assign | ast.AnnAssign):
                yield path, follows


def _aliases(owners: set[str], new: Api) -> list[Step]:
    """The other paths of the classes and functions that have lost something."""
    paths = sorted((new.definition_of(path), path) for path in (*new.public, *new.incidental))
    return [{"name": path, "of": of} for of, path in paths if of in owners and path not in owners]


def _destination(new: Api, definition: str, was_defined: bool) -> str | None:
    """A name that was imported from its own module still is. Otherwise the shortest path wins."""
    if root(definition) not in new.modules:  # Any module may happen to import another library's.
        return None
    aliases = new.aliases.get(definition, [])
    if is_public(definition) and (definition in new.modules or (was_defined and aliases)):
        return definition if new.has(definition) else aliases[0]
    same = [path for path in aliases if leaf(path) == leaf(definition)] or aliases
    above = [path for path in same if is_within(definition, parent(path))]
    return next(iter(above or same), None)


def _paths_to_check(new: Api, old_paths: list[str], successor: str | None) -> dict[str, str]:
    """The definition behind each path by which users will reach what an old one has become."""
    found = {successor: successor} if successor else {}
    for path in filter(new.has, old_paths):
        after = new.definition_of(path)
        # A rule holds for the packages above it too, as they may pass the name on.
        is_above = leaf(path) == leaf(after) and is_within(after, parent(path))
        found[after if is_above else path] = after
    return found


def _module_fates(
    gone: list[str], names: dict[str, str | None], added: set[str]
) -> dict[str, str | None]:
    """A module became the new one that took more than half of its names and submodules."""
    members = defaultdict(list)
    for path, fate in names.items():
        members[parent(path)].append((leaf(path), fate))
    fates: dict[str, str | None] = {}
    for module in sorted(gone, reverse=True):  # Submodules come before their packages.
        homes = Counter(parent(new) for name, new in members[module] if new and leaf(new) == name)
        home, count = next(iter(homes.most_common(1)), ("", 0))
        fates[module] = home if home in added and 2 * count > len(members[module]) else None
        members[parent(module)].append((leaf(module), fates[module]))
    for module in sorted(gone):  # Any other follows its package, if it is there.
        follows = f"{fates.get(parent(module))}.{leaf(module)}"
        if not fates[module] and follows in added:
            fates[module] = follows
    return fates


def _implied(path: str, written: dict[str, str | None]) -> str | None:
    """The fate that the rules so far give a path."""
    old = next((prefix for prefix in prefixes_of(path) if prefix in written), None)
    if old is None:
        return path
    return (new := written[old]) and new + path[len(old) :]


def _losses(old: Api, before: str, new: Api, after: str, name: str) -> Iterator[Step]:
    """The members and keywords that a surviving class or function, now at `name`, has lost."""
    if before not in old.definitions or after not in new.definitions:
        return
    is_class = isinstance(new.definitions[after], ast.ClassDef)
    if is_class and isinstance(old.definitions[before], ast.FunctionDef):
        taken = new.members(after).get("__init__")
        for keyword in _lost_keywords(old.members(before)[""], taken):
            yield _removed(name, "it is a class now", keyword)
    if type(old.definitions[before]) is not type(new.definitions[after]):
        return
    if is_class != is_class_name(name):  # A rule tells a class by its capital.
        return
    had, has = old.members(before), new.members(after)
    gained = frozenset(filter(is_public, has.keys() - had.keys()))
    doubt = "unless it is inherited now, stop using it" if new.inherits_from_outside(after) else ""
    if "__getattr__" in has:
        doubt = MAY_BE_SERVED
    for member, parameters in had.items():
        path = name if member in ("", "__init__") else f"{name}.{member}"
        if member not in ("", "__init__") and not (member.isidentifier() and old.covers(member)):
            continue
        if member not in has and path != name:
            close = _respelled(member, has) or closest(member, gained, 0.7)
            is_unique = is_distinctive(member) and member not in new.member_names
            step = _removed(path, f"see {close[0]}" if close else doubt)
            yield step | {"unique": True} if is_unique else step
        for keyword, close in _lost_keywords(parameters, has.get(member)).items():
            yield _removed(path, f"see {' or '.join(close)}" if close else "", keyword)


def _respelled(name: str, others: Iterable[str]) -> list[str]:
    """Such as `add_page` for `addPage`. It may have stood beside the old name for a while."""
    letters = name.replace("_", "").lower()
    return [e for e in others if is_public(e) and e.replace("_", "").lower() == letters]


def _lost_keywords(before: Parameters | None, now: Parameters | None) -> dict[str, list[str]]:
    """Each with the new keyword that took its place in the signature, or those spelled like it."""
    if not (before and now) or now.takes_any_keyword:
        return {}
    had, has = ([*each.positional, *each.keyword_only] for each in (before, now))
    lost, gained = {*had} - {*has}, frozenset(has) - {*had}
    found = {keyword: closest(keyword, gained, 0.6)[:1] for keyword in sorted(lost)}
    changes = SequenceMatcher(None, had, has).get_opcodes() if lost and gained else []
    for _, start, end, new_start, new_end in changes:
        if end - start == new_end - new_start:
            for old, new in zip(had[start:end], has[new_start:new_end], strict=True):
                if old in lost and new in gained:
                    found[old] = list(dict.fromkeys([new, *found[old]]))
    return found


def _see(candidates: list[str]) -> str:
    return f"See {' or '.join(candidates)}" if candidates else ""


def _removed(path: str, advice: str, keyword: str = "") -> Step:
    step = {"name": path, "keyword": keyword, "advice": advice}
    return {key: value for key, value in step.items() if value}
