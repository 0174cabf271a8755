"""Walks a folder for the files that belong to the project."""

from __future__ import annotations

import math
import os
import re
from collections import deque
from pathlib import Path
from typing import NamedTuple

from unilab_migrate.engine.git import Tracked, git_folder, not_checked_out, repository_of
from unilab_migrate.engine.ignores import Globs, Ignores
from unilab_migrate.syntax.kinds import is_only_searched, kind_by_name, kind_by_shebang
from unilab_migrate.syntax.source import text_of

UNDO_FOLDER = ".unilab-migrate"
VERSION_CONTROL = (".git", ".hg", ".svn")
NEVER_ENTERED = {
    *(*VERSION_CONTROL, UNDO_FOLDER, "__pycache__", ".ipynb_checkpoints"),
    *("site-packages", "dist-packages", "node_modules", ".hydra"),
}
_WANDB_OUTPUT = re.compile(r"(^|/)wandb/((offline-)?run-|sweep-|latest-run|artifacts/)[^/]*/?$")


class Folder(NamedTuple):
    """A folder that holds configs or scripts of a kind that has no reader."""

    unparsed: list[str]
    entries: list[str]
    ignores: Ignores


class Walk:
    """The files under `root/start`, as `(name, kind)` with names relative to `root`.

    `start` itself is entered even if it is ignored: the user asked for it. Folders are listed
    breadth first, and no more of them once `max_entries` have been seen.
    """

    def __init__(self, root: Path, start: str = "", max_entries: float = math.inf) -> None:
        self._root = root
        self.files: list[tuple[str, str]] = []
        self.with_unparsed: list[Folder] = []
        self.environments: list[Path] = []
        self.submodules: list[Path] = []
        #: What was passed over though it may be the project's code, and why: it is a "submodule",
        #: a "link", or "ignored" where git cannot say whether it is tracked.
        self.passed_over: list[tuple[str, str]] = []
        self.undo_folders: list[Path] = []
        #: The places that could not be listed, with the cause.
        self.faults: list[tuple[str, str]] = []
        self._in_gitmodules: set[str] = set()
        self._start = f"{start}/" if start else ""
        self._entries_left = max_entries
        tracked = Tracked(root / start)
        queue = deque([(self._start, Ignores(tracked, self._start, self._inherited_globs()))])
        while queue and self._entries_left > 0:
            queue += self._enter(*queue.popleft())
        self.is_complete = not queue
        self.files.sort()
        absent = (self._start + name for name in not_checked_out(root / start))
        for name in dict.fromkeys(map(self._first_missing, filter(kind_by_name, absent))):
            self.faults.append((name, "the sparse checkout leaves it out"))

    def _first_missing(self, name: str) -> str:
        above = name.rpartition("/")[0]
        return name if os.path.exists(f"{self._root}/{above}") else self._first_missing(above)

    def _inherited_globs(self) -> tuple[Globs, ...]:
        """The ignore files of the repository around `start`, outermost first."""
        folder = self._root / self._start
        top, git = repository_of(folder) or self._root, git_folder(folder)
        sources = [(top, git / text_of(git / "commondir").strip() / "info/exclude")]
        sources += [(p, p / ".gitignore") for p in folder.parents[::-1] if p.is_relative_to(top)]
        found = []
        for place, file in sources:
            if lines := _lines(file):
                above = "".join(f"{part}/" for part in folder.relative_to(place).parts)
                globs = Globs(lines, self._start, above)
                if not (above and globs.covers(self._start)):
                    found.append(globs)
        return tuple(found)

    def _enter(self, prefix: str, ignores: Ignores) -> list[tuple[str, Ignores]]:
        folder = f"{self._root}/{prefix}"
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry for entry in listing}
        except OSError as error:
            if prefix == self._start or not ignores.hide(prefix):
                self.faults.append((prefix.rstrip("/"), error.strerror or "unreadable"))
            return []
        self._entries_left -= len(entries)
        if prefix != self._start:
            if not self._belongs(prefix, entries, ignores):
                return []
            if ignores.match(prefix):
                ignores = ignores._replace(match_all=True)
            if ".git" in entries:
                ignores = ignores._replace(tracked=Tracked(Path(folder)), tracked_from=prefix)
        if UNDO_FOLDER in entries:
            self.undo_folders.append(Path(folder, UNDO_FOLDER))
        if ".gitmodules" in entries:
            paths = re.findall(
                r"(?m)^\s*path\s*=\s*(.+?)\s*$", text_of(Path(folder, ".gitmodules"))
            )
            self._in_gitmodules.update(f"{prefix}{path}/" for path in paths)
        if ".gitignore" in entries and (lines := _lines(Path(folder, ".gitignore"))):
            ignores = ignores._replace(globs=(*ignores.globs, Globs(lines, prefix)))
        folders, unparsed = [], []
        for last, entry in entries.items():
            name = prefix + last
            if entry.is_dir(follow_symlinks=False):
                if last not in NEVER_ENTERED and not _WANDB_OUTPUT.search(f"{name}/"):
                    folders.append((f"{name}/", ignores))
            elif entry.is_file(follow_symlinks=False):
                kind = kind_of(entry.path, name)
                if kind and not self._hides(name, ignores):
                    self.files.append((name, kind))
                elif not kind and is_only_searched(name):
                    unparsed.append(name)
            elif entry.is_symlink() and last not in NEVER_ENTERED and not ignores.hide(name):
                self.passed_over.append((name, "link"))
        if unparsed:
            self.with_unparsed.append(Folder(unparsed, list(entries), ignores))
        return folders

    def _belongs(self, prefix: str, entries: dict[str, os.DirEntry[str]], ignores: Ignores) -> bool:
        is_listed = prefix in self._in_gitmodules
        if "pyvenv.cfg" in entries or "conda-meta" in entries:
            self.environments.append(self._root / prefix)
        elif is_listed or (".git" in entries and entries[".git"].is_file()):
            self.submodules.append(self._root / prefix)
            if is_listed or not ignores.match(prefix):
                self.passed_over.append((prefix[:-1], "submodule"))
        else:
            return not self._hides(prefix, ignores)
        return False

    def _hides(self, name: str, ignores: Ignores) -> bool:
        is_hidden = ignores.hide(name)
        if is_hidden and ignores.tracked.names is None:
            self.passed_over.append((name.rstrip("/"), "ignored"))
        return is_hidden


def kind_of(path: str, name: str) -> str | None:
    """The kind of a file by its name or, where that has no suffix, by its shebang."""
    kind = kind_by_name(name)
    if kind or "." in name.rpartition("/")[2]:
        return kind
    try:
        with open(path, "rb") as stream:
            return kind_by_shebang(stream.readline(200))
    except OSError:
        return None


def _lines(path: Path) -> list[str]:
    return [line for line in text_of(path).splitlines() if line and not line.startswith("#")]
