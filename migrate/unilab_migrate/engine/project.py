"""The files that one run may edit, and those around them that it reads as evidence."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from unilab_migrate.catalog import RuleEntry
from unilab_migrate.engine.configs import hand_written, reads_like_a_record
from unilab_migrate.engine.errors import UsageError
from unilab_migrate.engine.find import UNDO_FOLDER, Walk, kind_of
from unilab_migrate.engine.ignores import Globs
from unilab_migrate.engine.options import Options, read_options
from unilab_migrate.syntax.kinds import PATCH_SUFFIXES
from unilab_migrate.syntax.search import search_for
from unilab_migrate.syntax.source import SourceFile

if TYPE_CHECKING:
    from unilab_migrate.engine.unread import Unread

_MARKERS = (".git", "pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")
_KEPT_BYTES = 64_000_000


def base_of(path: Path) -> Path:
    """The folder that reports are relative to, and that holds the undo data."""
    return path if path.is_dir() else path.parent


def _upward(base: Path) -> Iterator[Path]:
    """A folder and those above it, up to the top of its repository and short of the home folder."""
    yield base
    for below, folder in pairwise((base, *base.parents)):
        if os.path.exists(below / ".git") or Path.home().is_relative_to(folder):
            return
        yield folder


def _root_of(path: Path) -> Path:
    """The nearest folder, from `path` up, that looks like the top of a project."""
    base = base_of(path)
    return next((f for f in _upward(base) if any(os.path.exists(f / m) for m in _MARKERS)), base)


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
        tables = ((folder, read_options(folder / "pyproject.toml")) for folder in _upward(root))
        home, configured = next((each for each in tables if any(each[1])), (root, Options()))
        self.options = options.over(configured)
        self.options.check_requirement()
        self.rules = self.options.selected(self.options.known_rules())
        self._excludes = _globs(configured.exclude, home)
        self._excludes_by_path = {path: _globs(options.exclude, base_of(path)) for path in paths}
        rule_files = (Path(path).resolve() for path in (*options.rules, *configured.rules))
        spared = (*rule_files, *_from_current_folder(options.exclude, paths))
        self._spared = tuple(f"{path.as_posix()}/" for path in spared)
        self._walks: dict[str, Walk] = {}
        self.walk = self._walk("")
        self._kept_bytes = 0
        self._holders: dict[frozenset[str], list[SourceFile]] = {}
        #: The places that could not be listed, with the cause.
        self.faults: list[tuple[str, str]] = []
        for name, _ in self.walk.files:
            if name.endswith("/pyproject.toml") and self.asks_for(name):
                self._take_inner_options(root / name, options)

    def _take_inner_options(self, pyproject: Path, given: Options) -> None:
        """A package inside the project keeps its excludes. Its other options cannot differ."""
        inner = read_options(pyproject)
        self._excludes += _globs(inner.exclude, pyproject.parent)
        for key, value in inner._replace(exclude=(), output_format=None)._asdict().items():
            if value and value != getattr(self.options, key) and not getattr(given, key):
                raise UsageError(
                    f"{pyproject} sets {key!r} for its own folder only: "
                    "run the codemod on that folder by itself, and --exclude it here"
                )

    @cached_property
    def files(self) -> list[SourceFile]:
        """The files under the PATHs, less the excluded ones. Lock files are not editable."""
        kinds, self.faults = dict[str, str](), []
        for path in sorted(self.paths):
            name = self._name(path)
            if path.is_dir():
                found, faults = self._walk(name).files, self._walk(name).faults
                self.faults += [f for f in faults if not self._is_excluded(f"{f[0]}/", path)]
            else:
                found = [(name, kind)] if (kind := self.kind_of(path)) else []
            kinds |= {name: kind for name, kind in found if not self._is_excluded(name, path)}
        return [SourceFile(self.root, name, kind, kind != "lock") for name, kind in kinds.items()]

    def kind_of(self, path: Path) -> str | None:
        """The kind of a file that is a PATH by itself."""
        is_plain = path.is_file() and not path.is_symlink()
        return kind_of(str(path), self._name(path)) if is_plain else None

    def configs_holding(self, *words: str) -> list[SourceFile]:
        """The hand-written files under the PATHs that have no reader and hold any of the words."""
        return [f for f in self._unparsed_holding(words) if not f.name.endswith(PATCH_SUFFIXES)]

    def patches_holding(self, *words: str) -> list[SourceFile]:
        return [f for f in self._unparsed_holding(words) if f.name.endswith(PATCH_SUFFIXES)]

    def _unparsed_holding(self, words: Sequence[str]) -> list[SourceFile]:
        search = search_for(words)
        found = self.scan(self._configs, lambda file: search(file.searchable()))
        # Each rule gets files of its own, since what it notes on them is its own.
        return [file.with_data(file.data) for file in found if not reads_like_a_record(file)]

    @cached_property
    def _configs(self) -> list[SourceFile]:
        found = {}
        for path in filter(Path.is_dir, self.paths):
            folders = self._walk(self._name(path)).with_unparsed
            for file in hand_written(self.root, folders):
                if not self._is_excluded(file.name, path):
                    found[file.name] = file
        return [found[name] for name in sorted(found)]

    @cached_property
    def context(self) -> list[SourceFile]:
        """The rest of the project: outside the PATHs, or excluded."""
        taken = {file.name for file in self.files}
        rest = (entry for entry in self.walk.files if entry[0] not in taken)
        return [SourceFile(self.root, name, kind, editable=False) for name, kind in rest]

    @cached_property
    def everything(self) -> list[SourceFile]:
        return [*self.files, *self.context]

    @cached_property
    def sources(self) -> dict[str, SourceFile]:
        """The whole project's Python files, by their path from the root's parent."""
        return {file.rooted_name: file for file in self.everything if file.kind == "python"}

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
        places = sorted({place for walk in self._walks.values() for place in walk.passed_over})
        if not places:
            return []
        from unilab_migrate.engine.unread import look_into

        read = {file.name for file in self.everything}
        return [found for place in places if (found := look_into(self.root, *place, read))]

    def asks_for(self, name: str) -> bool:
        """Whether a file or folder is under a PATH, and not excluded."""
        around = (path for path in self.paths if (self.root / name).is_relative_to(path))
        return any(not self._is_excluded(name, path) for path in around)

    def outside_paths(self) -> list[SourceFile]:
        """The files that only a run on the project's root would edit."""
        inside = tuple(f"{self._name(path)}/".lstrip("/") for path in self.paths)
        rest = () if "" in inside else self.context
        outside = (file for file in rest if not f"{file.name}/".startswith(inside))
        return [file for file in outside if not self._is_excluded(file.name)]

    def editing(self, files: Iterable[SourceFile], contents: Mapping[Path, bytes]) -> Project:
        """A copy to plan a trial run on: of these files, with other contents for some."""
        trial = copy.copy(self)
        trial.close()
        trial.paths, trial.faults, trial._kept_bytes = [], [], 0
        trial.files = [SourceFile(self.root, f.name, f.kind, f.kind != "lock") for f in files]
        for file in trial.files if contents else ():
            if file.path in contents:
                file.data = contents[file.path]
        return trial

    def triggered(
        self, progress: Callable[[str, int, int], None]
    ) -> dict[RuleEntry, list[SourceFile]]:
        """The files that hold each rule's trigger words. One with no reader starts it too."""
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
        return {e: hits for e, hits in found.items() if hits or self._unparsed_holding(e.triggers)}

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
        return self.root not in self.paths or bool(self.walk.passed_over)

    def close(self) -> None:
        """Free the files' bytes, once the project is planned."""
        self._holders = {}
        for name in ("files", "context", "everything", "sources", "unread", "_configs"):
            vars(self).pop(name, None)

    def _is_excluded(self, name: str, path: Path | None = None) -> bool:
        """The command line's patterns count only for a name under the PATH `path`."""
        excludes = [*self._excludes, *(self._excludes_by_path[path] if path else ())]
        if not (excludes or self._spared):
            return False
        full = f"{self.root.as_posix()}/{name}"
        return f"{full}/".startswith(self._spared) or any(each.covers(full) for each in excludes)

    def _name(self, path: Path) -> str:
        return "/".join(path.relative_to(self.root).parts)

    def _walk(self, start: str) -> Walk:
        if start not in self._walks:
            self._walks[start] = Walk(self.root, start)
        return self._walks[start]


def _globs(patterns: Sequence[str], folder: Path) -> list[Globs]:
    anchored = [pattern[1:] if pattern.startswith("./") else pattern for pattern in patterns]
    return [Globs(anchored, f"{folder.as_posix()}/")] if patterns else []


def _from_current_folder(patterns: Sequence[str], paths: Sequence[Path]) -> Iterator[Path]:
    """What the patterns name inside a PATH, if they were typed as paths for the shell."""
    for pattern in filter(os.path.exists, patterns):
        place = Path(pattern).parent.resolve() / Path(pattern).name
        bases = (base_of(path) for path in paths if place.is_relative_to(path))
        if any(not os.path.exists(f"{base}/{pattern}") for base in bases):
            yield place
