"""What may lie under or over a config in ways that no reader follows.

These are guesses from names and from the shape of a command. They only ever keep a setting or ask.
"""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import dropwhile, takewhile
from typing import TYPE_CHECKING

from unilab_migrate.analysis.config.index import Index
from unilab_migrate.analysis.config.settings import (
    BASE_CONFIG,
    MARKS,
    PROGRAM,
    UNSEEN,
    Config,
    Site,
)
from unilab_migrate.dotted import leaf
from unilab_migrate.migrations.router_replay.schema import NAME, is_default
from unilab_migrate.syntax.kinds import DOCS

if TYPE_CHECKING:
    from unilab_migrate.syntax.source import SourceFile

_TURNS_ON = re.compile(rf"""{NAME}\b[^=]{{0,200}}?\bmode["'\]]* *[=:] *(?![\s\\"']*(disabled|=))""")
_FILE_NAME = re.compile(r"\w[\w.-]*")
_CONFIG_NAME = re.compile(r"""(?:(?:--config-name|-cn)[="', ]+|^ *- +)([\w./-]+)(?![\w./:=-])""")
_SCRIPT_NAME = re.compile(r"(?<![\w.-])[\w.-]+\.(?:sh|bash|slurm|sbatch)\b")
_GROUP = re.compile(r"(?<![\w.-])([\w-]+)(?:@[\w.]+)?=")
_DEFAULT = re.compile(r"(?m)^ *- +(?:override |optional )?(?:[\w./-]*/)?([\w-]+)(?:@[\w.]+)?(:?)")
_ENGINE = re.compile(r"""\bmodel_engine(?:=|: +)["']?([^\s"']+)""")


class Layers:
    def __init__(self, index: Index) -> None:
        self._index, self._project = index, index.schema.project
        self._names_in = cache(_names_in)
        self._spellings_in = cache(lambda file: _code_of(file).count(NAME))
        self._groups_in = cache(_groups_in)

    def replay_under(self, site: Site, config: Config) -> str | None:
        """The name of a file that turns replay on, and that `config` may be laid over."""
        if _turns_on(config):
            return None  # its layers were followed
        file = site.fragment.file
        named = (other for other in self._named_by(site, config) if other != file)
        lower = next(named, None) or next(self._possibly_under(site, config), None)
        return lower.name if lower else None

    def _named_by(self, site: Site, config: Config) -> Iterator[SourceFile]:
        """A command may also choose a config by its group, or by a variable."""
        file = site.fragment.file
        for name in sorted(self._names_in(file) & self._replaying.keys()):
            yield from self._replaying[name]
        if any(each.key == BASE_CONFIG and each.value is None for each in config):
            yield from self._configs
        groups = self._groups_in(file)
        yield from (other for other in self._configs if other.path.parent.name in groups)

    def _possibly_under(self, site: Site, config: Config) -> Iterator[SourceFile]:
        """Any of the project's replay may lie under a site, unless its config is seen whole."""
        file = site.fragment.file
        files = [other for namesakes in self._replaying.values() for other in namesakes]
        if site.entry and site.fragment.language == "yaml":
            # A command's overrides go over a file, and never under it.
            files = [other for other in files if other.kind != "shell"]
            is_whole = _is_primary(site, config) and file.path.stem not in self._listed_over_replay
        else:
            is_whole = _is_whole_command(site, config)
        if not is_whole:
            if file in files and self._spellings_in(file) > _modes_from(file, config):
                yield file
            yield from (other for other in files if other != file)

    def other_engine(self, site: Site, engine: str) -> str | None:
        """The name of a file that starts the site's script or config on another engine."""
        file = site.fragment.file
        name = file.path.name if file.kind == "shell" else _config_name(file.name)
        choices = self._choices.get(name, ()) if file.kind in ("shell", "yaml") else ()
        return next((by.name for chosen, by in choices if chosen != engine and by != file), None)

    @cached_property
    def _replaying(self) -> dict[str, list[SourceFile]]:
        """The files that turn replay on, under each name that another file may call them."""
        found = defaultdict(list)
        for file in (*self._project.containing(NAME), *self._project.configs_holding(NAME)):
            if file.kind not in DOCS and _TURNS_ON.search(_code_of(file)):
                found[file.path.name].append(file)
        for app in self._project.containing("hydra.main") if found else ():
            name = re.search(r"""config_name *= *["']([^"']+)""", _code_of(app))
            if name and _turns_on(self._index.base_config(name[1], app)):
                found[app.path.name].append(app)
        return found

    @cached_property
    def _configs(self) -> list[SourceFile]:
        return [file for files in self._replaying.values() for file in files if file.kind == "yaml"]

    @cached_property
    def _listed_over_replay(self) -> set[str]:
        """The configs that follow one of `_configs` in some file's `defaults`."""
        stems, found = {file.path.stem for file in self._configs}, set[str]()
        for file in self._project.containing(*stems) if stems else ():
            entries = _DEFAULT.findall(_code_of(file)) if file.kind == "yaml" else []
            listed = (name for name, is_group in entries if not is_group)
            found.update(list(dropwhile(lambda name: name not in stems, listed))[1:])
        return found

    @cached_property
    def _choices(self) -> dict[str, list[tuple[str, SourceFile]]]:
        """For the name of a script or config, each engine that is chosen on top of it."""
        found: dict[str, list[tuple[str, SourceFile]]] = defaultdict(list)
        for file in self._project.containing("model_engine"):
            code = re.sub(r"[\\,]\n|(?<=- )override ", " ", _code_of(file))
            lines = code.splitlines() if _ENGINE.search(code) else []
            # An engine that stands apart, as in an array or in `defaults`, may reach any command.
            apart = (line for line in lines if "python" not in line and not _started_by(line))
            loose = _ENGINE.findall("\n".join(apart)) if file.kind in ("shell", "yaml") else []
            for line in lines:
                for name in _started_by(line):
                    found[name] += [(each, file) for each in _ENGINE.findall(line)[-1:] or loose]
        return found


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


def _code_of(file: SourceFile) -> str:
    """Without comments. Latin-1 takes any bytes, and the words sought here are ASCII."""
    return re.sub(r"(?<!\S)#.*|\r", "", file.searchable().decode("latin-1"))


def _started_by(command: str) -> set[str]:
    """The names of the scripts and configs in a line. The shell's reader follows a `source`."""
    scripts = [] if re.match(r"\s*(?:source|\.) ", command) else _SCRIPT_NAME.findall(command)
    return {*scripts, *map(_config_name, _CONFIG_NAME.findall(command))}


def _names_in(file: SourceFile) -> set[str]:
    """The file names that it spells, and those of the modules and configs that it uses."""
    code = _code_of(file)
    modules = re.findall(r"(?:\bimport |\bfrom |-m[\"', ]+)([\w.]+)", code)
    configs = (f"{_config_name(name)}.yaml" for name in _CONFIG_NAME.findall(code))
    return {*_FILE_NAME.findall(code), *configs, *(f"{leaf(name)}.py" for name in modules)}


def _groups_in(file: SourceFile) -> set[str]:
    """The groups that it chooses from. A command may choose again from those in `defaults`."""
    code = _code_of(file)
    return {*_GROUP.findall(code), *(name for name, is_group in _DEFAULT.findall(code) if is_group)}


def _config_name(path: str) -> str:
    return posixpath.basename(path).removesuffix(".yaml").removesuffix(".yml")
