"""A piece of one language, whether it is a whole file or sits inside another."""

from __future__ import annotations

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from importlib import import_module
from itertools import accumulate, takewhile
from typing import TYPE_CHECKING, NamedTuple

from unilab_migrate.syntax.excerpt import Edit, Excerpt
from unilab_migrate.syntax.kinds import DOCS

if TYPE_CHECKING:
    from unilab_migrate.syntax.source import SourceFile

MAX_EMBEDDING = 16
_READERS = {
    "python": "python.PythonFragment",
    "notebook": "notebook.NotebookFragment",
    "yaml": "yaml.YamlFragment",
    "shell": "shell.ShellFragment",
    "toml": "toml.TomlFragment",
    "dockerfile": "recipes.DockerfileFragment",
    "make": "recipes.MakeFragment",
    "markdown": "docs.MarkdownFragment",
    "rst": "docs.RstFragment",
}
_SKIP = r"unilab-migrate:[ \t]*skip\b"
_COMMENT_START = r"#|<!--|^\s*(\.\.|;|%) "

Span = tuple[int, int]


class Damage(NamedTuple):
    """A stretch of a fragment that could not be parsed, and the place and cause of the fault."""

    start: int
    end: int
    offset: int
    cause: str


class Word(NamedTuple):
    """One argument. `value` has lost its quotes, and still holds its `$` expansions."""

    start: int
    end: int
    value: str


class Spans:
    """A set of stretches of text that answers quickly whether a position is in one."""

    def __init__(self, spans: Iterable[Span]) -> None:
        ordered = sorted(spans)
        self._starts = [start for start, _ in ordered]
        self._reach = list(accumulate((end for _, end in ordered), max))

    def __contains__(self, offset: int) -> bool:
        index = bisect_right(self._starts, offset)
        return index > 0 and offset < self._reach[index - 1]


def open_fragment(
    language: str, file: SourceFile, parent: Fragment | None, parts: Sequence[Excerpt]
) -> Fragment:
    """The fragment for `language`. Its reader, and that reader's parser, load only now."""
    reader = Fragment
    if language in _READERS:
        module, name = _READERS[language].split(".")
        reader = getattr(import_module(f"unilab_migrate.syntax.{module}"), name)
    return reader(language, file, parent, parts)


class Fragment:
    """Text in one language. Several parts, such as a notebook's cells, are joined by newlines."""

    def __init__(
        self, language: str, file: SourceFile, parent: Fragment | None, parts: Sequence[Excerpt]
    ) -> None:
        self.language, self.file, self.parent, self.parts = language, file, parent, parts
        self.text = "\n".join(part.text for part in parts)
        self.part_starts = [0, *accumulate(len(part.text) + 1 for part in parts[:-1])]
        self.depth: int = parent.depth + 1 if parent else 0
        self.in_docs: bool = language in DOCS or bool(parent and parent.in_docs)
        #: Why edits here are left to a person, when they are.
        self.frozen: str | None = parent.frozen if parent else None
        #: Matches what the surroundings fill in, such as `$VAR` in a heredoc.
        self.placeholders: str | None = None

    @cached_property
    def damage(self) -> list[Damage]:
        return []

    @property
    def readable(self) -> bool:
        return not self.damage

    @cached_property
    def children(self) -> list[Fragment]:
        """The fragments directly inside this one."""
        found = self._find_children() if self.depth < MAX_EMBEDDING else ()
        return list(takewhile(lambda _: self.file.affords_child(), found))

    def family(self) -> Iterator[Fragment]:
        yield self
        for child in self.children:
            yield from child.family()

    def covered(self, offset: int) -> bool:
        """Whether `offset` lies in a child, which the rules visit by itself."""
        return offset in self._child_spans

    def is_live(self, offset: int) -> bool:
        """Whether `offset` is in neither a comment nor a child."""
        before = self.text[self.line_span(offset)[0] : offset]
        return not (re.search(r"(?:^|\s)#|^;", before) or self.covered(offset))

    def allows_newline(self, offset: int) -> bool:
        if self.parts[self._part_at(offset)].one_line:
            return False
        return self.parent is None or self.parent.allows_newline(self.locate(offset))

    def skipped(self, offset: int) -> bool:
        """Whether a `unilab-migrate: skip` comment, here or further out, shields `offset`."""
        if offset in self._skipped_spans:
            return True
        return self.parent is not None and self.parent.skipped(self.locate(offset))

    def line_span(self, offset: int) -> Span:
        """The line around `offset`, without its newline."""
        index = bisect_right(self.line_starts, offset)
        return self.line_starts[index - 1], self.line_starts[index] - 1

    @cached_property
    def line_starts(self) -> Sequence[int]:
        """Where each line starts, and last where one more would."""
        return array("l", accumulate((len(line) + 1 for line in self.text.split("\n")), initial=0))

    def locate(self, offset: int) -> int:
        """Where `offset` lies in the parent."""
        index = self._part_at(offset)
        return self.parts[index].locate(offset - self.part_starts[index])

    def position(self, offset: int) -> tuple[int, int]:
        """The file's line and column, from 1."""
        if self.parent:
            return self.parent.position(self.locate(offset))
        line = bisect_right(self.line_starts, min(offset, len(self.text)))
        return line, offset - self.line_starts[line - 1] + 1

    def lift(self, edit: Edit) -> Edit:
        """`edit` as a change to the file's own text."""
        index = self._part_at(edit.start)
        part, base = self.parts[index], self.part_starts[index]
        lifted = part.lift(Edit(edit.start - base, min(edit.end - base, len(part.text)), edit.text))
        return self.parent.lift(lifted) if self.parent else lifted

    def child(self, language: str, *parts: Excerpt, placeholders: str | None = None) -> Fragment:
        fragment = open_fragment(language, self.file, self, parts)
        fragment.placeholders = placeholders
        return fragment

    def masked(self) -> str:
        """The text for a parser: just as long, with placeholders and undecodable bytes as `_`."""
        text = self.text if self.text.isascii() else re.sub("[\ud800-\udfff]", "_", self.text)
        if self.placeholders:
            return re.sub(self.placeholders, lambda match: "_" * len(match[0]), text)
        return text

    def _find_children(self) -> Iterator[Fragment]:
        return iter(())

    def _statement_span(self, start: int, end: int) -> Span:
        """The statement that a skip comment on the line from `start` to `end` speaks for."""
        while start > 1 and self.text[start - 2] == "\\":
            start = self.line_span(start - 1)[0]
        while end < len(self.text) and self.text[end - 1] == "\\":
            end = self.line_span(end + 1)[1]
        return start, end

    def _part_at(self, offset: int) -> int:
        return bisect_right(self.part_starts, offset) - 1

    @cached_property
    def _child_spans(self) -> Spans:
        return Spans((part.start, part.end) for child in self.children for part in child.parts)

    @cached_property
    def _skipped_spans(self) -> Spans:
        spans = []
        for marker in re.finditer(_SKIP, self.text) if "unilab-migrate:" in self.text else ():
            start, end = self.line_span(marker.start())
            comment = re.search(_COMMENT_START, self.text[start : marker.start()])
            if comment is None or self.covered(marker.start()):
                continue
            if not self.text[start : start + comment.start()].strip():
                # A comment on a line of its own speaks for what follows.
                code = re.compile(r"(?m)^[ \t]*[^\s#]").search(self.text, end)
                start, end = self.line_span(code.start()) if code else (start, end)
            spans += [(start, end + 1), self._statement_span(start, end)]
        return Spans(spans)
