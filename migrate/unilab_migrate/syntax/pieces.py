"""Cuts a Python file between its top-level statements, without parsing it.

A syntax tree takes hundreds of bytes for each word, and a large file is mostly generated data.
Cut into pieces, only those that hold a name in question, or an edit, need to keep a tree.
"""

import io
import re
from collections.abc import Iterator
from itertools import pairwise

_ABOUT_AS_MANY_PIECES = 1000
_OPENING = re.compile(r"""#.*|\\\n|(?P<quote>\"\"\"|'''|["'])""")
_MARGIN = re.compile(r"\n(?=[\w@])(?!(?:else|elif|except|finally)\b)")
_ROUND = str.maketrans("[{]}", "(())")


def pieces_of(code: str) -> list[tuple[int, int]]:
    """The span of each piece. A long statement is a piece by itself.

    Code whose quotes or brackets do not pair up is not cut at all.
    """
    outline = _without_text(code).translate(_ROUND)
    if not outline or outline.count("(") != outline.count(")"):
        return [(0, len(code))]
    starts, statement, length = [0], 0, len(code) // _ABOUT_AS_MANY_PIECES
    for following in _statement_starts(outline):
        if following - starts[-1] > length and statement > starts[-1]:
            starts.append(statement)
        statement = following
    return list(pairwise([*starts, len(code)]))


def _statement_starts(outline: str) -> Iterator[int]:
    """The lines at the margin that are outside all brackets, and last the end of the code."""
    depth, seen, is_decorated = 0, 0, outline.startswith("@")
    for margin in _MARGIN.finditer(outline):
        at = margin.end()
        depth += outline.count("(", seen, at) - outline.count(")", seen, at)
        seen = at
        if depth == 0:
            if not is_decorated:
                yield at
            is_decorated = outline[at] == "@"
    yield len(outline)


def _without_text(code: str) -> str:
    """`code` with blanks for its strings, comments and line continuations; empty if unclear."""
    outline, position = io.StringIO(), 0
    while opening := _OPENING.search(code, position):
        outline.write(code[position : opening.start()])
        position = _past(code, opening["quote"], opening.end()) if opening[1] else opening.end()
        if position < 0:
            return ""
        outline.write(" " * (position - opening.start()))
    return outline.getvalue() + code[position:]


def _past(code: str, quote: str, position: int) -> int:
    """The end of a string, or -1. One pattern for all of it would remember each of its escapes."""
    while (found := code.find(quote, position)) >= 0:
        skipped = code[position:found]
        if len(quote) == 1 and skipped.count("\n") > skipped.count("\\\n"):
            break
        if (len(skipped) - len(skipped.rstrip("\\"))) % 2 == 0:
            return found + len(quote)
        position = found + 1
    return -1
