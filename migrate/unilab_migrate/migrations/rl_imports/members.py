"""What is particular to the members of `uni_rl`'s learners."""

import ast
import re
from collections.abc import Collection

from unilab_migrate.migrations.rl_imports.metrics import report_old_keys
from unilab_migrate.operations.members import Members
from unilab_migrate.operations.migration import Migration
from unilab_migrate.syntax.nodes import FUNCTIONS, enclosing, text_of
from unilab_migrate.syntax.python import PythonFragment

# Runners look this up on whatever learner they are given, so its class does not matter.
_SYNC, _NEW_SYNC = "dp_initial_sync_tensors", "dp_initial_sync"


class RlMembers(Members):
    def __init__(self, migration: Migration) -> None:
        super().__init__(migration)
        self._renamed[_SYNC] = _NEW_SYNC

    def _sought(self) -> Collection[str]:
        """The other renamed methods have names that half of all RL code uses."""
        return self.hooks.keys() - {_SYNC}

    def check(self, visited: list[PythonFragment]) -> None:
        super().check(visited)
        renamed = self._migration.names.derived["renamed"]
        if any(f"{origin}.{_SYNC}" in renamed for origin in self._origins):
            self.hooks[_SYNC] = _NEW_SYNC

    def _check_calls(self, code: PythonFragment, spellings: set[str]) -> None:
        super()._check_calls(code, spellings)
        report_old_keys(self._migration, self._receivers, code)

    def _definition(self, code: PythonFragment, node: ast.AST, word: str) -> None:
        if word != _SYNC:
            super()._definition(code, node, word)
        elif isinstance(enclosing(code, node, (ast.ClassDef, *FUNCTIONS)), ast.ClassDef):
            self._rename_sync(code, code.text.index(word, code.span(node)[0]))

    def _use(self, code: PythonFragment, node: ast.AST, word: str) -> None:
        if word != _SYNC:
            super()._use(code, node, word)
        elif word in (text_of(node), getattr(node, "attr", None)):
            self._rename_sync(code, code.text.rindex(word, *code.span(node)))

    def _rename_sync(self, code: PythonFragment, start: int) -> None:
        self.hooks[_SYNC] = _NEW_SYNC
        both = re.search(rf"def {_NEW_SYNC}\b", code.text)
        self._rename(code, start, _SYNC, _NEW_SYNC, "this file defines that too" if both else "")
