"""Finds what became of each definition of an old release."""

import ast
import copy
import difflib
import re
from collections import defaultdict
from functools import cache, cached_property

from unilab_migrate.derive.api import Api
from unilab_migrate.dotted import leaf, parent, root
from unilab_migrate.syntax.nodes import text_of

#: Two definitions of one name are the same if they share this much of their words.
_LEAST_LIKENESS = 0.5
#: Shorter code than this is too often identical by chance.
_LEAST_CODE_CHARS = 80
_MOST_CANDIDATES = 3


class Successors:
    def __init__(self, old: Api, new: Api) -> None:
        self._old, self._new = old, new
        self._added: dict[str, list[str]] = defaultdict(list)
        for path in new.definitions:
            if path in new.aliases and path not in old.definitions:
                self._added[leaf(path)].append(path)
        self._added_names = frozenset(self._added)

    def of(self, definition: str) -> str | None:
        """The new definition, if there is no doubt which it is."""
        old = self._old
        if root(definition) not in old.modules:
            return definition  # It was passed on from another library.
        if (survivor := self._by_old_path(definition)) or definition not in old.definitions:
            return survivor
        namesakes = (path for path in self._added[leaf(definition)] if path not in self._claimed)
        alike = [path for path in namesakes if self._is_like(definition, path)]
        if len(alike) > 1:  # Sibling modules often repeat a name, so the module's name decides.
            alike = [path for path in alike if _tail(path) == _tail(definition)]
        if len(alike) == 1:
            return alike[0]
        lost, added = self._by_code.get(_code(old.definitions[definition]), ([], []))
        is_sole = lost == [definition] and len(added) == 1
        return added[0] if is_sole and added[0] not in self._claimed else None

    def _by_old_path(self, definition: str) -> str | None:
        # What another module imports under a name of its own may be something else by now.
        aliases = (
            path
            for path in self._old.aliases.get(definition, ())
            if leaf(path) == leaf(definition) or parent(path) == parent(definition)
        )
        kept = filter(self._new.has, (definition, *aliases))
        return next(map(self._new.definition_of, kept), None)

    @cached_property
    def _claimed(self) -> set[str | None]:
        """The new definitions that an old path reaches, and that so succeed what it meant."""
        return set(map(self._by_old_path, self._old.definitions))

    def _is_like(self, old: str, new: str) -> bool:
        before, after = self._old.definitions[old], self._new.definitions[new]
        if not hasattr(before, "body"):  # A constant's words are too few to judge by.
            return (
                _value(before) == _value(after)
                and len(_value(before)) > 0
                and (_tail(old) == _tail(new) or leaf(old).isupper() or len(_value(before)) > 40)
            )
        first, second = (set(re.findall(r"\w+", _code(node))) for node in (before, after))
        likeness = len(first & second) / (len(first | second) or 1)
        return type(before) is type(after) and likeness >= _LEAST_LIKENESS

    @cached_property
    def _by_code(self) -> dict[str, tuple[list[str], list[str]]]:
        """The definitions that went and those that came, by their code without its name."""
        found: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        lost = (path for path in self._old.definitions if not self._new.has(path))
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
    near = [
        name
        for name, theirs, half in _measured(names)
        if (letters & theirs).bit_count() / (size / 2 + half) >= cutoff
    ]
    return difflib.get_close_matches(word, near, _MOST_CANDIDATES, cutoff)


@cache
def _measured(names: frozenset[str]) -> list[tuple[str, int, float]]:
    return [(name, _letters(name), len(name) / 2) for name in names]


@cache
def _letters(word: str) -> int:
    """One bit for each occurrence of each letter."""
    codes = [ord(letter) % 128 for letter in word]
    return sum(1 << (code + 128 * codes[:at].count(code)) for at, code in enumerate(codes))


def _tail(path: str) -> str:
    return leaf(parent(path)).lstrip("_")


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
    bare.name, bare.body = (
        "_",
        node.body[text_of(getattr(node.body[0], "value", None)) is not None :],
    )
    return ast.unparse(bare)
