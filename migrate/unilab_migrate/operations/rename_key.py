"""Renames one key of a kind of dict. A subclass knows which dicts are of that kind."""

import ast
from collections.abc import Iterator

from unilab_migrate.analysis.python.dict_keys import is_key
from unilab_migrate.analysis.python.dual_spelling import NewSpelling
from unilab_migrate.analysis.python.keyword_uses import passed_on_to, takers
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.operations.proposals import Proposal, question, rename
from unilab_migrate.syntax.nodes import text_of
from unilab_migrate.syntax.python import PythonFragment


class RenameKey:
    def __init__(self, tracer: Tracer, old: str, new: str) -> None:
        self.tracer, self.old, self.new = tracer, old, new

    def judge(self, code: PythonFragment, node: ast.AST, edit: Proposal) -> Proposal | None:
        """The edit, a question, or None for another dict's key. Some names need no judging."""
        return edit

    def find(self, code: PythonFragment) -> Iterator[Proposal]:
        nodes = [node for node in code.near(self.old) if is_key(self.tracer, code, node, self.old)]
        already = NewSpelling(self.tracer, code, self.new)
        for node in nodes:
            is_clash = self._holds_something_else(code, node)
            if not is_clash and already.is_served_too(node, self.old):
                continue
            site = self.judge(code, node, rename(code, [node], self.old, self.new))
            if site and site.edits and (is_clash or already.on_same_subject(node)):
                why = f"this dict already has a key `{self.new}`: merge the two, or rename that one"
                site = question(code, node, self.old, why)
            if site:
                yield site
            if site and site.edits:
                yield from self._unpacked(code, node)

    def _unpacked(self, code: PythonFragment, key: ast.AST) -> Iterator[Proposal]:
        """The parameters that the key fills through `**`."""
        why = f"the key `{self.old}` is now `{self.new}`, and `**` passes it here: rename this too"
        for there, callee in passed_on_to(self.tracer, code, key, self.old):
            for home, node in takers(self.tracer, self.tracer.value(there, callee), self.old):
                if not is_key(self.tracer, home, node, self.old):
                    yield question(home, node, self.old, why)

    def _holds_something_else(self, code: PythonFragment, node: ast.AST) -> bool:
        """Whether the same dict literal gives the new key a different value."""
        literal = code.parent_of(node)
        if not isinstance(literal, ast.Dict):
            return False
        pairs = zip(literal.keys, literal.values, strict=True)
        held = {code.source(item) for key, item in pairs if key is node or text_of(key) == self.new}
        return len(held) > 1
