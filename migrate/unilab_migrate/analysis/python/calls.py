"""What a call returns."""

from __future__ import annotations

import ast
from functools import partial
from typing import TYPE_CHECKING, cast

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.annotations import (
    annotated,
    instance_of,
    is_informative,
    words,
)
from unilab_migrate.analysis.python.contradictions import marks_in, unmarked
from unilab_migrate.analysis.python.structure import Function, object_behind, own_nodes, parameters
from unilab_migrate.analysis.python.values import UNKNOWN, Value
from unilab_migrate.dotted import leaf, root
from unilab_migrate.syntax.nodes import enclosing, last_name, text_of
from unilab_migrate.syntax.python import PythonFragment

if TYPE_CHECKING:
    from unilab_migrate.analysis.python.tracer import Tracer

REPLACERS = words("dataclasses.replace copy.replace attr.evolve attrs.evolve replace")
#: asyncio's functions that give the result of what they are given.
AWAITERS = words("wait_for shield create_task ensure_future run")
SAME = REPLACERS | words("copy.copy copy.deepcopy deepcopy ray.get ray.put")
SAME |= {f"asyncio.{name}" for name in AWAITERS}
SAME_ITEMS = words("""
    builtins.list builtins.tuple builtins.set builtins.frozenset builtins.sorted builtins.reversed
    builtins.iter collections.deque itertools.islice itertools.cycle random.sample random.choices
    tqdm.tqdm tqdm.auto.tqdm asyncio.as_completed
""")
ONE_ITEM = words("builtins.next builtins.anext builtins.min builtins.max random.choice")
SELECTED = words("builtins.filter itertools.takewhile itertools.dropwhile itertools.filterfalse")
EMPTY_QUEUES = words("queue.Queue queue.SimpleQueue asyncio.Queue")
FROM_DICT = words("from_dict model_validate parse_obj")
COPY_METHODS = words("copy _replace __replace__ model_copy")
_MAKE_CLASSES = words("""
    builtins.type abc.ABCMeta types.new_class dataclasses.make_dataclass pydantic.create_model
""")
_HANDS_BACK = (ast.Return, ast.Lambda, ast.Yield, ast.YieldFrom)


def outside_name(tracer: Tracer, code: PythonFragment, node: ast.expr) -> str:
    """The dotted name of something from outside the project; "" for anything else."""
    found = list(unmarked(tracer.value(code, node)))
    return found[0].dotted if len(found) == 1 and isinstance(found[0], v.Imported) else ""


def constructed(tracer: Tracer, code: PythonFragment, callee: ast.expr) -> Value:
    """What calling this makes, if it is a class; nothing otherwise."""
    if instance := object_behind(callee):
        return tracer.value(code, instance)
    callees = callee_value(tracer, code, callee)
    classes = frozenset(filter(is_class, callees))
    return instance_of(tracer, classes) | (callees & v.GAVE_UP) if classes else v.NOTHING


def callee_value(tracer: Tracer, code: PythonFragment, callee: ast.expr) -> Value:
    """A call of `Box[int]` is one of `Box`."""
    if isinstance(callee, ast.Subscript) and not last_name(callee.value).isupper():
        generic = tracer.value(code, callee.value)
        given = v.leaves(tracer.value(code, callee.slice))
        are_types = all(isinstance(each, (v.Imported, v.Definition, v.TypeAlias)) for each in given)
        if generic and are_types and all(map(is_class, generic)):
            return generic
    return tracer.value(code, callee)


def is_class(each: object) -> bool:
    if isinstance(each, v.Imported):
        return leaf(each.dotted)[:1].isupper()
    return isinstance(each, v.Definition) and isinstance(each.node, ast.ClassDef)


def result(tracer: Tracer, code: PythonFragment, call: ast.Call) -> Value:
    name = outside_name(tracer, code, call.func)
    if name and (known := _library_result(tracer, code, call, name)) is not None:
        return known
    is_generic = callee_value(tracer, code, call.func) != tracer.value(code, call.func)
    if is_generic or object_behind(call.func):
        return constructed(tracer, code, call.func) or UNKNOWN
    found = tracer.taken(call, code, call.func, partial(_results, tracer))
    if isinstance(call.func, ast.Attribute) and not is_informative(found):
        return _method_result(tracer, code, call, call.func) | marks_in(found)
    return found


def _results(tracer: Tracer, callees: Value) -> Value:
    def of_one(callee: object) -> Value:
        if is_class(callee):
            return instance_of(tracer, v.one(callee))
        return returned(tracer, callee) if isinstance(callee, v.Definition) else UNKNOWN

    return v.union(map(of_one, callees - v.CIRCULAR)) or UNKNOWN


def returned(tracer: Tracer, function: v.Definition) -> Value:
    return tracer.once(("returned", function), lambda: _returned(tracer, function))


def _returned(tracer: Tracer, function: v.Definition) -> Value:
    code, node = function.code, function.node
    if isinstance(node, ast.Lambda):
        return tracer.value(code, node.body)
    wrappers = (each for mark in node.decorator_list for each in tracer.functions(code, mark))
    if any(_changes_result(tracer, wrapper) for wrapper in wrappers):
        return UNKNOWN
    annotation = getattr(node, "returns", None)
    if annotation and is_informative(declared := annotated(tracer, code, annotation)):
        return tracer.as_declared(node, declared, partial(_given_back, tracer, code, node))
    return _given_back(tracer, code, node)


def _changes_result(tracer: Tracer, decorator: v.Definition) -> bool:
    """Whether a wrapper calls the function that it is given, and never hands its result back."""
    code, outer = decorator.code, cast(Function, decorator.node)
    wrapped = [each.arg for each in parameters(outer)[:1]]
    inner = set(ast.walk(outer)).difference(own_nodes(outer))
    calls = [n for n in inner if isinstance(n, ast.Call) and last_name(n.func) in wrapped]
    places = (place for call in calls for place in tracer.forward.places(code, call))
    users = (place.code.parent_of(place.node) for place in places if not place.keys)
    return bool(calls) and not any(isinstance(each, _HANDS_BACK) for each in users)


def _given_back(tracer: Tracer, code: PythonFragment, node: ast.AST) -> Value:
    exits = [e for e in own_nodes(node) if isinstance(e, (ast.Return, ast.Yield, ast.YieldFrom))]
    yields = [each for each in exits if not isinstance(each, ast.Return)]
    found = v.NOTHING
    for each in yields or exits:
        value = tracer.value(code, each.value) if each.value else v.NOTHING
        found |= v.iterated(value) if isinstance(each, ast.YieldFrom) else value
    return (v.many(found) if yields else found) or UNKNOWN


def _library_result(
    tracer: Tracer, code: PythonFragment, call: ast.Call, name: str
) -> Value | None:
    def argument(place: int) -> Value:
        return tracer.either(code, call.args[place : place + 1])

    def each_argument() -> list[Value]:
        return [v.iterated(tracer.value(code, each)) for each in call.args]

    if (known := tracer.model.function_result(code, call, name)) is not None:
        return known
    if name in SAME:
        return argument(0) or UNKNOWN
    if name in SAME_ITEMS or name in EMPTY_QUEUES:
        return v.many(v.iterated(argument(0)) if name in SAME_ITEMS else v.NOTHING)
    if name in ONE_ITEM:
        if len(call.args) > 1 and not name.endswith("next"):
            return tracer.either(code, call.args)
        return v.iterated(argument(0)) | argument(1)
    if name in SELECTED:
        return v.many(v.iterated(argument(1)))
    if name in _MAKE_CLASSES and (bases := _bases_given(call)):
        # It is like its bases, unless it has members of its own, which are not followed.
        classes = frozenset(filter(is_class, v.leaves(tracer.either(code, bases))))
        return classes | v.GAVE_UP if classes else UNKNOWN
    match name:
        case "collections.namedtuple" | "typing.NamedTuple" | "dataclasses.make_dataclass":
            made = text_of(call.args[0]) if call.args else None
            return v.one(v.Imported(f"{name}.{made}", code)) if made else None
        case "builtins.slice":
            return v.one(v.Other(name))
        case "builtins.enumerate":
            return v.many(v.one(v.Row((v.one(v.Other("int")), v.iterated(argument(0))))))
        case "builtins.zip" | "itertools.zip_longest" | "itertools.product":
            is_exact = not any(isinstance(each, ast.Starred) for each in call.args)
            return v.many(v.one(v.Row(tuple(each_argument()))) if is_exact else UNKNOWN)
        case "itertools.chain":
            return v.many(v.union(each_argument()))
        case "builtins.sum" if len(call.args) + len(call.keywords) == 1:
            return UNKNOWN  # Only a start such as `[]` makes it join lists.
        case "itertools.chain.from_iterable" | "builtins.sum":
            return v.many(v.iterated(v.iterated(argument(0))))
        case "itertools.groupby":
            return v.many(v.one(v.Row((UNKNOWN, v.many(v.iterated(argument(0)))))))
        case "asyncio.gather":
            return v.many(tracer.either(code, call.args))
        case "builtins.dict" | "collections.OrderedDict" if call.args:
            return frozenset(filter(_is_mapping, argument(0))) or UNKNOWN
        case "builtins.dict" | "collections.OrderedDict" | "collections.defaultdict":
            items = tracer.either(code, [each.value for each in call.keywords])
            return v.one(v.Table(UNKNOWN, items))
        case "typing.cast" if len(call.args) == 2:
            declared = annotated(tracer, code, call.args[0])
            if is_informative(declared):
                return tracer.as_declared(call, declared, partial(tracer.value, code, call.args[1]))
            return argument(1)
        case "builtins.getattr" if len(call.args) > 1 and (field := text_of(call.args[1])):
            member = tracer.taken(call, code, call.args[0], partial(tracer.attribute, name=field))
            return tracer.model.by_name(field, member) | argument(2)
        case "importlib.import_module" | "pytest.importorskip" | "sys.modules.get" if call.args:
            return _modules_named_by(tracer, code, call.args[0])
        case "builtins.__import__" if len(call.args) == 1 and not call.keywords:
            package = root(text_of(call.args[0]) or "")
            return v.one(v.Imported(package, code)) if package else UNKNOWN
        case "builtins.super":
            cls = enclosing(code, call, ast.ClassDef)
            return (
                instance_of(tracer, tracer.classes.bases(v.Definition(code, cls))) if cls else None
            )
    return None


def _bases_given(call: ast.Call) -> list[ast.expr]:
    named = [each.value for each in call.keywords if each.arg in ("bases", "__base__")]
    return named if last_name(call.func) == "make_dataclass" else named + call.args[1:2]


def _modules_named_by(tracer: Tracer, code: PythonFragment, node: ast.expr) -> Value:
    """For a string, or a variable that is traced to some. A relative name is not followed."""
    names = [text_of(node)]
    if names == [None]:
        traced = tracer.value(code, node)
        names = [text_of(each.node) if isinstance(each, v.Text) else None for each in traced]
    found = (v.Imported(name, code) if name and name[0] != "." else v.UNTRACED for name in names)
    return frozenset(found) or UNKNOWN


def _is_mapping(each: object) -> bool:
    return isinstance(each, v.Table) or (isinstance(each, v.Modelled) and each.is_mapping)


def _method_result(
    tracer: Tracer, code: PythonFragment, call: ast.Call, method: ast.Attribute
) -> Value:
    owner, name = tracer.value(code, method.value), method.attr
    if (known := tracer.model.method_result(owner, name)) is not None:
        return known
    if name in (*FROM_DICT, "__new__", "_make", "model_construct", "model_validate_json"):
        classes = call.args[0] if name == "__new__" and call.args else method.value
        return constructed(tracer, code, classes) or UNKNOWN
    if unmarked(owner) == v.one(v.Other("random.Random")):  # It has the module's functions.
        return _library_result(tracer, code, call, f"random.{name}") or UNKNOWN
    if name == "parse_args":
        return v.one(v.Other("argparse.Namespace"))
    if name in COPY_METHODS:
        return frozenset(v.UNTRACED if isinstance(e, v.Imported) else e for e in owner)
    key = text_of(call.args[0]) if call.args else None
    if name in ("get", "pop") and key is not None:
        return tracer.model.by_name(key, v.named_entry(owner))
    if name in ("pop", "popleft", "get", "get_nowait", "setdefault"):
        is_keyed = name == "get" and call.args
        if is_keyed and not any(isinstance(each, v.Table) for each in owner):
            return UNKNOWN
        return v.indexed(owner) | tracer.either(code, call.args[1:2])
    if owner and all(isinstance(each, v.Table) for each in unmarked(owner)):
        keys, items = v.iterated(owner), v.indexed(owner)
        views = {"keys": keys, "values": items, "items": v.one(v.Row((keys, items)))}
        return v.many(views[name]) if name in views else UNKNOWN
    return UNKNOWN
