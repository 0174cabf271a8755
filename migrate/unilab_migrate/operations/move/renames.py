"""Renames a variable wherever it is used, `__all__` and quoted annotations included."""

import ast
import builtins
import re
from collections.abc import Iterator
from functools import cache, cached_property

from unilab_migrate.analysis.python.structure import is_type_expression
from unilab_migrate.dotted import leaf, root
from unilab_migrate.engine.rule import Edit
from unilab_migrate.syntax.fragment import Span
from unilab_migrate.syntax.nodes import enclosing, reads_of_targets, text_of
from unilab_migrate.syntax.python import PythonFragment
from unilab_migrate.syntax.scopes import Scope

_DYNAMIC = r"(?<![\w.])((globals|locals|vars)\(\)|(eval|exec)\()|modules\[__name__"


class Renames:
    """`homes` gives the new path of each name that the code imports and that moves."""

    def __init__(self, code: PythonFragment, homes: dict[ast.alias, str]) -> None:
        self._code, self._homes = code, homes
        self._quoted = cache(self._find_quoted)

    def edits(self, owner: Scope, old: str, home: str) -> list[Edit] | None:
        """None when the variable has to keep its name."""
        code, quoted = self._code, self._quoted(old)
        if quoted is None or not self._is_free(owner, old, home):
            return None
        spans = [*map(code.span, code.scopes.uses(old, owner)), *quoted.get(owner, ())]
        for start, end in spans:
            prints_name = re.match(r"\s*=[}!:]", code.text[end : end + 8])  # f"{name=}"
            if prints_name or code.skipped(start):
                return None
        return [Edit(start, end, leaf(home)) for start, end in spans]

    def _is_free(self, owner: Scope, old: str, home: str) -> bool:
        """Whether the variable can take the new name without meeting another of that name."""
        code, scopes, new = self._code, self._code.scopes, leaf(home)
        if isinstance(owner.node, ast.ClassDef) or scopes.uses(new, None):
            return False
        if new in vars(builtins) and root(home) != "builtins":  # `import *` would pass it on.
            return False
        stars = scopes.bound_in(owner, "*")
        for binding in scopes.bound_in(owner, old):
            if stars and code.span(stars[-1]) > code.span(binding):  # It may bring either name.
                return False
            is_same = isinstance(binding, ast.alias) and self._homes.get(binding) == home
            if not is_same or vars(binding)["asname"] or code.skipped(code.span(binding)[0]):
                return False
        places = [owner, *(scopes.of(use) for use in scopes.uses(old, owner))]
        if any(scopes.owner(new, place) for place in places):
            return False
        outward = set(_outward(owner))
        return not any(
            leaf(path) == new and path != home and (owner in around or outward & importers)
            for path, (importers, around) in self._importers.items()
        )

    @cached_property
    def _importers(self) -> dict[str, tuple[set[Scope], set[Scope]]]:
        """By new path, the scopes that import it, and those with all the scopes around them."""
        found: dict[str, tuple[set[Scope], set[Scope]]] = {}
        for alias, home in self._homes.items():
            importers, around = found.setdefault(home, (set(), set()))
            importers.add(self._code.scopes.of(alias))
            around.update(_outward(self._code.scopes.of(alias)))
        return found

    @cached_property
    def _is_dynamic(self) -> bool:
        return bool(re.search(_DYNAMIC, self._code.text))

    def _feeds_all(self, string: ast.AST) -> bool:
        """Whether a string goes into a variable that `__all__` is made from."""
        code = self._code
        uses = reads_of_targets(code, enclosing(code, string, ast.stmt))
        return any(is_in_all(code, use) for use in uses)

    def _find_quoted(self, old: str) -> dict[Scope | None, list[Span]] | None:
        """The uses inside strings, by owner. None if the name is used where no rename can reach."""
        code, word = self._code, re.compile(rf"(?<![\w.]){old}\b")
        magic = r"|^[ \t]*[%!?].*" if code.file.kind == "notebook" else ""
        if re.search(rf"(?m)(# *type:.*|__name__\W{{1,8}}\.{magic})\b{old}\b", code.text):
            return None
        found: dict[Scope | None, list[Span]] = {}
        for node in code.near(old):
            if isinstance(node, ast.Global | ast.Nonlocal) and old in node.names:
                return None
            text = text_of(node)
            if text is None or not word.search(text):
                continue
            is_listed = is_in_all(code, node)
            if is_listed and text != old:
                return None
            if is_listed or is_type_expression(code, node):
                spans = found.setdefault(code.scopes.owner(old, code.scopes.of(node)), [])
                spans += [hit.span() for hit in word.finditer(code.text, *code.span(node))]
            elif (
                self._feeds_all(node)
                or self._is_dynamic
                or re.search(rf"(?m)^\s*(>>>|\.\.\.) .*\b{old}\b", text)
            ):
                return None
        return found


def _outward(scope: Scope | None) -> Iterator[Scope]:
    while scope is not None:
        yield scope
        scope = scope.parent


def is_in_all(code: PythonFragment, node: ast.AST) -> bool:
    return code.text.startswith("__all__", code.span(enclosing(code, node, ast.stmt))[0])
