"""Where each key and value of a valid TOML document stands, which no parser tells."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

_STRING = r'''"""(?:\\[\s\S]|[^\\])*?"{3,5}|\'\'\'[\s\S]*?'{3,5}|"(?:\\.|[^"\\\n])*"|'[^'\n]*\''''
_KEY_PART = r"""[\w-]+|"(?:\\.|[^"\\\n])*"|'[^'\n]*'"""
_KEY = rf"(?:{_KEY_PART})(?:[ \t]*\.[ \t]*(?:{_KEY_PART}))*"
_GAP = re.compile(r"(?:[\s,\ufeff]+|#.*)*")
_HEADER = re.compile(rf"\[\[?[ \t]*({_KEY})[ \t]*\]\]?")
_ASSIGNMENT = re.compile(rf"({_KEY})[ \t]*=[ \t]*")
_SCALAR = re.compile(rf"{_STRING}|[^,\]}}#\n]*[^,\]}}#\s]")


@dataclass(eq=False)
class Entry:
    """A `[section]`, a `key = value` pair, or an item of an array, which has the array's path."""

    path: tuple[str, ...]
    #: "section", "table" (inline), "array", "string" or "other".
    kind: str
    start: int
    value_start: int
    end: int
    parent: Entry | None = None
    items: list[Entry] = field(default_factory=list)

    @property
    def in_array(self) -> bool:
        return self.parent is not None and self.parent.kind == "array"

    def content(self, text: str) -> tuple[int, int]:
        """The span of a string without its quotes."""
        quotes = 3 if text.startswith(('"""', "'''"), self.value_start) else 1
        return self.value_start + quotes, self.end - quotes

    def string(self, text: str) -> str:
        """A string as it is written; empty for any other value."""
        return text[slice(*self.content(text))] if self.kind == "string" else ""


def toml_entries(text: str) -> list[Entry]:
    """Every entry, parents first."""
    entries: list[Entry] = []
    holder: Entry | None = None
    position = 0
    while (gap := _GAP.match(text, position)) and (start := gap.end()) < len(text):
        nested = holder is not None and holder.kind != "section"
        if holder and nested and text[start] in "]}":
            position = holder.end = start + 1
            holder = holder.parent
            continue
        if not nested and (header := _HEADER.match(text, start)):
            entry = Entry(_parts(header[1]), "section", start, start, header.end())
        else:
            entry = _value(text, start, holder)
        entries.append(entry)
        position = entry.end
        if entry.kind in ("section", "table", "array"):
            holder = entry
    return entries


def _value(text: str, start: int, holder: Entry | None) -> Entry:
    path, at = holder.path if holder else (), start
    if not (holder and holder.kind == "array") and (key := _ASSIGNMENT.match(text, start)):
        path, at = (*path, *_parts(key[1])), key.end()
    kind = {"[": "array", "{": "table", '"': "string", "'": "string"}.get(text[at], "other")
    scalar = None if kind in ("array", "table") else _SCALAR.match(text, at)
    entry = Entry(path, kind, start, at, scalar.end() if scalar else at + 1, holder)
    if holder:
        holder.items.append(entry)
    return entry


def _parts(key: str) -> tuple[str, ...]:
    return tuple(part.strip("\"'") for part in re.findall(_KEY_PART, key))
