"""Reports a renamed class, function or hook that a string still calls by its old name."""

import ast
import re
from collections.abc import Iterator
from functools import cached_property

from unilab_migrate.analysis.python.accesses import reflected
from unilab_migrate.analysis.python.structure import is_type_expression
from unilab_migrate.dotted import root
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.move.renames import is_in_all
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.kinds import DOCS
from unilab_migrate.syntax.nodes import attribute_chain, text_of
from unilab_migrate.syntax.python import PythonFragment

_BEFORE_VALUE = r"""(?:\A\s*-?|[=:\[,"']|:-|--[\w-]+)\s*\Z"""
_AFTER_VALUE = re.compile(r"""\s*(?:$|["',\]}:#\\])| +(?:-|[\w.+]+=)""")
_OWNER = r"(?:\{[^{}]*\}|\$\(\w+\)|[\w$%.]|(?<=\w):(?=\w))*[.:]\Z"
_COMPUTED_OWNER = r"(?:[})]|\$\w+|%s|\A)[.:]\Z"
# In `f"{cls.__name__}"` the name is only shown.
_READS_OWN_NAME = rb"\.__(?:qual)?name__(?![}!]|:[<>^\d])"
_FINDERS = (
    *("eval(", "exec(", "globals(", "locals(", "vars(", "__dict__"),
    *("getattr(", "hasattr(", "setattr(", "delattr(", "patch", "spy("),
)


class Lookups:
    """`hooks` are the renamed methods whose names are like no other's."""

    def __init__(self, migration: Migration, hooks: dict[str, str]) -> None:
        self._migration, self._hooks = migration, hooks

    def report(self) -> None:
        migration, project = self._migration, self._migration.project
        # A plain word, such as `path`, is some other value far more often than not.
        names = [name for name in (*migration.renamed, *self._hooks) if re.search("[A-Z_]", name)]
        if not names:
            return
        for file in (*project.containing(*names), *project.configs_holding(*names)):
            if file.kind in DOCS or not file.editable or migration.is_foreign(file):
                continue
            # Most files hold the name as code alone, and need no parse.
            end = r"""(?:\\?["']| +(?:-|[\w.+]+=))""" if file.kind == "python" else ""
            for old in (old for old in names if re.search(f"{old}{end}".encode(), file.data)):
                with migration.rule.guarding(file):
                    for fragment in file.fragments():
                        self._report_in(fragment, old)

    def _report_in(self, fragment: Fragment, old: str) -> None:
        if isinstance(fragment, PythonFragment):
            offsets = self._in_strings(fragment, old)
        else:
            offsets = self._in_lines(fragment, old)
        for offset in offsets:
            if advice := self._advice(old):
                self._migration.rule.manual(fragment, offset, advice)

    def _advice(self, old: str) -> str | None:
        """None if nothing in the project could tell the string from a label."""
        if old in self._hooks:
            return self._migration.rename_advice(old, self._hooks[old])
        ways = ["is compared with its `__name__`"] if self._reads_own_names else []
        if old in self._migration.unbound and self._finds_by_name:
            ways.append("is looked up in a module whose import of it was renamed")
        new = self._migration.renamed[old]
        return f"{old} is now {new}. Write that if this {' or '.join(ways)}." if ways else None

    @cached_property
    def _reads_own_names(self) -> bool:
        files = self._migration.project.containing(".__name__", ".__qualname__")
        return any(re.search(_READS_OWN_NAME, file.data) for file in files)

    @cached_property
    def _finds_by_name(self) -> bool:
        return bool(self._migration.project.containing(*_FINDERS))

    def _values(self, text: str, old: str) -> Iterator[int]:
        """Where the name is a value. After a path that is written out, that says whose it is."""
        for hit in re.finditer(rf"{old}\b", text):
            before = text[max(0, hit.start() - 200) : hit.start()]
            if owner := re.search(_OWNER, before):
                is_moved = root(owner[0]) in map(root, self._migration.stems)
                if is_moved or not (old in self._hooks or re.search(_COMPUTED_OWNER, owner[0])):
                    continue
                before = before[: owner.start()]
            if re.search(_BEFORE_VALUE, before) and _AFTER_VALUE.match(text, hit.end()):
                yield hit.start()

    def _in_lines(self, fragment: Fragment, old: str) -> Iterator[int]:
        lines = (fragment.line_span(hit.start()) for hit in re.finditer(old, fragment.text))
        for start, end in dict.fromkeys(lines):
            offsets = (start + offset for offset in self._values(fragment.text[start:end], old))
            yield from filter(fragment.is_live, offsets)

    def _in_strings(self, code: PythonFragment, old: str) -> Iterator[int]:
        for node in code.strings_near(old):
            written = code.source(node)
            if old not in written or isinstance(code.parent_of(node), ast.Expr):
                continue
            is_sentence = " " in re.sub(r" +(-|[\w.+]+=)|(--[\w-]+|python3?) ", "", written)
            if not (is_sentence or self._is_settled(code, node, old)):
                yield from (code.span(node)[0] + offset for offset in self._values(written, old))

    def _is_settled(self, code: PythonFragment, string: ast.AST, old: str) -> bool:
        """Whether the string was judged with the members or the imports, or means another thing."""
        if old in self._hooks:
            return text_of(string) == old
        if is_in_all(code, string) or is_type_expression(code, string):
            return True
        holder = code.parent_of(string)
        if (access := reflected(holder)) and access[1] is string:
            bindings = code.scopes.bindings(attribute_chain(access[0])[0])
            is_imported = any(isinstance(binding, ast.alias) for binding in bindings)
            return is_imported or old not in self._migration.unbound
        if (code, old) in self._migration.arrivals:
            # A file that looks a name up in itself keeps the alias.
            return bool(holder and re.match(r"globals\(\)|eval\(", code.source(holder)))
        return bool(code.scopes.bound_in(code.scopes.module, old))
