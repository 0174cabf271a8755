"""What an expression may be: a set of possibilities, and the ways containers combine them."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.python import PythonFragment


@dataclass(frozen=True, repr=False)
class Definition:
    """A class, function or lambda of the project."""

    code: PythonFragment
    node: ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "<lambda>")


class Modelled:
    """A possibility that a library's model adds to those defined here."""

    #: Whether it is a dict, so that indexing it differs from iterating over it.
    is_mapping = False

    @property
    def is_guess(self) -> bool:
        """Whether nothing but a variable's name speaks for it."""
        return False

    def iterated(self, beside_container: bool) -> Value:
        """What a loop over it gives. `beside_container` says that the value may be a list too."""
        return UNKNOWN


@dataclass(frozen=True, repr=False)
class Instance:
    """An instance of one of the project's classes."""

    of: Definition


@dataclass(frozen=True, repr=False)
class Other:
    """An instance of a built-in class, or of another library's."""

    name: str
    is_frozen: bool = field(default=False, compare=False)


@dataclass(frozen=True, repr=False)
class Lookalike:
    """An object that may take the place of another class's: a mock, or a namesake."""

    name: str
    is_mock: bool = True


@dataclass(frozen=True, repr=False)
class Imported:
    """A module, or a name from outside the project."""

    dotted: str
    importer: Fragment = field(compare=False)
    #: Whether the import is skipped or excluded, so that this run cannot move it.
    is_frozen: bool = field(default=False, compare=False)


@dataclass(frozen=True, repr=False)
class Text:
    """A string literal that the model asked to have traced."""

    code: PythonFragment
    node: ast.Constant


@dataclass(frozen=True, repr=False)
class TypeAlias:
    """An expression such as `list[Box]`, held as a value."""

    code: PythonFragment
    node: ast.expr


@dataclass(frozen=True, repr=False)
class Many:
    """A collection whose items are all alike."""

    items: Value


@dataclass(frozen=True, repr=False)
class Row:
    """A tuple whose places differ."""

    places: tuple[Value, ...]


@dataclass(frozen=True, repr=False)
class Table:
    """A dict."""

    keys: Value
    items: Value


@dataclass(frozen=True, repr=False)
class Untraced:
    """It may be anything."""

    why: str = "unknown"


Value = frozenset[object]

NOTHING: Value = frozenset()
UNTRACED = Untraced()
UNKNOWN: Value = frozenset({UNTRACED})
# A value that depends on itself adds nothing, as long as it is only passed along.
CIRCULAR: Value = frozenset({Untraced("circular")})
# Unlike UNKNOWN, there may be evidence that was not reached, so no name can settle this.
GAVE_UP: Value = frozenset({Untraced("gave up")})
CONTAINERS = (Many, Row, Table)
#: A container that holds itself, as a tree of dicts does, would otherwise grow without end.
MAX_SIZE = 300


def size(value: Value) -> int:
    """How many possibilities the value holds, at any depth. Counting stops past `MAX_SIZE`."""
    total, pending = 0, [value]
    while pending and total <= MAX_SIZE:
        part = pending.pop()
        total += len(part) or 1
        for each in part:
            if isinstance(each, Many):
                pending.append(each.items)
            elif isinstance(each, Table):
                pending += (each.keys, each.items)
            elif isinstance(each, Row):
                pending += each.places
    return total


def bounded(value: Value) -> Value:
    return value if size(value) <= MAX_SIZE else GAVE_UP


def one(possibility: object) -> Value:
    return frozenset({possibility})


def union(values: Iterable[Value]) -> Value:
    return NOTHING.union(*values)


def many(items: Value) -> Value:
    return one(Many(items))


def objects(value: Value) -> Value:
    """The possibilities that are no containers."""
    return frozenset(each for each in value if not isinstance(each, CONTAINERS))


def iterated(value: Value) -> Value:
    """What a `for` loop over the value gives."""
    found: set[object] = set()
    has_container = any(isinstance(each, CONTAINERS) for each in value)
    for each in value:
        if isinstance(each, Many):
            found |= each.items
        elif isinstance(each, Row):
            found |= union(each.places)
        elif isinstance(each, Table):
            found |= each.keys
        elif isinstance(each, Modelled):
            found |= each.iterated(has_container)
        elif type(each) is Untraced:
            found.add(each)
        elif not isinstance(each, Untraced):  # A mark speaks of the object, and not of its items.
            found.add(UNTRACED)
    return frozenset(found)


def indexed(value: Value, place: int | None = None) -> Value:
    """What `value[place]` gives; `place` is None unless it is a literal number."""
    found, rest = set[object](), set[object]()
    for each in value:
        if isinstance(each, Table):
            found |= each.items
        elif isinstance(each, Modelled) and each.is_mapping:
            found.add(UNTRACED)
        elif isinstance(each, Row) and place is not None and abs(place) < len(each.places):
            found |= each.places[place]
        else:
            rest.add(each)
    return frozenset(found) | iterated(frozenset(rest))


def named_entry(value: Value) -> Value:
    """What `value["key"]` gives. A record's entries all differ, but a registry's are alike."""
    return UNKNOWN | {each for each in indexed(value) if isinstance(each, (Imported, Definition))}


def filled(value: Value, items: Value, depth: int) -> Value:
    """The value after `items` were put into the containers `depth` levels inside it."""
    if depth == 0:
        return value | items

    def fill(each: object) -> object:
        if isinstance(each, Many):
            return Many(filled(each.items or _room(depth), items, depth - 1))
        if isinstance(each, Table):
            return Table(each.keys, filled(each.items or _room(depth), items, depth - 1))
        return each

    return frozenset(map(fill, value))


def _room(depth: int) -> Value:
    return many(NOTHING) if depth > 1 else NOTHING


@lru_cache(maxsize=256)
def leaves(value: Value) -> Value:
    """Everything in the value that is not a container, however deep."""
    found: set[object] = set()
    for each in value:
        found |= leaves(indexed(one(each))) if isinstance(each, CONTAINERS) else {each}
    return frozenset(found)
