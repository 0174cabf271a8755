"""Reports the old paths that are still in use once everything that can be followed has moved."""

import ast
import re
from collections.abc import Iterator
from functools import cache

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.accesses import GETTERS, IMPORTERS, as_access
from unilab_migrate.analysis.python.importers import words_of
from unilab_migrate.analysis.python.records import dumped
from unilab_migrate.dotted import is_file_name, leaf, parent, root
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.move.imports import imported_paths
from unilab_migrate.operations.move.paths import live_text, paths_in, untraced_advice
from unilab_migrate.operations.rule_table import RuleTable
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.nodes import assigned_value, attribute_chain, called_name
from unilab_migrate.syntax.python import PythonFragment, nodes_near, python_in
from unilab_migrate.syntax.source import SourceFile

_COMPUTED_ATTRIBUTE = r"""(?:attr|\.object|\.spy)\(\s*(?!self\b)[^,]+,\s*[^\s"']"""
_COMPUTED_SUBMODULE = r"""f?["']([\w.]+)\.["'{]"""
_ANY_NAME = (*GETTERS, "__dict__", "vars(")
_COMPUTED_IMPORT = rf"import_module\(\s*{_COMPUTED_SUBMODULE}"
_COMPUTED_LOOKUP = re.compile(
    "|".join([_COMPUTED_ATTRIBUTE, _COMPUTED_IMPORT, *map(re.escape, _ANY_NAME)]).encode()
)
# Their settings name modules, so there the name of a whole package is no mere label.
_TOOL_SETTINGS = re.compile(
    r"(?i)\b(mypy|pyright|ruff|isort|pylint|flake8|pytest|coverage|importlinter|deptry)\b"
)
_LOOKUP_WORDS = ("attr(", ".object(", ".spy(", "import_module(", *_ANY_NAME)


class StrayPaths:
    def __init__(self, migration: Migration, table: RuleTable) -> None:
        self._migration, self._table, self._rule = migration, table, migration.rule
        self._names = {leaf(old) for old in table.moves if parent(old) in migration.holders}
        self._holder_of = cache(self._find_holder)
        self._text_advice = cache(self._find_text_advice)
        #: The modules with a finding: of a name taken in one file, or of a computed lookup (None).
        self._reported: set[tuple[str, SourceFile | None]] = set()

    def report(self, visited: list[Fragment]) -> None:
        for file in self._rule.project.files if self._names else ():
            if file.editable and file.is_program:
                with self._rule.guarding(file):
                    self._report_taken(file)
                    self._report_lookups(file)
        self._report_text(visited)

    def _report_text(self, visited: list[Fragment]) -> None:
        """Each old path that is left outside prose, on a line that has no finding yet."""
        migration, told = self._migration, {(f.path, f.line) for f in self._rule.findings}
        for fragment in visited:
            if fragment.in_docs or fragment.language in ("notebook", "cell", "lock"):
                continue
            for hit in paths_in(migration, fragment.text):
                place, start = (fragment.file.path, fragment.position(hit.start())[0]), hit.start()
                is_module = _in_tool_settings(fragment, start)
                advice = self._text_advice(hit[0], fragment.file, is_module)
                if advice and place not in told and live_text(fragment, *migration.stems)(start):
                    told.add(place)
                    self._rule.manual(fragment, start, advice)

    def _find_text_advice(self, path: str, file: SourceFile, is_module: bool) -> str | None:
        """For an old path, or for a module's whose file also has a name that the module lost."""
        old = self._table.match(path.replace(":", "."))
        if old and ("." in old or is_module) and not is_file_name(path):
            return untraced_advice(self._migration, path)
        is_new = self._reported.isdisjoint([(path, None), (path, file)])
        is_holder = "." in path and path in self._migration.holders
        if is_holder and is_new and _is_value_in(file, path):
            lost = (name for name in self._table.defined_in(path) if _may_take(file, path, name))
            return next((untraced_advice(self._migration, f"{path}.{name}") for name in lost), None)
        return None

    def _report_taken(self, file: SourceFile) -> None:
        """Names taken from a module that stays: through a variable, a file or a star import."""
        for name in sorted(self._names & words_of(file.data)):
            for code, node in nodes_near([file], name):
                for path in self._taken_at(code, node, name):
                    if parent(path) in self._migration.holders and self._table.find(path):
                        self._reported.add((parent(path), file))
                        advice = untraced_advice(self._migration, path)
                        self._rule.manual(code, code.span(node)[0], advice)

    def _taken_at(self, code: PythonFragment, node: ast.AST, name: str) -> Iterator[str]:
        tracer, access, value = self._migration.tracer, as_access(node), v.NOTHING
        if access and access.name == name and access.is_item:
            if owner := dumped(access.owner):
                yield from (f"{module}.{name}" for module in tracer.paths(code, owner))
        elif access and access.name == name:
            if not self._is_followed(code, access.owner):
                yield from (f"{module}.{name}" for module in tracer.paths(code, access.owner))
                value = tracer.value(code, access.node)
        elif isinstance(node, ast.alias) and node.name == name:
            value = tracer.variables.bound(code, node)
        elif isinstance(node, ast.Name) and node.id == name and "import *" in code.text:
            value = v.NOTHING if code.scopes.bindings(node) else tracer.value(code, node)
        imported = (each for each in value if isinstance(each, v.Imported))
        yield from (each.dotted for each in imported if _is_passed_on_by_star(each, name, code))

    def _is_followed(self, code: PythonFragment, owner: ast.expr) -> bool:
        """Whether it starts at a variable that holds one import of the library, or else None."""
        held = set()
        for binding in code.scopes.bindings(attribute_chain(owner)[0]):
            statement = code.parent_of(binding) or binding
            paths = dict(imported_paths(statement))
            if isinstance(binding, ast.alias) and binding in paths:
                is_package = isinstance(statement, ast.Import) and not binding.asname
                held.add(root(paths[binding]) if is_package else paths[binding])
            elif getattr(assigned_value(code, binding), "value", binding) is not None:
                return False
        return len(held) == 1 and root(held.pop()) in self._migration.stems

    def _report_lookups(self, file: SourceFile) -> None:
        """`getattr(module, name)`, if a string or a config holds a name that the module lost."""
        sees_library = not words_of(file.data).isdisjoint(self._migration.stems)
        for code in python_in(file) if sees_library and _COMPUTED_LOOKUP.search(file.data) else ():
            for node in code.near_any(*_LOOKUP_WORDS):
                modules = self._searched_by(code, node)
                for module in (each for each in modules if each in self._migration.holders):
                    if advice := self._lookup_advice(module, file):
                        self._reported.add((module, None))
                        self._rule.manual(code, code.span(node)[0], advice)

    def _searched_by(self, code: PythonFragment, node: ast.AST) -> list[str]:
        """The modules that a call takes a computed name from, as an attribute or a submodule."""
        if isinstance(node, ast.Call) and node.args and called_name(node) in IMPORTERS:
            package = re.match(_COMPUTED_SUBMODULE, code.source(node.args[0]))
            return [package[1]] if package else []
        if isinstance(node, ast.Call) and node.args and called_name(node.func) in GETTERS:
            return self._migration.tracer.paths(code, node.args[0])
        access = as_access(node)
        if access is None or access.name:
            return []
        owner = dumped(access.owner) if access.is_item else access.owner
        return self._migration.tracer.paths(code, owner) if owner else []

    def _lookup_advice(self, module: str, user: SourceFile) -> str | None:
        holders = {name: self._holder_of(name, user) for name in self._table.defined_in(module)}
        found = [(name, file) for name, file in holders.items() if file]
        if not found:
            return None
        (name, file), *others = found
        advice = untraced_advice(self._migration, f"{module}.{name}")
        advice += f" This may look it up, as {file.name} has its name."
        return advice + (f" Check {', '.join(name for name, _ in others)} too." if others else "")

    def _find_holder(self, name: str, user: SourceFile) -> SourceFile | None:
        """A file that has the name as a whole value. A plain word counts only in `user`."""
        project, files = self._rule.project, [user]
        if re.search("[A-Z_]", name):
            files += [*project.containing(name), *project.configs_holding(name)]
        return next((file for file in files if _is_value_in(file, name)), None)


def _in_tool_settings(config: Fragment, offset: int) -> bool:
    if not config.file.name.endswith((".toml", ".ini", ".cfg")):
        return False
    start, end = config.line_span(config.text.rfind("\n[", 0, offset) + 1)
    return bool(_TOOL_SETTINGS.search(f"{config.file.path.name} {config.text[start:end]}"))


def _is_value_in(file: SourceFile, text: str) -> bool:
    if not file.may_run or text.encode() not in file.data:
        return False
    value = rf"""["']{text}\\?["']""" if file.is_program else rf"(?<![\w./-]){text}(?![\w./-])"
    return bool(re.search(value.encode(), file.data))


def _may_take(file: SourceFile, module: str, name: str) -> bool:
    """By a string, or as an attribute of what a loader has made of the module's path."""
    attribute = rf"(?<!\.{leaf(module)})\.{name}\b"
    return _is_value_in(file, name) or bool(re.search(attribute.encode(), file.data))


def _is_passed_on_by_star(found: v.Imported, name: str, user: PythonFragment) -> bool:
    """A star import's own file is told where it moves."""
    home = found.importer
    if home is user or not isinstance(home, PythonFragment):
        return False
    has_star = f"from {parent(found.dotted)} import *" in home.text
    return has_star and not home.scopes.bound_in(home.scopes.module, name)
