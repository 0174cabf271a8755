"""Text cut out of other text, with the way back for positions and edits."""

import io
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import NamedTuple


class Edit(NamedTuple):
    """Replace the characters from `start` up to `end` with `text`."""

    start: int
    end: int
    text: str


class CannotEmbed(Exception):
    """An edit has no safe spelling in the text around it."""


class Overlap(Exception):
    """Two edits change the same text."""


class Excerpt:
    """`source[start:end]`, with each match of `escapes` replaced by what it stands for.

    `encode` and `newline` spell new text for `source`. `one_line` says that the surroundings
    have no room for another line.
    """

    def __init__(
        self,
        source: str,
        start: int,
        end: int,
        escapes: str | None = None,
        decode: Callable[[str], str] = lambda _: "",
        *,
        encode: Callable[[str], str] = str,
        newline: str = "\n",
        one_line: bool = False,
    ) -> None:
        self.start, self.end = start, end
        self.one_line = one_line
        self._encode, self._newline = encode, newline
        # Where each escape starts and ends in our text, and where it ends in the source.
        self._starts, self._ends, self._source_ends = (array("l", [at]) for at in (0, 0, start))
        text = io.StringIO()
        for match in re.compile(escapes).finditer(source, start, end) if escapes else ():
            kept, meaning = source[self._source_ends[-1] : match.start()], decode(match[0])
            text.write(kept + meaning)
            self._starts.append(self._ends[-1] + len(kept))
            self._ends.append(self._starts[-1] + len(meaning))
            self._source_ends.append(match.end())
        self.text = text.getvalue() + source[self._source_ends[-1] : end]

    def locate(self, offset: int) -> int:
        """The position in the source of our character at `offset`."""
        return self._past(bisect_right(self._ends, offset) - 1, offset)

    def lift(self, edit: Edit) -> Edit:
        """The same edit, in the source's positions and spelling."""
        if self.one_line and edit.text.count("\n") > self.text.count("\n", edit.start, edit.end):
            raise CannotEmbed("the change needs a new line, and there is no room for one here")
        edit = self._before_line_end(edit)
        start = end = self.locate(edit.start)
        if edit.end > edit.start:
            end = self._past(bisect_left(self._starts, edit.end) - 1, edit.end)
        lines = map(self._encode, edit.text.split("\n"))
        return Edit(start, end, self._newline_at(start).join(lines))

    def _past(self, escape: int, offset: int) -> int:
        return self._source_ends[escape] + max(0, offset - self._ends[escape])

    def _newline_at(self, position: int) -> str:
        return self._newline

    def _before_line_end(self, edit: Edit) -> Edit:
        """Restate a change of whole lines so that it leaves the next line's margin alone."""
        start, end, text = edit
        whole_lines = start > 0 and self.text[start - 1] == self.text[end - 1] == "\n"
        if whole_lines and self._newline not in ("\n", "") and text[-1:] in ("", "\n"):
            return Edit(start - 1, end - 1, f"\n{text}"[:-1])
        return edit


class WholeFile(Excerpt):
    """A file's text with LF line ends. A new line ends as the line that it joins does."""

    _LINE_END = re.compile(r"\r\n?|\n")

    def __init__(self, source: str) -> None:
        super().__init__(source, 0, len(source), r"\r\n?", lambda _: "\n")
        self._source = source
        self._first_end = self._LINE_END.search(source)

    def _newline_at(self, position: int) -> str:
        if len(self._starts) == 1:
            return "\n"
        found = self._LINE_END.search(self._source, position) or self._first_end
        return found[0] if found else "\n"


def indented(source: str, start: int, end: int, margin: str) -> Excerpt:
    """The lines from `start` to `end`, without the `margin` that leads each of them."""
    lead = f"[{''.join(sorted(set(margin)))}]{{0,{len(margin)}}}" if margin else ""
    first = re.compile(lead).match(source, start, end)
    start = first.end() if first else start
    return Excerpt(source, start, end, f"\n{lead}", lambda _: "\n", newline=f"\n{margin}")


def refusing(characters: str) -> Callable[[str], str]:
    """An `encode` for quotes that have no way to hold `characters`."""

    def encode(text: str) -> str:
        if any(character in text for character in characters):
            raise CannotEmbed("the new text cannot be written inside these quotes")
        return text

    return encode


def merged(edits: list[Edit]) -> list[Edit]:
    """Edits in order. Insertions at one place keep the order in which they were made."""
    result: list[Edit] = []
    for edit in sorted(dict.fromkeys(edits), key=lambda edit: (edit.start, edit.end)):
        if not result or edit.start >= result[-1].end:
            result.append(edit)
        elif not edit.text and not result[-1].text:
            result[-1] = result[-1]._replace(end=max(edit.end, result[-1].end))
        else:
            raise Overlap("two edits overlap; run one rule at a time with --select")
    return result
