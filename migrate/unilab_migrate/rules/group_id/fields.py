"""Finds the field itself: attributes, keywords, declarations, and strings that name it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from unilab_migrate.formats.python import PythonFragment
from unilab_migrate.rules.group_id import values as v
from unilab_migrate.rules.group_id.both import NewSpelling
from unilab_migrate.rules.group_id.calls import REPLACERS, constructed, outside_name, returned
from unilab_migrate.rules.group_id.parameters import items_given_to
from unilab_migrate.rules.group_id.records import dict_takers, is_sample_dict, names_a_sample
from unilab_migrate.rules.group_id.sites import Finder, Site, question, rename
from unilab_migrate.rules.group_id.spelling import SAMPLE_ATTRIBUTES, TELLING_FIELDS
from unilab_migrate.rules.group_id.syntax import (
    FUNCTIONS,
    SEQUENCES,
    ancestors,
    last_name,
    spells,
    string,
    takes,
)
from unilab_migrate.rules.group_id.values import UNKNOWN, Value

# Functions whose first two arguments are an object and the name of its attribute.
BY_NAME = ("getattr", "setattr", "hasattr", "delattr", "__setattr__", "__getattribute__", "object")
KEY_METHODS = ("get", "pop", "setdefault")
FACTORY = re.compile(
    r"(?i)(\w*_)?(make|mk|build|create|new|clone|copy|fake|dummy|to)_\w*samples?|_?sample"
)
LONGEST_QUOTE = 40


class Fields(Finder):
    #: The project's classes, other than Samples, that declare the field.
    rivals: list[v.Definition]

    def find(self, code: PythonFragment) -> Iterator[Site]:
        name = self.old.field
        self.code, self.already = code, NewSpelling(code, self.new.field)
        for node in code.near(name):
            if isinstance(node, ast.ClassDef):
                yield from self._declarations(v.Definition(code, node))
            elif spells(node, name):
                if (site := self._site(node)) and not self._serves_both(node):
                    yield site
            elif f".{name}" in (string(node) or ""):
                yield from self._path_or_template(node)
        if re.search(rf"""["']{name}["']""", code.text):
            yield from self._indirect_names()

    def _site(self, node: ast.AST) -> Site | None:
        if isinstance(node, ast.Attribute):
            return self._on_expression(node, node.value)
        parent = self.code.parent_of(node)
        if isinstance(node, ast.keyword):
            return self._keyword(node, parent) if isinstance(parent, ast.Call) else None
        return self._string(node, parent)

    def _serves_both(self, node: ast.AST) -> bool:
        cls = next((up for up in ancestors(self.code, node) if isinstance(up, ast.ClassDef)), None)
        if cls and self._has_moved(v.Definition(self.code, cls)):
            return True
        return self.already.is_served_too(node)

    def _has_moved(self, cls: v.Definition) -> bool:
        """Whether this is a Sample class that has the new name and keeps the old as an alias."""
        classes = self.tracer.classes
        is_sample = v.samples_in(classes.instance(cls))
        if not is_sample or not classes.declarations(cls, self.new.field):
            return False
        hooks = (self.old.field, "__getattr__", "__getattribute__", "__setattr__")
        return any(classes.declarations(cls, name) for name in hooks)

    def _ask(self, node: ast.AST, why: str, samples: list[v.Sample] | None = None) -> Site:
        return question(self.code, node, self.old.field, why, samples or ())

    def _rename(self, node: ast.AST, what: str, samples: list[v.Sample]) -> Site:
        if not isinstance(node, ast.keyword) and self.already.on_same_subject(node):
            why = (
                f"this function uses both `{self.old.field}` and `{self.new.field}` on one Sample,"
                " which would become one field: merge them, or give the other use its own name"
            )
            return self._ask(node, why, samples)
        return rename(self.code, [node], (self.old.field, self.new.field), what, samples)

    def _on_expression(self, node: ast.AST, receiver: ast.expr) -> Site | None:
        value = self.tracer.value(self.code, receiver)
        value |= constructed(self.tracer, self.code, receiver)
        value = frozenset(e for e in value if not isinstance(e, (v.Definition, v.Imported))) or (
            UNKNOWN if not value or self._is_imported_value(value) else value
        )
        value = v.named(last_name(receiver), value)
        is_sure = all(isinstance(each, v.Sample) and not each.by_name for each in value)
        if not is_sure and (rival := self._rival_with_same_attributes(receiver)):
            value = value - UNKNOWN | v.one(v.Instance(rival))
        if any(isinstance(each, v.Lookalike) for each in value) and self._is_plain_mock(receiver):
            return None
        return self._on_value(node, value, self._quoted(receiver))

    def _is_imported_value(self, value: Value) -> bool:
        return any(isinstance(each, v.Imported) for each in value)

    def _is_plain_mock(self, receiver: ast.expr) -> bool:
        mocks = all(
            isinstance(each, v.Lookalike) and "Sample" not in each.name
            for each in self.tracer.value(self.code, receiver)
        )
        return mocks and not names_a_sample(last_name(receiver))

    def _on_value(self, node: ast.AST, value: Value, quoted: str) -> Site | None:
        """The site for the field of an object that may be any of `value`."""
        objects = {each for each in value - v.CIRCULAR if not isinstance(each, v.CONTAINERS)}
        samples = v.samples_in(value)
        old, new = self.old.field, self.new.field
        if samples and len(samples) == len(objects):
            if clash := next(filter(None, map(self._clash, samples)), None):
                return self._ask(node, clash, samples)
            return self._rename(node, "the Sample field", samples)
        if samples:
            why = f"{quoted} is a Sample on some paths only: use `{new}` where it is one"
            return self._ask(node, why, samples)
        if any(isinstance(each, v.Lookalike) for each in objects):
            why = f"{quoted} is not a known Sample: if it stands in for one, rename `{old}` to `{new}`"
            return self._ask(node, why)
        if v.UNTRACED in objects or not value - v.CIRCULAR:
            why = f"cannot tell what {quoted} is: if it is a Sample, rename `{old}` to `{new}`"
            return self._ask(node, f"{why}; if not, annotate its type")
        return None

    def _clash(self, sample: v.Sample) -> str | None:
        """Why the rename is unsafe on this subclass, if it is."""
        classes, old, new = self.tracer.classes, self.old.field, self.new.field
        for cls in classes.lineage(sample.subclass) if sample.subclass else ():
            is_computed = any(isinstance(e, FUNCTIONS) for e in classes.declarations(cls, old))
            declares_new = any(isinstance(e, ast.Name) for e in classes.declarations(cls, new))
            if cls != sample.origin and (
                is_computed or (declares_new and classes.has_field(cls, old))
            ):
                return f"`{cls.name}` defines its own `{old if is_computed else new}`: merge it with the field `{new}`"
        return None

    def _rival_with_same_attributes(self, receiver: ast.expr) -> v.Definition | None:
        """A class that has all else that is read from this variable, some of it not a Sample's."""
        if not isinstance(receiver, ast.Name):
            return None
        scopes, classes = self.code.scopes, self.tracer.classes
        parents = map(self.code.parent_of, scopes.uses(receiver.id, scopes.owner_of(receiver)))
        used = {each.attr for each in parents if isinstance(each, ast.Attribute)}
        if used <= SAMPLE_ATTRIBUTES:
            return None
        for rival in self.rivals:
            lineage = classes.lineage(rival)
            if all(any(classes.declarations(cls, name) for cls in lineage) for name in used):
                return rival
        return None

    def _quoted(self, node: ast.AST) -> str:
        text = " ".join(self.code.source(node).split())
        return f"`{text}`" if len(text) <= LONGEST_QUOTE else f"`{text[:LONGEST_QUOTE]}...`"

    def _declarations(self, cls: v.Definition) -> Iterator[Site]:
        classes = self.tracer.classes
        declared = classes.declarations(cls, self.old.field)
        if not declared or self._has_moved(cls):
            return
        value = classes.instance(cls)
        for node in declared:
            if isinstance(node, ast.Attribute) or not isinstance(node, (ast.Name, *FUNCTIONS)):
                continue
            if site := self._on_value(node, value, f"`{cls.name}`"):
                yield site

    def _keyword(self, node: ast.keyword, call: ast.Call) -> Site | None:
        code, tracer, callee = self.code, self.tracer, call.func
        name = outside_name(tracer, code, callee)
        if name in REPLACERS and call.args:
            return self._on_expression(node, call.args[0])
        if name == "builtins.dict":
            return self._dict_key(node, call)
        if isinstance(callee, ast.Attribute):
            if callee.attr in ("_replace", "__replace__"):
                return self._on_expression(node, callee.value)
            if callee.attr == "update":
                return self._key_of(node, callee.value)
        if name == "functools.partial" and call.args:
            callee = call.args[0]
        made = constructed(tracer, code, callee)
        if isinstance(callee, ast.Attribute) and callee.attr == "__init__":
            made = tracer.value(code, callee.value) | constructed(tracer, code, callee.value)
            made = frozenset(v.samples_in(made))
        return self._constructor(node, call, made) if made else self._factory(node, call, callee)

    def _constructor(self, node: ast.keyword, call: ast.Call, made: Value) -> Site | None:
        if any(self._init_takes_it(each) for each in v.samples_in(made)):
            return None
        if all(isinstance(each, v.Lookalike) and "Sample" not in each.name for each in made):
            is_telling = any(each.arg in TELLING_FIELDS for each in call.keywords)
            if not is_telling and not is_sample_dict(self.tracer, self.code, call):
                return None
        return self._on_value(node, made - UNKNOWN or made, self._quoted(call.func))

    def _init_takes_it(self, sample: v.Sample) -> bool:
        """A hand-written `__init__` keeps its parameter, like every other function."""
        inits = self.tracer.attribute(v.one(sample), "__init__")
        functions = [each.node for each in inits if isinstance(each, v.Definition)]
        return any(isinstance(f, FUNCTIONS) and takes(f, self.old.field) for f in functions)

    def _factory(self, node: ast.keyword, call: ast.Call, callee: ast.expr) -> Site | None:
        callees = self.tracer.value(self.code, callee)
        functions = [each for each in callees if isinstance(each, v.Definition)]
        if functions:
            may_forward = any(map(self._may_forward, functions))
        else:
            may_forward = last_name(callee) != "format" and (
                bool(FACTORY.fullmatch(last_name(callee)))
                or any(each.arg in TELLING_FIELDS for each in call.keywords)
                or last_name(getattr(self.code.parent_of(call), "targets", [None])[0]) == "sample"
            )
        if not may_forward:
            return None
        why = f"if {self._quoted(callee)} passes this keyword on to a Sample"
        return self._ask(node, f"{why}, rename it to `{self.new.field}`")

    def _may_forward(self, function: v.Definition) -> bool:
        node, code = function.node, function.code
        if isinstance(node, ast.ClassDef) or not node.args.kwarg or takes(node, self.old.field):
            return False
        if FACTORY.fullmatch(function.name) or v.samples_in(
            v.leaves(returned(self.tracer, function))
        ):
            return True
        for call in ast.walk(node):
            if isinstance(call, ast.Call) and dict_takers(self.tracer, code, call):
                return True
        return False

    def _string(self, node: ast.AST, parent: ast.AST | None) -> Site | None:
        if isinstance(parent, ast.Subscript):
            return self._key_of(node, parent.value)
        if isinstance(parent, ast.Dict):
            return self._dict_key(node, parent) if node in parent.keys else None
        if isinstance(parent, ast.Compare) and parent.left is node:
            return self._key_of(node, parent.comparators[0])
        if isinstance(parent, ast.Call):
            return self._argument(node, parent)
        if isinstance(parent, SEQUENCES):
            return self._listed(node, parent)
        return None

    def _argument(self, node: ast.AST, call: ast.Call) -> Site | None:
        name = last_name(call.func)
        if name in BY_NAME and call.args[1:2] == [node]:
            return self._on_expression(node, call.args[0])
        if isinstance(call.func, ast.Attribute) and call.args[:1] == [node]:
            if name in KEY_METHODS:
                return self._key_of(node, call.func.value)
            if name in BY_NAME:
                return self._on_expression(node, call.func.value)
        if name == "attrgetter":
            user = self.code.parent_of(call)
            user = self.code.parent_of(user) if isinstance(user, ast.keyword) else user
            is_used = isinstance(user, ast.Call)
            items = items_given_to(self.tracer, self.code, user) if is_used else UNKNOWN
            return self._on_value(node, items, "the object given to `attrgetter`")
        return None

    def _listed(self, node: ast.AST, sequence: ast.List | ast.Tuple | ast.Set) -> Site | None:
        statement = self.code.parent_of(sequence)
        cls = self.code.parent_of(statement) if isinstance(statement, ast.Assign) else None
        if isinstance(statement, ast.Assign) and isinstance(cls, ast.ClassDef):
            samples = v.samples_in(self.tracer.classes.instance(v.Definition(self.code, cls)))
            if samples and last_name(statement.targets[0]) in ("__slots__", "__match_args__"):
                return self._rename(node, "the Sample field", samples)
        if any(string(each) in TELLING_FIELDS for each in sequence.elts):
            return self._field_name(node)
        return None

    def _field_name(self, node: ast.AST) -> Site:
        why = f"if this string names a Sample's field, change it to `{self.new.field}`"
        return self._ask(node, why)

    def _indirect_names(self) -> Iterator[Site]:
        """Strings that reach `getattr(sample, name)` through a variable."""
        for call in self.code.near("attr("):
            if not isinstance(call, ast.Call) or last_name(call.func) not in BY_NAME:
                continue
            if len(call.args) < 2 or isinstance(call.args[1], ast.Constant):
                continue
            for text in self.tracer.value(self.code, call.args[1]):
                if not isinstance(text, v.Text) or text.code is not self.code:
                    continue
                is_open = text.node.value == self.old.field and not self._serves_both(text.node)
                if is_open and self._on_expression(text.node, call.args[0]):
                    yield self._field_name(text.node)

    def _dict_key(self, node: ast.AST, literal: ast.expr) -> Site | None:
        user = self.code.parent_of(literal)
        user = self.code.parent_of(user) if isinstance(user, ast.keyword) and not user.arg else user
        if isinstance(user, ast.Call) and (taken := dict_takers(self.tracer, self.code, user)):
            return self._on_value(node, taken, self._quoted(user.func))
        return self._key_of(node, literal)

    def _key_of(self, node: ast.AST, holder: ast.expr) -> Site | None:
        if not is_sample_dict(self.tracer, self.code, holder):
            return None
        why = (
            f"this dict seems to hold a Sample's fields: if so its key is now `{self.new.field}`,"
            f" though dicts saved earlier still say `{self.old.field}`"
        )
        return self._ask(node, why)

    def _path_or_template(self, node: ast.AST) -> Iterator[Site]:
        """`"pkg.Sample.field"`, as given to `mock.patch`, and `"{sample.field}".format(...)`."""
        text, old = string(node) or "", self.old.field
        method = self.code.parent_of(node)
        call = self.code.parent_of(method) if last_name(method) == "format" and method else None
        if isinstance(call, ast.Call) and re.search(rf"\{{[^{{}}]*\.{old}\b", text):
            given = self.tracer.either(self.code, [*call.args, *(k.value for k in call.keywords)])
            if v.samples_in(given) or v.UNTRACED in given:
                yield self._field_name(node)
        elif re.fullmatch(rf"[\w.]+\.Sample\.{old}|.*\{{sample\.{old}\b.*", text, re.DOTALL):
            yield self._field_name(node)
