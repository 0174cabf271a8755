"""Follows each attribute that is reached through a variable holding an old module."""

import ast
import builtins
import re
from collections import Counter
from collections.abc import Iterable
from functools import cache

from unilab_migrate.analysis.python.accesses import IMPORTERS
from unilab_migrate.analysis.python.modules import module_parts
from unilab_migrate.dotted import is_within, leaf, parent, root
from unilab_migrate.engine.rule import Edit
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.move.renames import is_in_all
from unilab_migrate.operations.move.statements import Imported, Statement, as_written
from unilab_migrate.operations.move.uses import Use, Uses
from unilab_migrate.operations.table import Name
from unilab_migrate.syntax.nodes import assigned_value, bound_name, called_name, text_of
from unilab_migrate.syntax.python import PythonFragment
from unilab_migrate.syntax.scopes import Scope


class Import:
    """One name in an import statement, and what is planned for it."""

    def __init__(self, statement: Statement, alias: ast.alias, path: str) -> None:
        self.statement, self.alias, self.path = statement, alias, path
        self.replacement: list[Imported] = []
        self.edits: list[Edit] = []

    @property
    def is_dotted(self) -> bool:
        """Whether it binds the top package, as `import a.b` does."""
        return isinstance(self.statement, ast.Import) and not self.alias.asname

    @property
    def held(self) -> str:
        """The module that its variable holds."""
        return root(self.path) if self.is_dotted else self.path

    def importing(self, module: str, variable: str) -> Imported:
        """An import of `module` as `variable`, in this statement's style."""
        is_plain = isinstance(self.statement, ast.Import)
        package, name = ("", module) if is_plain else (parent(module), leaf(module))
        return Imported(package, name, variable if variable != name else None)


class ModuleVariables:
    def __init__(self, migration: Migration, code: PythonFragment) -> None:
        self._migration, self._code = migration, code
        self._uses = Uses(migration, code)
        self._sites: dict[tuple[str, Scope], list[Import]] = {}
        self._new_variables: dict[str, str] = {}
        self._whole = cache(self._move_whole)
        self._reported: set[tuple[str, Scope, Name]] = set()

    def add(self, site: Import) -> None:
        variable, scopes = bound_name(site.alias) or "", self._code.scopes
        owner = scopes.owner(variable, scopes.of(site.alias)) or scopes.module
        self._sites.setdefault((variable, owner), []).append(site)

    def follow(self) -> set[ast.AST]:
        """Plan every variable. Returns the strings that were dealt with."""
        for (variable, owner), sites in self._sites.items():
            if any(self._code.skipped(self._code.span(site.alias)[0]) for site in sites):
                self._migration.remains(self._code, self._code.span(sites[0].alias)[0])
            elif self._is_ambiguous(variable, owner, sites):
                self._follow_each(variable, owner, sites)
            else:
                self._follow(variable, owner, sites)
        nodes = self._code.near_any(*self._migration.stems)
        for node in nodes:
            if isinstance(node, ast.Name) and self._leads_to_old(node):
                self._report_unbound(node)
        calls = (n for n in nodes if isinstance(n, ast.Call) and n.args)
        return {call.args[0] for call in calls if self._follow_call(call)}

    def _other_values(self, variable: str, owner: Scope, sites: list[Import]) -> list[ast.AST]:
        """The bindings besides these imports. Other plain imports give the same package."""
        ours = {site.alias for site in sites}
        is_kept = variable in self._migration.holders and sites[0].is_dotted
        return [
            node
            for node in self._code.scopes.bound_in(owner, variable)
            if node not in ours
            and not (is_kept and self._binds_package(node))
            and not isinstance(getattr(node, "ctx", None), ast.Del)
        ]

    def _binds_package(self, node: ast.AST) -> bool:
        is_plain = isinstance(node, ast.alias) and not node.asname
        return is_plain and isinstance(self._code.parent_of(node), ast.Import)

    def _is_ambiguous(self, variable: str, owner: Scope, sites: list[Import]) -> bool:
        values = (assigned_value(self._code, n) for n in self._other_values(variable, owner, sites))
        is_other = any(not (isinstance(v, ast.Constant) and v.value is None) for v in values)
        if self._code.scopes.bound_in(owner, "*"):
            is_other |= len(self._migration.tracer.variables.top_level(self._code, variable)) > 1
        return is_other or len({site.held for site in sites}) > 1

    def _follow_each(self, variable: str, owner: Scope, sites: list[Import]) -> None:
        """A variable with several values moves only if none of its uses has to change."""
        for site in sites:
            name = self._migration.find(site.path)
            if name is None:
                continue
            home, edits, _ = self._whole(variable, owner, name)
            if home and not site.is_dotted and not edits:
                site.replacement = [site.importing(home, variable)]
            else:
                message = (
                    f"{variable} is also given another value, so its uses cannot be followed. "
                    f"{self._migration.split_advice(name.origin)}"
                )
                self._migration.leave(self._code, self._code.span(site.alias)[0], message, name)

    def _follow(self, variable: str, owner: Scope, sites: list[Import]) -> None:
        first = sites[0]
        uses = self._uses.of_variable(variable, owner, first.held)
        self._uses.report(uses)
        self._report_patches(variable, owner, first, uses)
        apart = [use for use in uses if use.needs_own_import and use.home]
        together = [use for use in uses if not (use.needs_own_import and use.home)]
        self._follow_uses(variable, owner, sites, together)
        if first.is_dotted:
            self._keep_package(variable, owner, sites, uses)
        if apart:
            self._import_apart(sites, apart)

    def _report_patches(self, variable: str, owner: Scope, site: Import, uses: list[Use]) -> None:
        """A patch of a module through this file misses a name that now comes from another."""
        code, migration = self._code, self._migration
        moved = next((use.name for use in uses if use.home), None)
        if not moved or owner.parent or migration.find(site.path):
            return
        names = "|".join({leaf(use.name.old) for use in uses if use.home})
        path = rf"""\b{re.escape(module_parts(code.file)[-1])}\.{variable}(?:\.(?:{names}))?["']"""
        for file in migration.importers.possible_importers(code, [variable]):
            if re.search(path.encode(), file.data):
                message = (
                    f"{file.name} names this file's {variable} in a string, as a patch does, but "
                    f"{moved.old} is now {moved.new}: change that string to match."
                )
                migration.rule.manual(code, code.span(site.alias)[0], message)

    def _import_apart(self, sites: list[Import], uses: list[Use]) -> None:
        """`from package import name` serves a submodule as well as any other name."""
        imports: dict[Imported, None] = {}
        for use in uses:
            variable = self._new_variable(f"{use.home}.{use.new_name}")
            alias = None if variable == use.new_name else variable
            imports[Imported(use.home or "", use.new_name, alias)] = None
            sites[0].edits.append(
                Edit(use.receiver[0], (use.attribute or use.receiver)[1], variable)
            )
        for site in sites:
            site.replacement = site.replacement or [as_written(site.statement, site.alias)]
            site.replacement = list(dict.fromkeys([*site.replacement, *imports]))

    def _follow_uses(
        self, variable: str, owner: Scope, sites: list[Import], uses: list[Use]
    ) -> None:
        first = sites[0]
        name = self._migration.find(first.path)
        is_itself = not first.is_dotted or self._migration.names.moved_whole(variable)
        shared = name is not None and is_itself and self._is_shared(variable, owner)
        if name and shared:
            self._report_shared(variable, name, first.alias)
        needs_name = shared or first.held in self._migration.names.kept_names
        needs_name |= any(use.is_test for use in uses)
        needs_name |= bool(self._other_values(variable, owner, sites))
        stays = name is None or any(use.stays for use in uses)
        if first.is_dotted and not needs_name and self._are_roots_free(owner, sites, uses):
            self._follow_dotted(sites, uses)
            return
        homes = Counter(use.home for use in uses if use.home)
        if not stays and not homes and name:
            if name.new is None:
                self._leave_unused(first, name)
                return
            homes[name.new] = 1
        keeps_name = needs_name or len(homes) == 1 or bool(first.alias.asname)
        heir = homes.most_common(1)[0][0] if homes and keeps_name and not stays else None
        if heir and first.is_dotted and (whole := self._migration.find(variable)):
            heir = whole.new if whole.new in homes else heir
        if stays and first.held in homes:
            heir = first.held  # A name changed within the module.
        variables = {h: variable if h == heir else self._new_variable(h) for h in homes}
        for site in sites if variables else ():
            site.replacement = [as_written(site.statement, site.alias)] * stays
            site.replacement += [site.importing(home, new) for home, new in variables.items()]
            site.replacement = list(dict.fromkeys([*site.replacement, *self._submodule(site)]))
        first.edits = [e for use in uses if use.home for e in use.edits(variables[use.home])]

    def _report_shared(self, variable: str, module: Name, place: ast.AST) -> None:
        if not self._migration.names.moved_whole(module.origin):
            advice = self._migration.split_advice(module.origin)
            message = f"{variable} is also used from outside, where it is not followed. {advice}"
            self._migration.rule.manual(self._code, self._code.span(place)[0], message)

    def _submodule(self, site: Import) -> list[Imported]:
        """The import that `a.b.c` needs once `a` is only an alias of the new package."""
        name, names = self._migration.find(site.path), self._migration.names
        is_below = site.is_dotted and "." in site.path and names.moved_whole(root(site.path))
        return [Imported("", name.new)] if is_below and name and name.new else []

    def _keep_package(
        self, variable: str, owner: Scope, sites: list[Import], uses: list[Use]
    ) -> None:
        """`import a.b` also served `a.c`, which may not have moved."""
        scopes, followed = self._code.scopes, {use.receiver[0] for use in uses}
        reads = (self._code.span(node)[0] for node in scopes.uses(variable, owner))
        imports = (e for site in sites for e in site.replacement or [Imported("", site.path)])
        is_bound = len(scopes.bound_in(owner, variable)) > len(sites) or any(
            (entry.alias or root(entry.name)) == variable for entry in imports
        )
        if not is_bound and not followed.issuperset(reads):
            sites[0].replacement.insert(0, Imported("", variable))

    def _follow_dotted(self, sites: list[Import], uses: list[Use]) -> None:
        """`import a.b` with `a.b.c` keeps that style."""
        by_path: dict[str, list[Import]] = {}
        for site in sites:
            by_path.setdefault(site.path, []).append(site)
        for path, alike in by_path.items():
            own = [use for use in uses if path == _nearest(by_path, use.name.old)]
            name = self._migration.find(path)
            homes = list(dict.fromkeys(use.home for use in own if use.home))
            stays = name is None or any(use.stays for use in own)
            if name and not own:
                if name.new is None:
                    self._leave_unused(alike[0], name)
                    continue
                homes = [name.new]
            elif name and name.new and self._migration.names.moved_whole(path):
                homes = [name.new, *(home for home in homes if not is_within(name.new, home))]
            for site in alike if homes else ():
                site.replacement = [as_written(site.statement, site.alias)] * stays
                site.replacement += [Imported("", home) for home in homes if home != path]
            alike[0].edits = [edit for use in own if use.home for edit in use.edits(use.home)]

    def _follow_call(self, call: ast.Call) -> bool:
        """`import_module("a.b")` can give only one module, so all its uses must agree."""
        code, string = self._code, call.args[0]
        if called_name(call) not in IMPORTERS:
            return False
        self._migration.names.see_modules([text_of(string) or ""])
        name = self._migration.find(text_of(string) or "")
        if name is None or not name.is_module:
            return False
        holder, offset = code.parent_of(call), code.span(string)[0]
        target = holder.targets[0] if isinstance(holder, ast.Assign) else None
        owner = code.scopes.owner_of(target) if isinstance(target, ast.Name) else None
        if isinstance(target, ast.Name) and owner:
            home, edits, uses = self._whole(target.id, owner, name)
            home = None if edits and len(code.scopes.bound_in(owner, target.id)) > 1 else home
            # A variable's uses are reported once, however often it is assigned.
            uses = [] if (target.id, owner, name) in self._reported else uses
            self._reported.add((target.id, owner, name))
            if home and self._is_shared(target.id, owner):
                self._report_shared(target.id, name, string)
        else:
            uses = [] if isinstance(holder, ast.Expr) else self._uses.of_value(call, name.old)
            home, edits, uses = _as_one(name, uses)
        if home is None:
            blocked = [use for use in uses if use.stays]
            self._uses.report(blocked)
            if not blocked:
                self._migration.leave(code, offset, self._migration.split_advice(name.origin), name)
        elif (start := code.text.find(name.old, *code.span(string))) < 0:
            return False
        else:
            self._uses.report(uses)
            edit = Edit(start, start + len(name.old), home)
            self._migration.move(code, offset, f"{name.old} is now {home}", edit, *edits)
        return True

    def _move_whole(
        self, variable: str, owner: Scope, module: Name
    ) -> tuple[str | None, list[Edit], list[Use]]:
        return _as_one(module, self._uses.of_variable(variable, owner, module.old))

    def _is_shared(self, variable: str, owner: Scope) -> bool:
        if owner.parent:
            return isinstance(owner.node, ast.ClassDef)
        code, quoted = self._code, (f'"{variable}"', f"'{variable}'")
        names = (each for each in code.strings_near(*quoted) if text_of(each) == variable)
        is_listed = any(is_in_all(code, name) for name in names)
        return is_listed or self._migration.importers.is_used_elsewhere(code, variable)

    def _are_roots_free(self, owner: Scope, sites: list[Import], uses: list[Use]) -> bool:
        names = filter(None, (self._migration.find(site.path) for site in sites))
        homes = filter(None, (*(use.home for use in uses), *(name.new for name in names)))
        return all(self._is_free(package, owner, uses) for package in set(map(root, homes)))

    def _is_free(self, package: str, owner: Scope, uses: list[Use]) -> bool:
        """Whether `import package.x` here would neither be shadowed nor shadow anything."""
        scopes = self._code.scopes
        holders = {scopes.owner(package, s) for s in (owner, *(use.scope for use in uses))}
        if owner.parent and holders - {owner, None}:
            return False
        bindings = (
            node for holder in holders if holder for node in scopes.bound_in(holder, package)
        )
        return all(map(self._binds_package, bindings))

    def _leave_unused(self, site: Import, name: Name) -> None:
        message = self._migration.names.advice(site.path)
        self._migration.leave(self._code, self._code.span(site.alias)[0], message, name)

    def _leads_to_old(self, node: ast.Name) -> bool:
        """An example in the docs often leaves out its imports."""
        migration, holder = self._migration, self._code.parent_of(node)
        if self._code.in_docs and node.id in migration.holders:
            while isinstance(outer := self._code.parent_of(holder or node), ast.Attribute):
                holder = outer
            return isinstance(holder, ast.Attribute) and bool(migration.find(ast.unparse(holder)))
        return node.id in migration.retired

    def _report_unbound(self, node: ast.Name) -> None:
        if self._code.scopes.owner_of(node) is None:
            message = (
                f"{node.id} is used without an import here: import what you need, and run again."
            )
            self._migration.leave(self._code, self._code.span(node)[0], message)

    def _new_variable(self, module: str) -> str:
        if module not in self._new_variables:
            variable, scopes = leaf(module), self._code.scopes
            if self._is_taken(variable) or scopes.bound_in(scopes.module, "*"):
                variable = "_".join(module.split(".")[-2:])
            while self._is_taken(variable):
                variable += "_"
            self._new_variables[module] = variable
        return self._new_variables[module]

    def _is_taken(self, variable: str) -> bool:
        is_ours = variable in self._new_variables.values()
        return is_ours or variable in vars(builtins) or self._code.scopes.is_taken(variable)


def _nearest(imported: Iterable[str], path: str) -> str:
    """The import that a dotted use depends on."""
    return max(imported, key=lambda module: len(module) * is_within(path, module))


def _as_one(module: Name, uses: list[Use]) -> tuple[str | None, list[Edit], list[Use]]:
    """The one module that serves every use as the variable itself, and the edits that takes."""
    homes = {use.home for use in uses if not use.is_test} or {module.new}
    fits = len(homes) == 1 and not any(use.stays or use.is_nested for use in uses)
    return homes.pop() if fits else None, [e for use in uses for e in use.edits()], uses
