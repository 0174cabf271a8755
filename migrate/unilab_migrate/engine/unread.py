"""Finds the files behind what a walk passes over: submodules, links and ignored folders."""

import os
from pathlib import Path
from typing import NamedTuple

from unilab_migrate.engine.find import Walk, kind_of
from unilab_migrate.syntax.source import SourceFile

#: A link or an ignored folder may hold a data set, or a whole disk.
MAX_ENTRIES = 20_000
#: These hold copies of the project's code, which are made again.
_BUILD_FOLDERS = ("build", "dist")


class Unread(NamedTuple):
    name: str
    #: "submodule", "link" or "ignored".
    why: str
    files: list[SourceFile]
    is_complete: bool


def look_into(root: Path, name: str, why: str, read: set[str]) -> Unread | None:
    """What is at `name`, less the files in `read`, which the run sees under their own names."""
    path, is_complete = root / name, True
    target = Path(os.path.realpath(path))
    inside = target.relative_to(root).as_posix() if target.is_relative_to(root) else None
    if os.path.isdir(path):
        is_seen = why == "link" and (inside is not None or root.is_relative_to(target))
        if is_seen or (why == "ignored" and path.name in _BUILD_FOLDERS):
            return None
        walk = Walk(root, name) if why == "submodule" else Walk(root, name, MAX_ENTRIES)
        found, is_complete = walk.files, walk.is_complete
        nested = (look_into(root, *p, read) for p in walk.passed_over if p[1] == "submodule")
        found += [(file.name, file.kind) for each in nested if each for file in each.files]
    else:
        kind = kind_of(str(path), name) if os.path.isfile(path) and inside not in read else None
        found = [(name, kind)] if kind else []
    files = [SourceFile(root, each, kind, False) for each, kind in found if each not in read]
    return Unread(name, why, files, is_complete) if files or not is_complete else None
