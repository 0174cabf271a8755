"""The field's name in a string or a dict that reaches a Sample somewhere else."""

import ast
from collections.abc import Callable
from functools import cache

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.forward_flow import Place
from unilab_migrate.analysis.python.structure import Function, dict_of, statement_of, takes, user_of
from unilab_migrate.migrations.group_id.keywords import keyword_site
from unilab_migrate.migrations.group_id.receivers import Receivers
from unilab_migrate.migrations.group_id.sites import Site
from unilab_migrate.migrations.group_id.strings import (
    for_a_model,
    key_in_argument,
    key_of,
    string_site,
)
from unilab_migrate.syntax.nodes import called_name, text_of
from unilab_migrate.syntax.python import PythonFragment


class IndirectUses:
    """Asks, and never edits: the same string or dict may serve the step counter as well."""

    def __init__(self, judge_of: Callable[[PythonFragment], Receivers]) -> None:
        self._judge_of = judge_of
        self._as_keys = cache(self._dict_meets_a_sample)

    def site(self, judge: Receivers, node: ast.AST) -> Site | None:
        if holder := dict_of(judge.code, node):
            if isinstance(holder, ast.Name):  # One answer serves all of a variable's keys.
                holder = judge.tracer.flow(judge.code).uses(holder)[0]
            met, what = self._as_keys(judge.code, holder), "this dict"
        elif text_of(node):
            met, what = self._string_meets_a_sample(judge, node), "this string"
        else:
            return None
        if met is None:
            return None
        where = f"{met.code.file.name}:{met.code.position(met.offset)[0]}"
        why = f"{what} may reach a Sample at {where}: there, `{judge.old}` must be `{judge.new}`"
        return judge.ask(node, why, list(met.samples))

    def _string_meets_a_sample(self, judge: Receivers, node: ast.AST) -> Site | None:
        for code, use, keys, _ in judge.tracer.forward.places(judge.code, node)[1:]:
            if len(keys) > 1 or not isinstance(use, ast.expr):
                continue
            there = self._judge_of(code)
            met = for_a_model(there, use, use) if keys else string_site(there, use)
            if met is None and not keys and (holder := dict_of(code, use)):
                met = self._as_keys(code, holder)
            if met and not met.is_note and not _may_be_the_new_name(there, use):
                return met
        return None

    def _dict_meets_a_sample(self, code: PythonFragment, holder: ast.expr) -> Site | None:
        for place in self._judge_of(code).tracer.forward.places(code, holder):
            if place.keys or self._key_was_taken(place):
                continue
            if (met := _as_fields(self._judge_of(place.code), place.node)) and not met.is_note:
                return met
        return None

    def _key_was_taken(self, place: Place) -> bool:
        """Whether a parameter of that name caught the key on its way into `**kwargs`."""
        for code, call in place.callers:
            judge = self._judge_of(code)
            is_spread = not all(each.arg for each in call.keywords)
            if is_spread and any(takes(each, judge.old) for each in _functions(judge, call)):
                return True
        return False


def _as_fields(judge: Receivers, use: ast.AST) -> Site | None:
    """The site that the key would be, were it spelled where the dict is used."""
    code = judge.code
    parent, call = code.parent_of(use), user_of(code, use)
    if isinstance(parent, ast.Attribute) and parent.attr == "items":
        return _set_one_by_one(judge, use)
    if not isinstance(call, ast.Call) or called_name(call) == "dict":
        return None
    if isinstance(parent, ast.keyword) and parent.arg is None:
        # The trail goes on inside a function of the project, so there is no need to guess.
        return None if _functions(judge, call) else keyword_site(judge, parent, call)
    if isinstance(call.func, ast.Attribute) and call.func.attr == "update":
        return key_of(judge, use, call.func.value)
    return key_in_argument(judge, use, use)


def _set_one_by_one(judge: Receivers, use: ast.AST) -> Site | None:
    """`for name, value in fields.items(): setattr(sample, name, value)`."""
    match statement_of(judge.code, use):
        case ast.For(target=ast.Tuple(elts=[ast.Name() as key, _])):
            for name in judge.tracer.flow(judge.code).reached_by(key):
                if called_name(judge.code.parent_of(name)) in ("setattr", "__setattr__"):
                    return string_site(judge, name)
    return None


def _functions(judge: Receivers, call: ast.Call) -> list[Function]:
    found = judge.tracer.value(judge.code, call.func)
    nodes = (each.node for each in found if isinstance(each, v.Definition))
    return [node for node in nodes if not isinstance(node, ast.ClassDef)]


def _may_be_the_new_name(judge: Receivers, use: ast.expr) -> bool:
    """Whether the code tries both spellings here, in turn or side by side."""
    texts = (each for each in judge.tracer.value(judge.code, use) if isinstance(each, v.Text))
    is_either = any(text_of(each.node) == judge.new for each in texts)
    return is_either or judge.already.is_served_too(use, judge.old)
