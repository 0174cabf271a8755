"""IPython's additions to Python: `%%magic`, `%magic`, `!command`, `name?` and `pip install`."""

import re
from collections.abc import Iterable, Iterator
from itertools import filterfalse

from unilab_migrate.syntax.excerpt import Excerpt
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.kinds import kind_by_name, kind_by_shebang
from unilab_migrate.syntax.python_parser import parses

_TOKEN = re.compile(
    r"""
    ^[ \t]*(?P<magic>(?:[\w, ]+=[ \t]*)?(?P<sign>[%!]+)(?:.*\\\n)*.*
        | \?.* | [\w.]+\?+[ \t]*$ | (?:pip|conda|mamba|uv)[ ]+(?:install|uninstall|pip|add)\b.*)
    | (?P<open>[(\[{]) | (?P<close>[)\]}])
    | \#.* | \\\n[ \t]*[%!]
    | \"\"\"(?:\\[\s\S]|[^\\])*?\"\"\" | '''(?:\\[\s\S]|[^\\])*?'''
    | "(?:\\[\s\S]|[^\\"\n])*" | '(?:\\[\s\S]|[^\\'\n])*'
    """,
    re.VERBOSE | re.MULTILINE,
)
#: Colab allows comments above it, and some cell magics may wrap another.
CELL_MAGIC = re.compile(r"(?:\s*(?:#|%%time|%%capture).*\n)*\s*%%(\w+)(.*)\n?")
_DISPLAYED = ("html", "markdown", "latex", "svg")
_COMMAND = re.compile(r"(?:pip|conda|mamba|uv|run|env|sx|system) ")
# Before an argument, a magic's name would read as prose. Of `aimport`, an import is left.
_NAME = re.compile(r"(?<=%)(?:a(?=import \w)|\w+ +-?)")
_TIMER = re.compile(r"%+(?:time|timeit|prun|memit)(?: +-[nrpls] *\w+| +-\w+)* +")
_FILLED_IN = r"(?<!\$)\{[^{}\n]*\}"


def in_cells(parent: Fragment, cells: Iterable[Excerpt]) -> Iterator[Fragment]:
    """The magics of each cell, and last the Python of all the cells, which share their names."""
    python = []
    for cell in cells:
        if _language_of(cell.text) is None:
            python.append(cell)
        if any(_find_magics(cell.text)):
            yield _magics_of(parent, cell)
    if python:
        yield parent.child("python", *python)


def in_comments(script: Fragment) -> Iterator[Fragment]:
    """The magics of a notebook that jupytext has saved as Python, where they are comments."""
    for line in re.finditer(r"(?m)^[ \t]*# ([%!]\w(?:.*\\\n)*.*)", script.text):
        yield _magics_of(script, Excerpt(script.text, *line.span(1), r"(?<=\n)[ \t]*#"))


def _magics_of(parent: Fragment, cell: Excerpt) -> Fragment:
    holder = _MagicCell("cell", parent.file, parent, [cell])
    holder.frozen = "it is in a notebook magic, and those are never rewritten"
    return holder


class _MagicCell(Fragment):
    """What a cell's magics run or write. The rules report on it, and do not edit it."""

    def _find_children(self) -> Iterator[Fragment]:
        language, magic = _language_of(self.text), CELL_MAGIC.match(self.text)
        if language and magic:
            if magic[1] not in _DISPLAYED:
                yield self.child(language, Excerpt(self.text, magic.end(), len(self.text)))
            return
        for line in filterfalse(_timed_from, _find_magics(self.text)):
            start = line.end("sign") if line["sign"] else line.start("magic")
            is_command = "!" in (line["sign"] or "") or _COMMAND.match(self.text, start)
            name = None if is_command else _NAME.match(self.text, start)
            part = Excerpt(self.text, name.end() if name else start, line.end())
            yield self.child("shell" if is_command else "text", part, placeholders=_FILLED_IN)


def _language_of(cell: str) -> str | None:
    """What a cell magic makes of the rest of its cell. None if that is the notebook's Python."""
    magic = CELL_MAGIC.match(cell)
    if magic is None or magic[1] in ("time", "timeit", "capture", "prun", "debug"):
        return None
    name, arguments = magic.groups()
    if name in ("writefile", "file"):
        return kind_by_name(arguments.strip(" \"'").rpartition(" ")[2]) or "text"
    if name in ("shell", "sx", "system"):
        return "shell"
    if language := kind_by_shebang(f"#!{arguments if name == 'script' else name!a}".encode()):
        return language
    # Extensions bring magics of their own, and most of those run Python.
    return None if name not in _DISPLAYED and parses(without_magics(cell)) else "text"


def _timed_from(magic: re.Match[str]) -> int | None:
    """Where the statement starts, if the magic only measures one in the notebook's scope."""
    timer = _TIMER.match(magic.string, magic.start("sign")) if magic["sign"] else None
    return timer.end() if timer and parses(f"0;{magic.string[timer.end() : magic.end()]}") else None


def _find_magics(cell: str) -> Iterator[re.Match[str]]:
    """Each magic line. Inside brackets, a leading `%` or `!=` is an operator."""
    depth = position = 0
    while token := _TOKEN.search(cell, position):
        position = token.end()
        if token.lastgroup == "magic":
            if depth:
                position = token.start("magic") + 1
            else:
                yield token
        depth = max(0, depth + (token.lastgroup == "open") - (token.lastgroup == "close"))


def without_magics(cell: str) -> str:
    """`cell` with an inert statement of the same length in place of each magic."""
    pieces, position = [], 0
    for magic in _find_magics(cell):
        start, statement = magic.start("magic"), _timed_from(magic)
        end, filler = (statement, "0;") if statement else (magic.end(), "0")
        blank = re.sub(".", " ", cell[start:end])
        pieces += [cell[position:start], filler + blank[len(filler) :]]
        position = end
    return "".join([*pieces, cell[position:]])
