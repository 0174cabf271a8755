"""The field's name as a string: given to `getattr`, used as a key, or listed."""

import ast
import re
from collections.abc import Iterator

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.accesses import BY_NAME
from unilab_migrate.analysis.python.calls import FROM_DICT
from unilab_migrate.analysis.python.parameters import items_given_to
from unilab_migrate.analysis.python.structure import SEQUENCES, user_of
from unilab_migrate.analysis.python.values import UNKNOWN
from unilab_migrate.migrations.group_id.receivers import Receivers
from unilab_migrate.migrations.group_id.sample_dicts import built_from_dict, is_sample_dict
from unilab_migrate.migrations.group_id.samples import FieldName, SampleFrame, samples_in
from unilab_migrate.migrations.group_id.sites import Site
from unilab_migrate.migrations.group_id.spelling import TELLING_FIELDS
from unilab_migrate.syntax.nodes import called_name, last_name, text_of

# pydantic's decorators that take the names of fields, and its methods' keywords that do.
_OF_FIELDS = ("validator", "field_validator", "field_serializer")
_FIELD_KEYWORDS = ("update", "include", "exclude")
_INDIRECT = re.compile(r"""attr\([^,]*,\s*[^\s"']""")


def string_site(judge: Receivers, node: ast.AST) -> Site | None:
    parent = judge.code.parent_of(node)
    if site := for_a_model(judge, node, node) or _as_column(judge, node):
        return site
    if isinstance(parent, ast.Subscript):
        return key_of(judge, node, parent.value)
    if isinstance(parent, ast.Dict) and node in parent.keys:
        return key_in_literal(judge, node, parent)
    if isinstance(parent, ast.Compare):
        return _compared(judge, node, parent)
    if isinstance(parent, ast.Call):
        return _argument(judge, node, parent)
    return _listed(judge, node, parent) if isinstance(parent, SEQUENCES) else None


def key_in_literal(judge: Receivers, node: ast.AST, literal: ast.expr) -> Site | None:
    """A key of `{...}` or `dict(...)`, which is rewritten if the dict goes straight to a Sample."""
    return key_in_argument(judge, node, literal) or key_of(judge, node, literal)


def key_in_argument(judge: Receivers, node: ast.AST, argument: ast.AST) -> Site | None:
    """A key of a dict that a call takes for a Sample's fields."""
    call = user_of(judge.code, argument)
    keyword = judge.code.parent_of(argument)
    if isinstance(call, ast.Call) and getattr(keyword, "arg", None) in (None, "data"):
        is_argument = keyword is call or getattr(keyword, "arg", None)
        is_taken = not is_argument or called_name(call) in FROM_DICT
        if is_taken and (made := built_from_dict(judge.tracer, judge.code, call)):
            return judge.of_value(node, made, judge.quoted(call.func))
    return for_a_model(judge, node, argument)


def for_a_model(judge: Receivers, node: ast.AST, argument: ast.AST) -> Site | None:
    """A field named to pydantic: in a validator's decorator, or as in `exclude={"name"}`."""
    code = judge.code
    parent = code.parent_of(argument)
    if isinstance(parent, ast.Call) and called_name(parent) in _OF_FIELDS:
        method = code.parent_of(parent)
        cls = code.parent_of(method) if method else None
        if isinstance(cls, ast.ClassDef):
            owner = judge.tracer.classes.instance(v.Definition(code, cls))
            return judge.of_value(node, owner, f"`{cls.name}`")
    keyword = code.parent_of(parent) if isinstance(parent, SEQUENCES) else parent
    if not isinstance(keyword, ast.keyword) or keyword.arg not in _FIELD_KEYWORDS:
        return None
    match code.parent_of(keyword):
        case ast.Call(
            func=ast.Attribute(attr="model_copy" | "model_dump" | "model_dump_json") as f
        ):
            return judge.of_expression(node, f.value)
        case ast.Call(func=ast.Attribute(attr="copy" | "dict" | "json", value=owner_node)):
            is_sample = samples_in(judge.tracer.value(code, owner_node))
            return judge.of_expression(node, owner_node) if is_sample else None
    return None


def _as_column(judge: Receivers, node: ast.AST) -> Site | None:
    """A name given, alone or among others, to a data frame of Samples."""
    code = judge.code
    parent = code.parent_of(node)
    is_among = isinstance(parent, (*SEQUENCES, ast.Dict))
    match user_of(code, parent if parent and is_among else node):
        case ast.Subscript(value=frame) | ast.Call(func=ast.Attribute(value=frame)):
            if SampleFrame() in judge.tracer.value(code, frame):
                return _may_name_the_field(judge, node)
    return None


def key_of(judge: Receivers, node: ast.AST, holder: ast.expr) -> Site | None:
    if not is_sample_dict(judge.tracer, judge.code, holder):
        return None
    why = (
        f"this dict seems to hold a Sample's fields: if so its key is now `{judge.new}`,"
        f" though dicts saved earlier still say `{judge.old}`"
    )
    return judge.ask(node, why)


def _may_name_the_field(judge: Receivers, node: ast.AST) -> Site:
    return judge.ask(node, f"if this string names a Sample's field, change it to `{judge.new}`")


def _compared(judge: Receivers, node: ast.AST, test: ast.Compare) -> Site | None:
    other = test.comparators[0] if test.left is node else test.left
    if any(isinstance(each, FieldName) for each in judge.tracer.value(judge.code, other)):
        return _may_name_the_field(judge, node)
    is_membership = isinstance(test.ops[0], (ast.In, ast.NotIn)) and test.left is node
    if not is_membership:
        return None
    if FieldName() in v.iterated(judge.tracer.value(judge.code, other)):
        return _may_name_the_field(judge, node)
    return key_of(judge, node, other)


def _argument(judge: Receivers, node: ast.AST, call: ast.Call) -> Site | None:
    name = called_name(call)
    if name in BY_NAME and call.args[1:2] == [node]:
        return judge.of_expression(node, call.args[0])
    if isinstance(call.func, ast.Attribute) and call.args[:1] == [node]:
        if name in ("get", "pop", "setdefault"):
            return key_of(judge, node, call.func.value)
        if name in BY_NAME:
            return judge.of_expression(node, call.func.value)
    if name == "attrgetter":
        user, items = user_of(judge.code, call), UNKNOWN
        if isinstance(user, ast.Call):
            items = items_given_to(judge.tracer, judge.code, user)
        return judge.of_value(node, items, "the object given to `attrgetter`")
    # A helper such as `read_field(sample, "name")`.
    before = call.args[: call.args.index(node)][-1:] if node in call.args else []
    if samples_in(v.leaves(judge.tracer.either(judge.code, before))):
        return _may_name_the_field(judge, node)
    return None


def _listed(judge: Receivers, node: ast.AST, names: ast.List | ast.Tuple | ast.Set) -> Site | None:
    statement = judge.code.parent_of(names)
    cls = judge.code.parent_of(statement) if statement else None
    if isinstance(statement, ast.Assign) and isinstance(cls, ast.ClassDef):
        samples = samples_in(judge.tracer.classes.instance(v.Definition(judge.code, cls)))
        if samples and last_name(statement.targets[0]) in ("__slots__", "__match_args__"):
            return judge.rename(node, samples)
    if any(text_of(each) in TELLING_FIELDS for each in names.elts):
        return _may_name_the_field(judge, node)
    return None


def indirect_sites(judge: Receivers) -> Iterator[tuple[ast.AST, Site]]:
    """Strings that reach `getattr(sample, name)` through a variable."""
    code = judge.code
    for call in code.near("attr(") if _INDIRECT.search(code.text) else ():
        if not isinstance(call, ast.Call) or called_name(call) not in BY_NAME:
            continue
        if len(call.args) < 2 or isinstance(call.args[1], ast.Constant):
            continue
        names = judge.tracer.value(code, call.args[1])
        texts = [each for each in names if isinstance(each, v.Text)]
        spelled = {each.node.value for each in texts}
        if spelled == {judge.old} and judge.of_expression(call, call.args[0]):
            for text in texts:
                node = text.node if text.code is code else call.args[1]
                yield node, _may_name_the_field(judge, node)


def template_site(judge: Receivers, node: ast.AST) -> Site | None:
    """`"pkg.Sample.field"`, as given to `mock.patch`, and `"{s.field}".format(s=...)`."""
    code, text, old = judge.code, text_of(node) or "", judge.old
    is_template = re.search(rf"\{{[\w.\[\]]*\.{old}\b", text)
    if is_template and (given := _formatted_with(judge, node)) is not None:
        is_site = bool(samples_in(v.leaves(given))) or v.UNTRACED in given
    else:
        is_path = re.fullmatch(rf"[\w.]+\.Sample\.{old}", text)
        is_prose = isinstance(code.parent_of(node), ast.Expr)
        is_site = not is_prose and bool(is_path or f"{{sample.{old}" in text)
    return _may_name_the_field(judge, node) if is_site else None


def _formatted_with(judge: Receivers, template: ast.AST) -> v.Value | None:
    """What `format` is given wherever the template goes. None if no such call is found."""
    given = []
    for code, use, _, _ in judge.tracer.forward.places(judge.code, template):
        method = code.parent_of(use)
        call = method and last_name(method).startswith("format") and code.parent_of(method)
        if isinstance(call, ast.Call):
            arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
            given.append(judge.tracer.either(code, arguments))
    return v.union(given) if given else None
