"""Python source as a syntax tree whose nodes know their character spans."""

from __future__ import annotations

import ast
import contextlib
import re
import symtable
import sys
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from unilab_migrate.formats.fragment import Damage, Fragment, Span
from unilab_migrate.formats.scopes import Scopes

if TYPE_CHECKING:
    from unilab_migrate.engine.source import SourceFile

TOO_DEEP = "it nests deeper than Python allows: 200 brackets, or a few thousand operators"
_MAY_BE_NEWER = re.compile(
    r"""\b(?:type|lazy)\s|\b(?:def|class)\s+\w+\s*\[|\b[rR]?[fFtT][rR]?["']"""
    r"|\bexcept\b|[\[:,]\s*\*"
)


def parse(source: str) -> ast.Module:
    """`ast.parse`, without the warnings that the project's own escapes would print."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if sys.version_info < (3, 11):
            # There `ast.parse` crashes on very deep trees, where this raises RecursionError.
            with contextlib.suppress(SyntaxError):
                symtable.symtable(source, "", "exec")
        return ast.parse(source)


def _parse_any_version(source: str) -> ast.Module:
    try:
        return parse(source)
    except (RecursionError, MemoryError):
        raise SyntaxError(TOO_DEEP) from None
    except ValueError as error:
        raise SyntaxError(str(error)) from None
    except SyntaxError as error:
        if error.msg.startswith("too many"):
            raise SyntaxError(TOO_DEEP, (None, error.lineno, error.offset, None)) from None
        if not _MAY_BE_NEWER.search(source):
            raise
        from unilab_migrate.formats.newer_syntax import in_older_syntax

        older = in_older_syntax(source)
        if older is None:
            raise
        return parse(older)


def python_in(file: SourceFile) -> list[PythonFragment]:
    """The file's Python. What does not parse has an empty tree."""
    return [part for part in file.fragments() if isinstance(part, PythonFragment)]


class PythonFragment(Fragment):
    """Each part is parsed alone, so one broken cell or block does not hide the others."""

    @property
    def tree(self) -> ast.Module:
        return self._parsed[0]

    @cached_property
    def damage(self) -> list[Damage]:
        return self._parsed[1]

    @property
    def nodes(self) -> list[ast.AST]:
        """Every node, parents before their children."""
        return self._walked[0]

    @cached_property
    def scopes(self) -> Scopes:
        return Scopes(self.tree)

    def parent_of(self, node: ast.AST) -> ast.AST | None:
        known = self._near_parents.get(node)
        return known or self._walked[1].get(node)

    def near(self, word: str) -> Iterator[ast.AST]:
        """The nodes whose lines hold `word`, parents first and in source order."""
        hits = re.finditer(re.escape(word), self.text)
        lines = [bisect_right(self.line_starts, hit.start()) for hit in hits]
        stack: list[ast.AST] = [self.tree] if lines else []
        while stack:
            node = stack.pop()
            if hasattr(node, "lineno"):
                first = (getattr(node, "decorator_list", None) or [node])[0].lineno
                index = bisect_left(lines, first)
                if index == len(lines) or lines[index] > node.end_lineno:  # type: ignore[attr-defined]
                    continue
                yield node
            for child in reversed(list(ast.iter_child_nodes(node))):
                self._near_parents[child] = node
                stack.append(child)

    def span(self, node: ast.AST) -> Span:
        where = vars(node)
        return (
            self._offset(where["lineno"], where["col_offset"]),
            self._offset(where["end_lineno"], where["end_col_offset"]),
        )

    def source(self, node: ast.AST) -> str:
        start, end = self.span(node)
        return self.text[start:end]

    @cached_property
    def _near_parents(self) -> dict[ast.AST, ast.AST]:
        return {}

    @cached_property
    def _code(self) -> str:
        """What the parser reads: the text, with all that is not Python blanked out."""
        code = self.masked()
        if self.in_docs or self.file.kind == "notebook":
            from unilab_migrate.formats.magics import without_magics

            spans = zip(self.part_starts, self.parts, strict=True)
            code = "\n".join(without_magics(code[at : at + len(part.text)]) for at, part in spans)
        return code

    def _offset(self, line: int, byte_column: int) -> int:
        start = self.line_starts[line - 1]
        if self._code.isascii():
            return start + byte_column
        return start + bisect_left(self._byte_columns(line), byte_column)

    def _byte_columns(self, line: int) -> list[int]:
        """The UTF-8 column of each character in a line, since the parser counts bytes."""
        if line not in self._columns_by_line:
            columns = self._columns_by_line[line] = [0]
            for character in self._code[self.line_starts[line - 1] : self.line_starts[line]]:
                columns.append(columns[-1] + len(character.encode()))
        return self._columns_by_line[line]

    @cached_property
    def _columns_by_line(self) -> dict[int, list[int]]:
        return {}

    @cached_property
    def _parsed(self) -> tuple[ast.Module, list[Damage]]:
        module, damage = ast.Module(body=[], type_ignores=[]), []
        for start, part in zip(self.part_starts, self.parts, strict=True):
            end = start + len(part.text)
            lines_above = bisect_right(self.line_starts, start) - 1 if start else 0
            try:
                tree = _parse_any_version(self._code[start:end])
            except SyntaxError as error:
                line = min(lines_above + (error.lineno or 1), len(self.line_starts) - 1)
                at = self.line_starts[line - 1] + max(0, (error.offset or 1) - 1)
                damage.append(Damage(start, end, min(at, end), error.msg))
                continue
            if sys.version_info < (3, 12):
                from unilab_migrate.formats.fstrings import place_fields

                place_fields(tree, self._code[start:end])
            module.body += (ast.increment_lineno(tree, lines_above) if lines_above else tree).body
        return module, damage

    @cached_property
    def _walked(self) -> tuple[list[ast.AST], dict[ast.AST, ast.AST]]:
        nodes: list[ast.AST] = [self.tree]
        parents: dict[ast.AST, ast.AST] = {}
        for node in nodes:
            for child in ast.iter_child_nodes(node):
                if not isinstance(child, ast.expr_context):
                    parents[child] = node
                    nodes.append(child)
        return nodes, parents

    def _statement_span(self, start: int, end: int) -> Span:
        """The outermost statement that starts on the line, or the simple one that runs over it."""
        line = bisect_right(self.line_starts, start)
        statements = self._statements_by_line.get(line)
        return self.span(statements) if statements else (start, end)

    @cached_property
    def _statements_by_line(self) -> dict[int, ast.stmt]:
        found: dict[int, ast.stmt] = {}
        for node in self.nodes:
            if isinstance(node, ast.stmt):
                compound = hasattr(node, "body") or hasattr(node, "cases")
                last = node.lineno if compound else node.end_lineno or node.lineno
                for line in range(node.lineno, last + 1):
                    found.setdefault(line, node)
        return found
