"""What the rename affects in files that need not spell the old name."""

import ast
import re
from collections.abc import Container, Iterable, Iterator

from unilab_migrate.analysis.config.links import code_of
from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.accesses import as_access, computed_attributes, holder_of
from unilab_migrate.analysis.python.backward_flow import sources
from unilab_migrate.analysis.python.dict_keys import given_to, keys_beside
from unilab_migrate.analysis.python.external_data import is_loaded
from unilab_migrate.analysis.python.member_uses import MemberUses
from unilab_migrate.analysis.python.records import filled_by
from unilab_migrate.analysis.python.structure import function_of, spells
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.migrations.group_id.model import samples_in
from unilab_migrate.migrations.group_id.spelling import TRAIN_KEYS, Spelling
from unilab_migrate.migrations.group_id.train_key import TRAIN_DATA
from unilab_migrate.operations.proposals import Proposal, question
from unilab_migrate.syntax.kinds import DOCS
from unilab_migrate.syntax.nodes import assigned_value, called_name, is_stored, last_name, text_of
from unilab_migrate.syntax.python import PythonFragment, python_in
from unilab_migrate.syntax.source import SourceFile

_OF_A_PROMPT = re.compile(r"group_(index|indices|idx)|prompt")


def _programs(tracer: Tracer, *words: str) -> list[PythonFragment]:
    files = tracer.project.containing(*words)
    return python_in(*(file for file in files if file.editable and file.may_import()))


def named_by_settings(tracer: Tracer, old: str, new: str) -> Iterator[Proposal]:
    """Each `getattr(sample, args.group_by)` where a config, a flag or a default gives the name."""
    settings = _settings_of_value(tracer, old)
    for code in _programs(tracer, *settings) if settings else ():
        for subject, key in computed_attributes(code):
            names = (getattr(as_access(e), "name", None) for _, e in sources(tracer, (code, key)))
            if not (setting := next((name for name in names if name in settings), None)):
                continue
            owner = tracer.value(code, subject)
            if samples_in(owner) or v.UNTRACED in owner:
                why = f"{settings[setting]} sets `{setting}` to `{old}`: for a Sample, write {new}."
                yield question(code, key, setting, why, samples_in(owner))


def _settings_of_value(tracer: Tracer, value: str) -> dict[str, str]:
    """The names in `name: value`, `--name value` and `--name`'s default, each with its file."""
    in_text = re.compile(rf"""(?<![\w-])([\w-]+)["']?(?: *[:=] *| +)["']?{value}\b(?![.(\[=])""")
    in_python = re.compile(
        rf"""(?<![\w-])--([\w-]+)(?:["'],[^()]{{0,500}}?default=["']|["'], *["']|[ =]){value}\b"""
    )
    project, found = tracer.project, dict[str, str]()
    for file in (*project.containing(value), *project.configs_holding(value)):
        if file.kind not in DOCS:
            pattern = in_python if file.may_import() else in_text
            for name in pattern.findall(code_of(file)):
                found.setdefault(name.strip("-").replace("-", "_"), file.name)
    return {name: where for name, where in found.items() if name not in ("", value)}


def loaded_models(
    tracer: Tracer, renamed: Iterable[v.Definition], old: str, new: str
) -> Iterator[Proposal]:
    """Where a pydantic class is filled from stored data, whose old key it would drop in silence."""
    why = f"stored data has `{old}`, which this would drop: give `{new}` that validation alias"
    for cls in renamed:
        bases = (base for each in tracer.classes.lineage(cls) for base in vars(each.node)["bases"])
        is_model = "BaseModel" in map(last_name, bases)
        for code in _programs(tracer, cls.name) if is_model else ():
            for call in code.near(cls.name):
                if isinstance(call, ast.Call) and _loads(tracer, code, call, cls.name):
                    yield question(code, call, cls.name, why)


def _loads(tracer: Tracer, code: PythonFragment, call: ast.Call, cls: str) -> bool:
    method = called_name(call) if last_name(getattr(call.func, "value", None)) == cls else None
    if method in ("model_validate_json", "parse_raw", "parse_file"):
        return True
    given = (*call.args, *(each.value for each in call.keywords))
    return any(last_name(filled_by(code, e)) == cls and is_loaded(tracer, code, e) for e in given)


def taken_names(
    tracer: Tracer, old: Spelling, new: Spelling, unmigrated: Container[SourceFile]
) -> Iterator[Proposal]:
    """Where the project already has a new name for something else, such as a prompt's group.

    Outside the `unmigrated` files, the name may have come from an earlier run.
    """
    uses = MemberUses(tracer, new.field)
    for code in _programs(tracer, new.field):
        near = list(code.near(new.field))
        keys = [node for node in near if _is_own_key(code, node, new.ids_key)]
        yield from _overwriting(code, keys, old.ids_key, new.ids_key)
        is_old = code.file in unmigrated
        attributes = [node for node in near if _is_own_attribute(uses, code, node, is_old)]
        yield from _overwriting(code, attributes, old.field, new.field)


def _overwriting(
    code: PythonFragment, nodes: list[ast.AST], old: str, new: str
) -> Iterator[Proposal]:
    # A function with both names has a finding of its own, or serves both releases.
    with_both = {function_of(code, node) for node in code.near(old) if spells(node, old)}
    why = f"`{old}` is now `{new}`, which this overwrites: give yours another name"
    return (question(code, e, new, why) for e in nodes if function_of(code, e) not in with_both)


def _is_own_key(code: PythonFragment, node: ast.AST, key: str) -> bool:
    if text_of(node) != key or not _is_of_a_prompt(code, given_to(code, node)):
        return False
    is_named = TRAIN_DATA.fullmatch(last_name(holder_of(code, node)))
    return bool(is_named or keys_beside(code, code.parent_of(node)) & TRAIN_KEYS)


def _is_own_attribute(uses: MemberUses, code: PythonFragment, node: ast.AST, is_old: bool) -> bool:
    if not (is_stored(node) and (use := uses.at(code, node))):
        return False
    samples = samples_in(use.owner)
    if isinstance(node, ast.Name):  # The field of a subclass.
        return any(each.subclass != each.origin for each in samples)
    return bool(samples) and (is_old or _is_of_a_prompt(code, assigned_value(code, node)))


def _is_of_a_prompt(code: PythonFragment, value: ast.AST | None) -> bool:
    return bool(value and _OF_A_PROMPT.search(code.source(value)))
