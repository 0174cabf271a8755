"""What the rename affects in files that need not spell the old name."""

import ast
import re
from collections.abc import Iterator

from unilab_migrate.analysis.config.links import code_of
from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.accesses import as_access, holder_of
from unilab_migrate.analysis.python.backward_flow import sources
from unilab_migrate.analysis.python.dict_keys import given_to, keys_beside
from unilab_migrate.analysis.python.member_uses import MemberUses
from unilab_migrate.analysis.python.structure import function_of, spells
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.migrations.group_id.model import samples_in
from unilab_migrate.migrations.group_id.spelling import TRAIN_KEYS, Spelling
from unilab_migrate.migrations.group_id.train_key import TRAIN_DATA
from unilab_migrate.operations.proposals import Proposal, question
from unilab_migrate.syntax.kinds import DOCS
from unilab_migrate.syntax.nodes import assigned_value, is_stored, last_name, text_of
from unilab_migrate.syntax.python import PythonFragment, python_in

_OF_A_PROMPT = re.compile(r"group_(index|indices|idx)|prompt")


def _programs(tracer: Tracer, *words: str) -> Iterator[PythonFragment]:
    files = (f for f in tracer.project.containing(*words) if f.editable and f.may_import())
    return (code for file in files for code in python_in(file))


def named_by_settings(tracer: Tracer, old: str, new: str) -> Iterator[Proposal]:
    """Each `getattr(sample, args.group_by)` where a config, a flag or a default gives the name."""
    settings = _settings_of_value(tracer, old)
    for code in _programs(tracer, *settings) if settings else ():
        for call in code.near("attr("):
            access = as_access(call)
            if access is None or access.key is None or access.name or access.is_item:
                continue
            trail = (node for _, node in sources(tracer, (code, access.key)))
            names = (getattr(as_access(node), "name", None) for node in trail)
            if not (setting := next((name for name in names if name in settings), None)):
                continue
            owner = tracer.value(code, access.owner)
            if samples_in(owner) or v.UNTRACED in owner:
                why = f"{settings[setting]} sets `{setting}` to `{old}`: for a Sample, write {new}."
                yield question(code, access.key, setting, why, samples_in(owner))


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


def taken_names(tracer: Tracer, old: Spelling, new: Spelling) -> Iterator[Proposal]:
    """Where the project already has a new name for something else, such as a prompt's group."""
    uses = MemberUses(tracer, new.field)
    for code in _programs(tracer, new.field):
        near = list(code.near(new.field))
        keys = [node for node in near if _is_own_key(code, node, new.ids_key)]
        yield from _overwriting(code, keys, old.ids_key, new.ids_key)
        attributes = [node for node in near if _is_own_attribute(uses, code, node)]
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


def _is_own_attribute(uses: MemberUses, code: PythonFragment, node: ast.AST) -> bool:
    if not (is_stored(node) and (use := uses.at(code, node))):
        return False
    samples = samples_in(use.owner)
    if isinstance(node, ast.Name):  # The field of a subclass.
        return any(each.subclass != each.origin for each in samples)
    return bool(samples) and _is_of_a_prompt(code, assigned_value(code, node))


def _is_of_a_prompt(code: PythonFragment, value: ast.AST | None) -> bool:
    return bool(value and _OF_A_PROMPT.search(code.source(value)))
