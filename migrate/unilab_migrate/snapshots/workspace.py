"""Leaves the user's files as they were before a recorded run.

The probe saves what the command's Python processes change, wherever that is, and all of it is put
back. Shell commands and compiled code cannot be watched, so against those the project's files are
saved beforehand.
"""

from __future__ import annotations

import contextlib
import filecmp
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from unilab_migrate.engine.atomic import replace_file
from unilab_migrate.engine.errors import UsageError
from unilab_migrate.engine.find import NEVER_ENTERED, UNDO_FOLDER

_MAX_FILES = 20_000
#: Larger files, and all past the total, get a hard link, which guards against deletion only.
_MAX_COPY_BYTES, _MAX_TOTAL_BYTES = 4_000_000, 200_000_000


class Workspace:
    def __init__(self, project: Path) -> None:
        self._project, home = project, project / UNDO_FOLDER
        if home.is_symlink():
            raise UsageError(f"{home} is a symbolic link")
        home.mkdir(exist_ok=True)
        replace_file(home / ".gitignore", b"*\n")
        #: What the last recorded run printed and wrote.
        self.last_run = home / "last-run"
        if self.last_run.is_symlink():
            self.last_run.unlink()
        shutil.rmtree(self.last_run, ignore_errors=True)
        self.last_run.mkdir(mode=0o700)
        #: For the probe. It stays if anything in it could not be put back.
        self.folder = Path(tempfile.mkdtemp(prefix="recording-", dir=home))
        (self.folder / "touched").mkdir()
        self._listed = self._list()
        self._before = dict(self._save_project())

    def restore(self) -> list[str]:
        """Returns a warning for each file that is not as it was."""
        warnings = list(self._restore_touched())
        for folder in (path for path, is_folder in self._listed.items() if is_folder):
            with contextlib.suppress(OSError):
                folder.mkdir()
        for path, (signature, saved) in self._before.items():
            if not os.path.lexists(path):
                warnings += _put_back(saved, path)
            elif _signature(path) != signature:
                # Who changed it is not known: it may be an editor, or a run that is still going.
                is_lost = os.path.samestat(saved.lstat(), path.lstat())
                kept = "" if is_lost else f"; what it held before is in {saved}"
                warnings.append(f"{path} changed while the command ran{kept}")
        if warnings:
            for saved in (saved for _, saved in self._before.values()):
                if not any(warning.endswith(str(saved)) for warning in warnings):
                    saved.unlink()
        else:
            shutil.rmtree(self.folder, ignore_errors=True)
        files = (path for path, is_folder in self._list().items() if not is_folder)
        if left := [path for path in files if path not in self._listed]:
            more = f" and {len(left) - 1} more" if left[1:] else ""
            warnings.append(
                f"{left[0]}{more} appeared while the command ran, and may be yours. "
                "If the command made it, remove it, or the next run will find it"
            )
        return warnings

    def _restore_touched(self) -> Iterator[str]:
        """From the top down, so that no path is followed through a link."""
        records = (ready.parent for ready in self.folder.glob("touched/*/ready"))
        paths = {Path(os.fsdecode((each / "path").read_bytes())): each for each in records}
        closed: set[Path] = set()
        for path, record in sorted(paths.items()):
            if not closed.isdisjoint(path.parents):
                continue
            original, exists = record / "original", os.path.lexists(path)
            is_new = not os.path.lexists(original)
            if is_new or not _is_folder(original):
                closed.add(path)
            try:
                if exists and (is_new or _is_folder(path) != _is_folder(original)):
                    self._set_aside(path)
            except OSError as error:
                closed.add(path)
                kept = "" if is_new else f"; the originals are in {record.parent}"
                yield f"the run left {path} behind: {error.strerror}{kept}"
                continue
            if not is_new:
                yield from _put_back(original, path, (record / "ready").read_text())

    def _list(self) -> dict[Path, bool]:
        """The project's paths, each with whether it is a folder."""
        listed, files = {}, 0
        for path, is_folder in _paths_in(self._project):
            if (files := files + (not is_folder)) > _MAX_FILES:
                break
            listed[path] = is_folder
        return listed

    def _set_aside(self, path: Path) -> None:
        inside = path.is_relative_to(self._project)
        name = path.relative_to(self._project if inside else path.anchor)
        target = self.last_run / ("project" if inside else "elsewhere") / name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target)

    def _save_project(self) -> Iterator[tuple[Path, tuple[tuple[int, int], Path]]]:
        room = _MAX_TOTAL_BYTES
        for path in (path for path, is_folder in self._listed.items() if not is_folder):
            saved = self.folder / "before" / path.relative_to(self._project)
            with contextlib.suppress(OSError):
                status = path.lstat()
                saved.parent.mkdir(parents=True, exist_ok=True)
                if status.st_size > min(room, _MAX_COPY_BYTES):
                    os.link(path, saved)
                elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                    shutil.copy2(path, saved, follow_symlinks=False)
                    room -= status.st_size
                else:
                    continue
                yield path, (_signature(path), saved)


def _paths_in(project: Path) -> Iterator[tuple[Path, bool]]:
    for folder, subfolders, names in os.walk(project):
        if Path(folder) != project and ("pyvenv.cfg" in names or "conda-meta" in subfolders):
            subfolders.clear()
            continue
        yield from ((Path(folder, name), False) for name in names)
        yield from ((path := Path(folder, name), not path.is_symlink()) for name in subfolders)
        subfolders[:] = sorted(set(subfolders) - NEVER_ENTERED)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _signature(path: Path) -> tuple[int, int]:
    status = path.lstat()
    return status.st_size, status.st_mtime_ns


def _is_intact(path: Path, original: Path) -> bool:
    """Size and time cannot tell: a move or a copy keeps a time, which a checkout gives to many."""
    if not os.path.lexists(path) or _signature(path) != _signature(original):
        return False
    if path.is_symlink() and original.is_symlink():
        return path.readlink() == original.readlink()
    return filecmp.cmp(path, original, shallow=False)


def _put_back(original: Path, path: Path, inode: str = "") -> list[str]:
    try:
        if _is_folder(original):
            path.mkdir(original.stat().st_mode, parents=True, exist_ok=True)
        elif not _is_intact(path, original):
            path.parent.mkdir(parents=True, exist_ok=True)
            # A file that has taken this one's place may be a link to a third.
            is_same_file = os.path.lexists(path) and str(path.lstat().st_ino) == inode
            if path.is_symlink() or original.is_symlink() or not is_same_file:
                path.unlink(missing_ok=True)
            shutil.copy2(original, path, follow_symlinks=False)
    except OSError as error:
        return [f"{path} could not be put back ({error.strerror}); it is in {original}"]
    return []
