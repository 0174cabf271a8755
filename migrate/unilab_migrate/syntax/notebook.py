"""Jupyter notebooks. Code cells are edited inside their JSON strings, and the rest stays."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cached_property

from unilab_migrate.syntax.excerpt import Excerpt
from unilab_migrate.syntax.fragment import Damage, Fragment, Span
from unilab_migrate.syntax.kinds import kind_by_name
from unilab_migrate.syntax.magics import find_magics

_DECODER = json.JSONDecoder()
_GAP = re.compile(r"[\s,:]*")
_BETWEEN_LINES = r'"\s*,\s*"'
_ESCAPE = (
    rf"(?:\\r)?\\n(?:{_BETWEEN_LINES})?|{_BETWEEN_LINES}"
    r"|\\u[dD][89abAB]..\\u....|\\u....|\\."
)
_CELL_MAGIC = re.compile(r"\s*%%(\w+)(.*)\n?")
_PYTHON_CELL_MAGICS = ("time", "timeit", "capture", "prun", "debug")
_MAGIC_STAYS = "it is in a notebook magic, and those are never rewritten"


class NotebookFragment(Fragment):
    @cached_property
    def damage(self) -> list[Damage]:
        offset = 0
        try:
            notebook = json.loads(self.text)
        except json.JSONDecodeError as error:
            offset, cause = error.pos, error.msg
        except (RecursionError, ValueError):
            cause = "it nests too deeply, or holds a number that is too long"
        else:
            cells = notebook.get("cells") if isinstance(notebook, dict) else None
            if isinstance(cells, list) and all(map(_is_cell, cells)):
                return []
            cause = "it has no list of cells, as version 4 of the format has"
        return [Damage(0, len(self.text), offset, cause)]

    def _find_children(self) -> Iterator[Fragment]:
        python = []
        for cell in self._code_cells() if self.readable else ():
            magic = _CELL_MAGIC.match(cell.text)
            if magic is None or magic[1] in _PYTHON_CELL_MAGICS:
                python.append(cell)
            if magic or re.search(r"(?m)^[ \t]*(!|%run |%?(pip|conda|mamba|uv) )", cell.text):
                holder = _MagicCell("cell", self.file, self, [cell])
                holder.frozen = _MAGIC_STAYS
                yield holder
        if python:
            yield self.child("python", *python)

    def _code_cells(self) -> Iterator[Excerpt]:
        cells = self._fields(self.text.index("{"))["cells"]
        for cell, _ in self._values(cells[0]):
            fields = self._fields(cell)
            if self.text[slice(*fields["cell_type"])] == '"code"' and "source" in fields:
                start, end = fields["source"]
                if '"' in self.text[start:end]:
                    yield self._source(start, end)

    def _source(self, start: int, end: int) -> Excerpt:
        saved = self.text[start:end]
        newline = r"\r\n" if r'\r\n"' in saved else r"\n"
        if layout := re.match(r"\[(\s*)", saved):
            newline += f'",{layout[1] or " "}"'
        inner = start + saved.index('"') + 1, start + saved.rindex('"')
        return Excerpt(self.text, *inner, _ESCAPE, _decode, encode=_encode, newline=newline)

    def _values(self, opening: int) -> Iterator[Span]:
        """The span of each item in the array, or each key and value in the object, at `opening`."""
        end = opening + 1
        while (gap := _GAP.match(self.text, end)) and self.text[gap.end()] not in "]}":
            end = _DECODER.raw_decode(self.text, gap.end())[1]
            yield gap.end(), end

    def _fields(self, opening: int) -> dict[str, Span]:
        spans = list(self._values(opening))
        keys = (json.loads(self.text[start:end]) for start, end in spans[::2])
        return dict(zip(keys, spans[1::2], strict=True))


class _MagicCell(Fragment):
    """What a cell's magics run or write. The rules report on it, and do not edit it."""

    def _find_children(self) -> Iterator[Fragment]:
        magic = _CELL_MAGIC.match(self.text)
        if magic and magic[1] not in _PYTHON_CELL_MAGICS:
            language = {"bash": "shell", "sh": "shell", "python": "python"}.get(magic[1])
            if magic[1] == "writefile":
                language = kind_by_name(magic[2].strip().rpartition(" ")[2])
            if language:
                yield self.child(language, Excerpt(self.text, magic.end(), len(self.text)))
            return
        for start, end in find_magics(self.text):
            if sign := re.compile("!|%?(?=(pip|run|conda|mamba|uv) )").match(self.text, start):
                yield self.child("shell", Excerpt(self.text, sign.end(), end))


def _is_cell(cell: object) -> bool:
    if not isinstance(cell, dict) or "cell_type" not in cell:
        return False
    source = cell.get("source", "")
    return isinstance(source, str | list) and all(isinstance(line, str) for line in source)


def _decode(escape: str) -> str:
    if escape.startswith('"'):
        return ""
    return "\n" if escape.startswith((r"\n", r"\r")) else json.loads(f'"{escape}"')


def _encode(line: str) -> str:
    return json.dumps(line, ensure_ascii=False)[1:-1]
