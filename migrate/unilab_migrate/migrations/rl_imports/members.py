"""What is particular to the members of `uni_rl`'s learners."""

import ast
import re
from collections.abc import Collection

from unilab_migrate.migrations.rl_imports.metrics import report_old_keys
from unilab_migrate.operations.members import Members
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.proposals import rename
from unilab_migrate.syntax.nodes import FUNCTIONS, bound_name, enclosing, text_of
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

    def _check_node(self, code: PythonFragment, node: ast.AST, word: str) -> None:
        if word != _SYNC:
            super()._check_node(code, node, word)
            return
        owner = enclosing(code, node, (ast.ClassDef, *FUNCTIONS))
        is_method = bound_name(node) == word and isinstance(owner, ast.ClassDef)
        if is_method or word in (text_of(node), getattr(node, "attr", None)):
            self.hooks[_SYNC] = _NEW_SYNC
            site = rename(code, [node], _SYNC, _NEW_SYNC)
            if re.search(rf"def {_NEW_SYNC}\b", code.text):
                why = f"but this file defines that too. Make sure that {_NEW_SYNC} runs your code."
                site = site._replace(message=f"{site.message}, {why}", edits=())
            self._apply([site], word)
