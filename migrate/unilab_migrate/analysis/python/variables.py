"""What a variable holds: its annotation, its assignments, and what was put into it."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.annotations import annotated, instance_of, is_informative
from unilab_migrate.analysis.python.calls import returned
from unilab_migrate.analysis.python.contradictions import Unchecked
from unilab_migrate.analysis.python.flow import MAX_SOURCES
from unilab_migrate.analysis.python.modules import imported_module
from unilab_migrate.analysis.python.structure import function_of, start
from unilab_migrate.analysis.python.values import UNKNOWN, Value
from unilab_migrate.syntax.nodes import FUNCTIONS, last_name
from unilab_migrate.syntax.python import PythonFragment

if TYPE_CHECKING:
    from unilab_migrate.analysis.python.tracer import Tracer

ADDS_ONE = frozenset({"add", "append", "appendleft", "insert", "put", "put_nowait"})
ADDS_MANY = frozenset({"extend", "extendleft", "update"})
#: A star import of a module whose source is not read may have brought the name in.
_UNREAD_STAR = v.one(v.Untraced("unread star import"))
Addition = tuple[PythonFragment, str, ast.expr, int]


class Variables:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self._additions: dict[ast.AST, list[Addition]] = {}

    def variable(self, code: PythonFragment, use: ast.Name) -> Value:
        bindings = self.tracer.flow(code).reaching(use)
        if not bindings:
            return self._unbound(code, use.id)
        if len(bindings) > MAX_SOURCES:
            return v.GAVE_UP
        # `x: Box` on a line of its own speaks for every assignment.
        first = code.scopes.bindings(use)[0]
        is_bare = isinstance(line := code.parent_of(first), ast.AnnAssign) and not line.value
        if is_bare and is_informative(self.bound(code, first)):
            bindings = [first, *bindings] if self.tracer.doubts else [first]
        each = (self.bound(code, binding) for binding in bindings)
        value = v.union(self.tracer.model.by_name(use.id, held) if held else held for held in each)
        value = self._settled(self._with_stars(code, use.id, value, bindings, use))
        is_container = any(isinstance(each, (v.Many, v.Table)) for each in value)
        if is_container and not any(_is_declared(code, binding) for binding in bindings):
            return self.with_additions(code, value, self.tracer.flow(code).uses(use))
        return value

    def visible(self, code: PythonFragment, name: str, place: ast.AST) -> Value:
        """What a name means at a place where it is not in the tree, as in a quoted annotation."""
        owner = code.scopes.owner(name, code.scopes.of(place))
        if owner is None:
            return self._unbound(code, name)
        if owner is code.scopes.module:
            return self.top_level(code, name)
        return v.union(self.bound(code, binding) for binding in code.scopes.bound_in(owner, name))

    def top_level(self, code: PythonFragment, name: str) -> Value:
        """What a module exports under a name; nothing if it has no such name."""
        return self._settled(self._exported(code, name))

    def _exported(self, code: PythonFragment, name: str) -> Value:
        def look() -> Value:
            bindings = code.scopes.bound_in(code.scopes.module, name)
            found = v.union(self.bound(code, binding) for binding in bindings)
            return self._with_stars(code, name, found, bindings)

        return self.tracer.once((code, name), look)

    def _unbound(self, code: PythonFragment, name: str) -> Value:
        if found := self.top_level(code, name) - v.CIRCULAR:
            return found
        if name in vars(builtins):
            return v.one(v.Imported(f"builtins.{name}", code))
        # Snippets in docs leave out their imports.
        is_import = name[:1].isupper() or name in ("copy", "dataclasses", "deepcopy", "replace")
        return v.one(v.Imported(name, code)) if is_import else UNKNOWN

    def _with_stars(
        self,
        code: PythonFragment,
        name: str,
        found: Value,
        bindings: list[ast.AST],
        use: ast.Name | None = None,
    ) -> Value:
        """What the bindings give, and each star import that may run between them and the use."""
        stars = self.tracer.flow(code).star_imports
        if stars and bindings:
            if bindings[0] not in code.scopes.bound_in(code.scopes.module, name):
                return found
            stars = [node for node in stars if start(node) > min(map(start, bindings))]
        if stars and use and function_of(code, use) is code.module:
            stars = [node for node in stars if start(node) < start(use)]
        for node in stars:
            if offered := self._offered(code, node, name) - v.CIRCULAR:
                found = found - _UNREAD_STAR | offered
        return found

    def _offered(self, code: PythonFragment, star: ast.ImportFrom, name: str) -> Value:
        module = imported_module(code.file, star)
        if home := self.tracer.module(module, code):
            return self._exported(home, name)
        if self.tracer.model.exports(module, name):
            return v.one(v.Imported(f"{module}.{name}", code, _is_frozen(code, star)))
        return v.NOTHING if self.tracer.modules.is_outside(module) else _UNREAD_STAR

    def _settled(self, value: Value) -> Value:
        """An unread module seldom has the name, so it counts only where an edit rests on that."""
        if _UNREAD_STAR.isdisjoint(value):
            return value
        value -= _UNREAD_STAR
        return value | v.GAVE_UP if self.tracer.holds_record(value) else value

    def bound(self, code: PythonFragment, target: ast.AST) -> Value:
        """The value that one binding gives its name or attribute."""
        return self.tracer.once(("bound", target), lambda: self._bound(code, target))

    def _bound(self, code: PythonFragment, target: ast.AST) -> Value:
        parent = code.parent_of(target)
        if isinstance(target, (*FUNCTIONS, ast.ClassDef)):
            return v.one(v.Definition(code, target))
        if isinstance(target, ast.arg):
            return self.tracer.parameters.value(code, target)
        if isinstance(target, ast.alias):
            if isinstance(parent, ast.ImportFrom):
                path = f"{imported_module(code.file, parent)}.{target.name}"
                return self.tracer.imported(path, code, _is_frozen(code, target))
            module = target.name if target.asname else target.name.split(".")[0]
            return v.one(v.Imported(module, code, _is_frozen(code, target)))
        if isinstance(target, ast.MatchAs) and isinstance(target.pattern, ast.MatchClass):
            return instance_of(self.tracer, self.tracer.value(code, target.pattern.cls))
        if isinstance(target, ast.ExceptHandler) and target.type:
            return instance_of(self.tracer, self.tracer.value(code, target.type))
        return self._assigned(code, target, parent)

    def _assigned(self, code: PythonFragment, target: ast.AST, parent: ast.AST | None) -> Value:
        match parent:
            case ast.AnnAssign() if last_name(parent.annotation) != "TypeAlias":
                declared = annotated(self.tracer, code, parent.annotation)
                given = [parent.value] if parent.value else []
                if is_informative(declared):
                    return self.tracer.as_declared(
                        target, declared, partial(self.tracer.either, code, given)
                    )
                return self.tracer.either(code, given) or declared
            case (
                ast.Assign(value=source) | ast.NamedExpr(value=source) | ast.AnnAssign(value=source)
            ):
                return self.tracer.value(code, source) if source else UNKNOWN
            case ast.AugAssign(target=ast.Name() as name):
                return self.tracer.value(code, parent.value) | self.variable(code, name)
            case ast.AugAssign():
                return self.tracer.value(code, parent.value)
            case ast.For() | ast.AsyncFor() | ast.comprehension():
                return v.iterated(self.tracer.value(code, parent.iter))
            case ast.Starred():
                return v.many(self.bound(code, parent))
            case ast.Tuple() | ast.List():
                is_exact = not any(isinstance(each, ast.Starred) for each in parent.elts)
                place = next(at for at, each in enumerate(parent.elts) if each is target)
                whole = self.bound(code, parent)
                # Unpacking in a loop shows that the items are not what the name suggested.
                is_guess = any(isinstance(each, v.Modelled) and each.is_guess for each in whole)
                if is_guess and not isinstance(code.parent_of(parent), ast.Assign):
                    return UNKNOWN
                return v.indexed(whole, place if is_exact else None)
            case ast.withitem():
                entered = self.tracer.value(code, parent.context_expr)
                return v.union(map(self._entered, entered))
        if parent and type(parent).__name__ == "TypeAlias":  # the `type` statement of Python 3.12
            return v.one(v.TypeAlias(code, vars(parent)["value"]))
        return v.NOTHING if isinstance(parent, ast.Delete) else UNKNOWN

    def _entered(self, manager: object) -> Value:
        """What `with` gives. An `__enter__` that is not the project's is taken to return `self`."""
        if not isinstance(manager, v.Instance):
            return v.one(manager) if isinstance(manager, Unchecked) else UNKNOWN
        members = (self.tracer.classes.member(manager.of, n) for n in ("__enter__", "__aenter__"))
        methods = (each for each in v.union(members) if isinstance(each, v.Definition))
        given = v.union(returned(self.tracer, method) for method in methods)
        selves = frozenset(map(v.Instance, self.tracer.classes.lineage(manager.of)))
        return v.one(manager) if given - UNKNOWN <= selves else given

    def with_additions(self, code: PythonFragment, value: Value, uses: Sequence[ast.AST]) -> Value:
        """A container's value, with what `append`, `x[key] = ...` and the like put into it."""
        if uses[0] not in self._additions:
            self._additions[uses[0]] = [each for use in uses for each in _additions(code, use)]
        value = self._filled(value, self._additions[uses[0]])
        is_container = any(isinstance(each, (v.Many, v.Table)) for each in value)
        if is_container and self.tracer.holds_record(value):
            elsewhere = partial(self._added_elsewhere, code, value, uses)
            return self.tracer.once(("filled", uses[0], value), elsewhere)
        return value

    def _added_elsewhere(
        self, code: PythonFragment, value: Value, uses: Sequence[ast.AST]
    ) -> Value:
        """The same with what is added under another name, as by a function that is given it."""
        aliases = self.tracer.aliases.of(code, uses)
        if aliases is None:
            return v.GAVE_UP
        own = set(uses)
        others = (place for place in aliases if place.node not in own)
        return self._filled(value, [e for place in others for e in _additions(*place[:2])])

    def _filled(self, value: Value, additions: list[Addition]) -> Value:
        if len(additions) > MAX_SOURCES:
            return v.GAVE_UP
        for code, how, node, depth in additions:
            items = self.bound(code, node) if how == "store" else self.tracer.value(code, node)
            items = v.indexed(items) if how in ADDS_MANY else items
            value = v.bounded(v.filled(value, items, depth))
        return value


def _additions(code: PythonFragment, container: ast.AST) -> Iterator[Addition]:
    """How this use puts something into the container: the method, the thing, and how deep."""
    depth = 1
    while inner := _entry(code, container):
        if isinstance(inner, ast.Subscript) and isinstance(inner.ctx, ast.Store):
            yield code, "store", inner, depth
            return
        if isinstance(inner, ast.Call):
            yield from ((code, "setdefault", default, depth) for default in inner.args[1:])
        depth, container = depth + 1, inner
    method = code.parent_of(container)
    call = code.parent_of(method) if isinstance(method, ast.Attribute) else None
    how = last_name(method)
    if isinstance(call, ast.Call) and call.func is method and how in ADDS_ONE | ADDS_MANY:
        yield from ((code, how, given, depth) for given in call.args[-1:])
        named = call.keywords if how == "update" else ()
        yield from ((code, "add" if each.arg else how, each.value, depth) for each in named)


def _is_frozen(code: PythonFragment, node: ast.AST) -> bool:
    return not code.file.editable or code.skipped(code.span(node)[0])


def _is_declared(code: PythonFragment, binding: ast.AST) -> bool:
    holder = binding if isinstance(binding, ast.arg) else code.parent_of(binding)
    return isinstance(getattr(holder, "annotation", None), ast.Subscript)


def _entry(code: PythonFragment, container: ast.AST) -> ast.AST | None:
    """The `container[key]` or `container.setdefault(key, ...)` around a node."""
    parent = code.parent_of(container)
    if isinstance(parent, ast.Subscript) and parent.value is container:
        return None if isinstance(parent.slice, ast.Slice) else parent
    if isinstance(parent, ast.Attribute) and parent.attr == "setdefault":
        return code.parent_of(parent)
    return None
