"""Walks a folder for the files that belong to the project."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from unilab_migrate.engine.ignores import Globs
from unilab_migrate.formats.kinds import UNPARSED_SUFFIXES, kind_by_name, kind_by_shebang

UNDO_FOLDER = ".unilab-migrate"
_NEVER_ENTERED = {
    *(".git", ".hg", ".svn", UNDO_FOLDER, "__pycache__", ".ipynb_checkpoints"),
    *("site-packages", "dist-packages", "node_modules", ".hydra"),
}


class Foreign(NamedTuple):
    """A folder that is someone else's: a "submodule" or an "environment"."""

    path: Path
    kind: str


class Folder(NamedTuple):
    """A folder that holds configs or scripts of a kind that has no reader."""

    unparsed: list[str]
    entries: list[str]
    ignores: list[Globs]

    def unignored(self) -> Iterator[str]:
        """Asked only on demand, as a data set may have thousands."""
        return (name for name in sorted(self.unparsed) if not _ignored(name, self.ignores))


class Walk:
    """The files under `root/start`, as `(name, kind)` with names relative to `root`.

    `start` itself is entered even if it is ignored: the user asked for it.
    """

    def __init__(self, root: Path, start: str = "") -> None:
        self._root = root
        self.files: list[tuple[str, str]] = []
        self.with_unparsed: list[Folder] = []
        self.foreign: list[Foreign] = []
        self.undo_folders: list[Path] = []
        #: Folders that could not be listed, with the cause.
        self.faults: list[tuple[str, str]] = []
        self._submodules: set[str] = set()
        self._start = f"{start}/" if start else ""
        stack = [(self._start, self._inherited_ignores())]
        while stack:
            stack += self._enter(*stack.pop())
        self.files.sort()

    def _inherited_ignores(self) -> list[Globs]:
        """The ignore files of the repository around `start`, outermost first."""
        folder = self._root / self._start
        lineage = [folder, *folder.parents]
        top = next((i for i, place in enumerate(lineage) if (place / ".git").exists()), None)
        if top is None:
            top = self._start.count("/")
        sources = [(lineage[top], ".git/info/exclude")]
        sources += [(place, ".gitignore") for place in lineage[top:0:-1]]
        found = []
        for place, name in sources:
            if lines := _lines(place / name):
                above = "".join(f"{part}/" for part in folder.relative_to(place).parts)
                globs = Globs(lines, self._start, above)
                if not (above and globs.verdict(self._start)):
                    found.append(globs)
        return found

    def _enter(self, prefix: str, ignores: list[Globs]) -> list[tuple[str, list[Globs]]]:
        folder = f"{self._root}/{prefix}"
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry for entry in listing}
        except OSError as error:
            if not _ignored(prefix, ignores):
                self.faults.append((prefix.rstrip("/"), error.strerror or "unreadable"))
            return []
        if prefix != self._start and not self._belongs(prefix, entries, ignores):
            return []
        if UNDO_FOLDER in entries:
            self.undo_folders.append(Path(folder, UNDO_FOLDER))
        if ".gitmodules" in entries:
            paths = re.findall(r"(?m)^\s*path\s*=\s*(.+?)\s*$", _text(Path(folder, ".gitmodules")))
            self._submodules.update(f"{prefix}{path}/" for path in paths)
        if ".gitignore" in entries and (lines := _lines(Path(folder, ".gitignore"))):
            ignores = [*ignores, Globs(lines, prefix)]
        folders, unparsed = [], []
        for name, entry in entries.items():
            if entry.is_dir(follow_symlinks=False):
                if name not in _NEVER_ENTERED:
                    folders.append((f"{prefix}{name}/", ignores))
            elif entry.is_file(follow_symlinks=False):
                kind = kind_of(entry.path, prefix + name)
                if kind and not _ignored(prefix + name, ignores):
                    self.files.append((prefix + name, kind))
                elif not kind and name.endswith(UNPARSED_SUFFIXES):
                    unparsed.append(prefix + name)
        if unparsed:
            self.with_unparsed.append(Folder(unparsed, list(entries), ignores))
        return folders

    def _belongs(
        self, prefix: str, entries: dict[str, os.DirEntry[str]], ignores: list[Globs]
    ) -> bool:
        if "pyvenv.cfg" in entries or "conda-meta" in entries:
            self.foreign.append(Foreign(self._root / prefix, "environment"))
        elif prefix in self._submodules or (".git" in entries and entries[".git"].is_file()):
            self.foreign.append(Foreign(self._root / prefix, "submodule"))
        else:
            return not _is_wandb_output(prefix, entries) and not _ignored(prefix, ignores)
        return False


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


def _is_wandb_output(prefix: str, entries: Iterable[str]) -> bool:
    """A `wandb` folder is a run's output, unless it is a package or a Hydra config group."""
    if not f"/{prefix}".endswith("/wandb/"):
        return False
    if any(name.startswith(("run-", "offline-run-")) for name in entries):
        return True
    in_configs = re.search(r"(^|/)(conf|configs?|cfgs?)/", prefix)
    return not in_configs and not any(name.endswith(".py") for name in entries)


def _ignored(name: str, ignores: list[Globs]) -> bool:
    for globs in reversed(ignores):
        if (found := globs.verdict_in_walk(name)) is not None:
            return found
    return False


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", "surrogateescape") if path.is_file() else ""
    except OSError:
        return ""


def _lines(path: Path) -> list[str]:
    return [line for line in _text(path).splitlines() if line and not line.startswith("#")]
