"""The full key of a setting: where Hydra mounts a file, and what an interpolation reads."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unilab_migrate.engine.project import Project
    from unilab_migrate.syntax.fragment import Fragment

Key = tuple[str, ...]
INTERPOLATION = re.compile(r"""\$\{\{?(?:oc\.select: *['"]?)?(?P<dots>\.*)(?P<key>\w[\w.]*)""")


def declared_package(config: Fragment) -> Key | None:
    """Where a `# @package` header mounts the file. None if it leaves that to the file's group."""
    header = re.match(r"(?:\s*#.*\n)*?\s*# *@package +([\w.]+)", config.text)
    if header is None or header[1] == "_group_":
        return None
    return tuple(part for part in header[1].split(".") if part != "_global_")


class Mounts:
    """Tells the key under which each YAML file's own keys appear."""

    def __init__(self, project: Project) -> None:
        files = (file for file in project.containing("defaults:") if file.kind == "yaml")
        # A workflow's `defaults:` is a mapping, and Hydra's is a list.
        lists = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?defaults:(?:\s|#.*)*[-\[]")
        self._roots = {(*file.name.split("/")[:-1],) for file in files if lists.search(file.data)}

    def of(self, config: Fragment) -> Key:
        if (declared := declared_package(config)) is not None or config.parent:
            return declared or ()
        folders = (*config.file.name.split("/")[:-1],)
        depths = (depth for depth in range(len(folders)) if folders[:depth] in self._roots)
        return folders[next(depths, len(folders)) :]
