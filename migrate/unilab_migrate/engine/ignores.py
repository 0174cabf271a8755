"""Patterns in .gitignore syntax."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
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
        """Whether the patterns take out `name` or a folder above it."""
        if not name.startswith(self._below):
            return False
        return bool(self._spec.check_file(self._above + name[len(self._below) :]).include)

    def verdict(self, name: str) -> bool | None:
        """Whether the patterns take this very entry out (True), put it back (False) or pass."""
        # The last part must match, which rules out nearly every name at a small part of the cost.
        last = name.rstrip("/").rpartition("/")[2]
        may_match = last in self._plain_ends or last.endswith(self._suffixes)
        if not (may_match or any(fnmatchcase(last, end) for end in self._wild_ends)):
            return None
        path = self._above + name[len(self._below) :]
        marked = f"{path[:-1]}{_END}d" if path.endswith("/") else f"{path}{_END}f"
        return self._marked_spec.check_file(marked).include

    @cached_property
    def _spec(self) -> Any:
        return _compiled(map(_as_git_means_it, self._lines))

    @cached_property
    def _marked_spec(self) -> Any:
        lines = map(_as_git_means_it, self._lines)
        return _compiled(f"{n[:-1]}{_END}d" if n.endswith("/") else f"{n}{_END}?" for n in lines)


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


def _compiled(lines: Iterable[str]) -> Any:
    from pathspec import GitIgnoreSpec

    patterns: list[Any] = []
    for line in lines:
        try:
            patterns += GitIgnoreSpec.from_lines([line]).patterns
        except (ValueError, re.error):
            continue  # Git, too, matches nothing with a malformed pattern.
    return GitIgnoreSpec(patterns)
