"""Tells a dict that holds a Sample's fields from the many others that have the same key."""

import ast
import re

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.calls import FROM_DICT, REPLACERS, constructed, outside_name
from unilab_migrate.analysis.python.structure import decorators
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.analysis.python.values import Value
from unilab_migrate.migrations.group_id.samples import Sample, SampleDict, SampleFrame, samples_in
from unilab_migrate.syntax.nodes import ancestors, last_name, text_of
from unilab_migrate.syntax.python import PythonFragment

_VALIDATORS = {"validator", "root_validator", "field_validator", "model_validator"}
_SAMPLE_NAME = re.compile(r"(?i)(\w+_)?samples?(_?(dicts?|data|fields|json|kwargs))?")


def names_a_sample(name: str | None) -> bool:
    return bool(_SAMPLE_NAME.fullmatch(name or ""))


def built_from_dict(tracer: Tracer, code: PythonFragment, call: ast.Call) -> Value:
    """The Samples that this call builds from a dict: by `from_dict`, or with `**`."""
    if isinstance(call.func, ast.Attribute) and call.func.attr in FROM_DICT:
        made = constructed(tracer, code, call.func.value)
    elif all(each.arg for each in call.keywords):
        return v.NOTHING
    elif outside_name(tracer, code, call.func) in REPLACERS and call.args:
        made = tracer.value(code, call.args[0])
    else:
        made = constructed(tracer, code, call.func)
    return frozenset(each for each in made if isinstance(each, (Sample, v.Lookalike)))


def is_sample_dict(tracer: Tracer, code: PythonFragment, holder: ast.expr) -> bool:
    """Whether the dict comes from a Sample, becomes one, or is named as one."""
    kinds = (Sample, SampleDict, SampleFrame)
    if any(isinstance(each, kinds) for each in tracer.value(code, holder)):
        return True
    if isinstance(holder, ast.Name):
        return _variable_is_one(tracer, code, holder)
    if isinstance(holder, ast.Attribute):
        if holder.attr == "data" and isinstance(holder.value, ast.Name):  # pydantic's `info.data`
            return _is_read_into_one(tracer, code, holder.value)
        return names_a_sample(holder.attr)
    if isinstance(holder, ast.Subscript) and text_of(holder.slice) is None:
        return last_name(holder.value) == "samples"
    if not isinstance(holder, (ast.Dict, ast.Call)):
        return False
    node: ast.AST = holder
    for up in ancestors(code, holder):
        if isinstance(up, (ast.List, ast.ListComp, ast.Tuple, ast.BinOp, ast.IfExp)):
            node = up
        else:
            return _goes_into_one(tracer, code, node, up)
    return False


def _goes_into_one(tracer: Tracer, code: PythonFragment, node: ast.AST, user: ast.AST) -> bool:
    match user:
        case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target):
            if isinstance(target, ast.Name):
                return _variable_is_one(tracer, code, target)
            return names_a_sample(last_name(target))
        case ast.Dict() if node in user.values:
            return names_a_sample(text_of(user.keys[user.values.index(node)]))
        case ast.keyword():
            return names_a_sample(user.arg)
        case ast.Call(func=ast.Attribute(attr="update" | "append", value=ast.Name() as name)):
            return _variable_is_one(tracer, code, name)
        case ast.Call():
            return bool(built_from_dict(tracer, code, user))
        case ast.Return():
            return _is_returned_as_one(tracer, code, user)
    return False


def _is_returned_as_one(tracer: Tracer, code: PythonFragment, statement: ast.Return) -> bool:
    function = next((up for up in ancestors(code, statement) if hasattr(up, "args")), None)
    name = getattr(function, "name", "")
    cls = code.parent_of(function) if function else None
    if isinstance(cls, ast.ClassDef) and name in ("to_dict", "as_dict", "__getstate__"):
        return bool(samples_in(tracer.classes.instance(v.Definition(code, cls))))
    return names_a_sample(name)


def _variable_is_one(tracer: Tracer, code: PythonFragment, name: ast.Name) -> bool:
    def look() -> Value:
        return v.one(SampleDict()) if _is_used_as_one(tracer, code, name) else v.NOTHING

    first = tracer.flow(code).uses(name)[0]
    return names_a_sample(name.id) or bool(tracer.once(("dict", first), look))


def _is_used_as_one(tracer: Tracer, code: PythonFragment, name: ast.Name) -> bool:
    for use in tracer.flow(code).uses(name):
        user = code.parent_of(use)
        if isinstance(user, ast.keyword) and user.arg is None:
            user = code.parent_of(user)
        if isinstance(user, ast.Call) and built_from_dict(tracer, code, user):
            return True
        if isinstance(user, (ast.For, ast.comprehension)) and last_name(user.iter) == "samples":
            return True
        if isinstance(user, ast.Return) and _is_returned_as_one(tracer, code, user):
            return True
    return _is_read_into_one(tracer, code, name)


def _is_read_into_one(tracer: Tracer, code: PythonFragment, name: ast.Name) -> bool:
    """The argument of a Sample class's own `from_dict`, or of one of its validators."""
    owner = code.scopes.owner_of(name)
    if owner is None:
        return False
    if getattr(owner.node, "name", "") != "from_dict" and not decorators(owner.node) & _VALIDATORS:
        return False
    cls = code.parent_of(owner.node)
    if not isinstance(cls, ast.ClassDef):
        return False
    return bool(samples_in(tracer.classes.instance(v.Definition(code, cls))))
