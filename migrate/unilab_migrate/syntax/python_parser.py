"""Parses Python of any version with this interpreter's `ast`."""

import ast
import contextlib
import re
import symtable
import sys
import warnings

TOO_DEEP = "it nests deeper than Python allows: 200 brackets, or a few thousand operators"
#: What each release's new syntax looks like. Only these are worth the cost of asking libcst.
_NEW_IN = {
    (3, 11): r"\bexcept\s*\*|[\[:,]\s*\*",
    (3, 12): r"""\b[rR]?[fF][rR]?["']""",
    (3, 13): r"\btype\s|\b(?:def|class)\s+\w+\s*\[",
    (3, 14): r"""\bexcept\b|\b[rR]?[tT][rR]?["']""",
    (3, 15): r"\blazy\s",
}


def parse(source: str) -> ast.Module:
    """`ast.parse`, without the warnings that the project's own escapes would print."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if sys.version_info < (3, 11):
            # There `ast.parse` crashes on very deep trees, where this raises RecursionError.
            with contextlib.suppress(SyntaxError):
                symtable.symtable(source, "", "exec")
        return ast.parse(source)


def parses(source: str) -> bool:
    """Whether it is Python of any version."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            symtable.symtable(source, "", "exec")  # Stricter than `ast`, at half the cost.
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        try:
            parse_any_version(source)
        except SyntaxError:
            return False
    return True


def parse_any_version(source: str) -> ast.Module:
    try:
        return parse(source)
    except (RecursionError, MemoryError):
        raise SyntaxError(TOO_DEEP) from None
    except ValueError as error:
        raise SyntaxError(str(error)) from None
    except SyntaxError as error:
        if error.msg.startswith("too many"):
            raise SyntaxError(TOO_DEEP, (None, error.lineno, error.offset, None)) from None
        newer = (sign for release, sign in _NEW_IN.items() if sys.version_info < release)
        if isinstance(error, IndentationError) or not any(re.search(s, source) for s in newer):
            raise
        from unilab_migrate.syntax.newer_syntax import in_older_syntax

        older = in_older_syntax(source, parse)
        if older is None:
            raise SyntaxError(TOO_DEEP) from None
        if not older:
            raise
        return parse(older)
