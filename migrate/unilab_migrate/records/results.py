"""What the mapper hands back, and how it refuses."""

from typing import Any, NamedTuple

Place = tuple[Any, ...]
"""The keys and indices that lead from a record to one of its values."""


class RecordError(ValueError):
    """A record cannot be read. The message gives the cause and the place."""


def pointer_to(place: Place) -> str:
    """Spell a place as a JSON Pointer (RFC 6901)."""
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in place)


class Remark(NamedTuple):
    """One thing to say about one place in a record."""

    pointer: str
    message: str

    def __str__(self) -> str:
        return f"{self.pointer}: {self.message}" if self.pointer else self.message


class Mapped:
    """A record, what was mapped in it, and what was kept because it has no successor."""

    def __init__(self, record: Any) -> None:
        self.record = record
        self.changes: list[Remark] = []
        self.problems: list[Remark] = []
        self.origins: set[str] = set()  # the distributions whose spellings were mapped

    def changed(self, origin: str, place: Place, message: str) -> None:
        self.origins.add(origin)
        self.changes.append(Remark(pointer_to(place), message))

    def kept(self, place: Place, message: str) -> None:
        self.problems.append(Remark(pointer_to(place), message))
