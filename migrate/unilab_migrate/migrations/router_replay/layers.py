"""The replay that may lie under a config in ways that no reader follows.

These are guesses from names and from the shape of a command. They only ever keep a setting or ask.
"""

import re
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import chain, product, takewhile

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
from unilab_migrate.migrations.router_replay.schema import NAME, is_default
from unilab_migrate.syntax.kinds import DOCS
from unilab_migrate.syntax.source import SourceFile

_NOT_OFF = r"""(?![\s\\"']*(disabled|=|default\b))"""
#: The ways to set a mode other than `disabled`, in a file that spells the key.
_TURNS_ON = (
    # An override, a mapping, an assignment, or a call such as `OmegaConf.update`.
    rf"""{NAME}\b(["'\]]* *=)?[^=]{{0,200}}?\bmode(["'\]]* *[=:]|["'],) *{_NOT_OFF}""",
    # Through a variable that holds the key, or its block.
    rf"(?s)\A(?=.*{NAME}(?![.\w])).*?(\$\w+|\}})\.mode={_NOT_OFF}",
    r"""\bmode["'\]]* *[=:] *["']?R[23]\b""",
    # The whole block, from an alias, an interpolation, a config group or a variable.
    rf"""(?m)(\.{NAME} *[=:]|{NAME}["']\]? *[=:]|^[ -]*{NAME}:) *["']?"""
    r"(?!(null|None|[Ff]alse|disabled|dict|\w*Config)\b)[\w$*]",
)
_VERLS_OWN = re.compile(r"(?:ppo\w*_trainer|(?:\b|_)(?:actor|ref))(?:\.ya?ml)?\Z")
_TAKES_A_CONFIG = re.compile(
    r"\b(sys\.argv|parse_known_args|hydra\.main|OmegaConf\.(load|from_cli)|yaml\.\w*load)\b"
)
_YAML_NAME = re.compile(r"(?<![\w.-])[\w.-]+\.ya?ml\b")
_CONFIG_FOLDER = re.compile(r"(?<![\w-])(--config-(path|dir)|-c[pd])[= ]")


class Layers:
    def __init__(self, index: Index) -> None:
        self._links, self._project = index.links, index.schema.project
        self._names_a_folder = cache(lambda file: bool(_CONFIG_FOLDER.search(code_of(file))))
        self._takes_from_outside = cache(
            lambda file: (
                self._links.names_a_foreign_script(file)
                or (file.may_import() and bool(_TAKES_A_CONFIG.search(code_of(file))))
            )
        )
        self._spellings_in = cache(lambda file: code_of(file).count(NAME))

    def replay_under(self, site: Site, config: Config) -> str | None:
        """What `config` may be laid over, and may turn replay on: a file, if there is one."""
        if _turns_on(config):
            return None  # its layers were followed
        other = next(self._files_under(site, config), None) if self._replaying else None
        if other is None and self._builds_on_outside(site, config):
            return "a script, config or variable from outside the project"
        return other.name if other else None

    def _builds_on_outside(self, site: Site, config: Config) -> bool:
        """As an ablation of one of verl's own examples does."""
        if site.fragment.in_docs or _has_class(site, config):
            return False
        marks, names = _marks_before(site, config), _bases(config)
        is_open = marks != {PROGRAM} and self._takes_from_outside(site.fragment.file)
        if is_open or UNSEEN in marks or self._is_overlay(site, config):
            return True
        return not all(map(self._is_known_config, names))

    def _is_overlay(self, site: Site, config: Config) -> bool:
        """Whether a YAML file is there to be laid over another, by Hydra or by a program."""
        if not (site.entry and site.fragment.language == "yaml") or _is_primary(site, config):
            return False
        file = site.fragment.file
        return b"@package" in file.searchable() or file.path.name in self._loaders

    def _is_known_config(self, name: str | None) -> bool:
        return bool(name and (_VERLS_OWN.search(name) or self._links.has_config(name)))

    def _files_under(self, site: Site, config: Config) -> Iterator[SourceFile]:
        file = site.fragment.file
        linked = (*self._leading_to_replay.get(file, ()), *self._given_by_callers.get(file, ()))
        return chain((f for f in linked if f != file), self._possibly_under(site, config))

    def _possibly_under(self, site: Site, config: Config) -> Iterator[SourceFile]:
        """Any of the project's replay may lie under a site, unless its config is seen whole."""
        file = site.fragment.file
        files = [other for other in self._replaying if other.kind not in DOCS or other == file]
        names = _bases(config)
        if None in names or (not names and self._names_a_folder(file)):
            yield from (other for other in files if other.kind == "yaml" and other != file)
        if site.entry and site.fragment.language == "yaml":
            # Hydra lays a command's overrides over a file. Python may merge them in any order.
            is_merged = "python" in self._loaders.get(file.path.name, ())
            files = [other for other in files if is_merged or other.kind != "shell"]
            is_layer = is_merged or file in self._listed_over_replay
            is_whole = _is_primary(site, config) and not is_layer
        else:
            is_whole = _marks_before(site, config) == {PROGRAM}
        if not is_whole:
            if file in files and self._spellings_in(file) > _modes_from(file, config):
                yield file
            yield from (other for other in files if other != file)

    @cached_property
    def _replaying(self) -> list[SourceFile]:
        files = (*self._project.containing(NAME), *self._links.unparsed)
        return [file for file in files if _may_turn_on(code_of(file))]

    @cached_property
    def _leading_to_replay(self) -> Nearest:
        return self._links.leading_to(self._replaying)

    @cached_property
    def _loaders(self) -> dict[str, set[str]]:
        """For the name of a YAML file, the kinds of program that spell it."""
        found: dict[str, set[str]] = {}
        for file in self._project.containing(".yaml", ".yml"):
            if file.kind in ("python", "shell"):
                for name in _YAML_NAME.findall(code_of(file)):
                    found.setdefault(name, set()).add(file.kind)
        return found

    @cached_property
    def _given_by_callers(self) -> Nearest:
        """For a script, the replay in the configs that its callers choose."""
        given: list[tuple[Link, SourceFile]] = []
        for caller in (link for link in self._leading_to_replay if not isinstance(link, str)):
            uses = self._links.used_by(caller)
            configs = (use for use in uses if isinstance(use, str) and use.endswith(("/", ".yaml")))
            replays = [file for use in configs for file in self._leading_to_replay.get(use, ())]
            given += product(filter(self._links.is_script, uses), replays[:1])
        return self._links.reached_by(given, in_groups=False)

    @cached_property
    def _listed_over_replay(self) -> Nearest:
        later: list[tuple[Link, SourceFile]] = []
        for config in self._project.containing("defaults:"):
            layers = iter(self._links.layers_of(config))
            for layer in layers:
                if layer == config:  # `_self_` is its own settings, without its other layers.
                    has_replay = self._leading_to_replay.get(config, [])[:1] == [config]
                else:
                    has_replay = layer in self._leading_to_replay
                if has_replay:
                    later += ((over, config) for over in layers if over != config)
        return self._links.reached_by(later, in_groups=True)


def _may_turn_on(code: str) -> bool:
    return any(re.search(pattern, code) for pattern in _TURNS_ON)


def _turns_on(config: Config) -> bool:
    modes = (s for s in config if s.key.endswith(f"{NAME}.mode") and "ref." not in s.key)
    return any(not (s.is_read or is_default(s)) for s in modes)


def _modes_from(file: SourceFile, config: Config) -> int:
    """How many of the file's spellings of the key the config accounts for."""
    sites = {each.site for each in config if each.key.endswith(f"{NAME}.mode")}
    return sum(site.fragment.file is file for site in sites if site)


def _bases(config: Config) -> list[str | None]:
    return [each.value for each in config if each.key == BASE_CONFIG]


def _has_class(site: Site, config: Config) -> bool:
    return any(each.site is site and each.key.endswith("._target_") for each in config)


def _is_primary(site: Site, config: Config) -> bool:
    """Whether a YAML file says what it builds on, or has verl's own block, which builds on none."""
    is_stated = _has_class(site, config) or bool(_bases(config))
    return is_stated and b"@package" not in site.fragment.file.searchable()


def _marks_before(site: Site, config: Config) -> set[str]:
    """Those of a shell command, from where it starts Python if it does."""
    before = takewhile(lambda each: each.site is not site, config)
    marks = [each.key for each in before if each.key in MARKS]
    return set(marks[marks.index(PROGRAM) if PROGRAM in marks else 0 :])
