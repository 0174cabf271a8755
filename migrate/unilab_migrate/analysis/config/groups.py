"""Where Hydra mounts the files of a config group, by its folder and the `defaults` lists."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING

from unilab_migrate.syntax.kinds import DOCS

if TYPE_CHECKING:
    from unilab_migrate.engine.project import Project
    from unilab_migrate.syntax.source import SourceFile

#: The keys that lead to a file's entries.
Package = tuple[str, ...]

_HEADER = re.compile(r"(?:\s*#.*\n)*?\s*# *@package +([\w.]+)")
# A workflow's `defaults:` is a mapping, and Hydra's is a list.
DEFAULTS_LIST = re.compile(r"(?m)^defaults:(?:\s|#.*\n)*(\[[^]]*|-.*(?:\n(?:[ #-].*|\r?$))*)")
_ENTRY = re.compile(r"""(?m)(?:^ *-|[\[,]) *["'{]?(?:\w+ +)*([\w./-]+)(?:@([\w.]*))?""")
_WITH_PACKAGE = re.compile(rb"(?<![\w/])(\w[\w/]{0,200})@([\w.]{1,200})=")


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
    def _lists(self) -> dict[SourceFile, re.Match[str]]:
        files = (file for file in self._project.containing("defaults:") if file.kind == "yaml")
        texts = ((file, file.data.decode("utf-8-sig", "replace")) for file in files)
        return {file: found for file, text in texts if (found := DEFAULTS_LIST.search(text))}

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
        for file, defaults in self._lists.items():
            root, group = self._split(file)
            declared = declared_package(defaults.string)
            above = group if declared is None else declared
            entries = _ENTRY.finditer(re.sub(r"#.*", "", defaults[1]))
            for name, package in (entry.groups() for entry in entries):
                folders = root if name.startswith("/") else (*root, *group)
                path = posixpath.normpath(posixpath.join(*folders, name.lstrip("/")))
                mount = None if package is None else package_under(above, package)
                found[path.removesuffix(".yaml")].add(mount)
        return found
