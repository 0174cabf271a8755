"""Every spelling of an old key in a project, with the commands and configs that it is part of."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

from unilab_migrate.analysis.config.links import Links
from unilab_migrate.analysis.config.schema import Schema
from unilab_migrate.analysis.config.settings import (
    NEXT_COMMAND,
    Config,
    Context,
    Setting,
    Site,
    inherited,
)
from unilab_migrate.dotted import leaf, prefixes_of
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.mappings import Entry
from unilab_migrate.syntax.source import SourceFile


class Index:
    """The readers of each language fill it. `read_base` gives the settings of a YAML file."""

    def __init__(self, schema: Schema, read_base: Callable[[Index, SourceFile], Config]) -> None:
        self.schema, self._read_base = schema, read_base
        self.links = Links(schema.project, schema.words)
        #: The contexts of each site, whether of an old key or of a new one.
        self.contexts: dict[Site, list[Context]] = defaultdict(list)
        self.old_sites: dict[Site, None] = {}
        #: Places that are accounted for, so that the search for stray mentions passes them by.
        self.claimed: set[tuple[Fragment, int]] = set()
        self._sites: dict[tuple[Fragment, int], Site] = {}
        self._unused: list[Config] = []
        self._bases: dict[SourceFile, Config] = {}

    def unique(self, site: Site) -> Site:
        """The one object for a place, which a loop or a function may reach many times."""
        return self._sites.setdefault((site.fragment, site.offset), site)

    def site(self, key: str, spelled: str, site: Site) -> Site | None:
        """The site for `key`, whose end is `spelled` at or soon after the given site's offset.

        There is one if that end holds an old key's last part, or the key is new and has that part.
        """
        if old := self.schema.old_key(key):
            tail = f"{leaf(old.old)}.{old.field}".rstrip(".")
            if len(tail) > len(spelled):
                return None
            text, end = site.fragment.text, site.offset + len(spelled) + 200
            if (at := text.find(spelled, site.offset, end)) >= 0:
                site.offset = at + len(spelled) - len(tail)
        elif self.schema.words.isdisjoint(key.split(".")):
            return None
        return self.unique(site)

    def entry_site(self, entry: Entry, path: Sequence[str], outer: Site | None) -> Site | None:
        """An old key is one site with all that is under it. A new key has one for each field."""
        key = self.schema.canonical(".".join(path))
        is_new_field = path[-1] in self.schema.fields and self.schema.matters(key)
        if not (is_new_field or self.schema.old_key(key)):
            return None
        written = Site(entry.owner.fragment, entry.start, "entry", entry=entry)
        site = self.site(key, entry.name, written)
        if site and entry.name.startswith("+"):
            site.obstacle = "its `+` may no longer apply"
        if site and outer:
            outer.inner.append(site)
        return site or outer

    def is_old(self, setting: Setting) -> bool:
        return bool(setting.site and not setting.is_inherited and self.schema.old_key(setting.key))

    def moves(self, setting: Setting) -> bool:
        """Whether it spells an old key that has a successor."""
        key = self.schema.old_key(setting.key)
        return bool(key and self.is_old(setting) and self.schema.moves[key.old])

    def reads_within(self, site: Site | None, key: str, reads: Config) -> Config:
        """Note the interpolations in a site's value. Those in a dropped key go with it."""
        if not (site and (old := self.schema.old_key(key))):
            return reads
        site.inner += [read.site for read in reads if read.site]
        if self.schema.moves[old.old]:
            return reads
        self.claimed.update((inner.fragment, inner.offset) for inner in site.inner)
        return []

    def add(self, settings: Config) -> None:
        """Record a whole command or config."""
        for config in self._configs_in(settings):
            self._add(config)

    def add_doubt(self, key: str, site: Site) -> None:
        """Record a place that may spell `key`, if that is an old one."""
        if key in self.schema.moves:
            site.is_doubtful = True
            self.add([Setting(key, None, site=self.unique(site), is_read=True)])

    def add_if_unused(self, settings: Config) -> None:
        """Record a variable's settings, to stand as a config if no command is seen to take them."""
        if any(map(self.is_old, settings)):
            self._unused += self._configs_in(settings)

    def has_unused(self, fragment: Fragment) -> bool:
        sites = (s.site for group in self._unused for s in group if self.is_old(s))
        return any(s and s.fragment is fragment and s not in self.old_sites for s in sites)

    def close(self) -> None:
        """Add what no command took, once every file is read."""
        for group in sorted(self._unused, key=len, reverse=True):
            site = next((setting.site for setting in group if self.is_old(setting)), None)
            contents = _contents(group)
            if site and not any(contents <= _contents(c.config) for c in self.contexts[site]):
                self._add(group)

    def base_config(self, name: str | None, near: SourceFile, is_final: bool = False) -> Config:
        """What `--config-name` or a `defaults` entry brings. A command's is final."""
        stem = (name or "").removesuffix(".yaml").removesuffix(".yml")
        file = self.find(f"{stem}.yaml", near) if stem else None
        if file and file not in self._bases:
            self._bases[file] = []  # Configs may include each other.
            self._bases[file] = inherited(self._read_base(self, file))
        return self.schema.base(name, self._bases[file] if file else [], is_final)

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
    def _by_name(self) -> dict[str, list[SourceFile]]:
        found = defaultdict(list)
        for file in self.schema.project.everything:
            if file.kind in ("yaml", "shell"):
                found[posixpath.basename(file.name)].append(file)
        return found

    def _add(self, config: Config) -> None:
        for setting in config:
            if (site := setting.site) and not setting.is_inherited:
                contexts = self.contexts[site]
                if not contexts or contexts[-1].config is not config:
                    contexts.append(Context(site, [], config))
                contexts[-1].own.append(setting)
                if self.is_old(setting):
                    self.old_sites[site] = None
                    self.claimed.add((site.fragment, site.offset))

    def _configs_in(self, settings: Config) -> list[Config]:
        commands: list[Config] = [[]]
        for setting in settings:
            if setting.key == NEXT_COMMAND:
                commands.append([])
            else:
                commands[-1].append(setting)
        return [config for command in commands for config in self._by_scope(command)]

    def _by_scope(self, settings: Config) -> list[Config]:
        """One config for each run that `settings` describes. What stands at the top is in all."""
        scopes = {key.scope for setting in settings if (key := self.schema.old_key(setting.key))}
        if len(scopes) < 2:
            return [settings]
        configs: dict[str, Config] = {scope: [] for scope in sorted(scopes)}
        for setting in settings:
            starts = [*(f"{prefix}." for prefix in prefixes_of(setting.key)[1:]), ""]
            is_shared = "." not in setting.key and not setting.site
            for scope in configs if is_shared else [s for s in starts if s in configs][:1]:
                configs[scope].append(setting)
        return list(configs.values())


def _contents(config: Config) -> set[tuple[str, str, Site | None]]:
    return {(setting.key, setting.value or setting.spelling, setting.site) for setting in config}
