"""The field's name as a keyword: of a constructor, of `replace`, or of something else."""

import ast
import re

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.calls import REPLACERS, constructed, outside_name, returned
from unilab_migrate.analysis.python.structure import takes
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.analysis.python.values import UNKNOWN, Value
from unilab_migrate.migrations.group_id.receivers import Receivers, is_plain_mock
from unilab_migrate.migrations.group_id.sample_dicts import built_from_dict, is_sample_dict
from unilab_migrate.migrations.group_id.samples import Sample, samples_in
from unilab_migrate.migrations.group_id.sites import Site
from unilab_migrate.migrations.group_id.spelling import FAN_OUT, TELLING_FIELDS
from unilab_migrate.migrations.group_id.strings import key_in_literal, key_of
from unilab_migrate.syntax.nodes import FUNCTIONS, called_name, last_name

_FACTORY = re.compile(
    r"(?i)(\w*_)?(make|mk|build|create|new|clone|copy|fake|dummy|to)_?\w*samples?"
    r"|_?sample|\w*sample_?(factory|cls|class|type)"
)


def keyword_site(judge: Receivers, node: ast.keyword, call: ast.Call) -> Site | None:
    tracer, code, callee = judge.tracer, judge.code, call.func
    if last_name(callee) == "format":
        return None
    name = outside_name(tracer, code, callee)
    if name in REPLACERS and call.args:
        return judge.of_expression(node, call.args[0])
    if name == "builtins.dict":
        return key_in_literal(judge, node, call)
    if isinstance(callee, ast.Attribute):
        if callee.attr in ("_replace", "__replace__", "model_construct"):
            return judge.of_expression(node, callee.value)
        if callee.attr == "update" and (site := key_of(judge, node, callee.value)):
            return site
    if name == "functools.partial" and call.args:
        callee = call.args[0]
    made = constructed(tracer, code, callee)
    if isinstance(callee, ast.Attribute) and callee.attr == "__init__":
        owner = tracer.value(code, callee.value) | constructed(tracer, code, callee.value)
        made = frozenset(samples_in(owner))
    return _constructor(judge, node, call, made) if made else _factory(judge, node, call, callee)


def _constructor(judge: Receivers, node: ast.keyword, call: ast.Call, made: Value) -> Site | None:
    if any(init_takes(judge.tracer, each, judge.old) for each in samples_in(made)):
        return None
    is_sample_like = _has_telling_keyword(call) or is_sample_dict(judge.tracer, judge.code, call)
    if is_plain_mock(made) and not is_sample_like:
        return None
    return judge.of_value(node, made - UNKNOWN or made, judge.quoted(call.func))


def _has_telling_keyword(call: ast.Call) -> bool:
    return any(each.arg in TELLING_FIELDS for each in call.keywords)


def init_takes(tracer: Tracer, sample: Sample, field: str) -> bool:
    """A hand-written `__init__` keeps its parameter, like every other function."""
    inits = tracer.attribute(v.one(sample), "__init__")
    functions = (each.node for each in inits if isinstance(each, v.Definition))
    return any(isinstance(each, FUNCTIONS) and takes(each, field) for each in functions)


def _factory(judge: Receivers, node: ast.keyword, call: ast.Call, callee: ast.expr) -> Site | None:
    tracer, code, name = judge.tracer, judge.code, last_name(callee)
    functions = [each for each in tracer.value(code, callee) if isinstance(each, v.Definition)]
    if functions:
        forwards = any(may_forward(tracer, each, judge.old) for each in functions)
    elif name == FAN_OUT:
        forwards = False
    else:
        targets = getattr(code.parent_of(call), "targets", ())
        is_method = isinstance(callee, ast.Attribute) and tracer.value(code, callee.value)
        forwards = bool(
            _FACTORY.fullmatch(name)
            or _has_telling_keyword(call)
            or any(last_name(target) == "sample" for target in targets)
            or any(not each.nested for each in samples_in(is_method or v.NOTHING))
        )
    why = f"if {judge.quoted(callee)} passes this keyword to a Sample, rename it to `{judge.new}`"
    return judge.ask(node, why) if forwards else None


def may_forward(tracer: Tracer, function: v.Definition, field: str) -> bool:
    """Whether the function collects the keyword in `**kwargs` and has a Sample to give it to."""
    node, code = function.node, function.code
    if isinstance(node, ast.ClassDef) or not node.args.kwarg or takes(node, field):
        return False
    if _FACTORY.fullmatch(function.name) or samples_in(v.leaves(returned(tracer, function))):
        return True
    calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
    return any(
        called_name(each) == "setattr" or built_from_dict(tracer, code, each) for each in calls
    )
