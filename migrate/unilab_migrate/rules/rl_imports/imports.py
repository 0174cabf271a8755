"""Moves import statements, and renames what they bind where its name changed."""

import ast
import re
from collections.abc import Iterator

from unilab_migrate.formats.python import PythonFragment
from unilab_migrate.formats.scopes import bound_name
from unilab_migrate.names import NEW_PACKAGE, OLD_PACKAGE, is_within, leaf, parent
from unilab_migrate.rules.rl_imports.migration import Migration
from unilab_migrate.rules.rl_imports.modules import ModuleVariables, Site
from unilab_migrate.rules.rl_imports.renames import Renames
from unilab_migrate.rules.rl_imports.statements import Imported, Statement, rewritten


def move_imports(migration: Migration, code: PythonFragment) -> set[ast.AST]:
    """Returns the strings that were dealt with, as the arguments of `import_module`."""
    sites = [site for site in _sites(migration, code) if not _is_guarded(migration, code, site)]
    modules = ModuleVariables(migration, code)
    named: dict[Site, str] = {}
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
    renames = Renames(code, {site.alias: new for site, new in named.items()})
    for site, new in named.items():
        _move_name(migration, code, site, new, renames)
    followed = modules.follow()
    by_statement: dict[Statement, list[Site]] = {}
    for site in sites:
        if site.replacement:
            by_statement.setdefault(site.statement, []).append(site)
    for statement, moved in by_statement.items():
        edits = rewritten(code, statement, {site.alias: site.replacement for site in moved})
        edits += [edit for site in moved for edit in site.edits]
        migration.move(code, code.span(statement)[0], _describe(moved), *edits)
    return followed


def _describe(moved: list[Site]) -> str:
    if len(moved) == 1 and len(moved[0].replacement) == 1:
        module, name, _ = moved[0].replacement[0]
        return f"{moved[0].path} is now {f'{module}.{name}'.strip('.*')}"
    old = getattr(moved[0].statement, "module", None) or moved[0].path
    homes = (entry.module or entry.name for site in moved for entry in site.replacement)
    return (
        f"what is used of {old} is now in {', '.join(h for h in dict.fromkeys(homes) if h != old)}"
    )


def _aliases(statement: ast.AST) -> Iterator[tuple[ast.alias, str]]:
    if isinstance(statement, ast.Import):
        yield from ((alias, alias.name) for alias in statement.names)
    elif isinstance(statement, ast.ImportFrom) and not statement.level:
        for alias in statement.names:
            yield alias, f"{statement.module}.{alias.name}".removesuffix(".*")


def _sites(migration: Migration, code: PythonFragment) -> list[Site]:
    """The imports of old names and modules, and of the packages that hold 1.3.5's."""
    nodes = list(code.near(OLD_PACKAGE))
    holders: tuple[str, ...] = ()
    if not migration.layout.owns_unilab_rl and re.search(r"unilab(\.| import .*\b)rl\b", code.text):
        nodes, holders = [*nodes, *code.near("unilab")], ("unilab", NEW_PACKAGE)
    return [
        Site(statement, alias, path)
        for statement in dict.fromkeys(nodes)
        if isinstance(statement, ast.Import | ast.ImportFrom)
        for alias, path in _aliases(statement)
        if path in holders or migration.find(path)
    ]


def _is_guarded(migration: Migration, code: PythonFragment, site: Site) -> bool:
    """Whether the other branch of a `try` or `if` already imports from the new package."""
    holder = code.parent_of(site.statement)
    if isinstance(holder, ast.ExceptHandler):
        holder = code.parent_of(holder)
    if isinstance(holder, ast.Try):
        branches = [holder.body, *(handler.body for handler in holder.handlers)]
    elif isinstance(holder, ast.If):
        branches = [holder.body, holder.orelse]
    else:
        return False
    name = migration.find(site.path)
    if name is None or not any(site.statement in branch for branch in branches):
        return False
    homes = migration.names.module_homes(name.origin) if name.is_module else [name.new or name.old]
    others = [node for branch in branches if site.statement not in branch for node in branch]
    others += [inner for node in others if isinstance(node, ast.Try) for inner in node.body]
    for alias, path in (pair for node in others for pair in _aliases(node)):
        # An import from 1.3.5's `unilab.rl` is moved itself, and then is such a fallback.
        other = migration.find(path)
        new = (
            path
            if other is None
            else other.new
            if path[:6] != site.path[:6] == OLD_PACKAGE
            else None
        )
        same_variable = bound_name(alias) == bound_name(site.alias) != "unilab"
        same_thing = isinstance(holder, ast.Try) and any(
            is_within(new or "", home) or is_within(home, new or "") for home in homes
        )
        if new and is_within(new, "unilab") and (same_variable or same_thing):
            message = "left as it is: the other branch imports from the new package"
            migration.rule.note(code, code.span(site.statement)[0], message)
            return True
    return False


def _move_name(
    migration: Migration, code: PythonFragment, site: Site, new: str, renames: Renames
) -> None:
    local = site.alias.asname or site.alias.name
    alias = local if local != leaf(new) or site.alias.asname == site.alias.name else None
    if alias and not site.alias.asname:
        owner = code.scopes.owner(local, code.scopes.of(site.alias)) or code.scopes.module
        edits = renames.edits(owner, local, new)
        if edits is not None and (
            owner.parent or not migration.symbols.is_used_elsewhere(code, local)
        ):
            alias, site.edits = None, edits
    site.replacement = [Imported(parent(new), leaf(new), alias)]


def _move_star(migration: Migration, code: PythonFragment, site: Site) -> None:
    names, module, offset = migration.names, site.path, code.span(site.statement)[0]
    name = migration.find(module)
    if module == NEW_PACKAGE:
        moved = (n for n in names.modules[module]["imports"] if code.scopes.uses(n, None))
        if used := ", ".join(moved):
            message = f"{used} moved out of {module}: import by name, and run the codemod again."
            migration.rule.manual(code, offset, message)
        return
    if name is None or not name.is_module:
        migration.leave(code, offset, names.advice(module), name)
        return
    strays = [n for n in names.modules[module]["imports"] if code.scopes.uses(n, None)]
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
