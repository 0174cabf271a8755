"""What the finders report: a place to rewrite, or to ask about."""

import ast
from collections.abc import Iterable
from typing import NamedTuple

from unilab_migrate.analysis.python.member_uses import offset_of
from unilab_migrate.engine.rule import Edit
from unilab_migrate.migrations.group_id.model import Sample
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.python import PythonFragment

THE_PROJECTS = (Sample(),)


class Site(NamedTuple):
    """A place to rewrite or, with no edits, to ask about. Either holds only if `samples` move."""

    code: Fragment
    offset: int
    message: str
    samples: tuple[Sample, ...] = THE_PROJECTS
    edits: tuple[Edit, ...] = ()
    #: It only says why the place was left, and asks for nothing.
    is_note: bool = False
    #: It names a function of slime's that moved again after 0.3.1.
    has_moved_since: bool = False


def rename(
    code: PythonFragment,
    nodes: list[ast.AST],
    names: tuple[str, str],
    what: str,
    samples: Iterable[Sample] = THE_PROJECTS,
) -> Site:
    old, new = names
    offsets = [offset_of(code, node, old) for node in nodes]
    if not all(code.text.startswith(old, at) for at in offsets):
        message = f"{what} `{old}` is written in pieces or with escapes: change it to `{new}`"
        return Site(code, offsets[0], message, tuple(samples))
    edits = tuple(Edit(at, at + len(old), new) for at in offsets)
    return Site(code, offsets[0], f"{what} `{old}` becomes `{new}`", tuple(samples), edits)


def question(
    code: PythonFragment, node: ast.AST, name: str, message: str, samples: Iterable[Sample] = ()
) -> Site:
    return Site(code, offset_of(code, node, name), message, tuple(samples) or THE_PROJECTS)
