"""Reports the setting that unilab rejects, and the environment variables that it ignores."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from unilab_migrate.migrations.rl_imports.migration import RlMigration
from unilab_migrate.operations.move.paths import live_text
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.kinds import DOCS
from unilab_migrate.syntax.nodes import is_stored, text_of
from unilab_migrate.syntax.python import PythonFragment

TIMEOUT_KEY = "inference_request_timeout_sec"
_TIMEOUT = f"training.{TIMEOUT_KEY}"
_ADVICE = f"{_TIMEOUT} is rejected now, as collectors no longer time out on it: delete it."


def report_settings(migration: RlMigration, visited: Sequence[Fragment]) -> None:
    rule = migration.rule
    fragments = [f for f in visited if f.language not in (*DOCS, "inline", "notebook", "lock")]
    for fragment in fragments:
        for hit in re.finditer(r"UNI_RL_(?<!\wUNI_RL_)[A-Z0-9_]+", fragment.text):
            if live_text(fragment, "UNI_RL_")(hit.start()):
                message = f"unilab reads no UNI_RL_* variable, so it ignores {hit[0]}"
                rule.note(fragment, hit.start(), message)
    # Beside the simulators, their scripts still take the setting.
    if migration.target != "beside" or migration.builds_runner:
        places = _timeouts(migration, [f for f in fragments if TIMEOUT_KEY in f.text])
        for place in {(f.file, f.position(at)[0]): (f, at) for f, at in places}.values():
            rule.manual(*place, _ADVICE)


def _timeouts(migration: RlMigration, fragments: list[Fragment]) -> Iterator[tuple[Fragment, int]]:
    if not fragments:
        return
    from unilab_migrate.analysis.config.reader import Reader
    from unilab_migrate.analysis.config.schema import Schema

    reader = Reader(Schema(migration.project, {_TIMEOUT: None}))
    for fragment in fragments:
        reader.read(fragment)
        if isinstance(fragment, PythonFragment):
            nodes = (node for node in fragment.near(TIMEOUT_KEY) if _may_set(fragment, node))
            yield from ((fragment, fragment.span(node)[0]) for node in nodes)
    yield from (mention[:2] for mention in reader.finish() if not mention.is_prose)
    for site in reader.index.old_sites:
        setting = reader.index.contexts[site][0].own[0]
        if not (setting.is_removal or (setting.is_read and site.kind == "lookup")):
            yield site.fragment, site.offset


def _may_set(code: PythonFragment, node: ast.AST) -> bool:
    """A key or a field counts by its name alone, as its section may be out of sight."""
    holder, text = code.parent_of(node), text_of(node) or ""
    if text == TIMEOUT_KEY:
        return isinstance(holder, ast.Dict) or is_stored(holder)
    is_field = getattr(node, "id", "") == TIMEOUT_KEY and isinstance(holder, ast.AnnAssign)
    return is_field or (text.endswith(_TIMEOUT) and "~" not in text)
