"""Moves import statements, and renames what they bind where its name changed."""

import ast
from collections.abc import Iterator
from functools import cache

from unilab_migrate.dotted import is_within, leaf, parent, root
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.move.modules import Import, ModuleVariables
from unilab_migrate.operations.move.renames import Renames, is_in_all
from unilab_migrate.operations.move.statements import Imported, Statement, rewritten
from unilab_migrate.operations.table import Name
from unilab_migrate.syntax.nodes import bound_name, called_name, text_of
from unilab_migrate.syntax.python import PythonFragment
from unilab_migrate.syntax.scopes import Scope


def move_imports(migration: Migration, code: PythonFragment) -> set[ast.AST]:
    """Returns the strings that were dealt with, as the arguments of `import_module`."""
    fallbacks = Fallbacks(migration, code)
    sites = [site for site in _sites(migration, code) if not fallbacks.covers(site)]
    modules = ModuleVariables(migration, code)
    named: dict[Import, str] = {}
    for site in sites:
        name = migration.find(site.path)
        if site.alias.name == "*":
            _move_star(migration, code, site)
        elif name is None or name.is_module:
            modules.add(site)
        elif name.new is None or isinstance(site.statement, ast.Import):
            message = migration.names.advice(site.path)
            migration.leave(code, code.span(site.alias)[0], message, name)
        else:
            named[site] = name.new
            migration.arrived(code, code.span(site.alias)[0], name)
    _move_names(migration, code, named)
    followed = modules.follow()
    _report_merged(migration, code, [site for site in sites if site.replacement])
    by_statement: dict[Statement, list[Import]] = {}
    for site in sites:
        if site.replacement:
            by_statement.setdefault(site.statement, []).append(site)
    for statement, moved in by_statement.items():
        edits = rewritten(code, statement, {site.alias: site.replacement for site in moved})
        edits += [edit for site in moved for edit in site.edits]
        migration.move(code, code.span(statement)[0], _describe(moved), *edits)
    return followed


def _report_merged(migration: Migration, code: PythonFragment, moved: list[Import]) -> None:
    """Code that imports both spellings may compare them, or convert from one to the other."""
    sites = {name.new: site for site in moved if (name := migration.find(site.path)) and name.new}
    packages = sorted({root(path) for path in sites if parent(path) in code.text})
    for node in code.near_any(*packages):
        for alias, path in imported_paths(node):
            if (site := sites.get(path)) and bound_name(alias) != bound_name(site.alias):
                message = (
                    f"{site.path} is now {path}, which this file imports too. If it has to tell "
                    "the two apart, put this import back and mark it `# unilab-migrate: skip`."
                )
                migration.rule.manual(code, code.span(site.alias)[0], message)


def _describe(moved: list[Import]) -> str:
    module, name, _ = moved[0].replacement[0]
    new = f"{module}.{name}".strip(".*")
    if len(moved) == len(moved[0].replacement) == 1 and new != moved[0].path:
        return f"{moved[0].path} is now {new}"
    old = getattr(moved[0].statement, "module", None) or moved[0].path
    homes = (entry.module or entry.name for site in moved for entry in site.replacement)
    others = ", ".join(home for home in dict.fromkeys(homes) if home != old)
    return f"what is used of {old} " + (f"is now in {others}" if others else "has new names")


def imported_paths(statement: ast.AST) -> Iterator[tuple[ast.alias, str]]:
    if isinstance(statement, ast.Import):
        yield from ((alias, alias.name) for alias in statement.names)
    elif isinstance(statement, ast.ImportFrom) and not statement.level:
        for alias in statement.names:
            yield alias, f"{statement.module}.{alias.name}".removesuffix(".*")


def _sites(migration: Migration, code: PythonFragment) -> list[Import]:
    """The imports of old names and modules, and of the packages that hold some."""
    packages = [root(stem) for stem in migration.stems if leaf(stem) in code.text]
    statements = (node for node in code.near_any(*packages) if isinstance(node, Statement))
    found = [Import(each, *named) for each in statements for named in imported_paths(each)]
    migration.names.see_modules(getattr(site.statement, "module", site.path) for site in found)
    return [site for site in found if site.path in migration.holders or migration.find(site.path)]


class Fallbacks:
    """The `try` and `if` statements that import from the old package or else from the new."""

    def __init__(self, migration: Migration, code: PythonFragment) -> None:
        self._migration, self._code = migration, code
        self._offers = cache(self._find_offers)

    def covers(self, site: Import) -> bool:
        code, name = self._code, self._migration.find(site.path)
        holder = code.parent_of(site.statement)
        if isinstance(holder, ast.ExceptHandler):
            holder = code.parent_of(holder)
        if name is None or not isinstance(holder, ast.Try | ast.If):
            return False
        names = self._migration.names
        homes = names.module_homes(name.origin) if name.is_module else [name.new or name.old]
        for variable, path in self._offers(holder).get(site.statement, ()):
            # An old name in a package that stays is moved itself, and then is such a fallback.
            other = self._migration.find(path)
            if other and not (other.new and root(site.path) in self._migration.retired):
                continue
            new = (other and other.new) or path
            same_thing = any(is_within(new, home) or is_within(home, new) for home in homes)
            if variable == bound_name(site.alias) != root(path) or (
                same_thing and isinstance(holder, ast.Try)
            ):
                self._report(holder, site, name)
                return True
        return False

    def _report(self, holder: ast.Try | ast.If, site: Import, name: Name) -> None:
        """A retired package can go only if its branch is not taken once the new one is there."""
        migration, code, package = self._migration, self._code, root(site.path)
        offset = code.span(site.statement)[0]
        if package not in migration.retired or isinstance(holder, ast.Try) or self._probes(holder):
            message = "left as it is: the other branch imports from the new package"
            migration.rule.note(code, offset, message)
        else:
            message = (
                "the other branch imports from the new package, and this one still needs "
                f"{package}. Delete it, or mark it `# unilab-migrate: skip` to keep both."
            )
            migration.leave(code, offset, message, name)

    def _probes(self, choice: ast.If) -> bool:
        """Whether the test asks if the new package is installed."""
        calls = (node for node in ast.walk(choice.test) if called_name(node) == "find_spec")
        asked = (text_of(argument) for call in calls for argument in vars(call)["args"])
        return any(path and self._migration.is_new(path) for path in asked)

    def _find_offers(self, holder: ast.Try | ast.If) -> dict[ast.AST, set[tuple[str | None, str]]]:
        """For each statement, the variables and paths that other branches import new names as."""
        if isinstance(holder, ast.Try):
            branches = [holder.body, *(handler.body for handler in holder.handlers)]
        else:
            branches = [holder.body, holder.orelse]
        found: dict[ast.AST, set[tuple[str | None, str]]] = {}
        for branch in branches:
            others = [node for other in branches if other is not branch for node in other]
            others += [inner for node in others if isinstance(node, ast.Try) for inner in node.body]
            pairs = (pair for node in others for pair in imported_paths(node))
            offers = {(bound_name(a), path) for a, path in pairs if self._migration.is_new(path)}
            found.update(dict.fromkeys(branch, offers))
        return found


def _move_names(migration: Migration, code: PythonFragment, named: dict[Import, str]) -> None:
    renames = Renames(code, {site.alias: new for site, new in named.items()})
    renamed: dict[tuple[Scope, str], bool] = {}
    for site, new in named.items():
        local = site.alias.asname or site.alias.name
        alias = local if local != leaf(new) or site.alias.asname == site.alias.name else None
        if alias and not site.alias.asname and site.path not in migration.names.kept_names:
            owner = code.scopes.owner(local, code.scopes.of(site.alias)) or code.scopes.module
            if (owner, local) not in renamed:
                edits = renames.edits(owner, local, new)
                is_free = edits is not None and (
                    owner.parent is not None or not _is_offered(migration, code, local)
                )
                renamed[owner, local], site.edits = is_free, edits if edits and is_free else []
            if renamed[owner, local]:
                alias = None
                migration.unbound.add(local)
        site.replacement = [Imported(parent(new), leaf(new), alias)]


def _is_offered(migration: Migration, code: PythonFragment, name: str) -> bool:
    """Whether other code takes the name from this file. What a package exports, anyone may."""
    if code.file.path.name == "__init__.py" and not code.parent:
        is_listed = any(text_of(node) == name and is_in_all(code, node) for node in code.near(name))
        if is_listed or not code.scopes.uses(name, code.scopes.module):
            return True
    return migration.importers.is_used_elsewhere(code, name)


def _move_star(migration: Migration, code: PythonFragment, site: Import) -> None:
    names, module, offset = migration.names, site.path, code.span(site.statement)[0]
    name = migration.find(module)
    if name is None and module in migration.holders:
        offered = dict.fromkeys([*names.merely_imported(module), *names.defined_in(module)])
        moved = (n for n in offered if code.scopes.uses(n, None))
        if used := ", ".join(moved):
            message = f"{used} moved out of {module}: import by name, and run the codemod again."
            migration.rule.manual(code, offset, message)
        return
    if name is None or not name.is_module:
        migration.leave(code, offset, names.advice(module), name)
        return
    strays = [n for n in names.merely_imported(module) if code.scopes.uses(n, None)]
    if not names.moved_whole(module):
        advice = migration.split_advice(module)
        migration.leave(code, offset, f"`import *` cannot be followed: {advice}", name)
    elif strays:
        message = (
            f"`import *` also supplies {', '.join(strays)}, which {module} merely imported. "
            "Import those yourself, and run the codemod again."
        )
        migration.leave(code, offset, message, name)
    else:
        site.replacement = [Imported(name.new or "", "*")]
