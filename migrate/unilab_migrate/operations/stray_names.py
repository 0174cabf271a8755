"""Reports renamed members and keywords in places from which nothing can be traced.

A library may fill its classes from flags and config files, and other libraries may subclass them.
"""

import ast
import re
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

from unilab_migrate.analysis.python.accesses import GETTERS, as_access, dict_of, is_read
from unilab_migrate.analysis.python.keyword_uses import flag_definitions
from unilab_migrate.analysis.python.member_uses import offset_of
from unilab_migrate.analysis.python.structure import SEQUENCES, spells, takes
from unilab_migrate.dotted import is_class_name, is_distinctive, leaf, parent
from unilab_migrate.engine.findings import untraced
from unilab_migrate.operations.indirect_calls import IndirectCalls, entries_of
from unilab_migrate.operations.keywords import edited_keywords
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.proposals import Proposal, as_one
from unilab_migrate.operations.receivers import Receivers
from unilab_migrate.syntax.config_calls import config_calls
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.nodes import (
    ancestors,
    bound_name,
    called_name,
    last_name,
    through_partial,
)
from unilab_migrate.syntax.python import PythonFragment
from unilab_migrate.syntax.source import SourceFile
from unilab_migrate.syntax.templates import has_tags, members_in_templates

_PROSE = ("markdown", "rst", "inline", "notebook", "cell")
_HAS_KEYS = ("yaml", "toml", "ini", "text")


class _Renaming(NamedTuple):
    old: str
    #: None for a keyword that is dropped.
    new: str | None
    #: The class or function that has it.
    owner: str
    is_member: bool

    @property
    def dashed(self) -> str:
        return self.old.replace("_", "-")

    @property
    def message(self) -> str:
        advice = f"write {self.new}" if self.new else "stop passing it"
        return f"{untraced(self.old)}: if it reaches {self.owner}, {advice}."


class StrayNames:
    """Run it last, as it passes over the places that have a finding already."""

    def __init__(self, migration: Migration, receivers: Receivers) -> None:
        self._migration, self._receivers = migration, receivers
        # Where the project defines a flag, its own code says where the value goes.
        self._own_flags = cache(partial(flag_definitions, migration.project))
        self._indirect = IndirectCalls(migration, receivers)
        self._is_told = migration.rule.told_so_far()

    def report(self, settings: set[str]) -> None:
        """One finding for each name. `settings` are the names that rules for settings look for."""
        by_name: dict[str, list[_Renaming]] = {}
        for renaming in self._renamings():
            by_name.setdefault(renaming.old, []).append(renaming)
        for old, renamings in by_name.items():
            sites: list[Proposal] = []
            for file in self._files_holding(renamings[0]):
                with self._migration.rule.guarding(file):
                    sites += self._sites(file, renamings, old in settings)
            if sites:
                site = as_one(sites)
                self._migration.rule.manual(site.code, site.offset, site.message)

    def _renamings(self) -> Iterator[_Renaming]:
        derived = self._migration.names.derived
        for path, changes in derived["calls"].items():
            for old in sorted(edited_keywords(changes)):
                new = changes.get("renamed", {}).get(old)
                yield _Renaming(old, new, path.removesuffix(".__init__"), False)
        for path, new in derived["renamed"].items():
            yield _Renaming(leaf(path), new, parent(path), True)

    def _files_holding(self, renaming: _Renaming) -> list[SourceFile]:
        project, words = self._migration.project, (renaming.old, renaming.dashed)
        files = [*project.containing(*words), *project.configs_holding(*words)]
        if not (is_distinctive(renaming.old) or self._sections(renaming)):
            files = [f for f in files if f.is_program or has_tags(f)]
        return [file for file in files if file.editable]

    def _sites(
        self, file: SourceFile, renamings: list[_Renaming], is_setting: bool
    ) -> Iterator[Proposal]:
        for fragment in file.fragments():
            offsets = [] if is_setting else list(self._in_text(fragment, renamings[0]))
            offsets += (at for each in renamings for at in self._in_sections(fragment, each))
            offsets += (at for each in renamings for at in self._in_templates(fragment, each))
            if isinstance(fragment, PythonFragment):
                offsets += self._in_doctests(fragment, renamings[0].old)
                offsets += (at for each in renamings for at in self._in_code(fragment, each))
            for offset in offsets:
                if not (self._is_told(fragment, offset) or fragment.skipped(offset)):
                    yield Proposal(fragment, offset, renamings[0].message)

    def _in_text(self, fragment: Fragment, renaming: _Renaming) -> Iterator[int]:
        """As a flag or a config's key. A name of one word is too common there."""
        is_prose = fragment.language in _PROSE or (fragment.in_docs and fragment.language == "text")
        if is_prose or not is_distinctive(renaming.old):
            return
        flag = rf"--(?:\w+\.)*(?:{renaming.old}|{renaming.dashed})(?![\w-])"
        patterns = [] if self._own_flags(renaming.old) else [flag]
        if fragment.language in _HAS_KEYS:
            patterns.append(rf"""(?<![\w-]){renaming.old}["']? *[:=]""")
        elif fragment.language == "shell":
            patterns.append(rf"(?<=[ \t.+]){renaming.old}=")
        for hit in (hit for pattern in patterns for hit in re.finditer(pattern, fragment.text)):
            if fragment.is_live(hit.start()):
                yield hit.start()

    def _sections(self, renaming: _Renaming) -> set[str]:
        is_searched = not (renaming.is_member or is_distinctive(renaming.old))
        return self._indirect.sections(renaming.owner) if is_searched else set()

    def _in_sections(self, fragment: Fragment, renaming: _Renaming) -> Iterator[int]:
        """A keyword of one word, as a key of a config's section that its function is given."""
        old, sections = renaming.old, self._sections(renaming)
        if sections and fragment.language == "yaml":
            beside_target = {keys.get(old) for _, keys in config_calls(fragment)}
            for section, key, _ in entries_of(fragment):
                start = key.start_mark.index
                if key.value == old and section in sections and start not in beside_target:
                    yield start
        override = rf"(?<![\w-])-*(\w[\w-]*)\.({old})=(?!=)"
        for hit in re.finditer(override, fragment.text) if sections else ():
            if hit[1] in sections and fragment.is_live(hit.start()):
                yield hit.start(2)

    def _in_templates(self, fragment: Fragment, renaming: _Renaming) -> Iterator[int]:
        """A name of one word counts only on a variable that is named after the class."""
        if not renaming.is_member:
            return
        cls = leaf(renaming.owner).lower()
        for offset, owner in members_in_templates(fragment, renaming.old):
            is_named_so = owner and cls.endswith(owner.rpartition("_")[2].lower())
            if is_named_so or is_distinctive(renaming.old):
                yield offset

    def _in_doctests(self, code: PythonFragment, old: str) -> list[int]:
        if ">>>" not in code.text or not any(name in code.text for name in self._migration.outside):
            return []
        use = rf"(?m)^[ \t]*(?:>>>|\.\.\.) .*?(\.{old}\b|\b{old}=)"
        return [hit.start(1) for hit in re.finditer(use, code.text)]

    def _in_code(self, code: PythonFragment, renaming: _Renaming) -> Iterator[int]:
        """As a keyword, a key that may become one, a subclass's field or a patch's parameter."""
        if renaming.is_member:
            return
        old, is_class = renaming.old, is_class_name(renaming.owner)
        uses = self._indirect.uses(code, renaming.owner)
        for node in list(code.near(old)):
            holder = code.parent_of(node)
            if isinstance(holder, ast.AnnAssign) and bound_name(node) == old:
                is_stray = self._is_field(code, holder, renaming)
            elif isinstance(node, ast.arg) and node.arg == old:
                is_stray = code.parent_of(holder or node) in uses.patches
            elif isinstance(node, ast.Attribute) or not spells(node, old):
                continue
            elif dict_of(code, node):
                is_filled = uses.unpacked and not is_read(code, node)
                is_stray = bool(is_distinctive(old) or is_filled or uses.is_handed_on)
            elif isinstance(node, ast.keyword) and isinstance(holder, ast.Call):
                is_stray = is_class and self._may_construct(code, holder, renaming)
                is_stray = is_stray or self._may_call(code, holder, renaming.owner)
            else:  # One of the names that a mapping is built from.
                is_stray = isinstance(holder, SEQUENCES) and not uses.unpacked.isdisjoint(
                    ancestors(code, node)
                )
            if is_stray:
                yield offset_of(code, node, old)

    def _may_call(self, code: PythonFragment, call: ast.Call, owner: str) -> bool:
        """Whether it instantiates its section, or is untraced in a file that hides it."""
        for made in (call, call.func):
            if isinstance(made, ast.Call) and called_name(made) == "instantiate" and made.args:
                section = getattr(as_access(made.args[0]), "name", "")
                return section in self._indirect.sections(owner)
        if not self._indirect.uses(code, owner).is_hidden:
            return False
        lineage = self._receivers.of_callee(code, through_partial(call))
        return called_name(call) in GETTERS or not lineage.is_known

    def _is_field(self, code: PythonFragment, statement: ast.AST, renaming: _Renaming) -> bool:
        cls = code.parent_of(statement)
        if not isinstance(cls, ast.ClassDef):
            return False
        return renaming.owner in self._receivers.of_class(code, cls).origins

    def _may_construct(self, code: PythonFragment, call: ast.Call, renaming: _Renaming) -> bool:
        """Whether the callee may be a subclass or a factory whose source is not read."""
        receivers, callee = self._receivers, through_partial(call)
        if isinstance(callee, ast.Attribute) and callee.attr == "__init__":
            lineage, is_subclass = receivers.of_receiver(code, callee.value), True
        else:
            lineage = receivers.of_callee(code, callee)
            is_subclass = bool(lineage.own)
        own = (lineage.definition("__init__"), *(each.node for each in lineage.own))
        is_own = any(takes(each, renaming.old) for each in own if each)
        if is_own or lineage.origins or not (lineage.may_be_library or lineage.has_unread_base):
            return False
        if is_distinctive(renaming.old):
            return True
        # `FastBox` is likely to be a `Box`, and another library's `Box` is likely not.
        is_named_so = last_name(callee)[1:].endswith(leaf(renaming.owner))
        return is_named_so or (is_subclass and not lineage.definition(renaming.old))
