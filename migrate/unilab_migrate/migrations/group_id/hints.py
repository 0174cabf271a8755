"""Signs for and against a Sample where tracing fails. They report, and never edit."""

import ast
import re
import sys
from collections import defaultdict
from functools import lru_cache

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.annotations import words
from unilab_migrate.analysis.python.backward_flow import sources
from unilab_migrate.analysis.python.calls import REPLACERS, constructed, outside_name, returned
from unilab_migrate.analysis.python.dict_keys import key_taken
from unilab_migrate.analysis.python.forward_flow import Place
from unilab_migrate.analysis.python.keyword_uses import passed_on_to
from unilab_migrate.analysis.python.records import Fields, dumped
from unilab_migrate.analysis.python.structure import collects
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.dotted import leaf, root
from unilab_migrate.migrations.group_id.model import Sample, library_of, samples_in
from unilab_migrate.migrations.group_id.spelling import FAN_OUT, TELLING_FIELDS
from unilab_migrate.syntax.nodes import FUNCTIONS, called_name, enclosing, last_name, text_of
from unilab_migrate.syntax.python import PythonFragment, nodes_near

_SAMPLE_NAME = re.compile(r"(?i)(\w+_)?samples?(_?(dicts?|data|fields|json|kwargs))?")
_FACTORY = re.compile(
    r"(?i)(\w*_)?(make|mk|build|create|new|clone|copy|fake|dummy|to)_?\w*samples?"
    r"|_?sample|\w*sample_?(factory|cls|class|type)"
)
_COUNT = re.compile(r"(?i)(\w*_)?(size|count)|(n|num|k)(_\w+)?")
_UNPACKS = re.compile(rb"Sample\((?:[^()]|\([^()]*\)){0,800}\*\*")
#: How a data frame or a query gives its rows.
_ROW_TAKERS = words("itertuples iterrows head tail sample query fetchone fetchall scalars")
_SENDERS = words("remote submit put put_nowait send dump dumps save")
#: These hand back whatever they were given or sent, so it may be a Sample.
_CARRIERS = words("ray tqdm") | sys.stdlib_module_names


def names_a_sample(name: str | None) -> bool:
    return bool(_SAMPLE_NAME.fullmatch(name or ""))


def comes_from_elsewhere(tracer: Tracer, code: PythonFragment, node: ast.expr) -> bool:
    """Whether it may be a table's row, or be made by a library that knows no Sample."""
    trail = sources(tracer, (code, node), with_owners=True)
    return any(_is_foreign(tracer, *source) for source in trail)


def _is_foreign(tracer: Tracer, code: PythonFragment, node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute):
        return node.attr in ("iloc", "loc")
    if isinstance(node, ast.arg):
        function = enclosing(code, node, (ast.Lambda, *FUNCTIONS))
        return called_name(code.parent_of(function)) == "apply"
    if isinstance(node, ast.Name):
        classes = (each.name for each in tracer.value(code, node) if isinstance(each, v.Other))
        return any("." in path and _knows_no_sample(path) for path in classes)
    if not isinstance(node, ast.Call) or tracer.definitions(code, node.func):
        return False
    given = tracer.either(code, [*node.args, *(each.value for each in node.keywords)])
    if samples_in(v.leaves(given)):
        return False
    paths = tracer.paths(code, node.func)
    return any(map(_knows_no_sample, paths)) if paths else called_name(node) in _ROW_TAKERS


def _knows_no_sample(path: str) -> bool:
    is_carrier = root(path) in _CARRIERS or leaf(path) in ("load", "loads")
    return not (is_carrier or library_of(path) or re.search(r"(?i)samples?$", path))


def attributes_of(tracer: Tracer, code: PythonFragment, binding: ast.AST) -> set[str]:
    """Those that are used on what a variable is given here."""
    users = map(code.parent_of, tracer.flow(code).reached_by(binding))
    return {each.attr for each in users if isinstance(each, ast.Attribute)}


def hands_on(tracer: Tracer, code: PythonFragment, call: ast.Call) -> bool:
    """Whether its arguments may come out elsewhere, as with a queue, a pickle or a Ray actor."""
    if called_name(call) in _SENDERS:
        return True
    return not isinstance(call.func, ast.Attribute) and v.UNTRACED in tracer.value(code, call.func)


def is_sample_dict(tracer: Tracer, code: PythonFragment, holder: ast.expr) -> bool:
    """Whether the dict is made from a Sample or in its class, or is anywhere named as one."""
    if any(isinstance(each, (Sample, Fields)) for each in tracer.value(code, holder)):
        return True
    cls = enclosing(code, holder, ast.ClassDef)
    if cls and samples_in(tracer.classes.instance(v.Definition(code, cls))):
        return "metadata" not in code.source(holder).partition("{")[0]
    for there, node in sources(tracer, (code, holder), stops_at=key_taken):
        is_named = names_a_sample(key_taken(node) or last_name(node))
        if is_named or _dumps_the_unknown(tracer, there, node):
            return True
    return any(names_a_sample(_label(place)) for place in tracer.forward.places(code, holder))


def _dumps_the_unknown(tracer: Tracer, code: PythonFragment, node: ast.AST) -> bool:
    """`vars(x)["name"]` is as much in doubt as `x.name`."""
    owner = dumped(node)
    return owner is not None and v.UNTRACED in tracer.value(code, owner)


def _label(place: Place) -> str:
    """The name that a dict has at a place: its key, or that of a variable, keyword or function."""
    if keys := [key for key in place.keys if isinstance(key, str)]:
        return keys[-1]
    match parent := place.code.parent_of(place.node):
        case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target) if (
            target is not place.node
        ):
            return last_name(target)
        case ast.keyword(arg=str(name)):
            return name
        case ast.Return():
            return getattr(enclosing(place.code, parent, FUNCTIONS), "name", "")
    return last_name(place.node)


def stands_among_fields(code: PythonFragment, node: ast.AST) -> bool:
    """Whether a string is listed with a Sample's other fields."""
    listed = getattr(code.parent_of(node), "elts", ())
    return any(text_of(each) in TELLING_FIELDS for each in listed)


def has_telling_keyword(call: ast.AST | None) -> bool:
    return any(each.arg in TELLING_FIELDS for each in getattr(call, "keywords", ()))


def is_draw(call: ast.AST | None) -> bool:
    """As `buffer.sample(4)` is. It picks from what there is, and constructs nothing."""
    match call:
        case ast.Call(func=ast.Attribute(attr="sample"), args=[count, *_]):
            is_number = isinstance(count, ast.Constant) and isinstance(count.value, int)
            return is_number or bool(_COUNT.fullmatch(last_name(count)))
    return False


def reaches_a_constructor(tracer: Tracer, code: PythonFragment, node: ast.AST, name: str) -> bool:
    """Whether a keyword gets to a Sample through `partial`, an executor or an untraced method."""
    for there, wrapped in passed_on_to(tracer, code, node, name):
        is_replacer = outside_name(tracer, there, wrapped) in REPLACERS
        if is_replacer or samples_in(constructed(tracer, there, wrapped)):
            return True
    callee = getattr(code.parent_of(node), "func", None)
    while isinstance(callee, ast.Attribute | ast.Call) and _is_of_ray(callee):
        callee = callee.value if isinstance(callee, ast.Attribute) else callee.func
    return bool(callee and _unpacks_into_a_sample(tracer, code, callee, name))


def _is_of_ray(callee: ast.AST) -> bool:
    return last_name(callee) in ("remote", "options") or called_name(callee) == "options"


def _unpacks_into_a_sample(
    tracer: Tracer, code: PythonFragment, callee: ast.expr, keyword: str
) -> bool:
    """Whether the function, or if it is untraced a namesake, has `Sample(**kwargs)`."""
    functions = tracer.functions(code, callee)
    if not functions and v.UNTRACED in tracer.value(code, callee):
        functions = _collecting(tracer).get(last_name(callee), [])
    return any(
        samples_in(constructed(tracer, each.code, call.func))
        for each in functions
        if (rest := collects(each.node, keyword))
        for call in ast.walk(each.node)
        if isinstance(call, ast.Call)
        if any(not k.arg and last_name(k.value) == rest.arg for k in call.keywords)
    )


@lru_cache(maxsize=1)
def _collecting(tracer: Tracer) -> dict[str, list[v.Definition]]:
    """By name, the functions around a `Sample(..., **kwargs)`."""
    found = defaultdict(list)
    files = (file for file in tracer.project.containing("Sample(") if _UNPACKS.search(file.data))
    for code, node in nodes_near(files, "Sample("):
        if isinstance(node, FUNCTIONS):
            found[node.name].append(v.Definition(code, node))
    return found


def may_be_factory(tracer: Tracer, code: PythonFragment, callee: ast.expr, keyword: str) -> bool:
    """Whether a function may pass a keyword that it does not declare on to a Sample."""
    name, call = last_name(callee), code.parent_of(callee)
    if functions := tracer.functions(code, callee):
        return any(
            _FACTORY.fullmatch(each.name) or samples_in(v.leaves(returned(tracer, each)))
            for each in functions
            if collects(each.node, keyword)
        )
    if name in (FAN_OUT, "format") or is_draw(call):
        return False
    targets = getattr(code.parent_of(call or callee), "targets", ())
    owner = tracer.value(code, callee.value) if isinstance(callee, ast.Attribute) else v.NOTHING
    return bool(
        _FACTORY.fullmatch(name)
        or has_telling_keyword(call)
        or any(last_name(target) == "sample" for target in targets)
        or any(not each.nested for each in samples_in(owner))
    )
