"""Corrects the positions that Python before 3.12 gives to fields of multi-line f-strings."""

import ast
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any

from unilab_migrate.syntax.nodes import children, first_line

_PREFIX = re.compile(r"""[fF][rR]?(?:'''|\"\"\")""")
_FIELD_START = re.compile(rb"\{\{|\{")
_FIELD_END = re.compile(rb"[}!:=]")


def place_fields(tree: ast.Module, source: str) -> None:
    """Parse each such field again where it really stands, and put that in the tree."""
    if not _PREFIX.search(source):
        return
    lines = source.encode().splitlines(keepends=True)
    quoted = [at for at, line in enumerate(lines, 1) if b"'''" in line or b'"""' in line]
    stack: list[Any] = [tree]
    while stack:
        node = stack.pop()
        if hasattr(node, "lineno"):
            first, last = first_line(node), node.end_lineno
            if first == last or bisect_left(quoted, first) == bisect_right(quoted, last):
                continue
        if not isinstance(node, ast.JoinedStr):
            stack += children(node)
            continue
        text = b"".join(lines[node.lineno - 1 : node.end_lineno])
        cursor, line = node.col_offset, node.lineno
        for field in _fields(node):
            if found := _find(field.value, text, cursor):
                field.value, start, end = found
                line += text.count(b"\n", cursor, start)
                _move(field.value, line, start - text.rfind(b"\n", 0, start) - 1)
                cursor, line = end, line + text.count(b"\n", start, end)


def _fields(string: ast.JoinedStr) -> Iterator[ast.FormattedValue]:
    for value in string.values:
        if isinstance(value, ast.FormattedValue):
            yield value
            if isinstance(value.format_spec, ast.JoinedStr):
                yield from _fields(value.format_spec)


def _find(wanted: ast.expr, text: bytes, cursor: int) -> tuple[ast.expr, int, int] | None:
    """The next field that spells `wanted`: its tree, its brace, and the end of its expression."""
    for brace in _FIELD_START.finditer(text, cursor):
        for end in _FIELD_END.finditer(text, brace.end()) if brace[0] == b"{" else ():
            try:
                found = ast.parse(b"(%b)" % text[brace.end() : end.start()], mode="eval").body
            except SyntaxError:
                if end[0] == b"}" and text.count(b"{", brace.end(), end.start()) == 0:
                    break
                continue
            if ast.dump(found) == ast.dump(wanted):
                return found, brace.start(), end.start()
            if end[0] == b"}":
                break
    return None


def _move(expression: ast.expr, line: int, column: int) -> None:
    for node in ast.walk(expression):
        where = vars(node)
        for row, col in (("lineno", "col_offset"), ("end_lineno", "end_col_offset")):
            if row in where:
                where[col] += column if where[row] == 1 else 0
                where[row] += line - 1
