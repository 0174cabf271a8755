"""A key of the train data, where it meets a parameter or an attribute of the same name."""

import ast
import re
from collections.abc import Iterator
from typing import cast

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.accesses import holder_of
from unilab_migrate.analysis.python.backward_flow import sources
from unilab_migrate.analysis.python.classes import mentions
from unilab_migrate.analysis.python.dict_keys import is_key, key_taken_from
from unilab_migrate.analysis.python.keyword_uses import dicts_with, places_with_key, unpacks_field
from unilab_migrate.analysis.python.parameters import by_position
from unilab_migrate.analysis.python.records import dumped
from unilab_migrate.analysis.python.structure import Function, takes
from unilab_migrate.migrations.group_id.spelling import TRAIN_KEYS
from unilab_migrate.operations.proposals import Proposal, question
from unilab_migrate.operations.rename_key import RenameKey
from unilab_migrate.syntax.nodes import FUNCTIONS, bound_name, called_name, enclosing, last_name
from unilab_migrate.syntax.python import PythonFragment

TRAIN_DATA = re.compile(r"(?i)(\w*_)?(data|batch|mb)")


class TrainKey(RenameKey):
    """Parameters and attributes keep this name. Where one becomes the key, it is reported."""

    def find(self, code: PythonFragment) -> Iterator[Proposal]:
        yield from super().find(code)
        why = (
            f"the train data's key `{self.old}` is now `{self.new}`: if `**`, `vars` or `asdict`"
            " turns this name into that key, or back, rename it too"
        )
        for node in code.near(self.old):
            if self._meets_the_key(code, node) and not is_key(self.tracer, code, node, self.old):
                yield question(code, node, self.old, why)

    def judge(self, code: PythonFragment, node: ast.AST, edit: Proposal) -> Proposal | None:
        holder = holder_of(code, node)
        if holder and unpacks_field(self.tracer, code, holder, self.old):
            why = f"this key is an attribute's name: if it is the train data's, write `{self.new}`"
            return question(code, node, self.old, f"{why} in both places")
        return edit

    def _meets_the_key(self, code: PythonFragment, node: ast.AST) -> bool:
        tracer, old = self.tracer, self.old
        if isinstance(node, ast.keyword) and node.arg == old:  # It lands in a `**kwargs`.
            dicts = dicts_with(tracer, code, node, old)
            places = (place for each in dicts for place in places_with_key(tracer, *each, old))
            return any(key_taken_from(*place) == old for place in places)
        if isinstance(node, ast.Attribute) and node.attr == old:
            trail = sources(tracer, (code, node.value))
            return any(_is_made_of_dict(each, old) for _, each in trail)
        if bound_name(node) != old:
            return False
        if isinstance(node, ast.arg):
            function = v.Definition(code, enclosing(code, node, (*FUNCTIONS, ast.Lambda)))
            calls = () if function.name == "<lambda>" else tracer.callers.sure_calls_to(function)
            is_telling = any(takes(function.node, key) for key in TRAIN_KEYS)
            positional = by_position(code, cast(Function, function.node))
            unfilled = (call for _, call in calls if not _fills(call, positional, node))
            return any(_unpacks_train_data(call, old, is_telling) for call in unfilled)
        cls = code.scopes.of(node).node
        if not (isinstance(cls, ast.ClassDef) and TRAIN_KEYS & mentions(cls).keys() - {old}):
            return False
        made = list(tracer.callers.calls_of_class(v.Definition(code, cls)))
        objects = (place for each in made for place in tracer.forward.places(*each))
        is_dumped = any(dumped(each.code.parent_of(each.node) or cls) for each in objects)
        return is_dumped or any(_unpacks_train_data(call, old, True) for _, call in made)


def _is_made_of_dict(node: ast.AST, name: str) -> bool:
    """As `SimpleNamespace(**data)` and `DataFrame(data)` are."""
    if not isinstance(node, ast.Call) or any(each.arg == name for each in node.keywords):
        return False
    return called_name(node) in ("SimpleNamespace", "Namespace", "DataFrame")


def _fills(call: ast.Call, positional: list[ast.arg], parameter: ast.arg) -> bool:
    return parameter in positional[: sum(type(each) is not ast.Starred for each in call.args)]


def _unpacks_train_data(call: ast.Call, name: str, takes_train_keys: bool) -> bool:
    is_given = any(each.arg == name for each in call.keywords)
    unpacked = (each.value for each in call.keywords if not (each.arg or is_given))
    return any(takes_train_keys or TRAIN_DATA.fullmatch(last_name(each)) for each in unpacked)
