"""The policy for `rename_member` where a table of names says which classes have the member."""

import ast

from unilab_migrate.analysis.python.member_uses import Use
from unilab_migrate.analysis.python.structure import function_of, spells
from unilab_migrate.dotted import is_distinctive
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.proposals import Proposal, question, rename
from unilab_migrate.operations.receivers import Lineage, Receivers
from unilab_migrate.operations.rename_member import RenameMember
from unilab_migrate.syntax.nodes import bound_name, called_name, enclosing, last_name, text_of
from unilab_migrate.syntax.python import PythonFragment

_NAME_HOOKS = ("__setattr__", "__getattr__", "__getattribute__", "__getstate__", "__setstate__")


class TableRename(RenameMember):
    """A name that `is_sought` is reported where its owner is not traced.

    One that `is_hook` is too particular to be anything else, so each use is edited or reported.
    """

    def __init__(
        self,
        migration: Migration,
        receivers: Receivers,
        old: str,
        new: str,
        is_sought: bool,
        is_hook: bool,
    ) -> None:
        super().__init__(migration.tracer, old, new, migration.rename_advice(old, new))
        self._names, self._receivers = migration.names, receivers
        self._is_sought, self._is_hook = is_sought, is_hook

    def judge(self, use: Use) -> Proposal | None:
        if use.kind != "member" and (self._is_hook or not self._is_sought):
            return None
        lineage = self._receivers.of_use(use)
        changed = [o for o in lineage.origins if self._names.member(o, self.old) != self.old]
        if use.kind != "member":
            is_likely = self._may_be_member(use, lineage, changed)
        elif changed:
            new = next(filter(None, (self._names.member(o, self.old) for o in changed)), None)
            return self._rename(use, lineage, new) if new else None
        else:
            is_likely = self._is_sought and self._may_inherit(use, lineage)
        return self.ask(use.code, use.node) if is_likely else None

    def indirect_site(self, code: PythonFragment, node: ast.AST) -> Proposal | None:
        if self._is_hook:
            return self.ask(code, node) if spells(node, self.old) else None
        if text_of(node) == self.old and self._is_in_name_hook(code, node):
            return self.ask(code, node)
        return super().indirect_site(code, node) if self._is_sought else None

    def _is_in_name_hook(self, code: PythonFragment, node: ast.AST) -> bool:
        """Whether it is in a subclass's method that gets its members' names as strings."""
        cls = enclosing(code, node, ast.ClassDef)
        if not (cls and getattr(function_of(code, node), "name", "") in _NAME_HOOKS):
            return False
        origins = self._receivers.of_class(code, cls).origins
        return any(self._names.member(origin, self.old) == self.new for origin in origins)

    def _rename(self, use: Use, lineage: Lineage, new: str) -> Proposal:
        if lineage.stays_old:
            obstacle = (
                "the import of its base class is skipped or excluded, so rename both together"
            )
        elif lineage.definition(new):
            obstacle = "the class has a method of that name already"
        elif lineage.old and lineage.new:
            obstacle = "the class is imported from either package"
        elif self._is_hook:
            return rename(use.code, [use.node], self.old, new)
        elif not lineage.agrees(lambda origin: self._names.member(origin, self.old) == new):
            obstacle = "this object may also be of another class"
        elif self._receivers.may_be_namesake(lineage, self.old):
            obstacle = "this object could not be traced, and a class of yours has that name too"
        elif self._receivers.is_mixed_into_others(lineage):
            obstacle = "this class is a base of others too, which keep the old name"
        elif lineage.sets(new):
            obstacle = "the class sets an attribute of that name already"
        elif self.new_spelling(use.code).is_served_too(use.node, self.old):
            obstacle = "this code seems to serve both names"
        elif new == self.new:
            return self.rename(use.code, use.node)
        else:  # Another class gives its member of this name another new name.
            return rename(use.code, [use.node], self.old, new)
        message = f"{self.old} is now {new}, but {obstacle}. Make sure that {new} runs your code."
        return question(use.code, use.node, self.old, message)

    def _may_inherit(self, use: Use, lineage: Lineage) -> bool:
        """Whether a class may get the member from the library, though it is not traced there."""
        is_definition = bound_name(use.node) == self.old
        is_open = is_definition and self._receivers.is_open(lineage)
        if not self._is_hook:
            return is_open or lineage.may_be_library or self._may_come_through_another(lineage)
        if is_definition:  # A method is a class's own if that calls it, and has no unknown base.
            return not lineage.origins and (is_open or not lineage.reads(self.old))
        is_own = lineage.is_known and (not lineage.own or lineage.definition(self.old))
        return not lineage.origins and (called_name(use.subject) == "super" or not is_own)

    def _may_come_through_another(self, lineage: Lineage) -> bool:
        """Whether a third library's class may hand the member down, as a plug-in's does."""
        if not lineage.has_unread_base or lineage.origins:
            return False
        is_own = lineage.definition(self.old) or lineage.sets(self.old)
        return is_distinctive(self.old) or bool(lineage.own and not is_own)

    def _may_be_member(self, use: Use, lineage: Lineage, changed: list[str]) -> bool:
        if use.kind == "argument":  # It may fill a dataclass's field, unless a rule renames it.
            changes = (self._names.derived["calls"].get(f"{o}.__init__", {}) for o in changed)
            is_field = any(self.old not in each.get("renamed", ()) for each in changes)
            return is_field and not lineage.definition("__init__")
        if use.kind == "keyword":
            return last_name(use.subject) in ("replace", "evolve")
        return bool(changed) or (use.kind == "template" and lineage.may_be_library)
