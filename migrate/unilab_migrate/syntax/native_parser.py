"""Parses Python with this interpreter's own grammar."""

import ast
import contextlib
import symtable
import sys
import warnings

TOO_DEEP = "it nests deeper than Python allows: 200 brackets, or a few thousand operators"


def parse(source: str) -> ast.Module:
    """`ast.parse`, without the warnings that the project's own escapes would print."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if sys.version_info < (3, 11):
            # There `ast.parse` crashes on very deep trees, where this raises RecursionError.
            with contextlib.suppress(SyntaxError):
                symtable.symtable(source, "", "exec")
        return ast.parse(source)
