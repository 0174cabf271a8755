"""Python strings that name the old distribution, the old package as a whole, or a lost setting."""

import ast
import re
from collections.abc import Collection

from unilab_migrate.migrations.rl_imports import settings
from unilab_migrate.migrations.rl_imports.migration import RlMigration
from unilab_migrate.names import NEW_PACKAGE, OLD_PACKAGE
from unilab_migrate.operations.move import paths
from unilab_migrate.operations.move.strings import LOGGERS, Strings
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.nodes import called_name, enclosing, text_of

_OLD_NAME = re.compile(r"[uU](?:(?i:ni[-_]rl|nilab[-_]+rl)|nilab\.rl)")
_DISTRIBUTION = re.compile(r"(?i)unilab[-_]+rl")
_INSTALLS = re.compile(
    r"(?i)^unilab[-_]+rl *[\[=<>~@]|unilab\[[^]]*uni[-_]rl|--extra[ =]uni[-_]rl"
    r"|\b(install|add) [^\n/]*unilab[-_]+rl"
)
_METADATA = ("version", "distribution", "metadata", "get_distribution", "requires", "from_name")
_SHOWS = re.compile(r"print|warn(ing)?|info|error|(importor)?skip(if)?")
_TAKE_LABELS = re.compile(
    r"(Pure)?(Posix)?Path|join(path)?|r?glob|chdir|isdir|exists|open|m(ake|k)dirs?|print|init"
)
_LABEL = re.compile(
    r"""(?ix) (project|entity|group|tags?|title|label|prog|experiment|run|job|dir|folder)(_?name)?
    ["']? \]? \s* [:=] \s* \[? \w?["']\Z"""
)


class RlStrings(Strings):
    _migration: RlMigration

    def _words(self) -> Collection[str]:
        return dict.fromkeys([*_OLD_NAME.findall(self._code.text), settings.TIMEOUT_KEY])

    def _check(self, node: ast.AST) -> None:
        holder = self._code.parent_of(node)
        is_key = text_of(node) == settings.TIMEOUT_KEY and (
            isinstance(holder, ast.Dict) or isinstance(getattr(holder, "ctx", None), ast.Store)
        )
        is_set = isinstance(getattr(node, "ctx", None), ast.Store) and self._code.source(
            node
        ).endswith(f"training.{settings.TIMEOUT_KEY}")
        is_field = getattr(node, "id", "") == settings.TIMEOUT_KEY and isinstance(
            holder, ast.AnnAssign
        )
        if is_key or is_set or is_field:
            offset = self._code.span(node)[0]
            self._migration.rejects_setting(self._code, offset, settings.TIMEOUT_ADVICE)

    def _string(self, node: ast.AST, start: int, end: int) -> None:
        migration, code = self._migration, self._code
        written, value = code.text[start:end], text_of(node) or ""
        if _DISTRIBUTION.fullmatch(value):
            self._package_name(node, value, start, end)
        elif _INSTALLS.search(written) and not paths.old_import(migration, written):
            if migration.target == "beside":
                return
            message = "this text asks for unilab-rl, which is now part of unilab: reword it."
            is_shown = enclosing(code, node, ast.Raise) or _SHOWS.fullmatch(
                called_name(self._call_of(node))
            )
            (migration.rule.note if is_shown else migration.rule.manual)(code, start, message)
        else:
            super()._string(node, start, end)

    def _package_name(self, node: ast.AST, value: str, start: int, end: int) -> None:
        migration, code = self._migration, self._code
        holder, call = code.parent_of(node), self._imported_name(self._call_of(node))
        is_path = isinstance(getattr(holder, "op", None), ast.Div)
        if (
            is_path
            or _TAKE_LABELS.fullmatch(call)
            or _LABEL.search(code.text[max(0, start - 40) : start])
        ):
            return
        new = None
        if value == OLD_PACKAGE and call in LOGGERS:
            new = NEW_PACKAGE
        elif call in (("find_spec",) if value == OLD_PACKAGE else _METADATA):
            new = "unilab"
        elif value == OLD_PACKAGE and any(map(self._is_extended, (node, *self._reads(node)))):
            migration.leave(code, start, migration.computed_advice(value))
            return
        if migration.target == "beside":
            ours = NEW_PACKAGE if value == OLD_PACKAGE else "unilab-addon"
            message = f"{value} stays installed for upstream's scripts. Moved code runs on {ours}."
            migration.rule.note(code, start, message)
        elif call == "find_spec" and new:
            migration.guards.append((code, start, end))
        elif new:
            migration.move(code, start, f"{value} is now {new}", Edit(start, end, new))
        else:
            instead = f"import {NEW_PACKAGE}" if value == OLD_PACKAGE else "ask for unilab"
            message = (
                f"if {value!r} names the old package here, this fails once that is gone: {instead} "
                "instead. If it is only a label, mark the line `# unilab-migrate: skip`."
            )
            migration.rule.manual(code, start, message)
