"""Follows a string or a dict from where it is written to the places that use it."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Iterator, Sized
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, cast

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.annotations import words
from unilab_migrate.analysis.python.calls import AWAITERS
from unilab_migrate.analysis.python.modules import module_parts
from unilab_migrate.analysis.python.structure import (
    Function,
    decorators,
    defaults,
    parameters,
    user_of,
)
from unilab_migrate.analysis.python.variables import ADDS_MANY, ADDS_ONE
from unilab_migrate.syntax.nodes import (
    FUNCTIONS,
    bound_name,
    called_name,
    enclosing,
    last_name,
    text_of,
    through_partial,
)
from unilab_migrate.syntax.python import PythonFragment, python_in

if TYPE_CHECKING:
    from unilab_migrate.analysis.python.tracer import Tracer
    from unilab_migrate.syntax.source import SourceFile

MAX_PLACES = 500
# A longer tuple is a list of like things, whose places do not matter.
_LONGEST_ROW = 16
COPIERS = words("dict OrderedDict list tuple set frozenset sorted reversed copy deepcopy")
_HAND_BACK = AWAITERS | words("cast setdefault")
_TAKE_DEFAULTS = words("get pop getenv")

Key = int | str | None
_Namesake = tuple[PythonFragment, ast.AST, v.Value]


class Place(NamedTuple):
    """An expression that is the thing followed, or a container of it."""

    code: PythonFragment
    node: ast.AST
    #: The keys that lead down to the thing, outermost first. None is any key.
    keys: tuple[Key, ...] = ()
    #: The calls that it was passed into, so that it returns only to those.
    callers: tuple[tuple[PythonFragment, ast.Call], ...] = ()

    def at(self, node: ast.AST, code: PythonFragment | None = None) -> Place:
        return self._replace(node=node, code=code or self.code)

    def under(self, key: Key) -> Place:
        return self._replace(keys=(key, *self.keys))

    def taken(self, key: Key) -> list[Place]:
        """The place one level down, if this key can lead to the thing."""
        if not self.keys or (key is not None and self.keys[0] not in (key, None)):
            return []
        return [self._replace(keys=self.keys[1:])]


class ForwardFlow:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self._places = cache(self._follow)
        self._namesakes = cache(self._find_namesakes)
        self._key_of_value = cache(lambda whole: dict(zip(whole.values, whole.keys, strict=True)))
        self.importers = cache(self._find_importers)

    def places(self, code: PythonFragment, node: ast.AST) -> tuple[Place, ...]:
        """Where the value goes, nearest first. A variable stands for all of its uses."""
        return self._places(code, self.tracer.flow(code).first_use(node))

    def _follow(self, code: PythonFragment, node: ast.AST) -> tuple[Place, ...]:
        first = Place(code, node)
        return self.spread(list(islice(self._wherever_used(first), MAX_PLACES)) or [first])

    def spread(
        self, found: list[Place], allows: Callable[[Place, Place], bool] = lambda *step: True
    ) -> tuple[Place, ...]:
        """These places, and all that follow from them by the steps that `allows` accepts."""
        seen = set(found)
        for place in found:
            for each in islice(self._next(place), max(MAX_PLACES - len(found), 0)):
                if each not in seen and allows(place, each):
                    seen.add(each)
                    found.append(each)
        return tuple(found)

    def _next(self, place: Place) -> Iterable[Place]:
        code, node = place.code, place.node
        match parent := code.parent_of(node):
            case ast.Await() | ast.BoolOp() | ast.BinOp(op=ast.BitOr() | ast.Add() | ast.Mult()):
                return [place.at(parent)]
            case ast.IfExp() if node is not parent.test:
                return [place.at(parent)]
            case ast.Attribute(attr="value"):  # Of an enum's member.
                return [place.at(parent)]
            case ast.Tuple() | ast.List() | ast.Set():
                return [place.at(parent).under(_position(parent.elts, node))]
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
                return [place.at(parent).under(None)]
            case ast.Starred():
                return [each.at(parent) for each in place.taken(None)]
            case ast.Dict() if node in self._key_of_value(parent):
                key = self._key_of_value(parent)[node]
                return [place.at(parent).under(_key(key)) if key else place.at(parent)]
            case ast.Subscript() if node is parent.value:
                return [each.at(parent) for each in place.taken(_key(parent.slice))]
            case ast.Assign(targets=targets) if node is parent.value:
                return self._stored(place.at(target) for target in targets)
            case ast.AnnAssign() | ast.NamedExpr() | ast.AugAssign() if node is parent.value:
                return self._stored([place.at(parent.target)])
            case ast.For() | ast.AsyncFor() | ast.comprehension() if node is parent.iter:
                return self._stored(each.at(parent.target) for each in place.taken(None))
            case ast.arguments():
                return self._stored(place.at(p) for p, d in defaults(parent).items() if d is node)
            case ast.Return() | ast.Yield() | ast.Lambda():
                return self._returned(place.under(None) if type(parent) is ast.Yield else place)
            case ast.Attribute() if isinstance(call := code.parent_of(parent), ast.Call):
                return _method_result(place, call) if call.func is parent else ()
        call = user_of(code, node)
        is_argument = isinstance(call, ast.Call) and node is not call.func
        return self._given(place, call) if isinstance(call, ast.Call) and is_argument else ()

    def _stored(self, targets: Iterable[Place]) -> Iterator[Place]:
        """The reads of what is bound at these places."""
        for place in targets:
            code, target = place.code, place.node
            if isinstance(target, (ast.Tuple, ast.List)):
                for part in target.elts:
                    inner = place.taken(_position(target.elts, part))
                    yield from self._stored(each.at(part) for each in inner)
            elif isinstance(target, ast.Subscript):
                yield from self._wherever_used(place.at(target.value).under(_key(target.slice)))
            elif isinstance(target, ast.Attribute):
                yield from self._wherever_used(place)
            elif bound_name(target):
                yield from map(place.at, self.tracer.flow(code).reached_by(target))
                yield from self.exported(place)

    def _wherever_used(self, place: Place) -> Iterator[Place]:
        """Every use of a variable, or in this file of an attribute such as `self.rows`."""
        code, node = place.code, place.node
        if isinstance(node, ast.Name):
            yield from map(place.at, self.tracer.flow(code).uses(node))
            for loop in map(code.parent_of, code.scopes.bindings(node)):
                if isinstance(loop, ast.For) and isinstance(loop.iter, ast.Name):
                    # What is put into a loop's variable is in the list that it came from.
                    yield from map(place.under(None).at, self.tracer.flow(code).uses(loop.iter))
        elif isinstance(node, ast.Attribute):
            yield place
            for each in islice(code.scopes.spelled(node.attr), MAX_PLACES):
                is_alike = last_name(getattr(each, "value", None)) == last_name(node.value)
                if is_alike and each is not node:
                    yield place.at(each)

    def exported(self, place: Place) -> Iterator[Place]:
        """The uses of a module's or a class's constant through an import or an attribute."""
        home, target = place.code, place.node
        if not isinstance(home.scopes.of(target).node, (ast.Module, ast.ClassDef)):
            return
        for code, node, value in self._namesakes(home, bound_name(target) or ""):
            if value & self.tracer.variables.bound(home, target):
                is_import = isinstance(node, ast.alias)
                uses = self.tracer.flow(code).reached_by(node) if is_import else [node]
                yield from (place.at(use, code) for use in uses)

    def _find_namesakes(self, home: PythonFragment, name: str) -> list[_Namesake]:
        """The imports, attributes and star-imported variables that may mean `name` of `home`."""
        word = name.encode()
        taken = re.compile(rb"(?:import\b[\w\s,(]{1,2000}?\b|\.)%b\b|import \*" % word)
        files = (f for f in self.importers(home) if word in f.data and taken.search(f.data))
        fragments = [home] if f".{name}" in home.text else []
        found: list[_Namesake] = []
        for code in (*fragments, *python_in(*islice(files, MAX_PLACES))):
            for node in code.near(name):
                if isinstance(node, ast.alias) and node.name == name and code is not home:
                    found.append((code, node, self.tracer.variables.bound(code, node)))
                elif isinstance(node, ast.expr) and last_name(node) == name:
                    is_bound_here = isinstance(node, ast.Name) and code.scopes.bindings(node)
                    if not is_bound_here:
                        found.append((code, node, self.tracer.value(code, node)))
        return [(code, node, value - v.UNKNOWN) for code, node, value in found[:MAX_PLACES]]

    def _find_importers(self, home: PythonFragment) -> list[SourceFile]:
        """The files that name this module, or a package that passes its names on."""
        containing = self.tracer.project.containing
        files = containing(module_parts(home.file)[-1])
        packages = [f for f in (home.file, *files) if f.name.endswith("__init__.py")]
        if packages:
            files = [*files, *containing("from . ", *{module_parts(f)[-1] for f in packages})]
        programs = (file for file in files if file.may_import())
        return [file for file in dict.fromkeys(programs) if file is not home.file]

    def _returned(self, place: Place) -> Iterator[Place]:
        if place.callers:
            yield Place(*place.callers[-1], place.keys, place.callers[:-1])
            return
        home = place.code
        node = enclosing(home, place.node, (*FUNCTIONS, ast.Lambda))
        if not isinstance(node, FUNCTIONS):
            return
        if decorators(node) & {"property", "cached_property"}:
            yield from self._members(place, home, node.name)
        if "fixture" in decorators(node):
            is_yielded = isinstance(home.parent_of(place.node), ast.Yield)
            given = place.taken(None)[0] if is_yielded else place
            takers = (e for e in home.near(node.name) if getattr(e, "arg", None) == node.name)
            yield from self._stored(map(given.at, takers))
        for code, call in self.tracer.callers.sure_calls_to(v.Definition(home, node)):
            yield place.at(call, code)

    def _given(self, place: Place, call: ast.Call) -> Iterator[Place]:
        """Where an argument goes."""
        code, name = place.code, called_name(call)
        keyword = code.parent_of(place.node)
        key = keyword.arg if isinstance(keyword, ast.keyword) else None
        own = self.tracer.definitions(code, through_partial(call))
        for callee in () if (code, call) in place.callers else own:
            yield from self._taken_by(callee, place, call)
        if own:
            return
        if name in _HAND_BACK or (name in _TAKE_DEFAULTS and place.node in call.args[1:]):
            yield place.at(call)
        elif name in COPIERS or name in self.tracer.model.copiers:
            yield place.at(call).under(key) if key else place.at(call)
        elif name in ADDS_ONE | ADDS_MANY and isinstance(call.func, ast.Attribute):
            added = place.under(key) if key or name in ADDS_ONE else place
            yield from self._wherever_used(added.at(call.func.value))
        elif name == "param" and place.node in call.args:
            row = place.at(call)
            yield row.under(call.args.index(place.node)) if len(call.args) > 1 else row
        elif name == "parametrize" and call.args:
            yield from self._stored(_parametrized(place, call))

    def _taken_by(self, callee: v.Definition, place: Place, call: ast.Call) -> Iterator[Place]:
        """The reads of the parameter, or of the dataclass's field, that an argument fills."""
        classes = self.tracer.classes
        functions = classes.run_by_call(callee)
        for function in functions:
            yield from self._stored(self._parameter_for(function, place, call))
        for name, given in () if functions else classes.fields_given(callee, call).items():
            if given is place.node:
                yield from self._members(place, callee.code, name)

    def _parameter_for(self, function: v.Definition, place: Place, call: ast.Call) -> list[Place]:
        inside = place._replace(code=function.code, callers=(*place.callers, (place.code, call)))
        listed, user = cast(Function, function.node).args, place.code.parent_of(place.node)
        if isinstance(user, ast.keyword) and not user.arg:
            return [inside.at(listed.kwarg)] if listed.kwarg else []
        filled = self.tracer.parameters.filled(function, place.code, call)
        if not (parameter := filled.get(cast(ast.expr, place.node))):
            return []
        if parameter in (listed.vararg, listed.kwarg):
            inside = inside.under(getattr(user, "arg", None))
        return [inside.at(parameter)]

    def _members(self, place: Place, code: PythonFragment, name: str) -> Iterator[Place]:
        """Each read of an attribute of this name in one file."""
        for node in islice(code.scopes.spelled(name), MAX_PLACES) if name else ():
            if isinstance(node, ast.Attribute):
                yield Place(code, node, place.keys)


def is_cut_short(places: Sized) -> bool:
    """Whether the search stopped at its limit, so that the value may go anywhere else too."""
    return len(places) >= MAX_PLACES


def _key(node: ast.AST) -> Key:
    value = node.value if isinstance(node, ast.Constant) else None
    return value if isinstance(value, (int, str)) else None


def _position(items: list[ast.expr], node: ast.AST) -> int | None:
    if len(items) > _LONGEST_ROW or any(isinstance(each, ast.Starred) for each in items):
        return None
    return next(at for at, each in enumerate(items) if each is node)


def _method_result(place: Place, call: ast.Call) -> list[Place]:
    result = place.at(call)
    match called_name(call):
        case "copy":
            return [result]
        case "get" | "pop":
            return result.taken(_key(call.args[0]) if call.args else None)
        case "values":
            return [each.under(None) for each in result.taken(None)]
        case "items":
            loop = place.code.parent_of(call)
            copy = place.code.parent_of(loop) if loop else None
            if isinstance(copy, ast.DictComp) and isinstance(copy.key, ast.Name):
                return [place.at(copy)]
            return [each.under(1).under(None) for each in result.taken(None)]
    return []


def _parametrized(place: Place, mark: ast.Call) -> Iterator[Place]:
    """The test's parameters that `parametrize` gives the thing to."""
    test, listed = place.code.parent_of(mark), mark.args[0]
    texts = (text_of(each) or "" for each in getattr(listed, "elts", [listed]))
    names = re.findall(r"\w+", ",".join(texts))
    for parameter in parameters(test) if isinstance(test, FUNCTIONS) else ():
        for row in place.taken(None) if parameter.arg in names else ():
            cells = row.taken(names.index(parameter.arg)) if len(names) > 1 else [row]
            yield from (each.at(parameter) for each in cells)
