"""Finds the field itself, wherever a fragment spells it."""

import ast
import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.annotations import instance_of
from unilab_migrate.analysis.python.structure import spells
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.migrations.group_id.indirect_uses import IndirectUses
from unilab_migrate.migrations.group_id.keywords import keyword_site
from unilab_migrate.migrations.group_id.receivers import Receivers
from unilab_migrate.migrations.group_id.samples import samples_in
from unilab_migrate.migrations.group_id.sites import Site
from unilab_migrate.migrations.group_id.spelling import Spelling
from unilab_migrate.migrations.group_id.strings import indirect_sites, string_site, template_site
from unilab_migrate.syntax.nodes import FUNCTIONS, enclosing, text_of
from unilab_migrate.syntax.python import PythonFragment, python_in
from unilab_migrate.syntax.source import SourceFile

_ALIAS_HOOKS = ("__getattr__", "__getattribute__", "__setattr__")


class Fields:
    def __init__(
        self, tracer: Tracer, old: Spelling, new: Spelling, files: Sequence[SourceFile]
    ) -> None:
        self.tracer, self.old, self.new, self._files = tracer, old.field, new.field, files
        self._judge_of = cache(self._new_judge)
        self._indirect = IndirectUses(self._judge_of)
        self._may_be_site = re.compile(
            rf"""\.[\s\\]*{self.old}\b|["']{self.old}["']|\b{self.old}\s*[:=]|def +{self.old}\b"""
        )

    @cached_property
    def rivals(self) -> list[v.Definition]:
        """The project's classes, other than Samples, that have a field of this name."""
        classes, found = self.tracer.classes, []
        declaration = re.compile(rf"(?m)^[ \t]+(self\.)?{self.old} *(:|= )".encode())
        for file in self._files:
            is_candidate = file.kind == "python" and declaration.search(file.data)
            for code in python_in(file) if is_candidate else ():
                nodes = (node for node in code.near(self.old) if isinstance(node, ast.ClassDef))
                for cls in (v.Definition(code, node) for node in nodes):
                    has_it = classes.declarations(cls, self.old)
                    if has_it and classes.instance(cls) == v.one(v.Instance(cls)):
                        found.append(cls)
        return found

    def find(self, code: PythonFragment) -> Iterator[Site]:
        if not self._may_be_site.search(code.text):
            return
        judge = self._judge_of(code)
        for node, site in self._candidates(judge):
            if site and not self._serves_both(judge, node):
                yield site

    def _new_judge(self, code: PythonFragment) -> Receivers:
        return Receivers(self.tracer, code, (self.old, self.new), lambda: self.rivals)

    def _candidates(self, judge: Receivers) -> Iterator[tuple[ast.AST, Site | None]]:
        code = judge.code
        for node in code.near(self.old):
            if isinstance(node, ast.ClassDef):
                yield from self._declarations(judge, v.Definition(code, node))
            elif isinstance(node, ast.MatchClass) and self.old in node.kwd_attrs:
                yield node, self._pattern(judge, node)
            elif spells(node, self.old):
                yield node, self._site(judge, node) or self._indirect.site(judge, node)
            elif f".{self.old}" in (text_of(node) or ""):
                yield node, template_site(judge, node)
        yield from indirect_sites(judge)

    def _site(self, judge: Receivers, node: ast.AST) -> Site | None:
        if isinstance(node, ast.Attribute):
            return judge.of_expression(node, node.value)
        if isinstance(node, ast.keyword):
            call = judge.code.parent_of(node)
            return keyword_site(judge, node, call) if isinstance(call, ast.Call) else None
        return string_site(judge, node)

    def _pattern(self, judge: Receivers, node: ast.MatchClass) -> Site | None:
        """`case Sample(field=...)`, whose keyword has no node of its own."""
        inner = node.kwd_patterns[node.kwd_attrs.index(self.old)]
        first, last = judge.code.span(node)[0], judge.code.span(inner)[0]
        at = judge.code.text.rfind(self.old, first, last)
        value = instance_of(self.tracer, self.tracer.value(judge.code, node.cls))
        site = judge.of_value(node, value, judge.quoted(node.cls))
        if not site or self.new in node.kwd_attrs:
            return None
        moved = (edit._replace(start=at, end=at + len(self.old)) for edit in site.edits)
        return site._replace(offset=at, edits=tuple(moved))

    def _declarations(
        self, judge: Receivers, cls: v.Definition
    ) -> Iterator[tuple[ast.AST, Site | None]]:
        classes = self.tracer.classes
        nodes = classes.declarations(cls, self.old)
        if any(isinstance(node, ast.Name) for node in nodes):
            # The class's body may use its own field, as attrs' `@name.validator` does.
            scopes = cls.code.scopes
            nodes = [*dict.fromkeys([*nodes, *scopes.uses(self.old, scopes.inside(cls.node))])]
        for node in nodes:
            if isinstance(node, (ast.Name, *FUNCTIONS)):
                yield node, judge.of_value(node, classes.instance(cls), f"`{cls.name}`")

    def _serves_both(self, judge: Receivers, node: ast.AST) -> bool:
        code = judge.code
        cls = enclosing(code, node, ast.ClassDef)
        if cls and self._keeps_an_alias(v.Definition(code, cls)):
            return True
        return judge.already.is_served_too(node, self.old)

    def _keeps_an_alias(self, cls: v.Definition) -> bool:
        """Whether this Sample class has the new name, and code that serves the old one."""
        classes = self.tracer.classes
        if not classes.declarations(cls, self.new) or not samples_in(classes.instance(cls)):
            return False
        serving = (classes.declarations(cls, name) for name in (self.old, *_ALIAS_HOOKS))
        return any(isinstance(node, FUNCTIONS) for nodes in serving for node in nodes)
