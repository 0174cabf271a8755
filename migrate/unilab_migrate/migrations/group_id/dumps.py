"""Where the project turns Samples into dicts and back. Their keys change with the field."""

import ast
import re
from collections.abc import Iterator
from functools import cache, cached_property, partial

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.accesses import Access, access_named_by
from unilab_migrate.analysis.python.annotations import words
from unilab_migrate.analysis.python.backward_flow import Source, sources
from unilab_migrate.analysis.python.calls import FROM_DICT, constructed
from unilab_migrate.analysis.python.dict_keys import given_to, key_taken, keys_used_with
from unilab_migrate.analysis.python.external_data import is_external, is_loaded, is_written
from unilab_migrate.analysis.python.forward_flow import Place
from unilab_migrate.analysis.python.keyword_uses import takers
from unilab_migrate.analysis.python.member_uses import MemberUses
from unilab_migrate.analysis.python.records import Fields, dumped, filled_by
from unilab_migrate.analysis.python.structure import SEQUENCES, function_of, spells, user_of
from unilab_migrate.migrations.group_id.model import samples_in
from unilab_migrate.migrations.group_id.spelling import SAMPLE_ATTRIBUTES, TELLING_FIELDS
from unilab_migrate.syntax.nodes import called_name, is_stored, last_name, text_of
from unilab_migrate.syntax.python import PythonFragment, nodes_near

_DUMPS = ("to_dict(", "asdict(", "vars(", "__dict__", "model_dump(")
_RESTORES = ("Sample(**", *(f"Sample.{method}(" for method in FROM_DICT))
# Few files that never say "sample" handle one, and it is slow to parse them all.
_SAMPLE = re.compile(rb"\b[Ss]amples?\b")
_MAKE_TABLES = words("DataFrame from_list from_pylist")
_TAKE_COLUMNS = words("query eval groupby sort_values set_index drop_duplicates value_counts")


class Dumps:
    """Files, queues and annotations cut the trail from a key back to its Sample.

    So this starts from the Samples. What it finds is reported, and never edited.
    """

    def __init__(self, uses: MemberUses) -> None:
        self._uses, self._tracer, self._name = uses, uses.tracer, uses.name
        name = uses.name
        self._placeholder = re.compile(rf"\{{{name}[}}:!]|%\({name}\)|[ (,=]:{name}\b")
        self._keys_used_with = cache(partial(keys_used_with, uses.tracer))

    def has_key(self, code: PythonFragment, key: ast.AST, holder: ast.expr) -> bool:
        """Whether the dict may have been made of a Sample, or may be loaded as one."""
        access = access_named_by(code, key)
        if access and not is_stored(access.node):
            return holder in self._dicts or bool(self._dicts and self._reads_one(code, access))
        is_copied = self._is_field(code, given_to(code, key))
        return is_copied and self._loads_samples and is_external(self._tracer, code, holder)

    def is_named_by(self, code: PythonFragment, string: ast.AST) -> bool:
        """Whether a list of names, a template or a query is used on such dicts."""
        text, parent = text_of(string) or "", code.parent_of(string)
        if isinstance(parent, (ast.Expr, ast.JoinedStr)) or self._name not in re.split(r"\W", text):
            return False
        match user_of(code, string):
            case ast.Call(func=ast.Attribute(value=table, attr=method)) if method in _TAKE_COLUMNS:
                is_traced = Fields() in self._tracer.value(code, table)
                return is_traced or self._is_read_back(code, table)
        places = partial(self._tracer.forward.places, code, string)
        is_listed = isinstance(parent, SEQUENCES) or called_name(parent) == "itemgetter"
        if text == self._name and is_listed and not any("metadata" in e.keys for e in places()):
            return any(function_of(*place[:2]) in self._functions for place in places())
        filled = (e for place in places() for e in _filled_from(*place[:2]))
        return bool(self._placeholder.search(text)) and not self._dicts.isdisjoint(filled)

    @cached_property
    def twins(self) -> set[ast.AST]:
        """The parameters, and other classes' fields, that fill the field by name or are filled."""
        tracer, others = self._tracer, set[object]()
        for code, node, keys, _ in self._places:
            if not keys and (callee := filled_by(code, node)):
                others |= tracer.value(code, callee)
        for code, node in (each for start in self._restored for each in sources(tracer, start)):
            owners = tracer.value(code, owner) if (owner := dumped(node)) else ()
            others |= {each.of for each in owners if isinstance(each, v.Instance)}
        return {node for _, node in takers(tracer, frozenset(others), self._name)}

    def _reads_one(self, code: PythonFragment, read: Access) -> bool:
        """Judge an untraced dict by its other keys, what it fills, and what it is loaded from."""
        trail = [node for _, node in sources(self._tracer, (code, read.owner), stops_at=key_taken)]
        if any(isinstance(e, ast.Dict) or "meta" in (key_taken(e) or last_name(e)) for e in trail):
            return False
        first_use = self._tracer.flow(code).first_use(read.owner)
        others = self._keys_used_with(code, first_use) - {self._name}
        user = code.parent_of(read.node)
        if others & TELLING_FIELDS or self._is_field(code, getattr(user, "targets", [user])[0]):
            return True
        is_unlike = others and not others & SAMPLE_ATTRIBUTES
        return not is_unlike and self._is_read_back(code, read.owner)

    def _is_field(self, code: PythonFragment, node: ast.AST | None) -> bool:
        use = self._uses.at(code, node) if node and spells(node, self._name) else None
        return bool(use and samples_in(use.owner))

    def _is_read_back(self, code: PythonFragment, holder: ast.expr) -> bool:
        """Whether it is loaded from under a key where the project saves a Sample's dict."""
        if not is_loaded(self._tracer, code, holder):
            return False
        trail = sources(self._tracer, (code, holder), stops_at=key_taken)
        keys = {key_taken(node) for _, node in trail}
        return bool((keys - {None} or keys) & self._saved_under)

    def _near(self, spellings: tuple[str, ...]) -> Iterator[Source]:
        files = (f for f in self._tracer.project.containing(*spellings) if f.may_import())
        return nodes_near((f for f in files if _SAMPLE.search(f.data)), *spellings)

    @cached_property
    def _places(self) -> list[Place]:
        dumps = (each for each in self._near(_DUMPS) if self._is_dump(*each))
        return [place for each in dumps for place in self._tracer.forward.places(*each)]

    def _is_dump(self, code: PythonFragment, node: ast.AST) -> bool:
        if not (isinstance(node, ast.expr) and (owner := dumped(node))):
            return False
        is_likely = called_name(node) == "to_dict" and v.UNTRACED in self._tracer.value(code, owner)
        return is_likely or Fields() in self._tracer.value(code, node)

    @cached_property
    def _dicts(self) -> set[ast.AST]:
        return {place.node for place in self._places if not place.keys}

    @cached_property
    def _functions(self) -> set[ast.AST]:
        return {function_of(place.code, place.node) for place in self._places}

    @cached_property
    def _saved_under(self) -> set[str | None]:
        """The last named key above each dict that is saved or sent. None if there is none."""
        return {
            next((key for key in place.keys[::-1] if isinstance(key, str)), None)
            for place in self._places
            # A table is not followed to where it is saved.
            if is_written(place) or called_name(user_of(*place[:2])) in _MAKE_TABLES
        }

    @cached_property
    def _restored(self) -> list[tuple[PythonFragment, ast.expr]]:
        """The dicts that Samples are made of."""
        return [
            (code, given)
            for code, call in self._near(_RESTORES)
            if isinstance(call, ast.Call)
            for given in (*call.args, *(each.value for each in call.keywords))
            if (cls := filled_by(code, given)) and samples_in(constructed(self._tracer, code, cls))
        ]

    @cached_property
    def _loads_samples(self) -> bool:
        return any(is_loaded(self._tracer, *each) for each in self._restored)


def _filled_from(code: PythonFragment, template: ast.AST) -> list[ast.expr]:
    """The `x` of `template % x`, `template.format(**x)` and `execute(template, x)`."""
    user = code.parent_of(template)
    if isinstance(user, ast.BinOp):
        return [user.right]
    call = code.parent_of(user) if isinstance(user, ast.Attribute) else user
    if not isinstance(call, ast.Call):
        return []
    return [*call.args, *(each.value for each in call.keywords if not each.arg)]
