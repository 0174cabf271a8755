"""Finds the two keys of the train data.

`"rollout_ids"` is also a natural name for a list of steps, so each use is weighed.
"""

import ast
import re
from collections.abc import Iterator
from enum import IntEnum
from functools import cache

from unilab_migrate.formats.python import PythonFragment
from unilab_migrate.formats.syntax import called_name, last_name, text_of
from unilab_migrate.rules.group_id import values as v
from unilab_migrate.rules.group_id.both import NewSpelling
from unilab_migrate.rules.group_id.sites import Site, question, rename
from unilab_migrate.rules.group_id.spelling import FIELDS, SCHEDULER, TRAIN_KEYS, Spelling
from unilab_migrate.rules.group_id.syntax import SEQUENCES, statement_of
from unilab_migrate.rules.group_id.tracer import Tracer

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


class Keys:
    def __init__(self, tracer: Tracer, old: Spelling, new: Spelling) -> None:
        self.tracer, self.old, self.new = tracer, old, new
        self._weights: dict[Site, Weight] = {}
        self._holders: dict[ast.Name, bool] = {}
        # One statement or literal may hold thousands of keys.
        self._siblings = cache(self._keys_beside)
        self._goes_with_samples = cache(self._holds_samples)
        self._has_other_meaning = False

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
        """The site, or a question if its evidence is thin and the key has another meaning too."""
        is_thin = self._weights.get(site) is Weight.NONE
        return self._ask(site) if is_thin and self._has_other_meaning else site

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
        site = rename(self.code, [node], names, "the train-data key")
        weight = Weight.SURE if names[0] == self.old.sums_key else self._weight(node)
        if weight is Weight.AGAINST:
            # A bare argument of an unknown function says nothing about the other uses.
            is_bare = isinstance(self.code.parent_of(node), (ast.Call, ast.keyword))
            self._has_other_meaning |= not is_bare or bool(self._holder(node)) or not text_of(node)
            return None if OTHER_DATA.fullmatch(last_name(self._holder(node))) else self._ask(site)
        if is_clash or already.on_same_subject(node):
            why = f"this dict already has a key `{names[1]}`: merge the two, or rename that one"
            return question(self.code, node, names[0], why)
        self._weights[site] = weight
        return site

    def _holds_something_else(self, node: ast.AST, new: str) -> bool:
        """Whether the same dict literal gives the new key a different value."""
        literal = self.code.parent_of(node)
        if not isinstance(literal, ast.Dict):
            return False
        pairs = zip(literal.keys, literal.values, strict=True)
        held = {self.code.source(item) for key, item in pairs if key is node or text_of(key) == new}
        return len(held) > 1

    def _holder(self, node: ast.AST) -> ast.expr | None:
        """The dict that is read or written with this key."""
        match self.code.parent_of(node):
            case (
                ast.Subscript(value=holder)
                | ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[holder])
            ):
                return holder
            case ast.Call(
                func=ast.Attribute(attr="get" | "pop" | "setdefault" | "update", value=holder)
            ):
                return holder
        return None

    def _weight(self, node: ast.AST) -> Weight:
        parent, holder = self.code.parent_of(node), self._holder(node)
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
        """Whether the variable is used with the train data's other keys, or is made as such."""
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
            return bool(v.samples_in(self.tracer.value(self.code, node.value)))
        return last_name(node) == SCHEDULER
