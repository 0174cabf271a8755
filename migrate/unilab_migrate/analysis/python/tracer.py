"""Traces an expression back to what it may be, on demand and across the project's files."""

import ast
import copy
from collections.abc import Callable, Hashable
from functools import cache, cached_property, partial

from unilab_migrate.analysis.python import calls
from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.aliases import Aliases
from unilab_migrate.analysis.python.annotations import instance_of
from unilab_migrate.analysis.python.callers import Callers
from unilab_migrate.analysis.python.classes import Classes
from unilab_migrate.analysis.python.contradictions import (
    Contradictions,
    Handed,
    Step,
    Taken,
    Unchecked,
    marks_in,
    unmarked,
)
from unilab_migrate.analysis.python.flow import Flow
from unilab_migrate.analysis.python.forward_flow import ForwardFlow
from unilab_migrate.analysis.python.model import Model
from unilab_migrate.analysis.python.modules import Modules
from unilab_migrate.analysis.python.parameters import Parameters
from unilab_migrate.analysis.python.solver import Solver
from unilab_migrate.analysis.python.values import UNKNOWN, Value
from unilab_migrate.analysis.python.variables import Variables
from unilab_migrate.dotted import leaf
from unilab_migrate.engine.project import Project
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.nodes import last_name, text_of, through_partial
from unilab_migrate.syntax.python import PythonFragment, python_in

_SLICE, _LITERAL = v.one(v.Other("builtins.slice")), v.one(v.Other("literal"))


class Tracer:
    def __init__(
        self, project: Project, modules: Modules, model: Model, doubts: bool = False
    ) -> None:
        self.model, model.tracer = model, self
        #: Whether it marks each value that rests on an annotation, to be checked afterwards.
        self.doubts = doubts
        self.project, self.modules = project, modules
        self.variables = Variables(self)
        self.classes = Classes(self)
        self.callers = Callers(self)
        self.parameters = Parameters(self)
        self.forward = ForwardFlow(self)
        self.aliases = Aliases(self)
        self.flow = cache(Flow)
        self._contradictions = Contradictions()
        #: Does one step of a trace, and remembers its answer.
        self.once = Solver().answer

    def value(self, code: PythonFragment, node: ast.expr) -> Value:
        return self.once(node, lambda: self._narrowed(code, node))

    @cached_property
    def _doubting(self) -> "Tracer":
        return Tracer(self.project, self.modules, copy.copy(self.model), doubts=True)

    def undeclared(self, code: PythonFragment, node: ast.expr) -> Value:
        """What else an expression may be, as Python does not enforce annotations.

        It holds `GAVE_UP` if a place on the value's way could not be checked. This costs more
        than `value`, so it is asked only where an annotation would decide.
        """
        marked = self._doubting.value(code, node)
        found = unmarked(marked) | self._contradictions.behind(marked)
        return v.objects(found - self.value(code, node))

    def as_declared(self, place: Hashable, declared: Value, given: Callable[[], Value]) -> Value:
        """What a place with an informative annotation holds."""
        if not self.doubts:
            return declared

        def traced() -> Value:
            found = given()
            return found | self.classes.as_containers(found) or UNKNOWN

        later = partial(self.once, ("given", place), traced)
        return Unchecked(place=place, source=later).beside(declared)

    def taken(self, place: Hashable, code: PythonFragment, holder: ast.expr, take: Step) -> Value:
        """What `take` makes of the holder's value. It is in doubt if the holder's class is."""
        whole = self.value(code, holder)
        if not (self.doubts and (marks := marks_in(whole))):
            return take(whole)
        mark = Taken(place=place, source=partial(self.value, code, holder), steps=(take,))
        return mark.beside(take(whole - marks))

    def handed(
        self,
        place: Hashable,
        code: PythonFragment,
        receiver: ast.expr,
        takes: Callable[[Value], bool],
        given: Callable[[], Value],
    ) -> Value:
        """What is `given` to a receiver that, as declared, does not take it, but may in fact."""
        if not (self.doubts and marks_in(self.value(code, receiver))):
            return v.NOTHING
        source = partial(self.value, code, receiver)
        steps = (lambda other: given() if takes(other) else v.NOTHING,)
        return Handed(place=(receiver, place), source=source, steps=steps).beside(given())

    def either(self, code: PythonFragment, nodes: list[ast.expr]) -> Value:
        return v.union(self.value(code, node) for node in nodes)

    def definitions(self, code: PythonFragment, node: ast.expr) -> list[v.Definition]:
        """The project's functions and classes that an expression may be."""
        return [each for each in self.value(code, node) if isinstance(each, v.Definition)]

    def functions(self, code: PythonFragment, callee: ast.expr) -> list[v.Definition]:
        """The project's functions, not its classes, that an expression may be."""
        found = self.definitions(code, callee)
        return [each for each in found if not isinstance(each.node, ast.ClassDef)]

    def callees(self, code: PythonFragment, call: ast.AST | None) -> list[v.Definition]:
        """The project's functions that a node calls, or binds with `partial`, if it is a call."""
        return self.functions(code, through_partial(call)) if isinstance(call, ast.Call) else []

    def paths(self, code: PythonFragment, node: ast.expr) -> list[str]:
        """The dotted paths of the modules, or names from outside, that an expression may be."""
        return sorted(e.dotted for e in self.value(code, node) if isinstance(e, v.Imported))

    def holds_record(self, value: Value) -> bool:
        """Whether an edit may rest on the value, so that costlier evidence is worth a search."""
        found = v.leaves(value)
        made = instance_of(self, frozenset(filter(calls.is_class, found)))
        return any(map(self.model.is_record, found | made))

    def _narrowed(self, code: PythonFragment, node: ast.expr) -> Value:
        if not isinstance(node, (ast.Name, ast.Attribute, ast.Subscript)):
            return self._expression(code, node)
        name = text_of(node.slice) if isinstance(node, ast.Subscript) else last_name(node)
        value = self.model.by_name(name or "", self._expression(code, node))
        for guard in self.flow(code).guards(node):
            tested = instance_of(self, self.value(code, guard.classes))
            if not guard.holds:
                value = self.model.without(value, tested) or value - tested or value
            elif all(isinstance(each, (*v.CONTAINERS, v.Untraced)) for each in tested):
                continue
            else:
                value = v.many(tested) if guard.of_items else tested
        return value

    def _expression(self, code: PythonFragment, node: ast.expr) -> Value:
        match node:
            case ast.Name():
                return self.variables.variable(code, node)
            case ast.Attribute():
                return self.taken(node, code, node.value, partial(self.attribute, name=node.attr))
            case ast.Subscript():
                return self._subscript(code, node)
            case ast.Call():
                return calls.result(self, code, node)
            case ast.Await() | ast.NamedExpr():
                return self.value(code, node.value)
            case ast.IfExp():
                return self.either(code, [node.body, node.orelse])
            case ast.BoolOp():
                return self.either(code, node.values)
            case ast.BinOp():
                return self._operation(code, node)
            case ast.Lambda():
                return v.one(v.Definition(code, node))
            case ast.Constant(value=None):
                return v.NOTHING
            case ast.Constant() if text_of(node) in self.model.strings:
                return v.one(v.Text(code, node))
            case ast.Compare(left=operand) | ast.UnaryOp(operand=operand):
                operands = [operand, *getattr(node, "comparators", ())]
                return self._overloaded(self.either(code, operands)) or _LITERAL
            case ast.Constant() | ast.JoinedStr():
                return _LITERAL
        return self._container(code, node)

    def _container(self, code: PythonFragment, node: ast.expr) -> Value:
        match node:
            case ast.Starred():
                return v.iterated(self.value(code, node.value))
            case ast.Tuple() if not any(isinstance(each, ast.Starred) for each in node.elts):
                return v.one(v.Row(tuple(self.value(code, each) for each in node.elts)))
            case ast.List() | ast.Set() | ast.Tuple():
                return v.many(self.either(code, node.elts))
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
                return v.many(self.value(code, node.elt))
            case ast.DictComp():
                return v.one(v.Table(self.value(code, node.key), self.value(code, node.value)))
            case ast.Dict():
                pairs = list(zip(node.keys, node.values, strict=True))
                keys = self.either(code, [key for key, _ in pairs if key])
                table = v.Table(keys, self.either(code, [item for key, item in pairs if key]))
                return v.one(table) | self.either(code, [item for key, item in pairs if not key])
        return UNKNOWN

    def _operation(self, code: PythonFragment, node: ast.BinOp) -> Value:
        terms, left = [node.right], node.left
        while isinstance(left, ast.BinOp) and type(left.op) is type(node.op):
            terms.append(left.right)
            left = left.left
        sides = self.either(code, [left, *terms])
        if isinstance(node.op, ast.BitOr) and any(map(_is_type, sides)):
            return v.one(v.TypeAlias(code, node))
        if isinstance(node.op, ast.Mult):
            return frozenset(each for each in sides if isinstance(each, v.CONTAINERS)) or UNKNOWN
        return sides | self._overloaded(sides)

    def _overloaded(self, operands: Value) -> Value:
        """A class's own operator may give an object of any class, as two dates give a duration."""
        objects = (each for each in operands if isinstance(each, (v.Instance, v.Other)))
        return UNKNOWN if any(map(self.model.is_record, objects)) else v.NOTHING

    def _subscript(self, code: PythonFragment, node: ast.Subscript) -> Value:
        whole = self.value(code, node.value)
        if known := self.model.subscript(whole, node.slice):
            return known
        # Few files spell `slice`, and so few indices are worth a trace.
        index = self.value(code, node.slice) if "slice" in code.text else UNKNOWN
        if isinstance(node.slice, ast.Slice) or unmarked(index) == _SLICE:
            return v.many(v.iterated(whole))
        if index >= _SLICE:
            return v.many(v.iterated(whole)) | v.indexed(whole)
        if whole and all(map(_is_type, whole)):
            return v.one(v.TypeAlias(code, node))
        place = node.slice.value if isinstance(node.slice, ast.Constant) else None
        if isinstance(place, str) and self.paths(code, node.value) == ["sys.modules"]:
            return v.one(v.Imported(place, code))
        if isinstance(place, str):
            # Unless annotated, a dict with named keys is a record, whose entries may all differ.
            keys = [unmarked(e.keys) if isinstance(e, v.Table) else None for e in unmarked(whole)]
            if not keys or any(each != v.one(v.Other("builtins.str")) for each in keys):
                return v.named_entry(whole)
        return v.indexed(whole, place if isinstance(place, int) else None)

    def attribute(self, owner: Value, name: str) -> Value:
        return v.union(self._attribute(each, name) for each in owner)

    def _attribute(self, owner: object, name: str) -> Value:
        if (known := self.model.attribute(owner, name)) is not None:
            return known
        match owner:
            case v.Imported():
                return self.imported(f"{owner.dotted}.{name}", owner.importer, owner.is_frozen)
            case v.Instance(of=cls) | (v.Definition(node=ast.ClassDef()) as cls):
                return self.classes.member(cls, name)
        return UNKNOWN

    def module(self, dotted: str, importer: Fragment) -> PythonFragment | None:
        """The project's module of this name, if there is no doubt which that is."""
        file = self.modules.sole_match(dotted, importer.file)
        return next(iter(python_in(file)), None) if file else None

    def imported(self, dotted: str, importer: Fragment, is_frozen: bool = False) -> Value:
        """What a dotted name means: a definition of the project's, or else just that name."""
        module, _, name = dotted.rpartition(".")
        home = self.module(module, importer)
        found = self.variables.top_level(home, name) - v.CIRCULAR if home else v.NOTHING
        return found or v.one(v.Imported(dotted, importer, is_frozen))


def _is_type(each: object) -> bool:
    if isinstance(each, v.Imported):
        name = leaf(each.dotted)
        return name.istitle() or each.dotted.startswith(("builtins.", "typing.", "collections."))
    return isinstance(each, (v.TypeAlias, v.Definition))
