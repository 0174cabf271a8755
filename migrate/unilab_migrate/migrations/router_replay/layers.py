"""What may lie under or over a config in ways that no reader follows.

These are guesses from names and from the shape of a command. They only ever keep a setting or ask.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import takewhile
from typing import TYPE_CHECKING

from unilab_migrate.analysis.config.index import Index
from unilab_migrate.analysis.config.links import Link, Nearest, code_of
from unilab_migrate.analysis.config.settings import (
    BASE_CONFIG,
    MARKS,
    PROGRAM,
    UNSEEN,
    Config,
    Site,
)
from unilab_migrate.migrations.router_replay.engines import ENGINES
from unilab_migrate.migrations.router_replay.schema import NAME, is_default
from unilab_migrate.syntax.kinds import DOCS, SCRIPT_SUFFIXES

if TYPE_CHECKING:
    from unilab_migrate.syntax.source import SourceFile

_NOT_OFF = r"""(?![\s\\"']*(disabled|=|default\b))"""
#: The ways to set a mode other than `disabled`, in a file that spells the key.
_TURNS_ON = (
    # An override, a mapping, an assignment, or a call such as `OmegaConf.update`.
    rf"""{NAME}\b(["'\]]* *=)?[^=]{{0,200}}?\bmode(["'\]]* *[=:]|["'],) *{_NOT_OFF}""",
    # Through a variable that holds the key, or its block.
    rf"(\$\w+|\}})\.mode={_NOT_OFF}",
    r"""\bmode["'\]]* *[=:] *["']?R[23]\b""",
    # The whole block, from an alias, an interpolation, a config group or a variable.
    rf"""(?m)(\.{NAME} *[=:]|{NAME}["']\]? *[=:]|^[ -]*{NAME}:) *["']?"""
    r"(?!(null|None|disabled|dict|\w*Config)\b)[\w$*]",
)
_CONFIG_FOLDER = re.compile(r"(?<![\w-])(--config-(path|dir)|-c[pd])[= ]")
_ENGINE = re.compile(r"""\bmodel_engine(?:=|: +)["']?([^\s"']+)""")
_COMMAND = re.compile(
    rf"python|--config-name|-cn\b|\w({'|'.join(map(re.escape, SCRIPT_SUFFIXES))})\b"
)


class Layers:
    def __init__(self, index: Index) -> None:
        self._links, self._project = index.links, index.schema.project
        self._names_a_folder = cache(lambda file: bool(_CONFIG_FOLDER.search(code_of(file))))
        self._spellings_in = cache(lambda file: code_of(file).count(NAME))

    def replay_under(self, site: Site, config: Config) -> str | None:
        """The name of a file that turns replay on, and that `config` may be laid over."""
        if _turns_on(config) or not self._replaying:
            return None  # its layers were followed
        file = site.fragment.file
        lower = self._replay_used_by([file], file) or next(self._possibly_under(site, config), None)
        return lower.name if lower else None

    def _possibly_under(self, site: Site, config: Config) -> Iterator[SourceFile]:
        """Any of the project's replay may lie under a site, unless its config is seen whole."""
        file = site.fragment.file
        files = [other for other in self._replaying if other.kind not in DOCS or other == file]
        names = [each.value for each in config if each.key == BASE_CONFIG]
        if None in names or (not names and self._names_a_folder(file)):
            yield from (other for other in files if other.kind == "yaml" and other != file)
        if site.entry and site.fragment.language == "yaml":
            # A command's overrides go over a file, and never under it.
            files = [other for other in files if other.kind != "shell"]
            is_whole = _is_primary(site, config) and not self._may_lie_over_replay(file)
        else:
            is_whole = _is_whole_command(site, config)
        if not is_whole:
            if file in files and self._spellings_in(file) > _modes_from(file, config):
                yield file
            yield from (other for other in files if other != file)

    def other_engine(self, site: Site, engine: str) -> str | None:
        """The name of a file that starts the site's script or config on another engine."""
        file = site.fragment.file
        others = (reached for chosen, reached in self._by_engine.items() if chosen != engine)
        callers = (caller for reached in others for caller in reached.get(file, ()))
        return next((caller.name for caller in callers if caller != file), None)

    def _replay_used_by(self, links: Iterable[Link], but: SourceFile | None) -> SourceFile | None:
        used = (file for link in links for file in self._leading_to_replay.get(link, ()))
        return next((file for file in used if file != but), None)

    def _may_lie_over_replay(self, config: SourceFile) -> bool:
        """Whether it follows replay in some `defaults`, or Python may merge it with replay."""
        if config in self._listed_over_replay:
            return True
        loaders = (file for file in self._loaders if config.path.name.encode() in file.data)
        return bool(self._replay_used_by(loaders, config))

    @cached_property
    def _replaying(self) -> list[SourceFile]:
        files = (*self._project.containing(NAME), *self._links.unparsed)
        return [file for file in files if _may_turn_on(code_of(file))]

    @cached_property
    def _leading_to_replay(self) -> Nearest:
        return self._links.leading_to(self._replaying)

    @cached_property
    def _loaders(self) -> list[SourceFile]:
        files = (link for link in self._leading_to_replay if not isinstance(link, str))
        return [file for file in files if file.kind == "python"]

    @cached_property
    def _listed_over_replay(self) -> Nearest:
        later: list[tuple[Link, SourceFile]] = []
        for config in self._project.containing("defaults:"):
            layers = iter(self._links.layers_of(config))
            for layer in layers:
                # `_self_` is the config's own settings, without its other layers.
                used = self._leading_to_replay.get(layer, [])
                if used[:1] == [config] if layer == config else used:
                    later += ((over, config) for over in layers if over != config)
        return self._links.reached_by(later, in_groups=True)

    @cached_property
    def _by_engine(self) -> dict[str, Nearest]:
        """For each engine, the scripts and configs that it is chosen on top of, and by whom."""
        uses: dict[str, list[tuple[Link, SourceFile]]] = defaultdict(list)
        for file in self._project.containing("model_engine"):
            for engine, started in self._engines_chosen_by(file):
                uses[engine if engine in ENGINES else "other"] += ((s, file) for s in started)
        return {e: self._links.reached_by(each, in_groups=False) for e, each in uses.items()}

    def _engines_chosen_by(self, file: SourceFile) -> Iterator[tuple[str, list[Link]]]:
        code = re.sub(r"[\\,]\n|(?<=- )override ", " ", code_of(file))
        if not _ENGINE.search(code):
            return
        # An engine that stands apart, as in an array or in `defaults`, may reach any command.
        loose, open_to_any = set(), self._links.layers_of(file)
        for line in code.splitlines():
            is_sourced = re.match(r"\s*(?:source|\.) ", line)  # The shell's reader follows that.
            started = [] if is_sourced else self._links.named_in(line, file)
            if not (engines := _ENGINE.findall(line)):
                open_to_any += started
                continue
            yield engines[-1], started
            if not (_COMMAND.search(line) or any(map(self._links.is_script, started))):
                loose.update(engines)
        if file.kind in ("shell", "yaml"):
            yield from ((engine, open_to_any) for engine in sorted(loose))


def _may_turn_on(code: str) -> bool:
    return any(re.search(pattern, code) for pattern in _TURNS_ON)


def _turns_on(config: Config) -> bool:
    modes = (s for s in config if s.key.endswith(f"{NAME}.mode") and "ref." not in s.key)
    return any(not (s.is_read or is_default(s)) for s in modes)


def _modes_from(file: SourceFile, config: Config) -> int:
    """How many of the file's spellings of the key the config accounts for."""
    sites = {each.site for each in config if each.key.endswith(f"{NAME}.mode")}
    return sum(site.fragment.file is file for site in sites if site)


def _is_primary(site: Site, config: Config) -> bool:
    """Whether a YAML file says what it builds on, or has verl's own block, which builds on none."""
    has_class = any(each.site is site and each.key.endswith("._target_") for each in config)
    has_base = any(each.key == BASE_CONFIG for each in config)
    return (has_class or has_base) and b"@package" not in site.fragment.file.searchable()


def _is_whole_command(site: Site, config: Config) -> bool:
    """Whether a shell command starts Python, with each argument before the site's in sight."""
    before = takewhile(lambda each: each.site is not site, config)
    marks = [each.key for each in before if each.key in MARKS]
    return PROGRAM in marks and UNSEEN not in marks[marks.index(PROGRAM) :]
