"""Links between files that no reader follows, such as a Python sweep that starts a script.

They are found by name, so they may be false. They only ever keep a setting or ask about it.
"""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from typing import TYPE_CHECKING

from unilab_migrate.analysis.config.index import Index
from unilab_migrate.analysis.config.settings import BASE_CONFIG, Config, Site
from unilab_migrate.migrations.router_replay.engines import names_an_engine
from unilab_migrate.migrations.router_replay.schema import NAME, is_default
from unilab_migrate.syntax.kinds import DOCS

if TYPE_CHECKING:
    from unilab_migrate.syntax.source import SourceFile

_TURNS_ON = re.compile(rf"""{NAME}\b[^=]{{0,200}}?\bmode["'\]]* *[=:] *(?![\s\\"']*(disabled|=))""")
_FILE_NAME = re.compile(r"\w[\w.-]*")
_CONFIG_NAME = re.compile(r"""(?m)(?:(?:--config-name|-cn)[="', ]+|^ *- +)([\w./-]+)(?![\w./:-])""")
_GROUP = re.compile(r"(?<![\w.-])([\w-]+)(?:@[\w.]+)?=")
_ENGINE = re.compile(r"""\bmodel_engine(?:=|: +)["']?([^\s"']+)""")


class Layers:
    def __init__(self, index: Index) -> None:
        self._index, self._project = index, index.schema.project
        self._names_in, self._extends_replay = cache(_names_in), cache(_extends_replay)
        self._groups_in = cache(lambda file: set(_GROUP.findall(_code_of(file))))

    def replay_under(self, site: Site, config: Config) -> str | None:
        """The name of a file that turns replay on, and that `config` may be laid over."""
        if _turns_on(config):
            return None  # its layers were followed
        file = site.fragment.file
        is_partial = not names_an_engine(config)
        if chosen := self._may_be_chosen(site, config):
            return chosen.name
        if site.entry and site.fragment.language == "yaml":
            is_overlay = b"@package" in file.searchable() or (
                is_partial and file.path.name in self._named_beside_configs
            )
            lower = self._configs if is_overlay else []
            return next((other.name for other in lower if other != file), None)
        names = sorted(self._names_in(file) & self._replaying.keys())
        named = (other.name for name in names for other in self._replaying[name] if other != file)
        return next(named, file.name if is_partial and self._extends_replay(file) else None)

    def _may_be_chosen(self, site: Site, config: Config) -> SourceFile | None:
        """Code may be handed any config, and a command may choose one by group or variable."""
        file = site.fragment.file
        if site.kind == "lookup":
            others = (other for files in self._replaying.values() for other in files)
        elif any(each.key == BASE_CONFIG and each.value is None for each in config):
            others = (other for other in self._configs)
        else:
            groups = self._groups_in(file)
            others = (other for other in self._configs if other.path.parent.name in groups)
        return next((other for other in others if other != file), None)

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
        for file in self._project.containing(NAME):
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
    def _named_beside_configs(self) -> set[str]:
        """What is named by the code that names one of `_configs`, and so may be merged with it."""
        names = {file.path.name for file in self._configs}
        users = self._project.containing(*names) if names else []
        return {name for user in users if user.kind not in DOCS for name in self._names_in(user)}

    @cached_property
    def _choices(self) -> dict[str, list[tuple[str, SourceFile]]]:
        """For the name of a script or config, each engine that is chosen on top of it."""
        found = defaultdict(list)
        for file in self._project.containing("model_engine"):
            for command in _commands_in(file):
                if engines := _ENGINE.findall(command):
                    scripts = {name for name in _FILE_NAME.findall(command) if ".sh" in name}
                    for name in {*scripts, *map(_config_name, _CONFIG_NAME.findall(command))}:
                        found[name].append((engines[-1], file))
        return found


def _turns_on(config: Config) -> bool:
    modes = (s for s in config if s.key.endswith(f"{NAME}.mode") and "ref." not in s.key)
    return any(not (s.is_read or is_default(s)) for s in modes)


def _extends_replay(file: SourceFile) -> bool:
    """Whether it adds to settings of its own that turn replay on, as in `[*BASE, *extra]`."""
    code = _code_of(file)
    if file.kind == "yaml":
        return "matrix." in code and bool(_TURNS_ON.search(code))
    extended = {a or b for a, b in re.findall(r"(?:\*|merge\()(\w+)|\b(\w+) *[+|](?!=)", code)}
    _, *parts = re.split(r"(?m)^ *(\w+)(?::[^=\n]+)? *= *", code)
    assignments = zip(parts[::2], parts[1::2], strict=True)
    return any(name in extended and _TURNS_ON.search(value) for name, value in assignments)


def _code_of(file: SourceFile) -> str:
    """Without comments. Latin-1 takes any bytes, and the words sought here are ASCII."""
    return re.sub(r"(?<!\S)#.*|\r", "", file.searchable().decode("latin-1"))


def _commands_in(file: SourceFile) -> Iterator[str]:
    """Each logical line, and a Hydra config's `defaults` as one."""
    code = _code_of(file)
    yield from re.sub(r"[\\,]\n", " ", code).splitlines()
    yield from re.findall(r"(?m)^defaults: *\n(?:[ -].*\n?|\n)*", code)


def _names_in(file: SourceFile) -> set[str]:
    """The file names that it spells, and those of the modules that it imports or runs."""
    code = _code_of(file)
    modules = re.findall(r"(?:\bimport |\bfrom |-m[\"', ]+)([\w.]+)", code)
    return {*_FILE_NAME.findall(code), *(f"{name.rpartition('.')[2]}.py" for name in modules)}


def _config_name(path: str) -> str:
    return posixpath.basename(path).removesuffix(".yaml").removesuffix(".yml")
