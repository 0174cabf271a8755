"""Which binding each name in a Python module refers to."""

from __future__ import annotations

import ast
from collections import defaultdict
from functools import cached_property

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Scope:
    """A module, class, function or comprehension, and the nodes that bind each of its names."""

    def __init__(self, node: ast.AST, parent: Scope | None) -> None:
        self.node, self.parent = node, parent
        self.bindings: dict[str, list[ast.AST]] = {}
        #: The names that `global` and `nonlocal` statements send elsewhere.
        self.declared: dict[str, ast.Global | ast.Nonlocal] = {}


def bound_name(node: ast.AST) -> str | None:
    """The name that `node` binds, if it binds one."""
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
            return name
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return node.name
        case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
            return node.name
        case ast.MatchMapping():
            return node.rest
    return None


class Scopes:
    def __init__(self, tree: ast.Module) -> None:
        self.module = Scope(tree, None)
        self._scope_of: dict[ast.AST, Scope] = {}
        self._inside: dict[ast.AST, Scope] = {tree: self.module}
        self._names: dict[str, list[ast.Name]] = defaultdict(list)
        self._uses: dict[str, dict[Scope | None, list[ast.Name]]] = {}
        bound: list[tuple[str, ast.AST, Scope]] = []
        stack: list[tuple[ast.AST, Scope]] = [(tree, self.module)]
        while stack:
            node, scope = stack.pop()
            self._scope_of[node] = scope
            if type(node) is ast.Name:
                self._names[node.id].append(node)
                if type(node.ctx) is not ast.Load:
                    bound.append((node.id, node, scope))
            elif type(node) is not ast.Constant:
                if type(node) in _BINDERS and (name := bound_name(node)):
                    bound.append((name, node, scope))
                stack += reversed(self._children(node, scope))
        for name, node, scope in bound:
            self._home(name, scope).bindings.setdefault(name, []).append(node)

    def of(self, node: ast.AST) -> Scope:
        """The scope in which `node` is evaluated or bound."""
        return self._scope_of[node]

    def inside(self, node: ast.AST) -> Scope:
        """The scope that a function, class or comprehension opens."""
        return self._inside[node]

    def owner(self, name: str, scope: Scope) -> Scope | None:
        """The scope whose `name` is seen from `scope`; None for a builtin or an unbound name."""
        current: Scope | None = scope
        while current is not None:
            if isinstance(current.declared.get(name), ast.Global):
                return self.module if name in self.module.bindings else None
            visible = current is scope or not isinstance(current.node, ast.ClassDef)
            if visible and name in current.bindings:
                return current
            current = current.parent
        return None

    def owner_of(self, name: ast.Name) -> Scope | None:
        scope = self.of(name)
        owner = self.owner(name.id, scope)
        # Until a class body has bound a name, as in `Env = Env`, it reads the outer one.
        if owner is scope and isinstance(scope.node, ast.ClassDef) and type(name.ctx) is ast.Load:
            bound_at = self._class_bindings[scope].get(name.id, 0)
            if scope.parent and name.lineno <= bound_at:
                return self.owner(name.id, scope.parent)
        return owner

    def bindings(self, name: ast.Name) -> list[ast.AST]:
        """Every node that may have given `name` its value, in source order."""
        owner = self.owner_of(name)
        return owner.bindings[name.id] if owner else []

    def uses(self, name: str, owner: Scope | None) -> list[ast.Name]:
        """Every read, write and `del` of the variable `name` that `owner` holds."""
        if name not in self._uses:
            self._uses[name] = defaultdict(list)
            for node in self._names.get(name, ()):
                self._uses[name][self.owner_of(node)].append(node)
        return self._uses[name][owner]

    @cached_property
    def _class_bindings(self) -> dict[Scope, dict[str, int]]:
        """For each class, the last line of the first statement that binds each name."""
        found: dict[Scope, dict[str, int]] = {}
        for node, scope in self._inside.items():
            if isinstance(node, ast.ClassDef):
                ends = found[scope] = {}
                for name, (first, *_) in scope.bindings.items():
                    line = vars(first)["lineno"]
                    holders = (s for s in node.body if s.lineno <= line <= (s.end_lineno or line))
                    holder = next(holders, None)
                    simple = isinstance(holder, ast.Assign | ast.AnnAssign) or holder is first
                    ends[name] = vars(holder)["end_lineno"] if simple else line
        return found

    def _home(self, name: str, scope: Scope) -> Scope:
        declaration = scope.declared.get(name)
        if isinstance(declaration, ast.Global):
            return self.module
        if declaration and scope.parent:
            outer = scope.parent
            while outer.parent and (name not in outer.bindings or name in outer.declared):
                outer = outer.parent
            return outer
        return scope

    def _children(self, node: ast.AST, scope: Scope) -> list[tuple[ast.AST, Scope]]:
        """The children of `node`, each with the scope that it runs in."""
        children = [c for c in ast.iter_child_nodes(node) if not isinstance(c, ast.expr_context)]
        if type(node) not in _SPECIAL:
            return [(child, scope) for child in children]
        if isinstance(node, ast.Global | ast.Nonlocal):
            scope.declared.update(dict.fromkeys(node.names, node))
            return []
        if isinstance(node, ast.NamedExpr):
            home = scope
            while home.parent and isinstance(home.node, _COMPREHENSIONS):
                home = home.parent
            return [(node.value, scope), (node.target, home)]
        if isinstance(node, ast.arg):
            return [(child, scope.parent or scope) for child in children]
        if isinstance(node, ast.arguments):
            outer = scope.parent or scope
            return [(child, scope if isinstance(child, ast.arg) else outer) for child in children]
        if isinstance(node, ast.comprehension):
            first = node is vars(scope.node)["generators"][0]
            outer = scope.parent if first and scope.parent else scope
            return [(child, outer if child is node.iter else scope) for child in children]
        inner = self._inside[node] = Scope(node, scope)
        if isinstance(node, _COMPREHENSIONS):
            return [(child, inner) for child in children]
        body = vars(node)["body"]
        inward = {vars(node).get("args"), *(body if isinstance(body, list) else [body])}
        return [(child, inner if child in inward else scope) for child in children]


_BINDERS = {
    *(ast.arg, ast.alias, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef),
    *(ast.ExceptHandler, ast.MatchAs, ast.MatchStar, ast.MatchMapping),
}
_SPECIAL = {
    *(ast.Global, ast.Nonlocal, ast.NamedExpr, ast.arg, ast.arguments, ast.comprehension),
    *(ast.ClassDef, *_FUNCTIONS, *_COMPREHENSIONS),
}
