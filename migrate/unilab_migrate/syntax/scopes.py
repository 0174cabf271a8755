"""Which binding each name in a Python module refers to.

A function's body is walked only once a question is about it, which for most is never.
"""

from __future__ import annotations

import ast
import re
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from unilab_migrate.syntax.nodes import FUNCTIONS, bound_name, children, first_line

if TYPE_CHECKING:
    from unilab_migrate.syntax.python import PythonFragment

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_BINDERS = {
    *(ast.arg, ast.alias, ast.ClassDef, *FUNCTIONS),
    *(ast.ExceptHandler, ast.MatchAs, ast.MatchStar, ast.MatchMapping),
}
_SPECIAL = {
    *(ast.Global, ast.Nonlocal, ast.NamedExpr, ast.arg, ast.arguments, ast.comprehension),
    *(ast.ClassDef, ast.Lambda, *FUNCTIONS, *_COMPREHENSIONS),
}
_POSITION = attrgetter("lineno", "col_offset")
_FIRST_LINE = attrgetter("first")


class Scope:
    """A module, class, function or comprehension."""

    def __init__(self, node: ast.AST, parent: Scope | None) -> None:
        self.node, self.parent = node, parent
        self._bindings: dict[str, list[ast.AST]] = {}
        #: The names that `global` and `nonlocal` statements send elsewhere.
        self._declared: dict[str, ast.Global | ast.Nonlocal] = {}


class _Unwalked(NamedTuple):
    """The lines of a function, and its scope."""

    first: int
    last: int
    scope: Scope


class Scopes:
    def __init__(self, code: PythonFragment) -> None:
        self._code = code
        self.module = Scope(code.module, None)
        self._scope_of: dict[ast.AST, Scope] = {code.module: self.module}
        self._inside: dict[ast.AST, Scope] = {code.module: self.module}
        self._spelled: dict[str, list[ast.Name | ast.Attribute]] = defaultdict(list)
        self._unsorted: dict[str, list[ast.Name]] = defaultdict(list)
        self._uses: dict[tuple[str, Scope | None], list[ast.Name]] = defaultdict(list)
        self._complete: set[tuple[str, Scope | None]] = set()
        self._unsplit: list[ast.Constant] = []
        self._strings: dict[str, list[ast.Constant]] = defaultdict(list)
        self._bound: set[str] = set()
        self._walked_pieces: set[int] = set()
        self._unwalked: list[_Unwalked] = []
        # A function that binds a name further out is walked with the code around it.
        self._declarations = code.lines_matching(re.compile(r"global\b|nonlocal\b"))
        self._module_bindings = cache(self._find_module_bindings)
        self._class_bindings = cache(self._find_class_bindings)

    def of(self, node: ast.AST) -> Scope:
        """The scope in which `node` is evaluated or bound."""
        self.reach(node)
        scope = self._scope_of[node]
        if isinstance(node, ast.arg):  # A parameter is seen before its function's body is.
            self._walk_lines(node.lineno, node.lineno)
        return scope

    def inside(self, node: ast.AST) -> Scope:
        """The scope that a function, class or comprehension opens."""
        self.reach(node)
        self._walk_lines(vars(node)["lineno"], vars(node)["lineno"])
        return self._inside[node]

    def bound_in(self, scope: Scope, name: str) -> list[ast.AST]:
        """The nodes that bind a name in one scope, in source order. A star import binds `*`."""
        if scope is self.module:
            return self._module_bindings(name)
        return scope._bindings.get(name, [])

    def owner(self, name: str, scope: Scope) -> Scope | None:
        """The scope whose `name` is seen from `scope`; None for a builtin or an unbound name."""
        current: Scope | None = scope
        while current is not None:
            if isinstance(current._declared.get(name), ast.Global):
                return self.module if self.bound_in(self.module, name) else None
            visible = current is scope or not isinstance(current.node, ast.ClassDef)
            if visible and self.bound_in(current, name):
                return current
            current = current.parent
        return None

    def owner_of(self, name: ast.Name) -> Scope | None:
        scope = self.of(name)
        owner = self.owner(name.id, scope)
        # Until a class body has bound a name, as in `Env = Env`, it reads the outer one.
        if owner is scope and isinstance(scope.node, ast.ClassDef) and type(name.ctx) is ast.Load:
            bound_at = self._class_bindings(scope).get(name.id, 0)
            if scope.parent and name.lineno <= bound_at:
                return self.owner(name.id, scope.parent)
        return owner

    def bindings(self, name: ast.AST | None) -> list[ast.AST]:
        """Every node that may have given a variable its value, in source order."""
        if isinstance(name, ast.Name) and (owner := self.owner_of(name)):
            return self.bound_in(owner, name.id)
        return []

    def uses(self, name: str, owner: Scope | None) -> list[ast.Name]:
        """Every read, write and `del` of the variable `name` that `owner` holds."""
        if (name, owner) not in self._complete:
            self._complete.add((name, owner))
            if owner and owner.parent:
                self._walk_lines(vars(owner.node)["lineno"], vars(owner.node)["end_lineno"])
            else:
                self._walk_name(name)
            while self._unsorted[name]:
                node = self._unsorted[name].pop()
                self._uses[name, self.owner_of(node)].append(node)
            self._uses[name, owner].sort(key=_POSITION)
        return self._uses[name, owner]

    def spelled(self, name: str) -> list[ast.Name | ast.Attribute]:
        """Every variable and attribute of this name, in any scope."""
        self._walk_name(name)
        return self._spelled[name]

    def quoting(self, name: str) -> list[ast.Constant]:
        """The strings that take an attribute from this name, as a quoted annotation does."""
        self._walk_name(name)
        for node in self._unsplit:
            for head in set(re.findall(r"(?<![\w.])(\w+)\.\w", str(node.value))):
                self._strings[head].append(node)
        self._unsplit.clear()
        return self._strings[name]

    def is_taken(self, name: str) -> bool:
        """Whether any scope binds or reads the name."""
        return any(isinstance(node, ast.Name) for node in self.spelled(name)) or name in self._bound

    def reach(self, node: ast.AST) -> None:
        """Walk as far as `node`, which gives it its scope and its parent."""
        if node not in self._scope_of and hasattr(node, "lineno"):
            self._walk_lines(node.lineno, node.lineno)
        if node not in self._scope_of:  # Some nodes have no place of their own.
            for piece in self._code.parsed_pieces:
                self._walk_piece(piece)
            while self._unwalked:
                self._walk_body(self._unwalked.pop().scope)

    def _find_module_bindings(self, name: str) -> list[ast.AST]:
        for piece in self._code.pieces_naming("import" if name == "*" else name):
            self._walk_piece(piece)
        found = self.module._bindings.get(name, [])
        return sorted(found, key=lambda node: self._code.piece_at(vars(node)["lineno"]))

    def _find_class_bindings(self, scope: Scope) -> dict[str, int]:
        """The last line of the first statement of a class that binds each name."""
        ends, body = {}, vars(scope.node)["body"]
        for name, (first, *_) in scope._bindings.items():
            line = vars(first)["lineno"]
            holder = body[bisect_left(body, line, key=attrgetter("end_lineno"))]
            simple = isinstance(holder, ast.Assign | ast.AnnAssign) or holder is first
            ends[name] = holder.end_lineno if simple else line
        return ends

    def _walk_name(self, name: str) -> None:
        for piece in self._code.pieces_naming(name):
            self._walk_piece(piece)
        for line in self._code.lines_naming(name):
            self._walk_lines(line, line)

    def _walk_lines(self, first: int, last: int) -> None:
        """Walk each function that has one of these lines, which lie in one piece."""
        self._walk_piece(self._code.piece_at(first))
        while (at := bisect_right(self._unwalked, last, key=_FIRST_LINE)) and (
            self._unwalked[at - 1].last >= first
        ):
            self._walk_body(self._unwalked.pop(at - 1).scope)

    def _walk_piece(self, piece: int) -> None:
        if piece not in self._walked_pieces:
            self._walked_pieces.add(piece)
            self._walk(self._code.statements(piece), self.module)

    def _walk_body(self, function: Scope) -> None:
        self._walk(vars(function.node)["body"], function)

    def _walk(self, statements: list[ast.stmt], top: Scope) -> None:
        parents, bound = self._code.parents, list[tuple[str, ast.AST, Scope]]()
        parents.update(dict.fromkeys(statements, top.node))
        stack: list[tuple[ast.AST, Scope]] = [(node, top) for node in reversed(statements)]
        while stack:
            node, scope = stack.pop()
            self._scope_of[node] = scope
            if type(node) is ast.Name:
                self._spelled[node.id].append(node)
                self._unsorted[node.id].append(node)
                if type(node.ctx) is not ast.Load:
                    bound.append((node.id, node, scope))
            elif type(node) is ast.Constant:
                if type(node.value) is str:
                    self._unsplit.append(node)
            else:
                if type(node) is ast.Attribute:
                    self._spelled[node.attr].append(node)
                elif type(node) in _BINDERS and (name := bound_name(node)):
                    bound.append((name, node, scope))
                for entry in reversed(self._children(node, scope)):
                    parents[entry[0]] = node
                    stack.append(entry)
        for name, node, scope in bound:
            self._bound.add(name)
            self._home(name, scope)._bindings.setdefault(name, []).append(node)

    def _home(self, name: str, scope: Scope) -> Scope:
        declaration = scope._declared.get(name)
        if isinstance(declaration, ast.Global):
            return self.module
        if declaration and scope.parent:
            outer = scope.parent
            while outer.parent and (name not in outer._bindings or name in outer._declared):
                outer = outer.parent
            return outer
        return scope

    def _children(self, node: ast.AST, scope: Scope) -> list[tuple[ast.AST, Scope]]:
        """The children of `node` to walk now, each with the scope that it runs in."""
        if type(node) not in _SPECIAL:
            return [(child, scope) for child in children(node)]
        if isinstance(node, ast.Global | ast.Nonlocal):
            scope._declared.update(dict.fromkeys(node.names, node))
            return []
        if isinstance(node, ast.NamedExpr):
            home = scope
            while home.parent and isinstance(home.node, _COMPREHENSIONS):
                home = home.parent
            return [(node.value, scope), (node.target, home)]
        outer = scope.parent or scope
        if isinstance(node, ast.arg | ast.arguments):
            return [(c, scope if isinstance(c, ast.arg) else outer) for c in children(node)]
        if isinstance(node, ast.comprehension):
            is_first = node is vars(scope.node)["generators"][0]
            return [(c, outer if is_first and c is node.iter else scope) for c in children(node)]
        inner = self._inside[node] = Scope(node, scope)
        if isinstance(node, _COMPREHENSIONS):
            return [(child, inner) for child in children(node)]
        body = {node.body} if isinstance(node, ast.Lambda) else set(vars(node)["body"])
        later = body if self._put_off(inner) else ()
        inward = {vars(node).get("args"), *body}
        return [(c, inner if c in inward else scope) for c in children(node) if c not in later]

    def _put_off(self, scope: Scope) -> bool:
        """Leave a function's body for later, if it can bind no name but its own."""
        if not isinstance(scope.node, FUNCTIONS):
            return False
        first, last = first_line(scope.node), vars(scope.node)["end_lineno"]
        if bisect_left(self._declarations, first) < bisect_right(self._declarations, last):
            return False
        insort(self._unwalked, _Unwalked(first, last, scope), key=_FIRST_LINE)
        return True
