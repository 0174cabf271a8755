"""What an operation proposes for one place: to rewrite a name, or to ask about it."""

import ast
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from unilab_migrate.analysis.python.member_uses import offset_of
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.python import PythonFragment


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


def as_one(sites: Sequence[Proposal]) -> Proposal:
    """The first file's first site, made to stand for its other lines and for the other files."""
    file, *others = dict.fromkeys(site.code.file for site in sites)
    here = {site.code.position(site.offset): site for site in sites if site.code.file is file}
    first, lines = here[min(here)], sorted({line for line, _ in here})
    more = f" See lines {', '.join(map(str, lines))}." if len(lines) > 1 else ""
    more += f" It occurs in {', '.join(other.name for other in others)} too." if others else ""
    return first._replace(message=f"{first.message.rstrip('.')}.{more}")
