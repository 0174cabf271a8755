"""The one pure mapper, which serves both the `checkpoint` command and the library's loaders."""

from __future__ import annotations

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
    legacy, verl = _survey(record, start)

    def step(node: Any, place: Place) -> Any:
        if type(node) is str:
            return steps.map_dotted_path(node, place, target, mapped)
        if not isinstance(node, dict):
            return node
        if place and key_name(place[-1]) == "contract_snapshot":
            node = steps.map_contract_snapshot(node, place, mapped)
        return steps.drop_dead_replay(node, place, verl, mapped)

    mapped.origins = {LEGACY} if legacy.places else set()
    record = rewrite(record, step, start)
    if not isinstance(record, dict):
        return record
    record = steps.map_slime_dump(record, start, mapped)
    if not stamp or not mapped.origins:
        return record
    seen = {LEGACY: legacy, "verl": verl, "slime": Sightings()}
    origin = next(name for name in seen if name in mapped.origins)
    return _stamp(record, start, origin, seen[origin], mapped)


def _survey(record: Any, start: Place) -> tuple[Sightings, Sightings]:
    """Find the releases that a record names, and refuse it if it is from a newer one."""
    legacy, verl = Sightings("unilab_rl", "uni_rl"), Sightings("verl")

    def look(node: Any, place: Place) -> Any:
        if type(node) is not str:
            if isinstance(node, dict) and PROVENANCE_KEY in node:
                check_schema(node[PROVENANCE_KEY], (*place, PROVENANCE_KEY))
            legacy.look_in(node, place)
            verl.look_in(node, place)
        return node

    if start and isinstance(record, dict):
        legacy.look_at_entry(record, start)
    rewrite(record, look, start)
    return legacy, verl


def _stamp(
    record: dict[Any, Any], start: Place, origin: str, seen: Sightings, mapped: Mapped
) -> dict[Any, Any]:
    if PROVENANCE_KEY in record:
        if record[PROVENANCE_KEY].get("migrated_from"):
            provenance_from(origin, seen, start, mapped)  # releases that disagreed still do
        return record
    provenance = provenance_from(origin, seen, start, mapped)
    mapped.changed(origin, (*start, PROVENANCE_KEY), f"added: from {describe_origin(provenance)}")
    return with_items(record, {PROVENANCE_KEY: provenance})
