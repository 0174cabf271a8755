"""A change as a unified diff. It is built from the splices, so its time is linear in the file."""

import os
import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from unilab_migrate.engine.findings import Change
from unilab_migrate.syntax.source import Splice, spliced

_CONTEXT = 3

#: The old lines from one index up to another, and the lines that replace them.
_Block = tuple[int, int, list[bytes]]


def unified_diff(change: Change, name: str) -> Iterator[bytes]:
    yield b"--- %b\n" % _quoted(f"a/{name}")
    yield b"+++ %b\n" % _quoted(f"b/{name}")
    old = _lines(change.before)
    hunks: list[list[_Block]] = []
    for block in _blocks(change, old):
        if hunks and block[0] - hunks[-1][-1][1] <= 2 * _CONTEXT:
            hunks[-1].append(block)
        else:
            hunks.append([block])
    growth = 0
    for hunk in hunks:
        first, last = max(0, hunk[0][0] - _CONTEXT), min(len(old), hunk[-1][1] + _CONTEXT)
        added = sum(len(new) - (end - start) for start, end, new in hunk)
        length = last - first + added
        new_first = first + growth + (length > 0)
        yield b"@@ -%d,%d +%d,%d @@\n" % (first + 1, last - first, new_first, length)
        growth += added
        for start, end, new in hunk:
            yield from _marked(b" ", old[first:start])
            yield from _marked(b"-", old[start:end])
            yield from _marked(b"+", new)
            first = end
        yield from _marked(b" ", old[first:last])


def _lines(data: bytes) -> list[bytes]:
    """Git ends a line at LF alone."""
    return re.findall(rb"[^\n]*\n|[^\n]+", data)


def _blocks(change: Change, old: list[bytes]) -> Iterator[_Block]:
    starts = [0, *accumulate(map(len, old))]
    groups: list[tuple[int, int, list[Splice]]] = []
    for splice in change.splices:
        first, last = (min(bisect_right(starts, at), len(old)) - 1 for at in splice[:2])
        if groups and first <= groups[-1][1]:
            first, _, splices = groups.pop()
        else:
            splices = []
        splices.append(splice)
        groups.append((first, last + 1, splices))
    for start, end, splices in groups:
        shifted = [(a - starts[start], b - starts[start], new) for a, b, new in splices]
        new = _lines(spliced(change.before[starts[start] : starts[end]], shifted))
        while new and start < end and new[-1] == old[end - 1]:
            end -= 1
            new.pop()
        while new and start < end and new[0] == old[start]:
            start, new = start + 1, new[1:]
        yield start, end, new


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")


def _quoted(name: str) -> bytes:
    raw = os.fsencode(name)
    escaped = re.sub(rb'[\x00-\x1f"\\\x7f]', lambda match: b"\\%03o" % match[0][0], raw)
    if escaped != raw:
        return b'"%b"' % escaped
    return raw + b"\t" if b" " in raw else raw
