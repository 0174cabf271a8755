"""Renames one field or method wherever code names it. A subclass knows whose member it is."""

import ast
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import Any

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.accesses import as_access, computed_attributes
from unilab_migrate.analysis.python.dual_spelling import NewSpelling
from unilab_migrate.analysis.python.keyword_uses import takers
from unilab_migrate.analysis.python.member_uses import MemberUses, Use
from unilab_migrate.analysis.python.records import Fields, dumped, meets_fields
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.operations.proposals import Proposal, question, rename
from unilab_migrate.syntax.nodes import text_of
from unilab_migrate.syntax.python import PythonFragment, nodes_near

_COMPUTED_NAME = re.compile(r"""attr\([^,]*,\s*[^\s"']""")
_UNPACKED_FIELDS = re.compile(rb"\*\*[\w.()\[\]]{0,80}(?:dict|vars|model_dump)")


class RenameMember(ABC):
    """`untraced` is the finding for a use that may be the member's, and cannot be edited."""

    def __init__(self, tracer: Tracer, old: str, new: str, untraced: str) -> None:
        self.tracer, self.old, self.new, self.untraced = tracer, old, new, untraced
        self.uses = MemberUses(tracer, old)
        self.new_spelling = cache(lambda code: NewSpelling(tracer, code, new))

    @abstractmethod
    def judge(self, use: Use) -> Proposal | None:
        """An edit or a question, or None if the use is of something else."""

    def is_deliberate(self, code: PythonFragment, node: ast.AST) -> bool:
        """Whether the old name is meant to stay here, as in code that serves both releases."""
        return False

    def ask(self, code: PythonFragment, node: ast.AST, owners: Iterable[Any] = ()) -> Proposal:
        return question(code, node, self.old, self.untraced, owners)

    def rename(self, code: PythonFragment, node: ast.AST, owners: Iterable[Any] = ()) -> Proposal:
        if not isinstance(node, ast.keyword) and self.new_spelling(code).on_same_subject(node):
            why = (
                f"this function uses both `{self.old}` and `{self.new}` on one object, and they"
                " would become one member: merge them, or give the other use its own name"
            )
            return question(code, node, self.old, why, owners)
        return rename(code, [node], self.old, self.new, owners)

    def site(self, code: PythonFragment, node: ast.AST) -> Proposal | None:
        """What becomes of a node, if it spells the old name."""
        use = self.uses.at(code, node)
        site = self.judge(use) if use else None
        if use and (site is None or site.is_note) and (met := next(self._stands_in(use), None)):
            site = self.ask(code, node, met.owners)
        if site is None and not (use and use.kind == "member"):
            site = self.indirect_site(code, node)
        return None if site is None or self.is_deliberate(code, node) else site

    def indirect_site(self, code: PythonFragment, node: ast.AST) -> Proposal | None:
        """A string or a dict may serve something else too, so it is reported and never edited."""
        if text_of(node) == self.old and meets_fields(self.tracer, code, node):
            return self.ask(code, node)
        for use in self.uses.elsewhere(code, node):
            if not (met := self.judge(use)) or met.is_note or self.new in self._spellings(use):
                continue
            if not self.is_deliberate(use.code, use.node):
                return self.ask(code, node, met.owners)
        return None

    def computed_names(self, code: PythonFragment) -> Iterator[Proposal]:
        """The strings that `getattr(x, name)` is traced back to, as through an attribute."""
        for subject, key in computed_attributes(code) if _COMPUTED_NAME.search(code.text) else ():
            use = Use("member", code, key, v.NOTHING, subject)
            if self._spellings(use) != {self.old}:
                continue
            if met := self.judge(use._replace(owner=self.tracer.value(code, subject))):
                nodes = (text.node if text.code is code else use.node for text in self._texts(use))
                wanted = (node for node in nodes if not self.is_deliberate(code, node))
                yield from (self.ask(code, node, met.owners) for node in wanted)

    def filled_parameters(self, code: PythonFragment) -> Iterator[Proposal]:
        """The parameters that the member fills by its name, in `f(**vars(x))` and its like."""
        for home, taker in takers(self.tracer, _given_fields(self.tracer), self.old):
            if home is code and isinstance(taker, ast.arg):
                yield self.ask(code, taker)

    def _stands_in(self, use: Use) -> Iterator[Proposal]:
        """If this is a mock's member, the edits of the places that the mock gets to."""
        code, subject, tracer = use.code, use.subject, self.tracer
        if subject is None or not any(isinstance(each, v.Lookalike) for each in use.owner):
            return
        mocks: Iterable[tuple[PythonFragment, ast.AST]]
        if isinstance(subject, ast.ClassDef):
            mocks = tracer.callers.calls_of_class(v.Definition(code, subject))
        elif use.kind == "argument":
            mocks = [(code, code.parent_of(subject) or subject)]
        else:
            mocks = [(code, subject)]
        for there, node, keys, _ in (at for mock in mocks for at in tracer.forward.places(*mock)):
            access = None if keys else as_access(there.parent_of(node))
            reached = access and self.uses.member_at(there, access.key or access.node)
            if reached and reached.subject is node and (met := self.judge(reached)) and met.edits:
                yield met

    def _texts(self, use: Use) -> list[v.Text]:
        value = self.tracer.value(use.code, use.node) if isinstance(use.node, ast.expr) else ()
        return [each for each in value if isinstance(each, v.Text)]

    def _spellings(self, use: Use) -> set[str]:
        """Which of the two names a variable may hold. Code that tries both needs no change."""
        return {str(text.node.value) for text in self._texts(use)} & {self.old, self.new}


@lru_cache(maxsize=1)  # One search serves all of a rule's members.
def _given_fields(tracer: Tracer) -> v.Value:
    """What the project calls with a record's fields for its keywords."""
    found = v.NOTHING
    files = (f for f in tracer.project.containing("**") if _UNPACKED_FIELDS.search(f.data))
    for code, call in nodes_near(files, "**"):
        named = call.keywords if isinstance(call, ast.Call) else []
        unpacked = [k.value for k in named if not k.arg and dumped(k.value)]
        if Fields() in tracer.either(code, unpacked):
            found |= tracer.value(code, call.func)
    return found
