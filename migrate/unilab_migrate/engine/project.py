"""The files that one run may edit, and those around them that it reads as evidence."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from unilab_migrate.catalog import RuleEntry
from unilab_migrate.engine.configs import hand_written, reads_like_a_record
from unilab_migrate.engine.find import UNDO_FOLDER, Foreign, Walk, kind_of
from unilab_migrate.engine.ignores import Globs
from unilab_migrate.engine.options import Options, read_options
from unilab_migrate.syntax.kinds import is_template
from unilab_migrate.syntax.search import search_for
from unilab_migrate.syntax.source import SourceFile

if TYPE_CHECKING:
    from unilab_migrate.engine.unread import Unread

_MARKERS = (".git", "pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")
_KEPT_BYTES = 64_000_000


def base_of(path: Path) -> Path:
    """The folder that reports are relative to, and that holds the undo data."""
    return path if path.is_dir() else path.parent


def _root_of(path: Path) -> Path:
    """The nearest folder, from `path` up, that looks like the top of a project."""
    base, home = base_of(path), Path.home()
    for folder in (base, *base.parents):
        if folder != base and folder in (home, *home.parents):
            break
        if any(os.path.exists(folder / marker) for marker in _MARKERS):
            return folder
    return base


def open_projects(paths: Sequence[Path], options: Options) -> list[Project]:
    """Group `paths` by the project that they are in, so that their files inform each other."""
    roots = {path: _root_of(path) for path in paths}
    known = set(roots.values())
    groups: dict[Path, list[Path]] = {}
    for path, root in roots.items():
        outermost = next((folder for folder in reversed(root.parents) if folder in known), root)
        groups.setdefault(outermost, []).append(path)
    return [Project(root, members, options) for root, members in groups.items()]


class Project:
    def __init__(self, root: Path, paths: Sequence[Path], options: Options) -> None:
        self.root, self.paths = root, paths
        configured = read_options(root / "pyproject.toml")
        self.options = options.over(configured)
        self.options.check_requirement()
        self.rules = self.options.selected(self.options.known_rules())
        self._configured_excludes = _excludes(configured.exclude, "")
        if rule_files := {Path(path).resolve() for path in (*options.rules, *configured.rules)}:
            own = {self._name(path) for path in rule_files if path.is_relative_to(root)}
            self._configured_excludes.append(own.__contains__)
        self._walks: dict[str, Walk] = {}
        self._kept_bytes = 0
        self._holders: dict[frozenset[str], list[SourceFile]] = {}
        #: For each file that may be edited, the base of the PATH that it was found under.
        self.bases: dict[str, Path] = {}
        #: Folders that could not be listed, with the cause.
        self.faults: list[tuple[str, str]] = []

    @cached_property
    def files(self) -> list[SourceFile]:
        """The files under the PATHs, less the excluded ones. Lock files are not editable."""
        kinds, self.faults = {}, []
        for path in sorted(self.paths):
            base, name, excludes = base_of(path), self._name(path), self._excludes_for(path)
            if path == base:
                found = self._walk(name).files
                faults = self._walk(name).faults
                self.faults += [f for f in faults if not any(e(f"{f[0]}/") for e in excludes)]
            else:
                kind = (
                    kind_of(str(path), name) if path.is_file() and not path.is_symlink() else None
                )
                found = [(name, kind)] if kind else []
            for name, kind in found:
                if name not in kinds and not any(exclude(name) for exclude in excludes):
                    kinds[name], self.bases[name] = kind, base
        return [SourceFile(self.root, name, kind, kind != "lock") for name, kind in kinds.items()]

    def configs_holding(self, *words: str) -> list[SourceFile]:
        """The hand-written files under the PATHs that have no reader and hold any of the words."""
        search = search_for(words)
        found = self.scan(self._configs, lambda file: search(file.searchable()))
        # Each rule gets files of its own, since what it notes on them is its own.
        return [file.with_data(file.data) for file in found if not reads_like_a_record(file)]

    @cached_property
    def _configs(self) -> list[SourceFile]:
        return self._hand_written(lambda name: True)

    def _hand_written(self, is_wanted: Callable[[str], bool]) -> list[SourceFile]:
        found = {}
        for path in filter(Path.is_dir, self.paths):
            excludes = self._excludes_for(path)
            folders = self._walk(self._name(path)).with_unparsed
            for file in hand_written(self.root, folders, is_wanted):
                if not any(exclude(file.name) for exclude in excludes):
                    found[file.name] = file
        return [found[name] for name in sorted(found)]

    @cached_property
    def context(self) -> list[SourceFile]:
        """The rest of the project: outside the PATHs, or excluded."""
        taken = {file.name for file in self.files}
        rest = (entry for entry in self._walk("").files if entry[0] not in taken)
        return [SourceFile(self.root, name, kind, editable=False) for name, kind in rest]

    @cached_property
    def everything(self) -> list[SourceFile]:
        return [*self.files, *self.context]

    @cached_property
    def sources(self) -> dict[str, SourceFile]:
        """The whole project's Python files, by their path from the root's parent."""
        return {file.rooted_name: file for file in self.everything if file.kind == "python"}

    @property
    def foreign(self) -> list[Foreign]:
        return self._walk("").foreign

    @property
    def undo_folders(self) -> list[Path]:
        """Those under the PATHs, and above them in the project."""
        walks = (self._walk(self._name(path)) for path in self.paths if path.is_dir())
        above = {place for path in self.paths for place in path.parents}
        return sorted(
            {folder for walk in walks for folder in walk.undo_folders}
            | {place / UNDO_FOLDER for place in above if place.is_relative_to(self.root)}
        )

    @cached_property
    def unread(self) -> list[Unread]:
        """The submodules, links and the like of the whole project, which no rule reads."""
        walks = [self._walk(""), *self._walks.values()]
        places = sorted({place for walk in walks for place in walk.passed_over})
        if not places:
            return []
        from unilab_migrate.engine.unread import look_into

        read = {file.name for file in self.everything}
        return [found for place in places if (found := look_into(self.root, *place, read))]

    def asks_for(self, name: str) -> bool:
        """Whether a file or folder is under a PATH, and not excluded."""
        return any(
            (self.root / name).is_relative_to(path)
            and not any(exclude(name) for exclude in self._excludes_for(path))
            for path in self.paths
        )

    def outside_paths(self) -> list[SourceFile]:
        """The files that only a run on the project's root would edit."""
        inside = tuple(f"{self._name(path)}/".lstrip("/") for path in self.paths)
        return [
            file
            for file in ([] if "" in inside else self.context)
            if not f"{file.name}/".startswith(inside)
            and not any(exclude(file.name) for exclude in self._configured_excludes)
        ]

    def editing(self, files: Iterable[SourceFile], contents: Mapping[Path, bytes]) -> Project:
        """A copy to plan a trial run on: of these files, with other contents for some."""
        trial = copy.copy(self)
        trial.close()
        trial.paths, trial.faults, trial._kept_bytes = [], [], 0
        trial.files = [SourceFile(self.root, f.name, f.kind, f.kind != "lock") for f in files]
        trial.bases = {file.name: self.root for file in trial.files}
        for file in trial.files if contents else ():
            if file.path in contents:
                file.data = contents[file.path]
        return trial

    def triggered(
        self, progress: Callable[[str, int, int], None]
    ) -> dict[RuleEntry, list[SourceFile]]:
        """The files that hold each rule's trigger words. A template alone starts a rule too."""
        searches = {entry: search_for(entry.triggers) for entry in self.rules}
        found: dict[RuleEntry, list[SourceFile]] = {entry: [] for entry in searches}
        numbers = iter(range(len(self.files)))

        def sort(file: SourceFile) -> bool:
            progress("reading", next(numbers), len(self.files))
            data = file.searchable().lower()
            entries = [entry for entry, search in searches.items() if search(data)]
            for entry in entries:
                found[entry].append(file)
            return bool(entries)

        self.scan(self.files, sort)
        templates = self._hand_written(is_template)
        return {
            entry: files
            for entry, files in found.items()
            if files or any(searches[entry](file.searchable()) for file in templates)
        }

    def containing(self, *words: str) -> list[SourceFile]:
        """The files of the whole project that hold any of these case-sensitive words."""
        if (key := frozenset(words)) not in self._holders:
            search = search_for(words)
            self._holders[key] = self.scan(self.everything, lambda file: search(file.searchable()))
        return self._holders[key]

    def scan(
        self, files: Iterable[SourceFile], matters: Callable[[SourceFile], bool]
    ) -> list[SourceFile]:
        """Filter by content. Past a budget, the bytes of the files that fail are not kept."""
        found = []
        for file in files:
            was_read = "data" in vars(file)
            if matters(file):
                found.append(file)
            elif not was_read:
                self._kept_bytes += len(file.data)
                if self._kept_bytes > _KEPT_BYTES:
                    file.release()
        return found

    def opened(self) -> list[SourceFile]:
        """The files that may have been read so far."""
        return [*self.files, *vars(self).get("context", ())]

    @property
    def has_gaps(self) -> bool:
        """Whether the run leaves out anything but what is excluded or surely ignored."""
        return self.root not in self.paths or bool(self._walk("").passed_over)

    def close(self) -> None:
        """Free the files' bytes, once the project is planned."""
        self._holders = {}
        for name in ("files", "context", "everything", "sources", "unread", "_configs"):
            vars(self).pop(name, None)

    def _excludes_for(self, path: Path) -> list[Callable[[str], bool | None]]:
        prefix = f"{self._name(base_of(path))}/".lstrip("/")
        return [*self._configured_excludes, *_excludes(self.options.exclude, prefix)]

    def _name(self, path: Path) -> str:
        return "/".join(path.relative_to(self.root).parts)

    def _walk(self, start: str) -> Walk:
        if start not in self._walks:
            self._walks[start] = Walk(self.root, start)
        return self._walks[start]


def _excludes(patterns: Sequence[str], below: str) -> list[Callable[[str], bool | None]]:
    anchored = [pattern[1:] if pattern.startswith("./") else pattern for pattern in patterns]
    return [Globs(anchored, below).covers] if patterns else []
