"""The policy for `"rollout_ids"`: the train data's key, and a natural name for a list of steps."""

import ast
import re
from enum import IntEnum
from functools import cache, partial
from itertools import starmap

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.accesses import dict_of, holder_of
from unilab_migrate.analysis.python.backward_flow import sources
from unilab_migrate.analysis.python.dict_keys import given_to, key_taken, keys_beside
from unilab_migrate.analysis.python.external_data import is_external
from unilab_migrate.analysis.python.structure import SEQUENCES, statement_of
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.migrations.group_id.model import samples_in
from unilab_migrate.migrations.group_id.spelling import (
    FIELDS,
    ROLLOUT,
    SCHEDULER,
    TRAIN_KEYS,
    Spelling,
)
from unilab_migrate.migrations.group_id.train_key import TRAIN_DATA, TrainKey
from unilab_migrate.operations.proposals import Proposal
from unilab_migrate.syntax.nodes import called_name, last_name, text_of
from unilab_migrate.syntax.python import PythonFragment

OTHER_DATA = re.compile(r"(?i)(\w*_)?(meta(data)?|meta_info|metrics|config|cfg|non_tensor_batch)")
KEY_METHODS = ("get", "pop", "setdefault", "append", "remove", "add", "discard", "itemgetter")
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


def _targets(code: PythonFragment, value: ast.AST) -> list[ast.expr]:
    return getattr(code.parent_of(value), "targets", [])


def _is_another_class(each: object) -> bool:
    is_namesake = isinstance(each, v.Lookalike) and not each.is_mock
    return is_namesake or isinstance(each, (v.Instance, v.Other))


class IdsKey(TrainKey):
    def __init__(self, tracer: Tracer, old: Spelling, new: Spelling) -> None:
        super().__init__(tracer, old.ids_key, new.ids_key)
        self._field = old.field
        self._weights: dict[Proposal, Weight] = {}
        # One statement or literal may hold thousands of keys.
        self._siblings = cache(keys_beside)
        self._is_train_data = cache(self._is_used_as_train_data)
        self._goes_with_samples = cache(self._holds_samples)
        self._has_other_meaning = False
        self._is_external = cache(partial(is_external, tracer))
        self._edited_dicts: dict[Proposal, tuple[PythonFragment, ast.expr]] = {}
        #: The questions about dicts such as `metadata`, which are asked only if an edit gets there.
        self._left: dict[Proposal, ast.expr] = {}
        #: The expressions that stand for a dict whose key was shown to be something else.
        self._other_dicts: set[ast.AST] = set()

    def reconsidered(self, sites: list[Proposal]) -> list[Proposal]:
        """The sites, once all are known, as one use of the key may cast doubt on another."""
        sites = [self._ask(site) if self._is_in_doubt(site) else site for site in sites]
        edited = filter(None, map(self._edited_dicts.get, sites if self._left else ()))
        reached = {alias for each in edited for alias in self._aliases(*each)}
        return [site for site in sites if site not in self._left or self._left[site] in reached]

    def _is_in_doubt(self, site: Proposal) -> bool:
        weight, whole = self._weights.get(site), self._edited_dicts.get(site)
        if weight is Weight.NAMED and whole:
            return not self._other_dicts.isdisjoint(self._aliases(*whole))
        return weight is Weight.NONE and self._has_other_meaning

    def _ask(self, site: Proposal) -> Proposal:
        why = f"if this is the key of the train data, change it to `{self.new}`"
        return site._replace(message=f"{why}; if it is another list, leave it", edits=())

    def judge(self, code: PythonFragment, node: ast.AST, edit: Proposal) -> Proposal | None:
        self.code = code
        weight, holder = self._weight(node), holder_of(code, node)
        if weight is Weight.AGAINST:
            # A bare argument of an unknown function says nothing about the other uses.
            is_argument = isinstance(code.parent_of(node), (ast.Call, ast.keyword))
            self._has_other_meaning |= not (is_argument and text_of(node) and holder is None)
            asked, is_other = self._ask(edit), OTHER_DATA.fullmatch(last_name(holder))
            if holder and is_other and not self._copies_train_data(holder):
                self._left[asked] = holder
            return asked
        if (site := super().judge(code, node, edit)) is not edit:
            return site
        self._weights[edit] = weight
        if whole := dict_of(code, node):
            self._edited_dicts[edit] = code, whole
        return edit

    def _copies_train_data(self, holder: ast.expr) -> bool:
        trail = (node for _, node in sources(self.tracer, (self.code, holder), stops_at=key_taken))
        parts = (part for node in trail if type(node) is ast.DictComp for part in ast.walk(node))
        return any(TRAIN_DATA.fullmatch(last_name(part)) for part in parts)

    def _weight(self, node: ast.AST) -> Weight:
        weight, whole = self._weight_in_place(node), dict_of(self.code, node)
        if whole is None or weight is Weight.AGAINST or self._has_train_keys(whole):
            return weight
        is_other = weight is not Weight.SURE and self._is_given_something_else(node)
        if not is_other and not self._is_external(self.code, whole):
            return weight
        self._other_dicts.update(self._aliases(self.code, whole))
        return Weight.AGAINST

    def _aliases(self, code: PythonFragment, whole: ast.expr) -> list[ast.AST]:
        return [each.node for each in self.tracer.forward.places(code, whole) if not each.keys]

    def _is_given_something_else(self, key: ast.AST) -> bool:
        """Whether the key is filled with training steps, or from a class that is no Sample."""
        given = given_to(self.code, key)
        if isinstance(given, ast.Attribute) and given.attr == self._field:
            owners = self.tracer.value(self.code, given.value)
            return bool(owners) and all(map(_is_another_class, owners))
        if isinstance(given, ast.Name) and given.id == ROLLOUT.field:  # slime's step counter
            return not any(starmap(self._is_field, sources(self.tracer, (self.code, given))))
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
        siblings = set() if is_argument else self._siblings(self.code, parent)
        if siblings & TRAIN_KEYS:
            return Weight.SURE
        if isinstance(parent, ast.Dict) or isinstance(node, ast.keyword):
            targets = _targets(self.code, parent or node)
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

    def _has_train_keys(self, holder: ast.expr) -> bool:
        """Whether the dict is used with the train data's other keys, or is made as such."""
        if not isinstance(holder, (ast.Dict, ast.Call)):
            return self._is_train_data(self.tracer.flow(self.code).first_use(holder))
        targets = _targets(self.code, holder)
        is_spelled = isinstance(holder, ast.Dict) or called_name(holder).lower().endswith("dict")
        has_them = is_spelled and self._siblings(self.code, holder) & TRAIN_KEYS
        return bool(has_them) or any(map(self._has_train_keys, targets))

    def _is_used_as_train_data(self, holder: ast.expr) -> bool:
        uses = self.tracer.flow(self.code).uses(holder) if isinstance(holder, ast.Name) else []
        return any(_shows_train_data(self.code.parent_of(use)) for use in uses)

    def _holds_samples(self, context: ast.AST) -> bool:
        """Whether this code fills the key from Samples, or hands it to the scheduler."""
        return any(map(self._shows_samples, ast.walk(context)))

    def _shows_samples(self, node: ast.AST) -> bool:
        return self._is_field(self.code, node) or last_name(node) == SCHEDULER

    def _is_field(self, code: PythonFragment, node: ast.AST) -> bool:
        if isinstance(node, ast.Attribute) and node.attr in FIELDS:
            return bool(samples_in(self.tracer.value(code, node.value)))
        return False
