"""Every site in a project, with the configs that it is part of."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar, cast

from unilab_migrate.migrations.router_replay.engines import selected_engine
from unilab_migrate.migrations.router_replay.settings import (
    BASE_CONFIG,
    DEFAULT_ENGINE,
    Setting,
    Site,
    inherited,
    old_key,
)
from unilab_migrate.syntax.fragment import Fragment

if TYPE_CHECKING:
    from unilab_migrate.engine.project import Project
    from unilab_migrate.syntax.source import SourceFile

#: The key of a setting that marks where a second command starts in one string.
NEXT_COMMAND = ";"

_MOUNT = re.compile(rb"- (?:\w+ )?(?:[\w./]*/)?([\w-]+)@(?:[\w.]+\.)?(actor|ref):")
_SiteT = TypeVar("_SiteT", bound=Site)
Config = list[Setting]


class ConfigIndex:
    def __init__(
        self, project: Project, read_base: Callable[[ConfigIndex, SourceFile], list[Setting]]
    ) -> None:
        self.project, self._read_base = project, read_base
        #: The configs of each site, old keys and engines' keys alike.
        self.configs: dict[Site, list[Config]] = defaultdict(list)
        self.old_sites: dict[Site, None] = {}
        #: Places that are accounted for, so that the search for stray mentions passes them by.
        self.claimed: set[tuple[Fragment, int]] = set()
        self._sites: dict[tuple[Fragment, int], Site] = {}
        self._unused: list[Config] = []
        self._bases: dict[SourceFile, Config] = {}

    def site(self, site: _SiteT) -> _SiteT:
        """The one object for this place, which a loop or a function may reach many times."""
        return cast(_SiteT, self._sites.setdefault((site.fragment, site.offset), site))

    def add(self, settings: Config) -> None:
        """Record a whole command or config."""
        for config in _configs_in(settings):
            self._add(config)

    def add_if_unused(self, settings: Config) -> None:
        """Record a variable's settings, to stand as a config if no command is seen to take them."""
        if any(map(is_old, settings)):
            self._unused += _configs_in(settings)

    def has_unused(self, fragment: Fragment) -> bool:
        sites = (s.site for group in self._unused for s in group if is_old(s))
        return any(s and s.fragment is fragment and s not in self.old_sites for s in sites)

    def close(self) -> None:
        for group in sorted(self._unused, key=len, reverse=True):
            sites = [setting.site for setting in group if setting.site and is_old(setting)]
            contents = _contents(group)
            if sites and not any(contents <= _contents(other) for other in self.configs[sites[0]]):
                self._add(group)

    def tied_to(self, site: Site) -> Iterator[Site]:
        """The old keys of the actor that override, or read, or are read by, the one at `site`."""
        for config in self.configs[site]:
            old = [setting for setting in config if is_old(setting) and "actor." in setting.key]
            own = next((setting for setting in old if setting.site is site), None)
            for other in old if own else ():
                is_tied = own and not (own.is_read and other.is_read)
                if own and other.site and is_tied and other.holds_with(own) is not False:
                    yield other.site

    def base_config(self, name: str | None, near: SourceFile, is_final: bool = False) -> Config:
        """What `--config-name` or a `defaults` entry brings: the project's file, or the name.

        `is_final` says that no command can choose another engine on top of it.
        """
        stem = (name or "").removesuffix(".yaml").removesuffix(".yml")
        file = self.find(f"{stem}.yaml", near) if stem else None
        if file and file not in self._bases:
            self._bases[file] = []  # configs may include each other
            self._bases[file] = inherited(self._read_base(self, file))
        settings = self._bases[file] if file else []
        if selected_engine([(setting, True) for setting in settings], ""):
            return settings
        if is_final and posixpath.basename(stem) == "ppo_trainer":
            return [Setting(DEFAULT_ENGINE, "fsdp"), *settings]
        return [Setting(BASE_CONFIG, name), *settings]

    def find(self, path: str, near: SourceFile) -> SourceFile | None:
        """The project's file that `path` means, though it may start with a variable."""
        namesakes = [
            file for file in self._by_name.get(posixpath.basename(path), ()) if file != near
        ]
        if path.startswith("/"):
            namesakes = [
                f for f in namesakes if path.endswith(f"/{f.name}") or path.count("/") == 1
            ]
        if len(namesakes) > 1:
            parts = [part for part in path.split("/") if "$" not in part and part != "."]
            beside = posixpath.normpath(posixpath.join(posixpath.dirname(near.name), *parts))
            namesakes = [file for file in namesakes if file.name == beside] or [
                file for file in namesakes if f"/{file.name}".endswith("/" + "/".join(parts))
            ]
        return namesakes[0] if len(namesakes) == 1 else None

    @cached_property
    def scripts(self) -> list[SourceFile]:
        return [file for files in self._by_name.values() for file in files if file.kind == "shell"]

    @cached_property
    def mounted_groups(self) -> dict[str, str]:
        """`actor` or `ref`, for each group that a config mounts there, as `tweaks@actor: moe`."""
        configs = (file for file in self.project.everything if file.kind == "yaml")
        return {
            group.decode(): role.decode()
            for file in self.project.scan(configs, lambda file: b"@" in file.data)
            for group, role in _MOUNT.findall(file.data)
        }

    @cached_property
    def _by_name(self) -> dict[str, list[SourceFile]]:
        found = defaultdict(list)
        for file in self.project.everything:
            if file.kind in ("yaml", "shell"):
                found[posixpath.basename(file.name)].append(file)
        return found

    def _add(self, config: Config) -> None:
        for setting in config:
            if setting.site and not setting.is_inherited:
                configs = self.configs[setting.site]
                if not configs or configs[-1] is not config:
                    configs.append(config)
                if is_old(setting):
                    self.old_sites[setting.site] = None
                    self.claimed.add((setting.site.fragment, setting.site.offset))


def is_old(setting: Setting) -> bool:
    return bool(setting.site and not setting.is_inherited and old_key(setting.key))


def _contents(config: Config) -> set[tuple[str, str, Site | None]]:
    return {(setting.key, setting.value or setting.spelling, setting.site) for setting in config}


def _configs_in(settings: Config) -> list[Config]:
    commands: list[Config] = [[]]
    for setting in settings:
        if setting.key == NEXT_COMMAND:
            commands.append([])
        else:
            commands[-1].append(setting)
    return [config for command in commands for config in _by_scope(command)]


def _by_scope(settings: Config) -> list[Config]:
    """One config for each run that `settings` describes. What stands at the top is in all."""
    scopes = {key.scope for setting in settings if (key := old_key(setting.key))}
    if len(scopes) < 2:
        return [settings]
    configs: dict[str, Config] = {scope: [] for scope in sorted(scopes)}
    for setting in settings:
        parts = setting.key.split(".")
        starts = ("".join(f"{part}." for part in parts[:n]) for n in reversed(range(len(parts))))
        is_shared = setting.key in ("model_engine", BASE_CONFIG, DEFAULT_ENGINE)
        for scope in configs if is_shared else [s for s in starts if s in configs][:1]:
            configs[scope].append(setting)
    return list(configs.values())
