"""The ways in which code names a member of an object, and whose member each of them may be."""

import ast
import re
from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.accesses import GETTERS, access_named_by, dict_of
from unilab_migrate.analysis.python.annotations import instance_of, words
from unilab_migrate.analysis.python.calls import FROM_DICT, REPLACERS, constructed, outside_name
from unilab_migrate.analysis.python.keyword_uses import dicts_with, places_with_key
from unilab_migrate.analysis.python.parameters import items_given_to
from unilab_migrate.analysis.python.records import dumped
from unilab_migrate.analysis.python.structure import (
    SEQUENCES,
    is_type_expression,
    spells,
    statement_of,
    user_of,
)
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.syntax.nodes import (
    FUNCTIONS,
    called_name,
    enclosing,
    last_name,
    text_of,
    through_partial,
)
from unilab_migrate.syntax.python import PythonFragment

# pydantic's decorators that take the names of fields, and its methods and their keywords that do.
_OF_FIELDS = words("validator field_validator field_serializer")
_MODEL_METHODS = words("model_copy model_dump model_dump_json")
_OLD_MODEL_METHODS = words("copy dict json")
_FIELD_KEYWORDS = words("update include exclude")
_COPIERS = words("_replace __replace__ model_construct")
Kind = Literal["member", "argument", "template", "keyword", "item", "beside"]


class Use(NamedTuple):
    """A place where a name stands for a member of `owner`, or may.

    member    It does, as in `x.name`, `getattr`, `replace`, a pattern or a class's body.
    argument  It is a constructor's keyword, or a key given to `from_dict`.
    template  It is part of a longer string.
    keyword   It goes to a function that is no constructor.
    item      It is a key of `subject`, which may be a dict of the members.
    beside    It follows `subject` among the arguments of a call.
    """

    kind: Kind
    code: PythonFragment
    node: ast.AST
    owner: v.Value
    #: The expression that gives the owner or makes it, or its class.
    subject: ast.AST | None = None


def offset_of(code: PythonFragment, node: ast.AST, name: str) -> int:
    """Where a node spells the name, or else where it starts."""
    start, end = code.span(node)
    if isinstance(node, ast.MatchClass):  # Its keywords have no nodes of their own.
        end = code.span(node.kwd_patterns[node.kwd_attrs.index(name)])[0]
    if isinstance(node, (ast.Attribute, ast.Constant, ast.MatchClass)):
        return max(code.text.rfind(name, start, end), start)
    found = re.compile(rf"\b{name}\b").search(code.text, start, end)
    return found.start() if found else start


class MemberUses:
    """The uses of one name."""

    def __init__(self, tracer: Tracer, name: str) -> None:
        self.tracer, self.name = tracer, name
        # One dict may hold thousands of keys.
        self._uses_of_dict = cache(lambda code, holder: list(self._follow_dict(code, holder)))

    def at(self, code: PythonFragment, node: ast.AST) -> Use | None:
        """What a node is where it stands. A string, dict or keyword may have `elsewhere` too."""
        name = self.name
        if isinstance(node, ast.MatchClass) and name in node.kwd_attrs:
            owner = instance_of(self.tracer, self.tracer.value(code, node.cls))
            return Use("member", code, node, owner)
        if isinstance(node, ast.Attribute) and node.attr == name:
            return self._on("member", code, node, node.value)
        if isinstance(node, ast.keyword) and node.arg == name:
            return self._keyword(code, node, node)
        if text_of(node) == name:
            return self._string(code, node)
        if f".{name}" in (text_of(node) or ""):
            return self._template(code, node)
        if isinstance(node, FUNCTIONS) and node.name == name:
            return self._in_class(code, node, code.scopes.of(node).node)
        if isinstance(node, ast.Name) and node.id == name:  # Also as in `@name.setter`.
            scope = code.scopes.owner_of(node)
            is_method = all(isinstance(each, FUNCTIONS) for each in code.scopes.bindings(node))
            if not scope or (is_method and is_type_expression(code, node)):  # As `dict` may be.
                return None
            return self._in_class(code, node, scope.node)
        return None

    def member_at(self, code: PythonFragment, node: ast.AST) -> Use | None:
        """The same for the kind "member" alone, which spares tracing most methods' keywords."""
        callee = getattr(code.parent_of(node), "func", None)
        is_of_method = isinstance(node, ast.keyword) and isinstance(callee, ast.Attribute)
        if is_of_method and last_name(callee) not in (*_COPIERS, "replace", "evolve", "partial"):
            return None
        use = self.at(code, node)
        return use if use and use.kind == "member" else None

    def elsewhere(self, code: PythonFragment, node: ast.AST) -> Iterator[Use]:
        """The uses that a string, a dict's key or a keyword reaches by being passed on."""
        if isinstance(node, ast.Attribute) or not spells(node, self.name):
            return
        if isinstance(node, ast.keyword) or dict_of(code, node):
            yield from self._as_key(code, node)
            return
        for there, use, keys, _ in self.tracer.forward.places(code, node)[1:]:
            if len(keys) == 1:
                yield from filter(None, [self._for_pydantic(there, use, use)])
            elif not keys and isinstance(use, ast.expr):
                yield from filter(None, [self._string(there, use)])
                yield from self._as_key(there, use)

    def _on(self, kind: Kind, code: PythonFragment, node: ast.AST, subject: ast.expr) -> Use:
        return Use(kind, code, node, self.tracer.value(code, subject), subject)

    def _in_class(self, code: PythonFragment, node: ast.AST, cls: ast.AST | None) -> Use | None:
        if not isinstance(cls, ast.ClassDef):
            return None
        return Use("member", code, node, self.tracer.classes.instance(v.Definition(code, cls)), cls)

    def _string(self, code: PythonFragment, node: ast.AST) -> Use | None:
        """`node` is the name, or a variable that holds it."""
        parent = code.parent_of(node)
        if access := access_named_by(code, node):
            return self._on("item" if access.is_item else "member", code, node, access.owner)
        if isinstance(parent, ast.Dict) and node in parent.keys:
            return self._as_fields(code, node, parent) or self._on("item", code, node, parent)
        if isinstance(parent, ast.MatchMapping):
            statement = enclosing(code, parent, ast.Match)
            is_whole = isinstance(code.parent_of(parent), ast.match_case)
            return self._on("item", code, node, statement.subject) if is_whole else None
        if isinstance(parent, ast.Call) and node in parent.args:
            if called_name(parent) in GETTERS:
                user = user_of(code, parent)
                return Use("member", code, node, items_given_to(self.tracer, code, user))
            if called_name(parent) in _OF_FIELDS:
                return self._in_class(code, node, enclosing(code, parent, ast.ClassDef))
            at = parent.args.index(node)
            return self._on("beside", code, node, parent.args[at - 1]) if at else None
        if not isinstance(parent, SEQUENCES):
            return None
        targets = getattr(statement := code.parent_of(parent), "targets", ())
        if statement and any(last_name(t) in ("__slots__", "__match_args__") for t in targets):
            return self._in_class(code, node, code.parent_of(statement))
        return self._for_pydantic(code, node, parent)

    def _keyword(self, code: PythonFragment, node: ast.AST, keyword: ast.keyword) -> Use | None:
        """`keyword` is the name, or the `**` that unpacks a dict with it."""
        call = code.parent_of(keyword)
        if not isinstance(call, ast.Call):
            return None
        callee = through_partial(call)
        imported = outside_name(self.tracer, code, call.func)
        if imported in REPLACERS and call.args:
            return self._on("member", code, node, call.args[0])
        if imported == "builtins.dict":
            return self._as_fields(code, node, call) or self._on("item", code, node, call)
        made = constructed(self.tracer, code, callee)
        match callee:
            case ast.Attribute() if callee.attr in _COPIERS:
                return self._on("member", code, node, callee.value)
            case ast.Attribute(attr="__init__"):
                made = constructed(self.tracer, code, callee.value)
                made |= self.tracer.value(code, callee.value)
            case ast.Attribute(attr="update") if not self.tracer.callees(code, call):
                return self._updating(code, node, callee.value)
        return Use("argument" if made else "keyword", code, node, made, callee)

    def _updating(self, code: PythonFragment, node: ast.AST, receiver: ast.expr) -> Use:
        """A key that is put into a dict, which may be an object's own, as `vars(x)` is."""
        owner = dumped(receiver)
        return self._on("beside" if owner else "item", code, node, owner or receiver)

    def _as_fields(self, code: PythonFragment, node: ast.AST, whole: ast.AST) -> Use | None:
        """`node` is a key of the dict `whole`, which a call may take for an object's fields."""
        parent, call = code.parent_of(whole), user_of(code, whole)
        if not isinstance(call, ast.Call):
            return None
        if isinstance(parent, ast.keyword) and parent.arg is None:
            return None if called_name(call) == "dict" else self._keyword(code, node, parent)
        match call.func:
            case ast.Attribute(attr="update", value=receiver):
                return self._updating(code, node, receiver)
            case ast.Attribute(attr=method, value=cls) if method in FROM_DICT:
                if getattr(parent, "arg", "data") == "data":
                    made = constructed(self.tracer, code, cls)
                    return Use("argument", code, node, made, call.func)
        return self._for_pydantic(code, node, whole)

    def _for_pydantic(self, code: PythonFragment, node: ast.AST, names: ast.AST) -> Use | None:
        """One of the `names` in `model.model_dump(exclude=names)` and its like."""
        if getattr(code.parent_of(names), "arg", None) not in _FIELD_KEYWORDS:
            return None
        method = getattr(user_of(code, names), "func", None)
        if not isinstance(method, ast.Attribute):
            return None
        use = self._on("member", code, node, method.value)
        is_traced = v.UNTRACED not in use.owner and method.attr in _OLD_MODEL_METHODS
        return use if is_traced or method.attr in _MODEL_METHODS else None

    def _template(self, code: PythonFragment, node: ast.AST) -> Use | None:
        """`"pkg.Class.name"`, as given to `mock.patch`, `"{x.name}".format(x=...)`, and Jinja."""
        text, tracer = text_of(node) or "", self.tracer
        if isinstance(code.parent_of(node), ast.Expr):
            return None
        if path := re.search(rf"(?<![\w.])((?:\w+\.)*[A-Z]\w*)\.{self.name}$", text):
            owner = instance_of(tracer, tracer.imported(path[1], code))
            is_ours = all(isinstance(each, v.Instance) for each in owner)
            return Use("template", code, node, owner if is_ours else owner | v.UNKNOWN)
        if not (field := re.search(rf"\{{(?:\{{-? *)?[\w.\[\]]*?(\w*)\.{self.name}\b", text)):
            return None
        given: list[v.Value] = []
        for there, use, _, _ in tracer.forward.places(code, node):
            method = there.parent_of(use)
            call = method and last_name(method).startswith("format") and there.parent_of(method)
            if isinstance(call, ast.Call):
                given.append(tracer.either(there, [*call.args, *(k.value for k in call.keywords)]))
        owner = v.leaves(v.union(given)) or tracer.model.by_name(field[1], v.UNKNOWN)
        return Use("template", code, node, owner)

    def _as_key(self, code: PythonFragment, node: ast.AST) -> Iterator[Use]:
        for there, holder in dicts_with(self.tracer, code, node, self.name):
            yield from self._uses_of_dict(there, holder)

    def _follow_dict(self, code: PythonFragment, holder: ast.expr) -> Iterator[Use]:
        for there, node in places_with_key(self.tracer, code, holder, self.name):
            call = user_of(there, node)
            if last_name(call) == "items":
                yield from self._set_one_by_one(there, node)
            elif use := self._as_fields(there, node, node):
                # The trail goes on inside a function of the project, so there is no need to guess.
                goes_on = use.kind == "keyword" and self.tracer.callees(there, call)
                if not goes_on:
                    yield use

    def _set_one_by_one(self, code: PythonFragment, fields: ast.AST) -> Iterator[Use]:
        """`for name, value in fields.items(): setattr(x, name, value)`."""
        match statement_of(code, fields):
            case ast.For(target=ast.Tuple(elts=[ast.Name() as key, _])):
                uses = (self._string(code, name) for name in self.tracer.flow(code).reached_by(key))
                yield from (use for use in uses if use and use.kind == "member")
