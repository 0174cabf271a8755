"""Python source as a syntax tree whose nodes know their character spans."""

from __future__ import annotations

import ast
import re
import sys
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

from unilab_migrate.syntax.excerpt import Excerpt
from unilab_migrate.syntax.fragment import Damage, Fragment, Span
from unilab_migrate.syntax.nodes import children, first_line
from unilab_migrate.syntax.pieces import pieces_of
from unilab_migrate.syntax.python_parser import parse_any_version, parses
from unilab_migrate.syntax.scopes import Scopes
from unilab_migrate.syntax.source import SourceFile

MAX_PARSED_WHOLE = 250_000
#: A longer statement is a table of data, as a rule, and is parsed only if it is asked about.
_MAX_CHECKED_PIECE = 250_000
_FEW_NAMES = 100
_JUPYTEXT_MARKS = ("# %%", "#   jupytext:")
_NAME = re.compile(r"[^\W\d]\w*")


def python_in(*files: SourceFile) -> list[PythonFragment]:
    """The files' Python. What does not parse has an empty tree."""
    return [e for file in files for e in file.fragments() if isinstance(e, PythonFragment)]


def nodes_near(files: Iterable[SourceFile], *words: str) -> Iterator[tuple[PythonFragment, Any]]:
    """The nodes of these files whose lines hold any of the words. Each is parsed in its turn."""
    for file in files:
        yield from ((code, node) for code in python_in(file) for node in code.near_any(*words))


class PythonFragment(Fragment):
    """It is parsed in pieces: each part, or in a large file each run of statements.

    So one broken cell or block hides no other, and of a large file only what matters has a tree.
    """

    def __init__(
        self, language: str, file: SourceFile, parent: Fragment | None, parts: Sequence[Excerpt]
    ) -> None:
        super().__init__(language, file, parent, parts)
        #: Stands for the whole, as the parent of its statements. Its own body is empty.
        self.module = ast.Module(body=[], type_ignores=[])
        #: The parents that have been come across so far.
        self.parents: dict[ast.AST, ast.AST] = {}
        self.parsed_pieces: dict[int, list[ast.stmt]] = {}
        self._damage: set[Damage] = set()
        self._columns_by_line: dict[int, list[int]] = {}
        self._statements_by_line: dict[int, dict[int, ast.stmt]] = {}
        self._names_sought = 0

    @property
    def is_cut(self) -> bool:
        """Whether it is a large file that is read in pieces."""
        return len(self._pieces) > len(self.parts)

    @cached_property
    def damage(self) -> list[Damage]:
        if not self.is_cut:
            self.body()
        return sorted(self._damage)

    def body(self) -> list[ast.stmt]:
        """Every top-level statement."""
        return self.statements(*range(len(self._pieces)))

    def statements(self, *pieces: int) -> list[ast.stmt]:
        """The top-level statements of some pieces. Too many are refused before any is parsed."""
        new = {piece: self._pieces[piece] for piece in pieces if piece not in self.parsed_pieces}
        is_afforded = all(
            self.file.affords(self.parsable[start:end]) for start, end in new.values()
        )
        for piece, span in new.items():
            self.parsed_pieces[piece] = found = self._parse(*span) if is_afforded else []
            self.parents.update(dict.fromkeys(found, self.module))
        return [node for piece in pieces for node in self.parsed_pieces[piece]]

    def changes_parse(self, original: str) -> bool:
        """Whether each piece parses that `original` does not have, between the same neighbours."""
        text, original, seen = f"\n{self.text}\0", f"\n{original}\0", 0
        for start, end in pieces_of(self.parsable):
            if (at := original.find(text[start : end + 2], seen)) >= 0:
                seen = at + end - start
            elif not parses(self.parsable[start:end]):
                return False
        return True

    @cached_property
    def nodes(self) -> list[ast.AST]:
        """Every node, parents before their children. `near` costs far less."""
        nodes: list[ast.AST] = [*self.body()]
        for node in nodes:
            nodes += children(node)
        return nodes

    @cached_property
    def scopes(self) -> Scopes:
        return Scopes(self)

    def parent_of(self, node: ast.AST) -> ast.AST | None:
        if node not in self.parents and node is not self.module:
            self.scopes.reach(node)
        return self.parents.get(node)

    def top_statement_at(self, offset: int) -> ast.stmt | None:
        """The first top-level statement that ends after this offset."""
        piece = self.piece_at(bisect_right(self.line_starts, offset))
        body = self.parsed_pieces.get(piece) or self.statements(piece)
        index = bisect_right(body, offset, key=lambda statement: self.span(statement)[1])
        return body[index] if index < len(body) else None

    def near(self, word: str, within: ast.stmt | None = None) -> Iterator[ast.AST]:
        """The nodes whose lines hold `word`, parents first and in source order."""
        parts = [*getattr(within, "decorator_list", ()), within] if within else []
        span = (self.span(parts[0])[0], self.span(parts[-1])[1]) if parts else ()
        lines = self._lines_holding(word, *span)
        stack: list[Any] = [within] if within else self.statements(*self._pieces_of(lines))[::-1]
        while stack:
            node = stack.pop()
            if hasattr(node, "lineno"):
                index = bisect_left(lines, first_line(node))
                if index == len(lines) or lines[index] > node.end_lineno:
                    continue
                yield node
            for child in reversed(children(node)):
                self.parents[child] = node
                stack.append(child)

    def near_any(self, *words: str, within: ast.stmt | None = None) -> list[ast.AST]:
        return list(dict.fromkeys(node for word in words for node in self.near(word, within)))

    def strings_near(self, *words: str) -> list[ast.expr]:
        """The string literals whose lines hold any of the words. An f-string counts as one."""
        return [
            node
            for node in self.near_any(*words)
            if isinstance(node, ast.JoinedStr | ast.Constant)
            and isinstance(getattr(node, "value", ""), str)
            and not isinstance(self.parent_of(node), ast.JoinedStr)
        ]

    def lines_matching(self, pattern: re.Pattern[str]) -> list[int]:
        return [bisect_right(self.line_starts, hit.start()) for hit in pattern.finditer(self.text)]

    def lines_naming(self, name: str) -> Sequence[int]:
        """The lines that may hold a name. After some searches, an index is cheaper."""
        self._names_sought += 1
        if self._names_sought <= _FEW_NAMES:
            return self._lines_holding(name)
        return self._lines_by_word.get(name, ())

    def pieces_naming(self, name: str) -> Iterable[int]:
        """The pieces that may hold a name, now parsed."""
        pieces = self._pieces_of(self.lines_naming(name)) if len(self._pieces) > 1 else [0]
        if unparsed := [piece for piece in pieces if piece not in self.parsed_pieces]:
            self.statements(*unparsed)
        return pieces

    def piece_at(self, line: int) -> int:
        return max(0, bisect_right(self._first_lines, line) - 1)

    def span(self, node: ast.AST) -> Span:
        where = vars(node)
        return (
            self._offset(where["lineno"], where["col_offset"]),
            self._offset(where["end_lineno"], where["end_col_offset"]),
        )

    def source(self, node: ast.AST) -> str:
        start, end = self.span(node)
        return self.text[start:end]

    def _lines_holding(self, word: str, start: int = 0, end: int | None = None) -> list[int]:
        lines, at = [], self.text.find(word, start, end)
        while at >= 0:
            lines.append(bisect_right(self.line_starts, at))
            at = self.text.find(word, self.line_starts[lines[-1]], end)
        return lines

    @cached_property
    def _lines_by_word(self) -> dict[str, array[int]]:
        found: dict[str, array[int]] = defaultdict(lambda: array("l"))
        for line, (start, end) in enumerate(pairwise(self.line_starts), 1):
            for word in set(_NAME.findall(self.text, start, end)):
                found[word].append(line)
        return found

    def _pieces_of(self, lines: Iterable[int]) -> Iterable[int]:
        return dict.fromkeys(map(self.piece_at, lines))

    @cached_property
    def _pieces(self) -> list[Span]:
        """A file that is broken, or was cut in a wrong place, is parsed whole like a small one."""
        if self.parent is None and len(self.text) > MAX_PARSED_WHOLE:
            pieces = pieces_of(self.parsable)
            checked = (self.parsable[a:b] for a, b in pieces if b - a <= _MAX_CHECKED_PIECE)
            if all(map(parses, checked)):
                return pieces
        parts = zip(self.part_starts, self.parts, strict=True)
        return [(start, start + len(part.text)) for start, part in parts]

    @cached_property
    def _first_lines(self) -> list[int]:
        return [bisect_right(self.line_starts, start) for start, _ in self._pieces]

    @cached_property
    def parsable(self) -> str:
        """What the parser reads: the text, with all that is not Python blanked out."""
        code = self.masked()
        if self.in_docs or self.file.kind == "notebook":
            from unilab_migrate.syntax.magics import without_magics

            spans = zip(self.part_starts, self.parts, strict=True)
            code = "\n".join(without_magics(code[at : at + len(part.text)]) for at, part in spans)
        return code

    def _find_children(self) -> Iterator[Fragment]:
        if not self.parent and any(mark in self.text for mark in _JUPYTEXT_MARKS):
            from unilab_migrate.syntax.magics import in_comments

            yield from in_comments(self)

    def _offset(self, line: int, byte_column: int) -> int:
        start = self.line_starts[line - 1]
        columns = None if self.parsable.isascii() else self._byte_columns(line)
        return start + (bisect_left(columns, byte_column) if columns else byte_column)

    def _byte_columns(self, line: int) -> list[int]:
        """The UTF-8 column of each character in a line, as the parser counts; none for ASCII."""
        if line not in self._columns_by_line:
            text = self.parsable[self.line_starts[line - 1] : self.line_starts[line]]
            sizes = map(len, map(str.encode, text))
            self._columns_by_line[line] = [] if text.isascii() else [0, *accumulate(sizes)]
        return self._columns_by_line[line]

    def _parse(self, start: int, end: int) -> list[ast.stmt]:
        code, lines_above = self.parsable[start:end], bisect_right(self.line_starts, start) - 1
        try:
            tree = parse_any_version(code)
        except SyntaxError as error:
            line = min(lines_above + (error.lineno or 1), len(self.line_starts) - 1)
            at = self.line_starts[line - 1] + max(0, (error.offset or 1) - 1)
            if self.is_cut:  # The rules are at work already, so it is too late for damage.
                self.file.fault = f"line {line} could not be parsed as python: {error.msg}"
            else:
                self._damage.add(Damage(start, end, min(at, end), error.msg))
            return []
        if sys.version_info < (3, 12):
            from unilab_migrate.syntax.fstrings import place_fields

            place_fields(tree, code)
        return (ast.increment_lineno(tree, lines_above) if lines_above else tree).body

    def _statement_span(self, start: int, end: int) -> Span:
        """The outermost statement that starts on the line, or the simple one that runs over it."""
        line = bisect_right(self.line_starts, start)
        piece = self.piece_at(line)
        if piece not in self._statements_by_line:
            self._statements_by_line[piece] = _by_line(self.statements(piece))
        statement = self._statements_by_line[piece].get(line)
        return self.span(statement) if statement else (start, end)


def _by_line(statements: list[ast.stmt]) -> dict[int, ast.stmt]:
    found: dict[int, ast.stmt] = {}
    nodes: list[ast.AST] = [*statements]
    for node in nodes:
        nodes += [child for child in children(node) if not isinstance(child, ast.expr)]
        if isinstance(node, ast.stmt):
            compound = hasattr(node, "body") or hasattr(node, "cases")
            last = node.lineno if compound else node.end_lineno or node.lineno
            for line in range(node.lineno, last + 1):
                found.setdefault(line, node)
    return found
