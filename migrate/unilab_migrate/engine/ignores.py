"""Patterns in .gitignore syntax."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple

from unilab_migrate.engine.git import Tracked

# pathspec lets a pattern match a path through any folder above it. With this mark after the last
# part of both, followed by `d` for a folder, a pattern can only match the entry itself, as in git.
_END = "\x01"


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

    def covers(self, name: str) -> bool:
        """Whether the patterns take out `name` or a folder above it. The nearest verdict holds."""
        path = self._above + name[len(self._below) :] if name.startswith(self._below) else ""
        while path and (verdict := self._verdict(path)) is None:
            path = path[: path.rfind("/", 0, -1) + 1]
        return bool(path and verdict)

    def verdict(self, name: str) -> bool | None:
        """Whether the patterns take this very entry out (True), put it back (False) or pass."""
        return self._verdict(self._above + name[len(self._below) :])

    def _verdict(self, path: str) -> bool | None:
        # The last part must match, which rules out nearly every name at a small part of the cost.
        last = path.rstrip("/").rpartition("/")[2]
        may_match = last in self._plain_ends or last.endswith(self._suffixes)
        if not (may_match or any(fnmatchcase(last, end) for end in self._wild_ends)):
            return None
        marked = f"{path[:-1]}{_END}d" if path.endswith("/") else f"{path}{_END}f"
        return self._marked_spec.check_file(marked).include

    @cached_property
    def _marked_spec(self) -> Any:
        from pathspec import GitIgnoreSpec

        patterns: list[Any] = []
        for line in map(_as_git_means_it, self._lines):
            marked = f"{line[:-1]}{_END}d" if line.endswith("/") else f"{line}{_END}?"
            with suppress(ValueError, re.error):  # Git, too, passes over a malformed pattern.
                patterns += GitIgnoreSpec.from_lines([marked]).patterns
        return GitIgnoreSpec(patterns)


class Ignores(NamedTuple):
    """The patterns in force in one folder. As in git, they never hide what is tracked."""

    tracked: Tracked
    #: The folder that `tracked` lists.
    tracked_from: str
    #: Outermost first.
    globs: tuple[Globs, ...] = ()
    #: The folder itself matches, so everything in it does.
    match_all: bool = False

    def match(self, name: str) -> bool:
        verdicts = (globs.verdict(name) for globs in reversed(self.globs))
        return self.match_all or next((each for each in verdicts if each is not None), False)

    def hide(self, name: str) -> bool:
        return self.match(name) and name[len(self.tracked_from) :] not in (self.tracked.names or ())


def _as_git_means_it(line: str) -> str:
    line = re.sub(r"(?<!\\) +\Z", "", line)
    # pathspec lets `a/**` match `a/` itself, and git only what is inside.
    return re.sub(r"(?<=/\*\*)(/?)\Z", r"/*\1", line)
