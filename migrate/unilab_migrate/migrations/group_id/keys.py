"""Finds the two keys of the train data.

`"rollout_ids"` is also a natural name for a list of steps, so each use is weighed.
"""

import ast
import re
from collections.abc import Iterator
from enum import IntEnum
from functools import cache, partial

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.accesses import dict_of, holder_of
from unilab_migrate.analysis.python.dual_spelling import NewSpelling
from unilab_migrate.analysis.python.structure import SEQUENCES, statement_of
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.migrations.group_id.external_data import is_external
from unilab_migrate.migrations.group_id.model import samples_in
from unilab_migrate.migrations.group_id.spelling import FIELDS, SCHEDULER, TRAIN_KEYS, Spelling
from unilab_migrate.operations.sites import Site, question, rename
from unilab_migrate.syntax.nodes import called_name, last_name, text_of
from unilab_migrate.syntax.python import PythonFragment

TRAIN_DATA = re.compile(r"(?i)(\w*_)?(data|batch|mb)")
OTHER_DATA = re.compile(r"(?i)(\w*_)?(meta(data)?|meta_info|metrics|config|cfg|non_tensor_batch)")
KEY_METHODS = ("get", "pop", "setdefault", "append", "remove", "add", "discard", "itemgetter")
NOT_KEYS = ("getattr", "setattr", "hasattr", "delattr", "attrgetter", "print", "add_argument")
NAME_LISTS = ("__slots__", "__all__", "__match_args__")
# Keys that show a dict to be about a run or its steps, and so not the train data.
RUN_KEY = re.compile(
    r"(?i)(\w*_)?(run|job|step|iter(ation)?|epoch|checkpoint|path|dir|time(stamp)?|name|status)s?"
    r"(_\w*)?|.*[/ ].*"
)
STEPS = re.compile(
    r"(?i)(\w*_)?(step|iter(ation)?|epoch|checkpoint)s?(_ids?)?|start_rollout_id|num_rollout"
)


class Weight(IntEnum):
    """How well the code shows that a key is the train data's."""

    AGAINST = 0
    NONE = 1
    NAMED = 2
    SURE = 3


def _weight_of_name(holder: ast.expr) -> Weight:
    if OTHER_DATA.fullmatch(last_name(holder)):
        return Weight.AGAINST
    return Weight.NAMED if TRAIN_DATA.fullmatch(last_name(holder)) else Weight.NONE


def _shows_train_data(user: ast.AST | None) -> bool:
    match user:
        case ast.Subscript(slice=key):
            return text_of(key) in TRAIN_KEYS
        case ast.Assign(value=ast.Dict(keys=keys)):
            return any(text_of(key) in TRAIN_KEYS for key in keys)
        case ast.Assign(value=ast.Call(func=maker)):
            return "train_data" in last_name(maker)
    return False


def _given_to(code: PythonFragment, key: ast.AST) -> ast.AST | None:
    """What is put under the key or, if that is a list made on the spot, into the list."""
    parent = code.parent_of(key)
    user = code.parent_of(parent) if parent else None
    given: ast.AST | None = None
    if isinstance(key, ast.keyword):
        given = key.value
    elif isinstance(parent, ast.Dict):
        given = next(item for at, item in zip(parent.keys, parent.values, strict=True) if at is key)
    elif isinstance(user, ast.Assign) and parent is not user.value:
        given = user.value
    elif user and last_name(user) in ("append", "extend"):
        given = next(iter(getattr(code.parent_of(user), "args", ())), None)
    while True:
        match given:
            case (
                ast.ListComp(elt=inner)
                | ast.GeneratorExp(elt=inner)
                | ast.List(elts=[inner, *_])
                | ast.Call(func=ast.Name(id="list" | "sorted" | "range" | "int"), args=[inner, *_])
            ):
                given = inner
            case _:
                return given


class Keys:
    def __init__(self, tracer: Tracer, old: Spelling, new: Spelling) -> None:
        self.tracer, self.old, self.new = tracer, old, new
        self._weights: dict[Site, Weight] = {}
        self._holders: dict[ast.Name, bool] = {}
        # One statement or literal may hold thousands of keys.
        self._siblings = cache(self._keys_beside)
        self._goes_with_samples = cache(self._holds_samples)
        self._has_other_meaning = False
        self._is_external = cache(partial(is_external, tracer))
        #: For a key whose evidence is its dict's name, the expressions that stand for that dict.
        self._named_dicts: dict[Site, list[ast.AST]] = {}
        #: The expressions that stand for a dict whose key was shown to be something else.
        self._other_dicts: set[ast.AST] = set()

    def find(self, code: PythonFragment) -> Iterator[Site]:
        self.code = code
        old, new = self.old, self.new
        for names in ((old.ids_key, new.ids_key), (old.sums_key, new.sums_key)):
            nodes = [node for node in code.near(names[0]) if self._is_key(node, names[0])]
            already = NewSpelling(self.tracer, code, names[1]) if nodes else None
            for node in nodes:
                if already and (site := self._site(node, names, already)):
                    yield site

    def reconsidered(self, site: Site) -> Site:
        """The site, or a question if another use of the key casts doubt on its evidence."""
        is_thin = self._weights.get(site) is Weight.NONE and self._has_other_meaning
        is_other = not self._other_dicts.isdisjoint(self._named_dicts.get(site, ()))
        return self._ask(site) if is_thin or is_other else site

    def _ask(self, site: Site) -> Site:
        why = f"if this is the key of the train data, change it to `{self.new.ids_key}`"
        return site._replace(message=f"{why}; if it is another list, leave it", edits=())

    def _is_key(self, node: ast.AST, name: str) -> bool:
        parent = self.code.parent_of(node)
        if isinstance(node, ast.keyword):
            callee = called_name(parent)
            return node.arg == name and callee in ("dict", "update", "OrderedDict")
        if isinstance(node, ast.Name) and node.id == name and isinstance(parent, ast.AnnAssign):
            bases = getattr(self.code.parent_of(parent), "bases", ())
            return any(last_name(base) == "TypedDict" for base in bases)
        if text_of(node) != name or isinstance(parent, (ast.Expr, ast.JoinedStr)):
            return False
        if isinstance(parent, ast.keyword):
            parent = self.code.parent_of(parent)
        if isinstance(parent, ast.Call):
            return called_name(parent) not in NOT_KEYS
        targets = getattr(statement_of(self.code, node), "targets", ())
        return not any(last_name(target) in NAME_LISTS for target in targets)

    def _site(self, node: ast.AST, names: tuple[str, str], already: NewSpelling) -> Site | None:
        is_clash = self._holds_something_else(node, names[1])
        if not is_clash and already.is_served_too(node, names[0]):
            return None
        site = rename(self.code, [node], *names)
        weight = Weight.SURE if names[0] == self.old.sums_key else self._weight(node)
        if weight is Weight.AGAINST:
            # A bare argument of an unknown function says nothing about the other uses.
            is_bare = isinstance(self.code.parent_of(node), (ast.Call, ast.keyword))
            self._has_other_meaning |= (
                not is_bare or bool(holder_of(self.code, node)) or not text_of(node)
            )
            return (
                None
                if OTHER_DATA.fullmatch(last_name(holder_of(self.code, node)))
                else self._ask(site)
            )
        if is_clash or already.on_same_subject(node):
            why = f"this dict already has a key `{names[1]}`: merge the two, or rename that one"
            return question(self.code, node, names[0], why)
        self._weights[site] = weight
        if weight is Weight.NAMED and (whole := dict_of(self.code, node)):
            self._named_dicts[site] = self._aliases(whole)
        return site

    def _holds_something_else(self, node: ast.AST, new: str) -> bool:
        """Whether the same dict literal gives the new key a different value."""
        literal = self.code.parent_of(node)
        if not isinstance(literal, ast.Dict):
            return False
        pairs = zip(literal.keys, literal.values, strict=True)
        held = {self.code.source(item) for key, item in pairs if key is node or text_of(key) == new}
        return len(held) > 1

    def _weight(self, node: ast.AST) -> Weight:
        weight, whole = self._weight_in_place(node), dict_of(self.code, node)
        if whole is None or weight is Weight.AGAINST or self._has_train_keys(whole):
            return weight
        is_other = weight is not Weight.SURE and self._is_given_something_else(node)
        if not is_other and not self._is_external(self.code, whole):
            return weight
        self._other_dicts.update(self._aliases(whole))
        return Weight.AGAINST

    def _aliases(self, whole: ast.expr) -> list[ast.AST]:
        return [each.node for each in self.tracer.forward.places(self.code, whole) if not each.keys]

    def _is_given_something_else(self, key: ast.AST) -> bool:
        """Whether the key is filled with training steps, or from a class that is no Sample."""
        given = _given_to(self.code, key)
        if isinstance(given, ast.Attribute) and given.attr == self.old.field:
            owners = self.tracer.value(self.code, given.value)
            return bool(owners) and all(isinstance(each, (v.Instance, v.Other)) for each in owners)
        name = text_of(given.slice) if isinstance(given, ast.Subscript) else last_name(given)
        return bool(STEPS.fullmatch(name or ""))

    def _weight_in_place(self, node: ast.AST) -> Weight:
        parent, holder = self.code.parent_of(node), holder_of(self.code, node)
        if holder is not None:
            is_sure = self._has_train_keys(holder)
            if is_sure or self._goes_with_samples(statement_of(self.code, node)):
                return Weight.AGAINST if OTHER_DATA.fullmatch(last_name(holder)) else Weight.SURE
            return _weight_of_name(holder)
        is_argument = isinstance(parent, ast.Call) and not isinstance(node, ast.keyword)
        siblings = set() if is_argument else self._siblings(parent)
        if siblings & TRAIN_KEYS:
            return Weight.SURE
        if isinstance(parent, ast.Dict) or isinstance(node, ast.keyword):
            targets = getattr(self.code.parent_of(parent or node), "targets", ())
            named = min(map(_weight_of_name, targets), default=Weight.NONE)
            if named is not Weight.AGAINST and self._goes_with_samples(parent or node):
                return Weight.SURE
            if named is not Weight.NONE:
                return named
        elif isinstance(parent, (ast.keyword, ast.Call)):
            is_key = called_name(parent) in KEY_METHODS
            return Weight.NONE if is_key else Weight.AGAINST
        is_record = not isinstance(parent, SEQUENCES) and any(map(RUN_KEY.fullmatch, siblings))
        return Weight.AGAINST if is_record else Weight.NONE

    def _keys_beside(self, parent: ast.AST | None) -> set[str]:
        if isinstance(parent, ast.Call):
            names = {each.arg for each in parent.keywords}
        elif isinstance(parent, ast.AnnAssign):
            body = getattr(self.code.parent_of(parent), "body", ())
            names = {last_name(each.target) for each in body if isinstance(each, ast.AnnAssign)}
        else:
            names = set(map(text_of, getattr(parent, "keys", None) or getattr(parent, "elts", ())))
        return set(filter(None, names))

    def _has_train_keys(self, holder: ast.expr) -> bool:
        """Whether the dict is used with the train data's other keys, or is made as such."""
        if isinstance(holder, (ast.Dict, ast.Call)):
            targets = getattr(self.code.parent_of(holder), "targets", ())
            is_spelled = isinstance(holder, ast.Dict) or called_name(holder).lower().endswith(
                "dict"
            )
            has_them = is_spelled and self._siblings(holder) & TRAIN_KEYS
            return bool(has_them) or any(map(self._has_train_keys, targets))
        if not isinstance(holder, ast.Name):
            return False
        uses = self.tracer.flow(self.code).uses(holder)
        if uses[0] not in self._holders:
            self._holders[uses[0]] = any(
                _shows_train_data(self.code.parent_of(use)) for use in uses
            )
        return self._holders[uses[0]]

    def _holds_samples(self, context: ast.AST) -> bool:
        """Whether this code fills the key from Samples, or hands it to the scheduler."""
        return any(map(self._shows_samples, ast.walk(context)))

    def _shows_samples(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Attribute) and node.attr in FIELDS:
            return bool(samples_in(self.tracer.value(self.code, node.value)))
        return last_name(node) == SCHEDULER
