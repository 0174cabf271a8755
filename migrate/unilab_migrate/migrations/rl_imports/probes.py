"""Code that asks whether the old package is installed, or which release it is."""

import ast
import re
from collections.abc import Sequence

from unilab_migrate.migrations.rl_imports.migration import RlMigration
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.nodes import ancestors, called_name, last_name, text_of
from unilab_migrate.syntax.python import PythonFragment

_TESTS = ("startswith", "contains", "check_version", "require_version")
_VERSION_ADVICE = (
    "this test was written for unilab-rl's version numbers, and now gets unilab's, which are "
    "unrelated. Keep the branch that unilab-rl 1.4.15 took."
)


def move_guards(migration: RlMigration) -> None:
    """`find_spec("uni_rl")` moves only once no import that it may protect stays behind."""
    staying = next(iter(migration.remaining), None)
    for code, start, end in migration.guards:
        if staying and not code.in_docs:
            message = (
                f"this asks whether uni_rl is installed, which {staying} still uses. Ask for "
                '"unilab" where it guards code that has moved.'
            )
            migration.rule.manual(code, start, message)
        else:
            migration.move(code, start, "uni_rl is now unilab", Edit(start, end, "unilab"))


def report_version_tests(migration: RlMigration, code: PythonFragment) -> None:
    if migration.target == "beside" or not re.search(r"__version__|unilab[-_]rl", code.text):
        return
    words = ("__version__", "unilab", *re.findall(r"__version__ as (\w+)", code.text))
    for node in dict.fromkeys(node for word in words for node in code.near(word)):
        if _is_old_version(migration, code, node, words) and _is_tested(code, node, follows=3):
            migration.rule.manual(code, code.span(node)[0], _VERSION_ADVICE)


def _is_old_version(
    migration: RlMigration, code: PythonFragment, node: ast.AST, words: Sequence[str]
) -> bool:
    if isinstance(node, ast.Call) and node.args:
        asks = called_name(node) in ("version", "get_distribution", "distribution")
        return asks and text_of(node.args[0]) in ("unilab-rl", "unilab_rl")
    if isinstance(node, ast.expr) and last_name(node) in words:
        return "uni_rl.__version__" in migration.tracer.paths(code, node)
    return False


def _is_tested(code: PythonFragment, node: ast.AST, follows: int) -> bool:
    """Whether the value is compared, here or through up to `follows` variables."""
    for holder in ancestors(code, node):
        if isinstance(holder, ast.Compare):
            return not isinstance(holder.ops[0], ast.Is | ast.IsNot)
        if called_name(holder) in _TESTS:
            return True
        if isinstance(holder, ast.stmt):
            targets = getattr(holder, "targets", None) or [getattr(holder, "target", None)]
            names = (n for t in targets if t for n in ast.walk(t) if isinstance(n, ast.Name))
            uses = (use for n in names for use in code.scopes.uses(n.id, code.scopes.owner_of(n)))
            reads = (use for use in uses if isinstance(use.ctx, ast.Load))
            return follows > 0 and any(_is_tested(code, use, follows - 1) for use in reads)
    return False
