"""Walking and editing nested mappings and lists without touching the original."""

import copy
from collections.abc import Callable, Collection
from typing import Any

from unilab_migrate.records.results import Place, RecordError, pointer_to

MAX_DEPTH = 200
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"

Step = Callable[[Any, Place], Any]

_CONTAINERS = (dict, list, tuple)


class Number(str):
    """A JSON number kept as it was spelled, so that no digit is lost."""

    __slots__ = ()


class RepeatedKey(str):
    """A JSON key that a later one of the same name overrides. It equals only itself."""

    __slots__ = ()
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other


_NUMBERS = {int, float, bool, type(None), Number}


def key_name(key: Any) -> str:
    """The text of a key, repeated or not; empty for an index or any other kind of key."""
    return str(key) if isinstance(key, str) else ""


def value_at(record: Any, dotted: str) -> Any:
    """The value under nested keys, such as `config.algo`, or None."""
    for key in dotted.split("."):
        record = record.get(key) if isinstance(record, dict) else None
    return record


def rewrite(record: Any, step: Step, start: Place = ()) -> Any:
    """Pass each container and string to `step`, parents first, and put its results in their place.

    Whatever holds no change is shared with `record`, not copied.
    """
    is_container = isinstance(record, _CONTAINERS)
    return _Rewriter(step, start).visit(record, start) if is_container else record


class _Rewriter:
    def __init__(self, step: Step, start: Place) -> None:
        self._step, self._above = step, len(start)
        # A pickle can name one list a billion times over, so each is visited once per key.
        self._done: dict[tuple[int, str], tuple[Any, Any]] = {}

    def visit(self, node: Any, place: Place) -> Any:
        if len(place) - self._above >= MAX_DEPTH:
            raise RecordError(f"{TOO_DEEP}, under {pointer_to(place[: self._above + 4])[:200]}")
        identity = (id(node), key_name(place[-1]) if place else "")
        if identity in self._done:
            return self._done[identity][1]
        result = self._step(node, place)
        is_mapping = isinstance(result, dict)
        if _NUMBERS.issuperset(map(type, result.values() if is_mapping else result)):
            if result is node and len(node) < 64:
                return node
        else:
            replaced = {}
            for key, child in result.items() if is_mapping else enumerate(result):
                if type(child) is str:
                    new = self._step(child, (*place, key))
                elif isinstance(child, _CONTAINERS):
                    new = self.visit(child, (*place, key))
                else:
                    continue
                if new is not child:
                    replaced[key] = new
            result = with_items(result, replaced) if replaced else result
        self._done[identity] = (node, result)  # holding the node keeps its id from being reused
        return result


def with_items(container: Any, items: dict[Any, Any]) -> Any:
    """A copy of a mapping, list or tuple with some of its items set."""
    result = list(container) if isinstance(container, tuple) else copy.copy(container)
    for key, value in items.items():
        result[key] = value
    return tuple(result) if isinstance(container, tuple) else result


def with_keys(
    mapping: dict[Any, Any], renamed: dict[str, str], dropped: Collection[str] = ()
) -> dict[Any, Any]:
    """A copy of a mapping, in the same order, with some keys renamed and some left out."""
    result = copy.copy(mapping)  # keeps the type, and a state dict's `_metadata`
    result.clear()
    for key, value in mapping.items():
        name = key_name(key)
        if name in renamed:
            result[type(key)(renamed[name])] = value
        elif name not in dropped:
            result[key] = value
    return result
