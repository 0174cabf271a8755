"""What each use of an old module's variable reaches, and where that is now."""

import ast
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from unilab_migrate.analysis.python.accesses import as_access, reflected
from unilab_migrate.analysis.python.structure import is_type_expression
from unilab_migrate.dotted import leaf, parent
from unilab_migrate.engine.rule import Edit
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.move.paths import lost_name
from unilab_migrate.operations.table import Name
from unilab_migrate.syntax.fragment import Span
from unilab_migrate.syntax.nodes import called_name, is_stored, text_of
from unilab_migrate.syntax.python import PythonFragment
from unilab_migrate.syntax.scopes import Scope

_MODULE_ATTRIBUTES = ("__file__", "__name__", "__path__", "__spec__", "__doc__", "__package__")
_STARTS_PATH = re.compile(r"""\.__name__(\}| *\+ *["'])[.:]\w""")
_ASSIGNED = (
    "{} is {}, and this file assigns to the old name. Keep that if it is a shim for other "
    "packages. If it is a patch, the code that has moved no longer sees it."
)


class Use(NamedTuple):
    name: Name
    scope: Scope
    #: The text that spells the module, and the attribute's name after it, if there is one.
    receiver: Span
    attribute: Span | None = None
    #: The new module, and the attribute's name there.
    home: str | None = None
    new_name: str = ""
    #: What a person has to be told.
    problem: str = ""
    #: It only asks whether the module is there, as in `if module is None`.
    is_test: bool = False
    #: It reaches a submodule of the variable's module.
    is_nested: bool = False
    #: It may reach a submodule, which an import of its package alone would not load.
    needs_own_import: bool = False

    @property
    def stays(self) -> bool:
        return self.home is None and not self.is_test

    def edits(self, receiver: str | None = None) -> list[Edit]:
        edits = [Edit(*self.receiver, receiver)] if receiver else []
        if self.attribute and self.home and self.new_name != leaf(self.name.old):
            edits.append(Edit(*self.attribute, self.new_name))
        return edits


class Uses:
    def __init__(self, migration: Migration, code: PythonFragment) -> None:
        self._migration, self._code = migration, code
        self._annotations = cache(self._find_annotations)
        self._assigns = cache(self._find_assignment)
        self._patched = cache(self._find_patched)

    def of_variable(self, variable: str, owner: Scope, module: str) -> list[Use]:
        code = self._code
        reads = (n for n in code.scopes.uses(variable, owner) if not isinstance(n.ctx, ast.Store))
        uses = [use for node in reads for use in self.of_value(node, module)]
        for string in self._annotations(variable).get(owner, ()):
            uses += self._in_annotation(string, variable, module)
        return [use._replace(home=None) if code.skipped(use.receiver[0]) else use for use in uses]

    def of_value(self, value: ast.expr, module: str) -> list[Use]:
        """What is done with an expression that gives `module`; nothing, if that is not old."""
        code, find, node = self._code, self._migration.find, value
        moved_whole = self._migration.names.moved_whole
        while isinstance(holder := code.parent_of(node), ast.Attribute) and not moved_whole(module):
            inner = find(path := f"{module}.{holder.attr}")
            if not (inner.is_module if inner else path in self._migration.holders):
                break
            node, module = holder, inner.origin if inner else path
        access = reflected(holder)
        if isinstance(holder, ast.Attribute) and holder.attr not in (
            *_MODULE_ATTRIBUTES,
            "__dict__",
        ):
            attribute, end = holder.attr, code.span(holder)[1]
        elif access and access[0] is node:
            attribute, (start, end) = text_of(access[1]) or "", code.span(access[1])
            end = start + len(code.text[start:end].rstrip("\"'"))
        else:
            return self._as_object(node, module, node is not value)
        name, patches = find(f"{module}.{attribute}"), _is_patch(holder)
        if name is None:
            return []
        if moved_whole(module):  # Its submodules went with it.
            name = name._replace(is_module=False)
        span = end - len(attribute), end
        use = Use(name, code.scopes.of(node), code.span(node), span, is_nested=node is not value)
        if module in self._migration.holders and self._assigns(attribute):
            fate = f"now {name.new}" if name.new else "gone"
            return [use._replace(problem=_ASSIGNED.format(name.old, fate))]
        is_read = isinstance(holder, ast.Attribute) and not patches
        is_called = getattr(code.parent_of(holder or node), "func", None) is holder
        if is_read and not is_called and self._migration.names.may_be_module(name):
            use = use._replace(is_nested=True, needs_own_import=True)
        return [self._placed(use, patches)]

    def _find_assignment(self, attribute: str) -> bool:
        """Whether this file sets a name on a module that stays, as a shim for old code does."""
        text = self._code.source
        paths = self._paths_at(attribute, lambda e: is_stored(e) or text(e).startswith("setattr("))
        return any(map(self._migration.find, paths))

    def _find_patched(self, attribute: str) -> set[str | None]:
        """The paths that end in `attribute` and that this file may assign to or patch."""
        return {*self._paths_at(attribute, _is_patch), *map(text_of, self._code.near(attribute))}

    def _paths_at(self, attribute: str, counts: Callable[[ast.AST], bool]) -> Iterator[str]:
        for access in filter(None, map(as_access, self._code.near_any(attribute))):
            if access.name == attribute and not access.is_item and counts(access.node):
                modules = self._migration.tracer.paths(self._code, access.owner)
                yield from (f"{module}.{attribute}" for module in modules)

    def report(self, uses: list[Use]) -> None:
        for use in uses:
            if use.stays:
                self._migration.leave(self._code, use.receiver[0], use.problem, use.name)
            elif use.problem:
                self._migration.rule.manual(self._code, use.receiver[0], use.problem)
            elif use.home:
                self._migration.arrived(self._code, use.receiver[0], use.name)

    def _placed(self, use: Use, patches: bool) -> Use:
        names, name = self._migration.names, use.name
        is_foreign = not names.find(name.origin)
        holder = None if patches and names.is_bypassed(name) else names.holder(name)
        # A read must see this file's patch, as when the original is saved, wrapped or called.
        sees_patch = holder not in (None, name.new) and name.old in self._patched(leaf(name.old))
        new = holder if patches or is_foreign or sees_patch else name.new
        if new is None and is_foreign and not patches:
            problem = f"{parent(name.old)} merely imported {name.origin}: import that yourself."
            return use._replace(problem=problem)
        if name.is_module:
            return use._replace(problem=self._migration.split_advice(name.origin))
        if new is None:
            return use._replace(problem=names.advice(name.old))
        return use._replace(home=parent(new), new_name=leaf(new))

    def _as_object(self, node: ast.expr, module: str, is_nested: bool) -> list[Use]:
        """The module itself is tested, stored or passed on, so what is taken from it is unknown."""
        code, names, name = self._code, self._migration.names, self._migration.find(module)
        if name is None:
            return []
        holder = code.parent_of(node)
        use = Use(name, code.scopes.of(node), code.span(node), is_nested=is_nested)
        if not is_nested and _is_only_tested(code, node):
            return [use._replace(is_test=True)]
        attribute = getattr(holder, "attr", "")
        starts_path = attribute == "__name__" and _STARTS_PATH.match(code.text, code.span(node)[1])
        harmless = attribute in _MODULE_ATTRIBUTES or called_name(holder) in ("reload", "print")
        if name.new and (harmless or names.moved_whole(module)):
            is_searched = starts_path or not harmless
            doubt = lost_name(self._migration, code, module) if is_searched else None
            return [use._replace(home=name.new, problem=doubt or "")]
        problem = f"the module itself is passed on here. {self._migration.split_advice(module)}"
        has_one_home = len(names.module_homes(module)) == 1 and module not in names.packages
        return [use._replace(home=name.new if has_one_home else None, problem=problem)]

    def _find_annotations(self, variable: str) -> dict[Scope | None, list[ast.AST]]:
        """The quoted types that take an attribute from a variable, by the variable's owner."""
        code, found = self._code, dict[Scope | None, list[ast.AST]]()
        for node in code.scopes.quoting(variable):
            if is_type_expression(code, node):
                owner = code.scopes.owner(variable, code.scopes.of(node))
                found.setdefault(owner, []).append(node)
        return found

    def _in_annotation(self, string: ast.AST, variable: str, module: str) -> list[Use]:
        code, uses = self._code, []
        scope = code.scopes.of(string)
        pattern = re.compile(rf"(?<![\w.]){variable}((?:\.\w+)+)")
        for hit in pattern.finditer(code.text, *code.span(string)):
            name = self._migration.find(module + hit[1])
            if name and not name.is_module:
                end = hit.start(1) + len(name.old) - len(module)
                start = end - len(leaf(name.old))
                use = Use(name, scope, (hit.start(), start - 1), (start, end))
                uses.append(self._placed(use._replace(is_nested=start - 1 > hit.start(1)), False))
        return uses


def _is_only_tested(code: PythonFragment, node: ast.AST) -> bool:
    """`given or module` hands the module on, unless that is itself a test."""
    holder = code.parent_of(node)
    if isinstance(holder, ast.BoolOp):
        is_guard = isinstance(holder.op, ast.And) and node is not holder.values[-1]
        return is_guard or _is_only_tested(code, holder)
    is_test = isinstance(holder, ast.Compare | ast.UnaryOp | ast.Delete)
    return is_test or getattr(holder, "test", None) is node or called_name(holder) == "bool"


def _is_patch(access: ast.AST | None) -> bool:
    if isinstance(access, ast.Attribute):
        return not isinstance(access.ctx, ast.Load)
    return called_name(access) not in ("getattr", "hasattr")
