"""Reports reads of the keys under which learners returned their metrics up to unilab-rl 1.4.0."""

import ast
import re

from unilab_migrate.analysis.python.accesses import access_named_by
from unilab_migrate.names import read_table
from unilab_migrate.operations.migration import Migration
from unilab_migrate.operations.receivers import Receivers
from unilab_migrate.syntax.nodes import called_name, is_stored, last_name, text_of, values_of
from unilab_migrate.syntax.python import PythonFragment

#: Each old key, and today's tag, if the learners still report it.
NEW_TAGS = {row["old"]: None if row["new"] == "-" else row["new"] for row in read_table("metrics")}
#: Configs and checkpoints have these keys too, so they count only on the result of an update.
_COMMON = ("alpha", "temperature", "entropy", "kl", "action_std")
_UPDATES = ("update", "update_critic", "update_actor")
_CONFIG = re.compile(r"(?i)(\w*_)?(cfg|conf|config|kwargs|hparams|options)")


def report_old_keys(migration: Migration, receivers: Receivers, code: PythonFragment) -> None:
    if not any(word in code.text for word in ("Learner", "update_critic", "update_actor")):
        return
    quoted = set(re.findall(r"""["']([\w/]+)(?=["'])""", code.text))
    for key in sorted(quoted & NEW_TAGS.keys()):
        is_telling = key not in _COMMON and not _is_own(code, key)
        for node in [node for node in code.near(key) if text_of(node) == key]:
            read = access_named_by(code, node)
            if not (read and read.is_item) or is_stored(read.node):
                continue
            if _CONFIG.fullmatch(last_name(read.owner)):
                continue
            answers = {_is_learner(receivers, code, x, key) for x in _updated(code, read.owner)}
            # What may be a learner's is asked about once, in the run that moves the project.
            may_be = None in answers if answers else is_telling
            if True in answers or (may_be and migration.first_edit):
                migration.rule.manual(code, code.span(node)[0], _advice(key))


def _advice(key: str) -> str:
    fix = f"read {NEW_TAGS[key]!r}" if NEW_TAGS[key] else "stop reading it, as nothing replaces it"
    return (
        f"a learner's metrics have had no {key!r} since unilab-rl 1.4.1, and `.get` would hide "
        f"that. If this is one of them, {fix}."
    )


def _is_own(code: PythonFragment, key: str) -> bool:
    """Whether the code puts this key into a dict, other than to pass on what it read there."""
    for node in code.near(key):
        holder = code.parent_of(node)
        is_key = text_of(node) == key and (is_stored(holder) or isinstance(holder, ast.Dict))
        is_key |= isinstance(node, ast.keyword) and called_name(holder) in ("dict", "update")
        if is_key and code.text[slice(*code.line_span(code.span(node)[0]))].count(key) == 1:
            return True
    return False


def _updated(code: PythonFragment, holder: ast.expr) -> list[ast.expr]:
    """Each `x` whose `x.update(batch)` or the like gave this dict. rsl-rl's takes no batch."""
    calls = (e for e in values_of(code, holder)[:20] if isinstance(e, ast.Call) and e.args)
    return [getattr(c.func, "value", c.func) for c in calls if called_name(c) in _UPDATES]


def _is_learner(
    receivers: Receivers, code: PythonFragment, value: ast.expr, key: str
) -> bool | None:
    """Whether it is one of the library's learners, and adds no such key. None if unknown."""
    lineage = receivers.of_object(code, value)
    if not lineage.is_known:
        return "learner" in last_name(value).lower() or None
    return bool(lineage.origins) and not any(_is_own(own.code, key) for own in lineage.own)
