"""What reaches a place against the annotations on its way, however many of them there are."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.values import Value

Step = Callable[[Value], Value]


@dataclass(frozen=True, repr=False, kw_only=True)
class Unchecked(v.Untraced):
    """Stands beside an annotation's classes, for whatever else its place is given."""

    place: Hashable
    source: Callable[[], Value] = field(compare=False)
    #: The steps from the source to the object that this stands beside.
    steps: tuple[Step, ...] = field(default=(), compare=False)
    declared: Value = field(default=v.NOTHING, compare=False)

    def beside(self, value: Value) -> Value:
        """The value with this mark, and with one of their own for the parts of its containers."""
        objects = v.objects(value)
        containers = frozenset(map(self._inside, value - objects))
        return containers | self._with_mark(objects) if value else value

    def _with_mark(self, objects: Value) -> Value:
        return objects | {replace(self, declared=objects)}

    def take(self, value: Value) -> Value:
        for step in self.steps:
            value = step(value)
        return value

    def _inside(self, container: object) -> object:
        def part(name: Hashable, step: Step, value: Value) -> Value:
            return replace(self, place=(self.place, name), steps=(*self.steps, step)).beside(value)

        match container:
            case v.Many(items):
                return v.Many(part("each", v.iterated, items))
            case v.Table(keys, items):
                return v.Table(part("each", v.iterated, keys), part("items", v.indexed, items))
        assert isinstance(container, v.Row)
        places = enumerate(container.places)
        return v.Row(tuple(part(at, partial(v.indexed, place=at), each) for at, each in places))


@dataclass(frozen=True, repr=False, kw_only=True)
class Taken(Unchecked):
    """Stands beside a member or a result, for what its holder gives if that is of another class."""


@dataclass(frozen=True, repr=False, kw_only=True)
class Handed(Taken):
    """Stands in place of an argument, which gets here only if its receiver is of another class."""

    def _with_mark(self, objects: Value) -> Value:
        return v.one(self)


def marks_in(value: Value) -> frozenset[Unchecked]:
    return frozenset(each for each in value if isinstance(each, Unchecked))


def unmarked(value: Value) -> Value:
    return value - marks_in(value)


class Contradictions:
    """Checks each marked place once, in a query of its own, so a long chain costs no depth."""

    def __init__(self) -> None:
        self._reaching: dict[Unchecked, Value] = {}
        self._listeners: dict[Unchecked, list[Callable[[Value], None]]] = defaultdict(list)
        self._pending: deque[Callable[[], None]] = deque()

    def behind(self, value: Value) -> Value:
        """What the places that a value has passed through are given, and do not declare."""
        places = marks_in(value)
        for place in places:
            self._open(place)
        while self._pending:
            self._pending.popleft()()
        return v.union(self._reaching[place] for place in places)

    def _open(self, place: Unchecked) -> None:
        if place not in self._reaching:
            self._reaching[place] = v.NOTHING
            self._pending.append(partial(self._check, place))

    def _check(self, place: Unchecked) -> None:
        if isinstance(place, Taken):
            self._listen(place.source(), partial(self._fill, place))
        else:
            self._fill(place, place.source())

    def _fill(self, place: Unchecked, source: Value) -> None:
        given = place.take(source) | (source & v.GAVE_UP)
        self._listen(given, partial(self._add, place))
        self._add(place, v.objects(unmarked(given)) - place.declared)

    def _listen(self, value: Value, listener: Callable[[Value], None]) -> None:
        """Hands the listener all that reaches the value's marks, now and later."""
        for place in marks_in(value):
            self._open(place)
            self._listeners[place].append(listener)
            if self._reaching[place]:
                self._pending.append(partial(listener, self._reaching[place]))

    def _add(self, place: Unchecked, found: Value) -> None:
        if new := found - self._reaching[place]:
            self._reaching[place] |= new
            self._pending.extend(partial(listener, new) for listener in self._listeners[place])
