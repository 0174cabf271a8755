"""Patterns in .gitignore syntax."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any


class Globs:
    """Patterns that were written in a folder `below` the root, or `above` it.

    Names are relative to the root, and a folder's ends in `/`.
    """

    def __init__(self, lines: Sequence[str], below: str = "", above: str = "") -> None:
        self._lines, self._below, self._above = lines, below, above
        ends = {line.lstrip("!").rstrip().rstrip("/").rpartition("/")[2] for line in lines}
        self._plain_ends = {end for end in ends if not re.search(r"[*?\[\\]", end)}
        # fnmatch knows neither escapes nor `[^a]` and `[[:digit:]]`, so those match anything.
        wild = ends - self._plain_ends
        self._wild_ends = {"*" if re.search(r"\\|\[\^|\[:", end) else end for end in wild}
        self._suffixes = tuple(end[1:] for end in wild if re.fullmatch(r"\*[\w.~-]+", end))
        self._wild_ends -= {f"*{suffix}" for suffix in self._suffixes}

    def verdict(self, name: str) -> bool | None:
        """Whether the patterns take `name` out (True), put it back (False) or pass (None)."""
        if not name.startswith(self._below):
            return None
        return self._spec.check_file(self._above + name[len(self._below) :]).include

    def verdict_in_walk(self, name: str) -> bool | None:
        """The verdict on an entry of a folder that is not ignored, so its last part must match.

        That rules out nearly every name at a small part of pathspec's cost.
        """
        last = name.rstrip("/").rpartition("/")[2]
        if last in self._plain_ends or last.endswith(self._suffixes):
            return self.verdict(name)
        return (
            self.verdict(name) if any(fnmatchcase(last, end) for end in self._wild_ends) else None
        )

    @cached_property
    def _spec(self) -> Any:
        from pathspec import GitIgnoreSpec

        patterns: list[Any] = []
        for line in self._lines:
            # pathspec lets `a/**` match `a/` itself, and git only what is inside.
            line = f"{line}/*" if line.endswith("/**") else line
            try:
                patterns += GitIgnoreSpec.from_lines([line]).patterns
            except (ValueError, re.error):
                continue  # Git, too, matches nothing with a malformed pattern.
        return GitIgnoreSpec(patterns)
