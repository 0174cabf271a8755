"""What reaches a place against the annotations on its way, however many of them there are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.values import Value


@dataclass(frozen=True, repr=False, kw_only=True)
class Unchecked(v.Untraced):
    """Stands beside an annotation's classes, for whatever else its place is given."""

    place: Hashable
    declared: Value = field(compare=False)
    given: Callable[[], Value] = field(compare=False)

    def beside(self, value: Value) -> Value:
        """The value with this among its objects, inside any containers."""

        def marked(each: object) -> Value:
            match each:
                case v.Many():
                    return v.many(self.beside(each.items))
                case v.Table():
                    return v.one(v.Table(each.keys, self.beside(each.items)))
                case v.Row():
                    return v.one(v.Row(tuple(map(self.beside, each.places))))
            return frozenset({each, self})

        return v.union(map(marked, value))


class Contradictions:
    """Checks each annotated place once, in a query of its own, so a long chain costs no depth."""

    def __init__(self) -> None:
        self._checked: set[Unchecked] = set()
        self._reaching: dict[Unchecked, Value] = defaultdict(frozenset)
        self._takers: dict[Unchecked, list[Unchecked]] = defaultdict(list)

    def behind(self, value: Value) -> Value:
        """What the places that a value has passed through are given, and do not declare."""
        places = [each for each in value if isinstance(each, Unchecked)]
        pending = places.copy()
        while pending:
            if (place := pending.pop()) not in self._checked:
                self._checked.add(place)
                pending += self._check(place)
        return v.union(self._reaching[place] for place in places)

    def _check(self, place: Unchecked) -> list[Unchecked]:
        """Returns the annotated places that this one is filled from."""
        given = v.leaves(place.given())
        sources = [each for each in given if isinstance(each, Unchecked)]
        for source in sources:
            self._takers[source].append(place)
        own = given.difference(sources, v.leaves(place.declared))
        self._spread(place, own.union(*(self._reaching[source] for source in sources)))
        return sources

    def _spread(self, start: Unchecked, found: Value) -> None:
        pending = [start]
        while pending:
            if not found <= self._reaching[place := pending.pop()]:
                self._reaching[place] |= found
                pending += self._takers[place]
