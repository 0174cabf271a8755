"""Python that names the old package as a whole or asks for its version."""

import ast
import re
from collections.abc import Collection, Sequence

from unilab_migrate.analysis.python.structure import user_of
from unilab_migrate.dotted import parent
from unilab_migrate.migrations.rl_imports.migration import RlMigration
from unilab_migrate.names import NEW_PACKAGE, OLD_PACKAGE
from unilab_migrate.operations.move import paths
from unilab_migrate.operations.move.strings import LOGGERS, METADATA, Strings, module_name_parts
from unilab_migrate.syntax.excerpt import Edit
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.nodes import (
    ancestors,
    called_name,
    enclosing,
    last_name,
    reads_of_targets,
    text_of,
)
from unilab_migrate.syntax.python import PythonFragment

_OLD_NAME = re.compile(r"[uU](?:(?i:ni[-_]rl|nilab[-_]+rl)|nilab\.rl)")
_DISTRIBUTION = re.compile(r"(?i)unilab[-_]+rl")
_INSTALLS = re.compile(
    r"(?i)^unilab[-_]+rl *[\[=<>~@!]|unilab\[[^]]*uni[-_]rl|--extra[ =]uni[-_]rl"
    r"|\b(install|add) [^\n/]*unilab[-_]+rl|\bgit\+\S+/unilab[-_]+rl\b"
)
_SHOWS = r"print|warn(ing)?|info|error|(importor)?skip(if)?"
_TAKE_LABELS = (
    r"(Pure)?(Posix)?Path|join(path)?|r?glob|chdir|isdir|exists|open|m(ake|k)dirs?|print|init"
)
_LABEL = r"""(?ix)
    (project|entity|group|tags?|title|label|prog|experiment|run|job|dir|folder)(_?name)?
    ["']? \]? \s* [:=] \s* \[? \w?["']\Z"""
_FOLDER_WORDS = ("-packages/uni_rl", "uni_rl.__file__", "uni_rl.__path__")
_INSTALLED_FOLDER = r"""(?x) (?P<path>(?:site|dist)-packages/uni_rl\b) | \buni_rl\.__path__\[
    | dirname\((?:[\w.]+\()?uni_rl\.__file__ | \buni_rl\.__file__\)(?:\.\w+\(\))?\.parent\b"""
_TESTS = ("startswith", "contains", "check_version", "require_version")
_VERSION_ADVICE = (
    "this test was written for unilab-rl's version numbers, and now gets unilab's, which are "
    "unrelated. Keep the branch that unilab-rl 1.4.15 took."
)


class RlStrings(Strings):
    _migration: RlMigration

    def _words(self) -> Collection[str]:
        return dict.fromkeys(_OLD_NAME.findall(self._code.text))

    def _string(self, node: ast.AST, start: int, end: int) -> None:
        migration, code = self._migration, self._code
        written, value = code.text[start:end], text_of(node) or ""
        if _DISTRIBUTION.fullmatch(value):
            self._package_name(node, value, start, end)
        elif _INSTALLS.search(written) and not paths.old_import(migration, written):
            if migration.target == "beside":
                return
            message = "this text asks for unilab-rl, which is now part of unilab: reword it."
            is_shown = enclosing(code, node, ast.Raise) or re.fullmatch(
                _SHOWS, called_name(user_of(self._code, node))
            )
            (migration.rule.note if is_shown else migration.rule.manual)(code, start, message)
        else:
            super()._string(node, start, end)

    def _package_name(self, node: ast.AST, value: str, start: int, end: int) -> None:
        migration, code = self._migration, self._code
        holder, call = code.parent_of(node), self._imported_name(user_of(self._code, node))
        is_path = isinstance(getattr(holder, "op", None), ast.Div)
        if (
            is_path
            or re.fullmatch(_TAKE_LABELS, call)
            or re.search(_LABEL, code.text[max(0, start - 40) : start])
        ):
            return
        new = None
        if value == OLD_PACKAGE and call in LOGGERS:
            new = NEW_PACKAGE
        elif call in (("find_spec",) if value == OLD_PACKAGE else METADATA):
            new = "unilab"
        elif value == OLD_PACKAGE and any(map(self._is_extended, self._with_reads(node))):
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


def move_guards(migration: RlMigration) -> None:
    """`find_spec("uni_rl")` moves only once no import that it may protect stays behind."""
    for code, start, end in migration.guards:
        if not code.in_docs and (staying := migration.still_needed):
            message = (
                f"this asks whether uni_rl is installed, which {staying} still uses. Ask for "
                '"unilab" where it guards code that has moved.'
            )
            migration.rule.manual(code, start, message)
        else:
            migration.move(code, start, "uni_rl is now unilab", Edit(start, end, "unilab"))


def report_installed_files(migration: RlMigration, fragment: Fragment) -> None:
    """Files that are copied over the installed package, or read from it, are no longer there."""
    if fragment.in_docs or not any(word in fragment.text for word in _FOLDER_WORDS):
        return
    is_code = isinstance(fragment, PythonFragment)
    for hit in re.finditer(_INSTALLED_FOLDER, fragment.text):
        start = hit.start()
        if hit["path"]:
            is_live = paths.live_text(fragment, OLD_PACKAGE)(start) and not fragment.covered(start)
        else:
            is_live = is_code and "#" not in fragment.text[fragment.line_span(start)[0] : start]
        if is_live:
            message = (
                "this leads into uni_rl's installed folder, and unilab.rl has other files. If it "
                "changes one, make that change in a subclass."
            )
            migration.rule.manual(fragment, start, message)


def report_module_tests(migration: RlMigration, code: PythonFragment) -> None:
    """A test such as `"rsl_rl_ppo" in cls.__module__` would give the other answer, in silence."""
    parts = module_name_parts(code) if OLD_PACKAGE in code.text else []
    for node in parts:
        if not (part := text_of(node)) or OLD_PACKAGE in part:
            continue
        test = getattr(str, called_name(code.parent_of(node)) or "__contains__")
        moves = ((parent(old), parent(new)) for old, new in migration.names.homes.items() if new)
        if changed := next((m for m in moves if test(m[0], part) != test(m[1], part)), None):
            message = (
                f"this test of a module's name may give another answer, as classes of {changed[0]} "
                f"are now in {changed[1]}. Use isinstance, or test for the new name."
            )
            migration.rule.manual(code, code.span(node)[0], message)


def report_version_tests(migration: RlMigration, code: PythonFragment) -> None:
    for call in code.near("minversion"):
        has_minimum = any(each.arg == "minversion" for each in getattr(call, "keywords", ()))
        if has_minimum and OLD_PACKAGE in map(text_of, getattr(call, "args", ())):
            message = f"{NEW_PACKAGE} has no __version__, so this would skip: delete minversion."
            migration.rule.manual(code, code.span(call)[0], message)
    if migration.target == "beside" or not re.search(r"__version__|unilab[-_]rl", code.text):
        return
    words = ("__version__", "unilab", *re.findall(r"__version__ as (\w+)", code.text))
    for node in code.near_any(*words):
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
            reads = reads_of_targets(code, holder)
            return follows > 0 and any(_is_tested(code, use, follows - 1) for use in reads)
    return False
