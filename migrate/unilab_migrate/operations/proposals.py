"""What an operation proposes for one place: to rewrite a name, or to ask about it."""

import ast
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from unilab_migrate.analysis.python.member_uses import offset_of
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.python import PythonFragment
from unilab_migrate.syntax.source import SourceFile


class Proposal(NamedTuple):
    """With no edits, it is a question."""

    code: Fragment
    offset: int
    message: str
    #: Whose name it is, for a migration in which that decides whether the name changes.
    owners: tuple[Any, ...] = ()
    edits: tuple[Edit, ...] = ()
    #: It only says why the place was left, and asks for nothing.
    is_note: bool = False
    #: What is left to check once the edits are made.
    follow_up: str = ""


def rename(
    code: PythonFragment, nodes: Sequence[ast.AST], old: str, new: str, owners: Iterable[Any] = ()
) -> Proposal:
    offsets = [offset_of(code, node, old) for node in nodes]
    if not all(code.text.startswith(old, at) for at in offsets):
        message = f"{old} is written in pieces or with escapes: change it to {new}."
        return Proposal(code, offsets[0], message, tuple(owners))
    edits = tuple(Edit(at, at + len(old), new) for at in offsets)
    return Proposal(code, offsets[0], f"{old} is now {new}", tuple(owners), edits)


def question(
    code: PythonFragment, node: ast.AST, name: str, message: str, owners: Iterable[Any] = ()
) -> Proposal:
    return Proposal(code, offset_of(code, node, name), message, tuple(owners))


def see_lines(sites: Iterable[Proposal]) -> str:
    """The end of a finding that stands for several sites in one file."""
    lines = sorted({site.code.position(site.offset)[0] for site in sites})
    return f" See lines {', '.join(map(str, lines))}." if len(lines) > 1 else ""


def see_files(files: Sequence[SourceFile]) -> str:
    """The end of a finding that stands for other files as well."""
    return f" It occurs in {', '.join(file.name for file in files)} too." if files else ""
