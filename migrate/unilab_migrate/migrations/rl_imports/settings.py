"""Reports the setting that unilab rejects, and the environment variables that it ignores."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from unilab_migrate.migrations.rl_imports.migration import RlMigration
from unilab_migrate.operations.move.paths import live_text
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.kinds import DOCS

TIMEOUT_KEY = "inference_request_timeout_sec"
_TIMEOUT = f"training.{TIMEOUT_KEY}"
_ADVICE = f"{_TIMEOUT} is rejected now, as collectors no longer time out on it: delete it."
#: A key or a field in Python, where the section that it belongs to may be out of sight.
_SET_IN_CODE = rf"""(?m){TIMEOUT_KEY}["'](?: *:|\] *=(?!=))|(?<=    ){TIMEOUT_KEY}: \w[^,\n]*$"""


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
        hits = re.finditer(_SET_IN_CODE, fragment.text) if fragment.language == "python" else ()
        yield from ((fragment, hit.start()) for hit in hits if fragment.is_live(hit.start()))
    yield from (mention[:2] for mention in reader.finish() if not mention.is_prose)
    for site in reader.index.old_sites:
        setting = reader.index.contexts[site][0].own[0]
        if not (setting.is_removal or (setting.is_read and site.kind == "lookup")):
            yield site.fragment, site.offset
