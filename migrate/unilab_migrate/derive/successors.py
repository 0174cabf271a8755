"""Finds what became of each definition of an old release."""

import ast
import copy
import difflib
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property

from unilab_migrate.derive.api import Api
from unilab_migrate.dotted import leaf, parent, root

#: Two definitions of one name are the same if they share this much of their words.
_LEAST_LIKENESS = 0.5
#: Shorter code than this is too often identical by chance.
_LEAST_CODE_CHARS = 80
_MOST_CANDIDATES = 3


class Successors:
    def __init__(self, old: Api, new: Api) -> None:
        self._old, self._new = old, new
        self._added = _by_name(new.definitions.keys() & new.aliases.keys() - old.definitions.keys())
        self._added_names = frozenset(self._added)
        self._namesakes = _by_name(old.definitions)

    def kept(self, path: str) -> str | None:
        """The path, if it may still import. A library that was renamed keeps the rest of it."""
        old, new = self._old, self._new
        if root(path) == old.package not in new.modules and new.package not in old.modules:
            path = new.package + path.removeprefix(old.package)
        return path if new.has(path) else None

    def of(self, definition: str) -> str | None:
        """The new definition, if there is no doubt which it is."""
        if root(definition) not in self._old.modules:
            return definition  # It was passed on from another library.
        if (survivor := self._by_old_path(definition)) or definition not in self._old.definitions:
            return survivor
        found = self._by_likeness(definition) or self._by_same_code(definition)
        return found if found and not self._is_counterpart(definition, found) else None

    def _by_likeness(self, old: str) -> str | None:
        """Variants, such as `hopper_v3` and `hopper_v4`, are alike. So each must pick the other."""
        free = (path for path in self._added[leaf(old)] if path not in self._claimed)
        new = _nearest(old, [path for path in free if self._is_like(old, path)])
        rivals = [path for path in self._namesakes[leaf(old)] if new and self._is_like(path, new)]
        return new if new and _nearest(new, rivals) == old else None

    def _by_same_code(self, old: str) -> str | None:
        lost, added = self._by_code.get(_code(self._old.definitions[old]), ([], []))
        is_sole = lost == [old] and len(added) == 1
        return added[0] if is_sole and added[0] not in self._claimed else None

    def _is_counterpart(self, old: str, new: str) -> bool:
        """Whether `new` belongs to a parallel API, such as another backend or a bundled `v1`."""
        here, there = parent(old), parent(new)
        ours, theirs = map(self._new.classes_in, (here, there))
        if any(ours[name] != theirs[name] for name in ours.keys() & theirs.keys()):
            return True
        return here != there and leaf(here) == leaf(there) and self._is_counterpart(here, there)

    def _by_old_path(self, definition: str) -> str | None:
        # What another module imports under a name of its own may be something else by now.
        aliases = (
            path
            for path in self._old.aliases.get(definition, ())
            if leaf(path) == leaf(definition) or parent(path) == parent(definition)
        )
        if kept := self.kept(definition):
            return self._new.definition_of(kept)
        found = map(self._new.definition_of, filter(None, map(self.kept, aliases)))
        # A package may have switched to a variant that stood beside the old one.
        variants = self._namesakes[leaf(definition)]
        return next((path for path in found if path not in variants), None)

    @cached_property
    def _claimed(self) -> set[str | None]:
        """The new definitions that an old path reaches, and that so succeed what it meant."""
        return set(map(self._by_old_path, self._old.definitions))

    def _is_like(self, old: str, new: str) -> bool:
        before, after = self._old.definitions[old], self._new.definitions[new]
        if not hasattr(before, "body"):  # A constant's words are too few to judge by.
            value = _value(before)
            is_long = len(value) > 40 and "__name__" not in value  # Not each module's own logger.
            is_telling = is_long or leaf(old).isupper() or _shared_ending(old, new) > 1
            return is_telling and value == _value(after) != ""
        first, second = (set(re.findall(r"\w+", _code(node))) for node in (before, after))
        likeness = len(first & second) / (len(first | second) or 1)
        return type(before) is type(after) and likeness >= _LEAST_LIKENESS

    @cached_property
    def _by_code(self) -> dict[str, tuple[list[str], list[str]]]:
        """The definitions that went and those that came, by their code without its name."""
        found: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        lost = (path for path in self._old.definitions if not self.kept(path))
        added = (path for paths in self._added.values() for path in paths)
        for side, (api, paths) in enumerate([(self._old, lost), (self._new, added)]):
            for path in paths:
                if len(code := _code(api.definitions[path])) >= _LEAST_CODE_CHARS:
                    found[code][side].append(path)
        return found

    def candidates(self, path: str) -> list[str]:
        """New names that a person should look at."""
        if root(source := self._old.definition_of(path)) not in self._old.modules:
            return [source]
        close = closest(leaf(path), self._added_names, 0.8)
        found = [self._new.aliases[new][0] for name in close for new in self._added[name]]
        return found[:_MOST_CANDIDATES]


@cache
def closest(word: str, names: frozenset[str], cutoff: float) -> list[str]:
    """difflib's best matches. It is slow, so it sees only names that share enough letters."""
    letters, size = _letters(word), len(word)
    near = [n for n in names if 2 * (letters & _letters(n)).bit_count() / (size + len(n)) >= cutoff]
    return difflib.get_close_matches(word, near, _MOST_CANDIDATES, cutoff)


@cache
def _letters(word: str) -> int:
    """One bit for each occurrence of each letter."""
    codes = [ord(letter) % 128 for letter in word]
    return sum(1 << (code + 128 * codes[:at].count(code)) for at, code in enumerate(codes))


def _by_name(paths: Iterable[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for path in sorted(paths):
        found[leaf(path)].append(path)
    return found


def _nearest(path: str, others: list[str]) -> str | None:
    """The one that shares the longest ending with the path, unless there is a tie."""
    shared = [_shared_ending(path, other) for other in others]
    most = max(shared, default=0)
    return others[shared.index(most)] if shared.count(most) == 1 else None


def _shared_ending(one: str, other: str) -> int:
    is_shared = one and other and leaf(one).lstrip("_") == leaf(other).lstrip("_")
    return 1 + _shared_ending(parent(one), parent(other)) if is_shared else 0


@cache
def _value(assignment: ast.stmt) -> str:
    value = getattr(assignment, "value", None)
    return ast.unparse(value) if value else ""


@cache
def _code(node: ast.stmt) -> str:
    """A class's or function's code, less its name and docstring."""
    if not isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        return ""
    bare = copy.copy(node)
    bare.name, bare.body = "_", node.body[ast.get_docstring(node, clean=False) is not None :]
    return ast.unparse(bare)
