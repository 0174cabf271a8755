"""The one pure mapper, which serves both the `checkpoint` command and the library's loaders."""

from functools import partial
from typing import Any

from unilab_migrate.records import steps
from unilab_migrate.records.provenance import (
    LEGACY,
    PROVENANCE_KEY,
    check_schema,
    describe_origin,
    provenance_from,
)
from unilab_migrate.records.results import Mapped, Place
from unilab_migrate.records.tree import key_name, rewrite, with_items
from unilab_migrate.records.versions import Sightings


def map_record(record: Any, target: str = "here", *, stamp: bool = True) -> Mapped:
    """Map a record, or each one in a list, to today's spellings.

    The input is never modified, and shares with the result whatever did not change, tensors
    included. With `stamp=False`, no provenance is added.
    """
    if target not in ("here", "upstream"):
        raise ValueError(f"target must be 'here' or 'upstream', not {target!r}")
    mapped = Mapped(record)
    if not isinstance(record, list):
        mapped.record = _map_one(record, (), target, stamp, mapped)
        return mapped
    # A pickled list can hold one large entry many times.
    results: dict[int, Any] = {}
    for index, entry in enumerate(record):
        if id(entry) not in results:
            results[id(entry)] = _map_one(entry, (index,), target, stamp, mapped)
    if mapped.changes:
        mapped.record = [results[id(entry)] for entry in record]
    return mapped


def _map_one(record: Any, start: Place, target: str, stamp: bool, mapped: Mapped) -> Any:
    if type(record) is str:
        return steps.map_dotted_path(record, start, target, mapped)
    if not isinstance(record, (dict, list, tuple)):
        return record
    mapped.origins = set()
    walk = _Walk(target, mapped)
    if start and isinstance(record, dict):
        walk.legacy.look_at_entry(record, start)
    record = rewrite(record, walk.step, start)
    if walk.saw_replay:  # only now is verl's version known
        step = partial(steps.drop_dead_replay, verl=walk.verl, mapped=mapped)
        record = rewrite(record, step, start)
    if walk.saw_rollout:
        record = steps.map_slime_samples(record, start, mapped)
    if walk.legacy.places:
        mapped.origins.add(LEGACY)
    if not (stamp and mapped.origins and isinstance(record, dict)):
        return record
    seen = {LEGACY: walk.legacy, "verl": walk.verl, "slime": Sightings()}
    origin = next(name for name in seen if name in mapped.origins)
    return _stamp(record, start, origin, seen[origin], mapped)


class _Walk:
    """One pass over a record, which maps it and finds the releases that it names."""

    def __init__(self, target: str, mapped: Mapped) -> None:
        self._target, self._mapped = target, mapped
        self.legacy, self.verl = Sightings("unilab_rl", "uni_rl"), Sightings("verl")
        self.saw_replay = self.saw_rollout = False

    def step(self, node: Any, place: Place) -> Any:
        if type(node) is str:
            return steps.map_dotted_path(node, place, self._target, self._mapped)
        if not isinstance(node, dict):
            self.legacy.look_in(node, place)
            self.verl.look_in(node, place)
            return node
        keys = " ".join(map(str, node)).lower()  # one search rules out nearly every mapping
        if "uni" in keys or "verl" in keys:
            if PROVENANCE_KEY in node:
                check_schema(node[PROVENANCE_KEY], (*place, PROVENANCE_KEY))
            self.legacy.look_in(node, place)
            self.verl.look_in(node, place)
        self.saw_replay |= "router_replay" in keys
        self.saw_rollout |= "rollout_id" in keys
        if "contract_snapshot" in node:
            node = steps.correct_contract_snapshot(node, place, self._mapped)
        if place and key_name(place[-1]) == "contract_snapshot":
            return steps.map_contract_snapshot(node, place, self._mapped)
        return node


def _stamp(
    record: dict[Any, Any], start: Place, origin: str, seen: Sightings, mapped: Mapped
) -> dict[Any, Any]:
    if PROVENANCE_KEY in record:
        if record[PROVENANCE_KEY].get("migrated_from") is not None:
            provenance_from(origin, seen, start, mapped)  # releases that disagreed still do
        return record
    provenance = provenance_from(origin, seen, start, mapped)
    mapped.changed(origin, (*start, PROVENANCE_KEY), f"added: from {describe_origin(provenance)}")
    return with_items(record, {PROVENANCE_KEY: provenance})
