"""The engines that other files choose for a script or config, guessed from their lines."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from unilab_migrate.analysis.config.index import Index
from unilab_migrate.analysis.config.links import Link, Nearest, code_of
from unilab_migrate.migrations.router_replay.engines import ENGINES
from unilab_migrate.syntax.kinds import SCRIPT_SUFFIXES

if TYPE_CHECKING:
    from unilab_migrate.syntax.source import SourceFile

_WORDS = ("model_engine", "actor.strategy", "megatron_trainer", "veomni_trainer")
_ENGINE = re.compile(
    r"""\b(?:model_engine|actor\.strategy)(?:=|: +)["']?([^\s"']+)"""
    r"""|(?:--config-name|-cn)[="', ]+[\w./-]*?(megatron|veomni)_trainer"""
)
_SCRIPT = "|".join(map(re.escape, SCRIPT_SUFFIXES))
_COMMAND = re.compile(rf"python|--config-name|-cn\b|\w({_SCRIPT})\b")


class Callers:
    def __init__(self, index: Index) -> None:
        self._links, self._project = index.links, index.schema.project

    def on_another_engine(self, file: SourceFile, engine: str) -> str | None:
        """The name of a file that starts this script or config, and not on `engine`."""
        others = (reached for chosen, reached in self._by_engine.items() if chosen != engine)
        callers = (caller for reached in others for caller in reached.get(file, ()))
        return next((caller.name for caller in callers if caller != file), None)

    @cached_property
    def _by_engine(self) -> dict[str, Nearest]:
        uses: dict[str, list[tuple[Link, SourceFile]]] = defaultdict(list)
        for file in self._project.containing(*_WORDS):
            for engine, started in self._choices(file):
                uses[engine if engine in ENGINES else "other"] += ((s, file) for s in started)
        return {e: self._links.reached_by(each, in_groups=False) for e, each in uses.items()}

    def _choices(self, file: SourceFile) -> Iterator[tuple[str, list[Link]]]:
        """Each engine that a file chooses, with what it may start on that."""
        code = re.sub(r"[\\,]\n|(?<=- )override ", " ", code_of(file))
        if not _ENGINE.search(code):
            return
        # An engine that stands apart, as in an array or in `defaults`, may reach any command.
        loose, open_to_any = set(), self._links.layers_of(file)
        for line in code.splitlines():
            is_sourced = re.match(r"\s*(?:source|\.) ", line)  # The shell's reader follows that.
            started = [] if is_sourced else self._links.named_in(line, file)
            if not (engines := [value or named for value, named in _ENGINE.findall(line)]):
                open_to_any += started
                continue
            yield engines[-1], started
            if not (_COMMAND.search(line) or any(map(self._links.is_script, started))):
                loose.update(engines)
        if file.kind in ("shell", "yaml"):
            yield from ((engine, open_to_any) for engine in sorted(loose))
