"""Where Hydra mounts the files of a config group, by its folder and the `defaults` lists."""

import posixpath
import re
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from unilab_migrate.engine.project import Project
from unilab_migrate.syntax.kinds import DOCS
from unilab_migrate.syntax.source import SourceFile

#: The keys that lead to a file's entries.
Package = tuple[str, ...]

_HEADER = re.compile(r"(?:\s*#.*\n)*?\s*# *@package +([\w.]+)")
# A workflow's `defaults:` is a mapping, and Hydra's is a list.
_DEFAULTS = re.compile(r"(?m)^defaults:(?:\s|#.*\n)*(\[[^]]*|-.*(?:\n(?:[ #-].*|\r?$))*)")
_ENTRY = re.compile(r"""(?m)(?:^ *-|[\[,]) *["'{]?(?:\w+ +)*([\w./-]+)(?:@([\w.]*))?(:?)""")
_WITH_PACKAGE = re.compile(rb"(?<![\w/])(\w[\w/]{0,200})@([\w.]{1,200})=")


class Default(NamedTuple):
    """An entry of a `defaults` list: the path of a config, or of a group that it chooses from."""

    path: str
    package: str | None
    is_group: bool


def defaults_of(file: SourceFile) -> list[Default] | None:
    """None if the file has no such list."""
    listed = _DEFAULTS.search(_text_of(file)) if file.kind == "yaml" else None
    if listed is None:
        return None
    entries = _ENTRY.finditer(re.sub(r"#.*", "", listed[1]))
    return [Default(entry[1], entry[2], bool(entry[3])) for entry in entries]


def _text_of(file: SourceFile) -> str:
    return file.searchable().decode("utf-8-sig", "replace")


def declared_package(text: str) -> Package | None:
    """What a file's `# @package` header says."""
    header = _HEADER.match(text)
    return package_under((), header[1]) if header and header[1] != "_group_" else None


def package_under(above: Package, spelled: str) -> Package:
    """A package as a config that is mounted at `above` spells it, with dots or slashes."""
    parts = [part for part in re.split(r"[./]", spelled) if part not in ("", "_here_")]
    return (*parts[1:],) if parts[:1] == ["_global_"] else (*above, *parts)


class ConfigGroups:
    def __init__(self, project: Project) -> None:
        self._project = project

    def packages(self, file: SourceFile) -> list[Package]:
        """There are several if `defaults` lists mount the file's group under several keys."""
        names = posixpath.dirname(file.name), posixpath.splitext(file.name)[0]
        listed = {package for name in names for package in self.listed.get(name, ())}
        own = self._split(file)[1]
        found = {own if package is None else package for package in listed or [None]}
        folder = f"/{names[0]}"
        return sorted(found | {at for group, at in self._in_commands if folder.endswith(group)})

    def _split(self, file: SourceFile) -> tuple[Package, Package]:
        """A file's folders: those down to the root of the configs, and those of its group."""
        folders = (*file.name.split("/")[:-1],)
        depths = (depth for depth in range(len(folders)) if folders[:depth] in self._roots)
        depth = next(depths, len(folders))
        return folders[:depth], folders[depth:]

    @cached_property
    def _lists(self) -> dict[SourceFile, list[Default]]:
        lists = {file: defaults_of(file) for file in self._project.containing("defaults:")}
        return {file: entries for file, entries in lists.items() if entries is not None}

    @cached_property
    def _in_commands(self) -> set[tuple[str, Package]]:
        """The folders and the package of each override such as `group@package=choice`."""
        files = (file for file in self._project.containing("@") if file.kind not in DOCS)
        hits = (hit for file in files for hit in _WITH_PACKAGE.findall(file.data))
        return {(f"/{group.decode()}", package_under((), at.decode())) for group, at in hits}

    @cached_property
    def _roots(self) -> set[Package]:
        return {(*file.name.split("/")[:-1],) for file in self._lists}

    @cached_property
    def listed(self) -> dict[str, set[Package | None]]:
        """By the path of a group or a config, the packages that it is given. None is its own."""
        found: dict[str, set[Package | None]] = defaultdict(set)
        included: dict[str, list[str]] = defaultdict(list)
        for file, defaults in self._lists.items():
            root, group = self._split(file)
            declared = declared_package(_text_of(file))
            above = group if declared is None else declared
            for name, package, is_group in defaults:
                folders = root if name.startswith("/") else (*root, *group)
                path = posixpath.normpath(posixpath.join(*folders, name.lstrip("/")))
                path = path.removesuffix(".yaml")
                found[path].add(None if package is None else package_under(above, package))
                if package is None and declared is None and not is_group and "/" not in name:
                    included[posixpath.splitext(file.name)[0]].append(path)
        # A config that is included from beside another goes where that one goes.
        changed = list(found)
        while changed:
            for path in included.get(outer := changed.pop(), ()):
                if not found[outer] <= found[path]:
                    found[path] |= found[outer]
                    changed.append(path)
        return found
