"""The project's classes: their bases, and what their attributes hold."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, lru_cache, partial
from typing import TYPE_CHECKING

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.annotations import annotated, instance_of, is_informative
from unilab_migrate.analysis.python.calls import returned
from unilab_migrate.analysis.python.declarations import flattened
from unilab_migrate.analysis.python.importers import words_of
from unilab_migrate.analysis.python.structure import decorators, parameters
from unilab_migrate.analysis.python.values import UNKNOWN, Definition, Value
from unilab_migrate.dotted import leaf
from unilab_migrate.syntax.nodes import FUNCTIONS, enclosing, last_name, targets_of
from unilab_migrate.syntax.python import PythonFragment, nodes_near

if TYPE_CHECKING:
    from unilab_migrate.analysis.python.tracer import Tracer
    from unilab_migrate.syntax.source import SourceFile

MAX_BASES = 32
_BASES = re.compile(rb"class \w+\(([^)]{0,400})")


class Classes:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.declarations = cache(self._declarations)
        self.subclasses = cache(self._subclasses)
        self.declaring = cache(self._declaring)
        self._classes_in, self._stores_in = cache(_classes_by_base), cache(_outside_stores)

    def _declarations(self, cls: Definition, name: str) -> list[ast.AST]:
        nodes = mentions(cls.node).get(name, [])
        return [node for node in nodes if not isinstance(getattr(node, "ctx", None), ast.Load)]

    def _declaring(self, name: str) -> list[Definition]:
        """The project's classes that have a field or a method of this name."""
        spelling = re.compile(rf"(?m)(^[ \t]+|\bself\.){name} *(:|=(?!=))|def +{name}\b".encode())
        files = (each for each in self.tracer.project.containing(name) if each.kind == "python")
        files = (each for each in files if each.editable and spelling.search(each.data))
        return [cls for cls in classes_near(files, name) if self.declarations(cls, name)]

    def has_field(self, cls: Definition, name: str) -> bool:
        return any(not isinstance(node, FUNCTIONS) for node in self.declarations(cls, name))

    def bases(self, cls: Definition) -> Value:
        return v.union(self.each_base(cls))

    def each_base(self, cls: Definition) -> Iterator[Value]:
        for node in getattr(cls.node, "bases", ()):
            plain = node.value if isinstance(node, ast.Subscript) else node
            yield self.tracer.value(cls.code, plain)

    def lineage(self, cls: Definition) -> list[Definition]:
        """The class and those of its ancestors that the project defines."""
        found = [cls]
        for each in found:
            bases = [base for base in self.bases(each) if isinstance(base, Definition)]
            new = [b for b in bases if isinstance(b.node, ast.ClassDef) and b not in found]
            found += sorted(new, key=lambda base: base.name)[: MAX_BASES - len(found)]
        return found

    def _subclasses(self, cls: Definition) -> list[Definition]:
        """The project's classes that name this one among their bases."""
        files = self._deriving.get(cls.name, ())
        named = (each for file in files for each in self._classes_in(file).get(cls.name, ()))
        return [each for each in named if each != cls and cls in self.bases(each)]

    def descendants(self, cls: Definition) -> list[Definition]:
        """The class, and the project's classes that derive from it at any depth."""
        found, seen = [cls], {cls}
        for each in found:
            found += (subclass for subclass in self.subclasses(each) if subclass not in seen)
            seen.update(self.subclasses(each))
        return found

    @cached_property
    def _deriving(self) -> dict[str, list[SourceFile]]:
        """The files with a class statement, by each word among its bases."""
        found = defaultdict(list)
        for file in self.tracer.project.containing("class "):
            for word in words_of(b" ".join(_BASES.findall(file.data))):
                found[word].append(file)
        return found

    def is_protocol(self, cls: Definition) -> bool:
        """Whether it is a `Protocol`, or a method of one."""
        if isinstance(cls.node, FUNCTIONS):
            cls = class_of(cls) or cls
        return any(leaf(getattr(base, "dotted", "")) == "Protocol" for base in self.bases(cls))

    def run_by_call(self, callee: Definition) -> list[Definition]:
        """A function itself, or the `__init__` of a class, if that is the project's."""
        if not isinstance(callee.node, ast.ClassDef):
            return [callee]
        found = (e for e in self.member(callee, "__init__") if isinstance(e, Definition))
        return [each for each in found if not isinstance(each.node, ast.ClassDef)]

    def as_containers(self, value: Value) -> Value:
        """The lists that its objects stand for, by their `__getitem__` and `__iter__`."""

        def results(name: str) -> Value:
            methods = v.union(self.member(e.of, name) for e in value if isinstance(e, v.Instance))
            return v.union(returned(self.tracer, e) for e in methods if isinstance(e, Definition))

        items = results("__getitem__") | v.iterated(results("__iter__"))
        return v.many(items) if items else v.NOTHING

    def fields_given(self, cls: Definition, call: ast.Call) -> dict[str, ast.expr]:
        """The argument for each field, in the call of a class with no `__init__`."""
        statements = ast.iter_child_nodes(cls.node)
        fields = [last_name(each.target) for each in statements if isinstance(each, ast.AnnAssign)]
        given = dict(zip(fields, call.args if self.lineage(cls) == [cls] else (), strict=False))
        return given | {keyword.arg or "": keyword.value for keyword in call.keywords}

    def instance(self, cls: Definition) -> Value:
        return self.tracer.once(("instance", cls), lambda: self._instance(cls))

    def _instance(self, cls: Definition) -> Value:
        inherited = instance_of(self.tracer, self.bases(cls))
        if known := self.tracer.model.instance(cls, inherited):
            return known
        if alike := [each for each in inherited if isinstance(each, v.Lookalike)]:
            return frozenset(v.Lookalike(cls.name, each.is_mock) for each in alike)
        borrows = cls.name.endswith("Mixin") or "__getattr__" in mentions(cls.node)
        return v.one(v.Instance(cls)) | (UNKNOWN if borrows else v.NOTHING)

    def member(self, cls: Definition, name: str) -> Value:
        return self.tracer.once((cls, name), lambda: self._member(cls, name))

    def _member(self, cls: Definition, name: str) -> Value:
        """Where an edit may rest on it, what subclasses and other code put there counts too."""
        owner = next((c for c in self.lineage(cls) if self.declarations(c, name)), None)
        if owner is None:
            return UNKNOWN
        value = self._declared(owner, name)
        nodes = self.declarations(owner, name)
        is_method = any(isinstance(node, FUNCTIONS) for node in nodes)
        methods = [each for each in value if is_method and isinstance(each, Definition)]
        results = v.union(returned(self.tracer, each) for each in methods)
        if not self.tracer.holds_record(value | results):
            return value
        others = [self.member(subclass, name) for subclass in self.subclasses(cls)]
        added = v.union([*others, *self._set_from_outside(cls, name)])
        is_annotated = any(
            getattr(node, "returns", None) or isinstance(owner.code.parent_of(node), ast.AnnAssign)
            for node in nodes
        )
        return value | (added - UNKNOWN if is_annotated else added)

    def _set_from_outside(self, cls: Definition, name: str) -> Iterator[Value]:
        """The values in `instance.name = value`, in the files that name the class."""
        is_mine = v.one(v.Instance(cls)).issubset
        for file in self.tracer.project.containing(cls.name):
            for code, node in self._stores_in(file, name):
                given = partial(self.tracer.variables.bound, code, node)
                if is_mine(self.tracer.value(code, node.value)):
                    yield given()
                else:
                    yield self.tracer.handed(cls, code, node.value, is_mine, given)

    def _declared(self, owner: Definition, name: str) -> Value:
        code, nodes = owner.code, self.declarations(owner, name)
        for node in nodes:
            if isinstance(node, FUNCTIONS):
                method = Definition(code, node)
                is_property = decorators(node) & {"property", "cached_property"}
                return returned(self.tracer, method) if is_property else v.one(method)
            if isinstance(statement := code.parent_of(node), ast.AnnAssign):
                declared = annotated(self.tracer, code, statement.annotation)
                if is_informative(declared):
                    return self.tracer.as_declared(
                        (owner, name), declared, partial(self._given, owner, name)
                    )
                is_default = code.parent_of(statement) is owner.node and statement.value
                if is_default and self.tracer.holds_record(self._assigned(owner, name)):
                    return self._given(owner, name)  # As a dataclass's field, it may be replaced.
        return self._assigned(owner, name)

    def _given(self, owner: Definition, name: str) -> Value:
        """What a field is given: in its class, from outside, and as a dataclass's argument."""
        found = v.union([self._assigned(owner, name), *self._set_from_outside(owner, name)])
        if self.declarations(owner, "__init__"):
            return found
        for code, call in self.tracer.callers.calls_of_class(owner):
            given = self.fields_given(owner, call)
            found |= self.tracer.value(code, given[name]) if name in given else v.NOTHING
        return found | UNKNOWN

    def _assigned(self, owner: Definition, name: str) -> Value:
        code, nodes, variables = owner.code, self.declarations(owner, name), self.tracer.variables
        value = v.union(variables.bound(code, node) for node in nodes)
        return variables.with_additions(code, value, mentions(owner.node)[name]) or UNKNOWN


def class_of(function: Definition) -> Definition | None:
    owner = function.code.parent_of(function.node)
    return Definition(function.code, owner) if isinstance(owner, ast.ClassDef) else None


def classes_near(files: Iterable[SourceFile], word: str) -> Iterator[Definition]:
    return (Definition(*e) for e in nodes_near(files, word) if isinstance(e[1], ast.ClassDef))


def _classes_by_base(file: SourceFile) -> dict[str, list[Definition]]:
    found = defaultdict(list)
    for cls in classes_near([file], "class "):
        for word in words_of(" ".join(map(cls.code.source, vars(cls.node)["bases"]))):
            found[word].append(cls)
    return found


def _outside_stores(file: SourceFile, name: str) -> list[tuple[PythonFragment, ast.Attribute]]:
    """Each `x.name = ...` where `x` is not a method's own object."""
    has_one = re.search(rb"\.%b(?<!self\.%b) *=(?!=)" % (name.encode(), name.encode()), file.data)
    return [
        (code, node)
        for code, node in nodes_near([file] if has_one else [], f".{name}")
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr == name
        if node not in mentions(enclosing(code, node, ast.ClassDef)).get(name, ())
    ]


@lru_cache(maxsize=1024)
def mentions(cls: ast.AST) -> dict[str, list[ast.AST]]:
    """By name: what a class's body binds, and each `self.name` in its methods."""
    found = defaultdict(list)
    for statement in flattened(cls.body) if isinstance(cls, ast.ClassDef) else ():
        for name, node in _members(statement):
            found[name].append(node)
    return found


def _members(statement: ast.stmt) -> list[tuple[str, ast.AST]]:
    if isinstance(statement, (ast.Assign, ast.AnnAssign)):
        return [(each.id, each) for each in targets_of(statement) if isinstance(each, ast.Name)]
    if not isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
        return []
    found: list[tuple[str, ast.AST]] = [(statement.name, statement)]
    if isinstance(statement, FUNCTIONS) and "staticmethod" not in decorators(statement):
        me = next((each.arg for each in parameters(statement)), None)
        for node in ast.walk(statement):
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == me:
                found.append((node.attr, node))
    return found
