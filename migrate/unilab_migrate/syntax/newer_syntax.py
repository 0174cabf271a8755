"""Respells syntax that the running Python does not know, keeping every name in its place.

libcst reads all Python versions, but is too slow to give to every file. It only finds the newer
constructs here. They are overwritten with older ones of the same length, for `ast` to parse.
"""

import faulthandler
import re
import sys
from collections.abc import Callable
from functools import partial
from itertools import accumulate

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from unilab_migrate.workers import Workers

Parser = Callable[[str], object]
_RECURSION_LIMIT = 15_000


def in_older_syntax(source: str, parse: Parser) -> str | None:
    """`source` as `parse` can read it. Empty if it is no Python at all, and None if too deep."""
    # Deep nesting overflows the stack of libcst's native parser, so it gets its own process.
    with Workers() as workers:
        return workers.start(partial(_respell, source, parse))()


def _respell(source: str, parse: Parser) -> str | None:
    faulthandler.disable()  # The parent reports a crash.
    sys.setrecursionlimit(_RECURSION_LIMIT)
    respeller = _Respeller(source, parse)
    try:
        MetadataWrapper(cst.parse_module(source), unsafe_skip_copy=True).visit(respeller)
    except (cst.ParserSyntaxError, cst.CSTValidationError, cst.CSTLogicError):
        return ""
    except RecursionError:
        return None
    return "".join(respeller.characters)


class _Respeller(cst.CSTVisitor):
    METADATA_DEPENDENCIES = (PositionProvider,)

    def __init__(self, source: str, parse: Parser) -> None:
        self._source, self._parse = source, parse
        self.characters = list(source)
        self._line_starts = [0, *accumulate(len(line) + 1 for line in source.split("\n"))]

    def on_visit(self, node: cst.CSTNode) -> bool:
        match type(node).__name__:
            case "FormattedString" | "TemplatedString" | "ConcatenatedString":
                return self._string(node)
            case "LazyImport" | "LazyImportFrom":
                self._write(self._span(node)[0], "0;  ")
        match node:
            case cst.TypeAlias():
                self._write(self._span(node)[0], "_ = ")
                self._parameters(node.type_parameters)
            case cst.FunctionDef() | cst.ClassDef():
                self._parameters(node.type_parameters)
            case cst.ExceptHandler() | cst.ExceptStarHandler():
                self._handler(node)
            case cst.Index(star="*") | cst.Param(annotation=cst.Annotation(cst.StarredElement())):
                start = self._span(node.annotation if isinstance(node, cst.Param) else node)[0]  # type: ignore[arg-type]
                self._write(self._source.index("*", start), " ")
            case cst.TypeParameters():
                return False
        return True

    def _span(self, node: cst.CSTNode) -> tuple[int, int]:
        start, end = (where := self.get_metadata(PositionProvider, node)).start, where.end
        return (
            self._line_starts[start.line - 1] + start.column,
            self._line_starts[end.line - 1] + end.column,
        )

    def _write(self, offset: int, text: str) -> None:
        self.characters[offset : offset + len(text)] = text

    def _blank(self, start: int, end: int) -> None:
        """Spaces, one for each byte, so that the columns further along the line stay right."""
        for index, character in enumerate(self._source[start:end], start):
            self.characters[index] = "\n" if character == "\n" else " " * len(character.encode())

    def _parameters(self, parameters: cst.TypeParameters | None) -> None:
        if parameters is not None:
            start, end = self._span(parameters.lbracket)[0], self._span(parameters.rbracket)[1]
            self._blank(start, end)
            for index in range(start, end):
                if self._source[index] == "\n":
                    self.characters[index] = "\\\n"

    def _handler(self, node: cst.ExceptHandler | cst.ExceptStarHandler) -> None:
        if isinstance(node, cst.ExceptStarHandler):
            self._write(self._source.index("*", self._span(node)[0]), " ")
        if isinstance(node.type, cst.Tuple) and not node.type.lpar:
            for element in node.type.elements[:-1]:
                self._write(self._source.index(",", self._span(element.value)[1]), "|")

    def _string(self, node: cst.CSTNode) -> bool:
        """Turn a string that this interpreter rejects into a tuple of its fields."""
        start, end = self._span(node)
        text = self._source[start:end]
        if re.match("[tT]|[rR][tT]", text):
            text = re.sub("[tT]", "f", text, count=1)
        try:
            self._parse(f"({text})")
        except SyntaxError:
            self._blank(start, end)
            self._write(start, "(")
            self._write(end - 1, ")")
            self._keep_fields(node)
        else:
            self._write(start, text)
        return False

    def _keep_fields(self, node: cst.CSTNode) -> None:
        for child in node.children:
            if child is getattr(node, "expression", None):
                start, end = self._span(child)
                self._write(start, self._source[start:end] + ",")
                child.visit(self)
            else:
                self._keep_fields(child)
