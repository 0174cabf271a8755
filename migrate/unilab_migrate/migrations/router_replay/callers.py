"""The engines that other files choose for a script or config, guessed from their lines."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from unilab_migrate.analysis.config.index import Index
from unilab_migrate.analysis.config.links import Link, Nearest, commands_of
from unilab_migrate.migrations.router_replay.engines import ENGINES
from unilab_migrate.syntax.kinds import SCRIPT_SUFFIXES
from unilab_migrate.syntax.source import SourceFile

_WORDS = ("model_engine", "actor.strategy", "megatron_trainer", "veomni_trainer")
_ENGINE = re.compile(
    r"""\bmodel_engine(?:=|: +)["']?([^\s"']+)"""
    r"""|(?:--config-name|-cn)[="', ]+[\w./-]*?(megatron|veomni)_trainer"""
)
_STRATEGY = re.compile(r"""\bactor\.strategy(?:=|: +)["']?([^\s"']+)""")
#: An engine, and whether only a strategy names it.
_Choice = tuple[str, bool]
_SCRIPT = "|".join(map(re.escape, SCRIPT_SUFFIXES))
_CONFIG_NAME = r"--config-name|-cn\b"
_COMMAND = re.compile(rf"python|{_CONFIG_NAME}|\w({_SCRIPT})\b")


class Callers:
    def __init__(self, index: Index) -> None:
        self._links, self._project = index.links, index.schema.project

    def on_another_engine(
        self, file: SourceFile, engine: str, ignores_strategy: bool
    ) -> str | None:
        """The name of a file that starts this script or config, and not on `engine`."""
        others = (
            reached
            for (chosen, is_strategy), reached in self._by_choice.items()
            if chosen != engine and not (is_strategy and ignores_strategy)
        )
        callers = (caller for reached in others for caller in reached.get(file, ()))
        return next((caller.name for caller in callers if caller != file), None)

    @cached_property
    def _by_choice(self) -> dict[_Choice, Nearest]:
        uses: dict[_Choice, list[tuple[Link, SourceFile]]] = defaultdict(list)
        for file in self._project.containing(*_WORDS):
            for choice, started in self._choices(file):
                uses[choice] += ((link, file) for link in started)
        return {e: self._links.reached_by(each, in_groups=False) for e, each in uses.items()}

    def _choices(self, file: SourceFile) -> Iterator[tuple[_Choice, list[Link]]]:
        """Each engine that a file chooses, with what it may start on that."""
        code = re.sub(r"[\\,]\n|(?<=- )override ", " ", commands_of(file))
        if not _chosen_in(code):
            return
        # An engine that stands apart, as in an array or in `defaults`, may reach any command.
        loose, open_to_any = set(), self._links.layers_of(file)
        for line in code.splitlines():
            is_sourced = re.match(r"\s*(?:source|\.) ", line)  # The shell's reader follows that.
            started = [] if is_sourced else self._links.named_in(line)
            if re.search(_CONFIG_NAME, line):  # That replaces the config that an app names.
                started = [link for link in started if not self._links.is_hydra_app(link)]
            if not (choices := _chosen_in(line)):
                open_to_any += started
                continue
            yield choices[-1], started
            if not (_COMMAND.search(line) or any(map(self._links.is_script, started))):
                loose.update(choices)
        if file.kind in ("shell", "yaml"):
            yield from ((choice, open_to_any) for choice in sorted(loose))


def _chosen_in(code: str) -> list[_Choice]:
    engines = [value or named for value, named in _ENGINE.findall(code)]
    chosen = engines or _STRATEGY.findall(code)
    return [(each if each in ENGINES else "other", not engines) for each in chosen]
