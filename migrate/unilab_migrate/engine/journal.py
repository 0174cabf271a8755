"""Applies a plan so that it can be undone, even after a kill or a full disk.

Each run leaves `.unilab-migrate/<run>/` under its PATH, holding `originals.zip`, which has the old
bytes and a manifest, then `seal`, and then `done` once every file has been written.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import os
import shutil
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from unilab_migrate.engine.atomic import for_each_file, replace_file, scratch_path
from unilab_migrate.engine.errors import UsageError
from unilab_migrate.engine.find import NEVER_ENTERED, UNDO_FOLDER, VERSION_CONTROL
from unilab_migrate.engine.findings import Change, Plan
from unilab_migrate.engine.git import Tracked

FORMAT_VERSION = 1
ARCHIVE, _DONE, _SEAL, _MANIFEST = "originals.zip", "done", "seal", "manifest.json"
_MINUTE_NS = 60 * 10**9


class Entry(NamedTuple):
    path: Path
    original: bytes
    #: The digest of what the run wrote there.
    after: str

    def is_as_migrated(self) -> bool:
        return os.path.isfile(self.path) and _digest(self.path.read_bytes()) == self.after


class Undone(NamedTuple):
    restored: list[Path]
    #: The files that were left as they are, with the cause.
    refused: dict[Path, str]
    #: The folders that now hold the originals of skipped files.
    copies: list[Path]


class Run(NamedTuple):
    """One run's undo data under one of its PATHs."""

    folder: Path

    @property
    def number(self) -> int:
        return int(self.folder.name)

    @property
    def base(self) -> Path:
        return self.folder.parent.parent

    def is_half_done(self) -> bool:
        """Whether one of this user's runs may have been stopped while it wrote."""
        if os.path.exists(self.folder / _DONE) or self.why_foreign():
            return False
        entries = self.entries()  # Data that cannot be read stops the run here.
        return self.is_sealed() or any(entry.is_as_migrated() for entry in entries)

    def is_sealed(self) -> bool:
        """Whether this user's run wrote the archive, right here. No copy keeps its seal."""
        try:
            seal = self.folder / _SEAL
            is_mine = seal.is_file() and _is_mine(seal)
            return is_mine and seal.read_bytes() == self._fingerprint()
        except OSError:
            return False

    def is_in_place(self) -> bool:
        """Whether the archive was written here during the run, which is named after its time.

        That is all that data from before seals can show. No copy keeps the time of a file's change.
        """
        archive = self.folder / ARCHIVE
        return archive.exists() and abs(archive.lstat().st_ctime_ns - self.number) < _MINUTE_NS

    def why_foreign(self) -> str | None:
        """Why this data cannot be from one of this user's runs."""
        # Some mounts show one owner for all files, so the owner of the project counts too.
        if not _is_mine(self.folder) and self.folder.stat().st_uid != self.base.stat().st_uid:
            return "it belongs to another user"
        if not self.is_sealed() and Tracked(self.folder).names:
            return "git tracks it, so it came with the repository"
        return None

    def touches(self, path: Path) -> bool:
        if self.base.is_relative_to(path):
            return True
        return any(entry.path.is_relative_to(path) for entry in self.entries())

    def entries(self) -> list[Entry]:
        with self._opened() as (manifest, read):
            return [
                Entry(_inside(self.base, file["path"]), read(file["original"]), file["after"])
                for file in manifest["files"]
            ]

    def companions(self) -> list[Run]:
        """The same run's data under its other PATHs."""
        with self._opened() as (manifest, _):
            bases = (Path(os.path.normpath(self.base / name)) for name in manifest.get("bases", ()))
            return [Run(base / UNDO_FOLDER / self.folder.name) for base in bases]

    def save(self, entries: Sequence[Entry], bases: Iterable[Path]) -> None:
        buffer, files = io.BytesIO(), []
        with zipfile.ZipFile(buffer, "w") as archive:
            for path, original, after in entries:
                name = path.relative_to(self.base).as_posix()
                member = "files/" + name.encode(errors="backslashreplace").decode()
                archive.writestr(member, original)
                files.append({"path": name, "original": member, "after": after})
            others = [os.path.relpath(base, self.base) for base in bases if base != self.base]
            manifest = {"version": FORMAT_VERSION, "files": files, "bases": others}
            archive.writestr(_MANIFEST, json.dumps(manifest))
        replace_file(self.folder / ARCHIVE, buffer.getvalue())

    def seal(self) -> None:
        (self.folder / _SEAL).unlink(missing_ok=True)
        (self.folder / _SEAL).write_bytes(self._fingerprint())

    def discard(self) -> None:
        undo_folder = self.folder.parent
        if not undo_folder.is_symlink():
            shutil.rmtree(self.folder, ignore_errors=True)
            ignore = undo_folder / ".gitignore"
            with contextlib.suppress(OSError):
                if set(undo_folder.iterdir()) <= {ignore, scratch_path(ignore)}:
                    shutil.rmtree(undo_folder)

    def _fingerprint(self) -> bytes:
        """The file system chooses both numbers, so whoever ships an archive cannot know them."""
        status = (self.folder / ARCHIVE).lstat()
        return f"{status.st_ino} {status.st_ctime_ns}\n".encode()

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[dict[str, Any], Callable[[str], bytes]]]:
        if not os.path.isfile(self.folder / ARCHIVE):  # It was stopped before it wrote to any file.
            yield {"files": []}, str.encode
            return
        try:
            with zipfile.ZipFile(self.folder / ARCHIVE) as archive:
                manifest = json.loads(archive.read(_MANIFEST))
                if manifest["version"] > FORMAT_VERSION:
                    raise UsageError(
                        f"{self.folder} was written by a newer unilab-migrate; undo it with that"
                    )
                yield manifest, archive.read
        except (OSError, zipfile.BadZipFile, zlib.error, ValueError, KeyError, TypeError) as error:
            raise UsageError(
                f"the undo data in {self.folder} cannot be used: {error}. "
                "Move that folder away to reach earlier runs"
            ) from None


def apply(plan: Plan, bases: set[Path]) -> None:
    """Write the plan's changes. Those that fail leave the plan, as errors."""
    by_base: dict[Path, list[Change]] = {}
    for change in plan.changes:
        nearest = next(folder for folder in change.path.parents if folder in bases)
        by_base.setdefault(nearest, []).append(change)
    # One name for the run in every folder, later than any run there whatever the clock says.
    earlier = (run for base in by_base for run in runs_in(base / UNDO_FOLDER))
    name = str(max([time.time_ns(), *(run.number + 1 for run in earlier if not run.why_foreign())]))
    failures: dict[Path, str] = {}
    runs = []
    for base, changes in by_base.items():
        run = Run(base / UNDO_FOLDER / name)
        try:
            _make_folder(run)
            run.save([Entry(c.path, c.before, _digest(c.after)) for c in changes], by_base)
            run.seal()
            runs.append(run)
        except OSError as error:
            run.discard()
            cause = f"its original could not be saved in {UNDO_FOLDER}: {error.strerror}"
            failures.update(dict.fromkeys((change.path for change in changes), cause))
    saved = (change for change in plan.changes if change.path not in failures)
    faults = for_each_file({change.path: partial(_write, change) for change in saved})
    failures |= {path: fault for path, fault in faults.items() if fault}
    for run in runs:
        if all(change.path in failures for change in by_base[run.base]):
            run.discard()
        else:
            with contextlib.suppress(OSError):
                (run.folder / _DONE).touch()
    plan.withdraw(failures)


def runs_around(path: Path) -> list[Run]:
    """The runs that may speak of `path`: above it, and anywhere below it."""
    found = [place / UNDO_FOLDER for place in path.parents]
    for folder, subfolders, _ in os.walk(path):
        if UNDO_FOLDER in subfolders:
            found.append(Path(folder, UNDO_FOLDER))
        subfolders[:] = set(subfolders) - NEVER_ENTERED
    return [run for folder in found if os.access(folder, os.R_OK) for run in runs_in(folder)]


def runs_in(folder: Path) -> list[Run]:
    """The runs recorded in an undo folder, oldest first."""
    if folder.is_symlink() or not folder.is_dir():
        return []
    found = (each for each in folder.iterdir() if each.name.isdecimal() and not each.is_symlink())
    return sorted(map(Run, found), key=lambda run: run.number)


def undo(runs: Sequence[Run], path: Path, skip: bool = False) -> Undone:
    """Put back the originals at or under `path`. A run's record keeps only what is not back."""
    result = Undone([], {}, [])
    for run, entries in [(run, run.entries()) for run in runs]:
        asked = [entry for entry in entries if entry.path.is_relative_to(path)]
        answers = for_each_file({entry.path: partial(_restore, *entry) for entry in asked})
        refused = {file: answer for file, answer in answers.items() if isinstance(answer, str)}
        result.restored.extend(file for file, answer in answers.items() if answer is True)
        result.refused.update(refused)
        if skip and refused:
            result.copies.append(_copy_out(run, [e for e in asked if e.path in refused]))
        left = [e for e in entries if e.path not in answers or (e.path in refused and not skip)]
        if not left:
            run.discard()
        elif len(left) < len(entries):
            was_sealed = run.is_sealed()
            run.save(left, [other.base for other in run.companions()])
            if was_sealed:
                run.seal()
    return result


def _copy_out(run: Run, entries: Sequence[Entry]) -> Path:
    import tempfile

    folder = Path(tempfile.mkdtemp(prefix="skipped-", dir=run.folder.parent))
    for entry in entries:
        copy = folder / entry.path.relative_to(run.base)
        copy.parent.mkdir(parents=True, exist_ok=True)
        replace_file(copy, entry.original)
    return folder


def _restore(path: Path, original: bytes, migrated_digest: str) -> bool | str:
    """Whether the file had to be put back, or why it cannot be."""
    if Path(os.path.realpath(path)) != path:
        return "its path now leads through a symbolic link"
    if not os.path.isfile(path):
        return "it was moved or deleted after the migration"
    try:
        scratch_path(path).unlink(missing_ok=True)
        current = path.read_bytes()
        if _digest(current) != migrated_digest:
            return False if current == original else "it was edited after the migration"
        replace_file(path, original)
    except OSError as error:
        return error.strerror or str(error)
    return True


def _is_mine(path: Path) -> bool:
    return not hasattr(os, "geteuid") or path.stat().st_uid == os.geteuid()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _write(change: Change) -> str | None:
    if _is_in_repository_data(change.path):
        return "it is version control's own"
    try:
        if change.path.is_symlink() or change.path.read_bytes() != change.before:
            return "something else changed it during this run"
        replace_file(change.path, change.after)
    except OSError as error:
        return f"it could not be written: {error.strerror}"
    return None


def _make_folder(run: Run) -> None:
    if run.folder.parent.is_symlink():
        raise OSError(0, "it is a symbolic link")
    run.folder.mkdir(mode=0o700, parents=True)  # The originals may be private.
    replace_file(run.folder.parent / ".gitignore", b"*\n")


def _inside(base: Path, name: str) -> Path:
    path = base.joinpath(*PurePosixPath(name).parts)
    if base not in path.parents or ".." in path.parts:
        raise ValueError(f"{name} leads out of the folder")
    if _is_in_repository_data(path):
        raise ValueError(f"{name} is version control's own")
    if not NEVER_ENTERED.isdisjoint(PurePosixPath(name).parts[:-1]):
        raise ValueError(f"{name} is in a folder that the codemod never edits")
    return path


def _is_in_repository_data(path: Path) -> bool:
    """Some file systems ignore case, and Windows also the dots and spaces that end a name."""
    return any(part.casefold().rstrip(". ") in VERSION_CONTROL for part in path.parts)
