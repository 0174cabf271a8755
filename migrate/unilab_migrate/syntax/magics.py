"""IPython's additions to Python: `%magic`, `!command`, `name?` and a bare `pip install`."""

import re
from collections.abc import Iterator

_TOKEN = re.compile(
    r"""
    ^[ \t]*(?P<magic>(?:[\w, ]+=[ \t]*)?[%!](?:.*\\\n)*.*|\?.*|[\w.]+\?+[ \t]*$
        | (?:pip|conda|mamba|uv)[ ]+(?:install|uninstall|pip|add)\b.*)
    | (?P<open>[(\[{]) | (?P<close>[)\]}])
    | \#.* | \\\n[ \t]*[%!]
    | \"\"\"(?:\\[\s\S]|[^\\])*?\"\"\" | '''(?:\\[\s\S]|[^\\])*?'''
    | "(?:\\[\s\S]|[^\\"\n])*" | '(?:\\[\s\S]|[^\\'\n])*'
    """,
    re.VERBOSE | re.MULTILINE,
)
_TIMED_STATEMENT = re.compile(r"%time(?:it)? +(?=\w)(?!for |while |with |if )")


def find_magics(cell: str) -> Iterator[tuple[int, int]]:
    """The span of each magic. Inside brackets, a leading `%` or `!=` is an operator."""
    depth = position = 0
    while token := _TOKEN.search(cell, position):
        position = token.end()
        if token.lastgroup == "magic":
            if depth:
                position = token.start("magic") + 1
            else:
                yield token.span("magic")
        depth = max(0, depth + (token.lastgroup == "open") - (token.lastgroup == "close"))


def without_magics(cell: str) -> str:
    """`cell` with an inert statement of the same length in place of each magic."""
    pieces, position = [], 0
    for start, end in find_magics(cell):
        # What `%time` measures is Python in the notebook's scope, so only the word goes.
        timed = _TIMED_STATEMENT.match(cell, start)
        end, filler = (timed.end(), "0;") if timed else (end, "0")
        blank = re.sub(".", " ", cell[start:end])
        pieces += [cell[position:start], filler + blank[len(filler) :]]
        position = end
    return "".join([*pieces, cell[position:]])
