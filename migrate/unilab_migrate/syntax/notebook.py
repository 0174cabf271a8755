"""Jupyter notebooks. Code cells are edited inside their JSON strings, and the rest stays."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cached_property

from unilab_migrate.syntax.excerpt import Excerpt
from unilab_migrate.syntax.fragment import Damage, Fragment, Span
from unilab_migrate.syntax.magics import in_cells

_DECODER = json.JSONDecoder()
_GAP = re.compile(r"[\s,:]*")
_BETWEEN_LINES = r'"\s*,\s*"'
_LINE_END = rf"(?:\\r)?\\n(?:{_BETWEEN_LINES})?"
_ESCAPE = rf"{_BETWEEN_LINES}|\\u[dD][89abAB]..\\u....|\\u....|\\."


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
        return in_cells(self, self._code_cells() if self.readable else ())

    def _code_cells(self) -> Iterator[Excerpt]:
        cells = self._fields(self.text.index("{"))["cells"]
        for cell, _ in self._values(cells[0]):
            fields = self._fields(cell)
            if self.text[slice(*fields["cell_type"])] == '"code"' and "source" in fields:
                start, end = fields["source"]
                if '"' in self.text[start:end]:
                    code = self._source(start, end)
                    # IPython runs a cell that is indented as a whole.
                    margin = min(re.findall(r"(?m)^ *(?=\S)", code.text), default="")
                    yield self._source(start, end, margin) if margin else code

    def _source(self, start: int, end: int, margin: str = "") -> Excerpt:
        saved = self.text[start:end]
        newline = r"\r\n" if r'\r\n"' in saved else r"\n"
        if layout := re.match(r"\[(\s*)", saved):
            newline += f'",{layout[1] or " "}"'
        first, last = start + saved.index('"') + 1, start + saved.rindex('"')
        first += len(margin) if self.text.startswith(margin, first) else 0
        escapes, newline = f"{_LINE_END}(?:{margin})?|{_ESCAPE}", newline + margin
        return Excerpt(self.text, first, last, escapes, _decode, encode=_encode, newline=newline)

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
