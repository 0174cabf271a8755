"""The `unilab_provenance` key: which release wrote a record, and what it came from."""

from functools import cache
from typing import Any

from unilab_migrate import __version__
from unilab_migrate.records.results import Mapped, Place, RecordError, pointer_to
from unilab_migrate.records.versions import Sightings

PROVENANCE_KEY = "unilab_provenance"
SCHEMA_VERSION = 1
LEGACY = "unilab-rl"


def new_provenance(resumed: dict[Any, Any] | None = None) -> dict[str, Any]:
    """The provenance of a new run, which hands on the history of the record that it `resumed`."""
    if resumed is None:
        origin = None
    elif PROVENANCE_KEY not in resumed:
        origin = _origin(LEGACY, None, None, [])
    else:
        check_schema(resumed[PROVENANCE_KEY], (PROVENANCE_KEY,))
        origin = resumed[PROVENANCE_KEY].get("migrated_from")
    simulator = _simulator_version()
    return _provenance(origin) | ({"simulator_version": simulator} if simulator else {})


@cache
def _simulator_version() -> str | None:
    """Beside the add-on, the distribution `unilab` is the simulator suite. Ours ends in `+rl`."""
    from importlib.metadata import distributions  # Slow to import, and the codemod needs none.

    found = next(iter(distributions(name="unilab")), None)
    return found.version if found and not found.version.endswith("+rl") else None


def check_schema(provenance: Any, place: Place) -> None:
    """Refuse provenance that this release could misread."""
    schema = provenance.get("schema_version") if isinstance(provenance, dict) else None
    if type(schema) is not int or schema < 1:
        raise RecordError(f"{pointer_to(place)} is damaged: it has no whole schema_version")
    if schema > SCHEMA_VERSION:
        raise RecordError(
            f"{pointer_to(place)} has schema_version {schema}, from a newer release; "
            f"this one ({__version__}) reads up to {SCHEMA_VERSION}. Upgrade unilab to read it"
        )


def provenance_from(
    distribution: str, seen: Sightings, start: Place, mapped: Mapped
) -> dict[str, Any]:
    """The provenance of the old record at `start`. Releases that disagree go to `mapped`."""
    version = _sole("versions", distribution, seen.versions, start, mapped)
    commit = _sole("commits", distribution, seen.distinct_commits(), start, mapped)
    fields = [pointer_to(place[len(start) :]) for place in seen.places]
    return _provenance(_origin(distribution, version, commit, list(dict.fromkeys(fields))))


def describe_origin(provenance: dict[str, Any]) -> str:
    """Such as `unilab-rl 1.2.0` or `unilab-rl 64ca194`; empty for a run with no history."""
    origin = provenance.get("migrated_from")
    if not isinstance(origin, dict):
        return ""
    name, version, commit = (
        value if isinstance(value := origin.get(key), str) else ""
        for key in ("distribution", "version", "commit")
    )
    return f"{name} {version or commit[:7]}".strip()


def _sole(
    plural: str, distribution: str, found: dict[Any, Place], start: Place, mapped: Mapped
) -> str | None:
    if len(found) > 1:
        listed = ", ".join(f"{value} at {pointer_to(place)}" for value, place in found.items())
        mapped.kept(start, f"names different {plural} of {distribution} ({listed}); none is picked")
    return str(next(iter(found))) if len(found) == 1 else None


def _origin(
    distribution: str, version: str | None, commit: str | None, fields: list[str]
) -> dict[str, Any]:
    return {"distribution": distribution, "version": version, "commit": commit, "fields": fields}


def _provenance(origin: Any) -> dict[str, Any]:
    return {
        "schema_version": SCHEMA_VERSION,
        "unilab_version": __version__,
        "migrated_from": origin,
    }
