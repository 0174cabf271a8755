"""Applies a plan so that it can be undone, even after a kill or a full disk.

Each run leaves `.unilab-migrate/<run>/` under its PATH, holding `originals.zip`, which has the old
bytes and a manifest, and then `done` once every file has been written.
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
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from unilab_migrate.engine.atomic import for_each_file, replace_file, scratch_path
from unilab_migrate.engine.errors import UsageError
from unilab_migrate.engine.find import UNDO_FOLDER
from unilab_migrate.engine.findings import Change, Plan

FORMAT_VERSION = 1
ARCHIVE, DONE, _MANIFEST = "originals.zip", "done", "manifest.json"


class Undone(NamedTuple):
    restored: list[Path]
    #: The files that were left as they are, with the cause.
    refused: dict[Path, str]


def apply(plan: Plan) -> None:
    """Write the plan's changes. Those that fail leave the plan, as errors."""
    by_base: dict[Path, list[Change]] = {}
    for change in plan.changes:
        by_base.setdefault(change.base, []).append(change)
    # One name for the run in every folder, later than any run there whatever the clock says.
    earlier = (int(run.name) + 1 for base in by_base for run in runs_in(base / UNDO_FOLDER))
    name = str(max(time.time_ns(), *earlier, 0))
    failures: dict[Path, str] = {}
    runs = []
    for base, changes in by_base.items():
        run = base / UNDO_FOLDER / name
        try:
            _save_originals(run, changes)
            runs.append(run)
        except OSError as error:
            _discard(run)
            cause = f"its original could not be saved in {UNDO_FOLDER}: {error.strerror}"
            failures.update(dict.fromkeys((change.path for change in changes), cause))
    saved = (change for change in plan.changes if change.path not in failures)
    faults = for_each_file({change.path: partial(_write, change) for change in saved})
    failures |= {path: fault for path, fault in faults.items() if fault}
    for run in runs:
        if all(change.path in failures for change in by_base[run.parent.parent]):
            _discard(run)
        else:
            with contextlib.suppress(OSError):
                (run / DONE).touch()
    plan.withdraw(failures)


def runs_in(folder: Path) -> list[Path]:
    """The runs recorded in an undo folder, oldest first."""
    if folder.is_symlink() or not folder.is_dir():
        return []
    runs = (run for run in folder.iterdir() if run.name.isdecimal() and not run.is_symlink())
    return sorted(runs, key=lambda run: int(run.name))


def undo(runs: Sequence[Path]) -> Undone:
    """Put back the originals. A run's record goes once all of its files are back."""
    result = Undone([], {})
    for run in runs:
        originals = _read_originals(run)
        answers = for_each_file({entry[0]: partial(_restore, *entry) for entry in originals})
        refused = {path: answer for path, answer in answers.items() if isinstance(answer, str)}
        result.restored.extend(path for path, answer in answers.items() if answer is True)
        result.refused.update(refused)
        if not refused:
            _discard(run)
    return result


def _restore(path: Path, original: bytes, migrated_digest: str) -> bool | str:
    """Whether the file had to be put back, or why it cannot be."""
    try:
        scratch_path(path).unlink(missing_ok=True)
        current = path.read_bytes()
        if _digest(current) != migrated_digest:
            return False if current == original else "it was edited after the migration"
        replace_file(path, original)
    except OSError as error:
        return error.strerror or str(error)
    return True


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _write(change: Change) -> str | None:
    try:
        if change.path.is_symlink() or change.path.read_bytes() != change.before:
            return "something else changed it during this run"
        replace_file(change.path, change.after)
    except OSError as error:
        return f"it could not be written: {error.strerror}"
    return None


def _save_originals(run: Path, changes: Sequence[Change]) -> None:
    if run.parent.is_symlink():
        raise OSError(0, "it is a symbolic link")
    run.mkdir(mode=0o700, parents=True)  # The originals may be private.
    replace_file(run.parent / ".gitignore", b"*\n")
    buffer, files = io.BytesIO(), []
    with zipfile.ZipFile(buffer, "w") as archive:
        for change in changes:
            name = change.path.relative_to(change.base).as_posix()
            member = "files/" + name.encode(errors="backslashreplace").decode()
            archive.writestr(member, change.before)
            files.append({"path": name, "original": member, "after": _digest(change.after)})
        archive.writestr(_MANIFEST, json.dumps({"version": FORMAT_VERSION, "files": files}))
    replace_file(run / ARCHIVE, buffer.getvalue())


def _read_originals(run: Path) -> list[tuple[Path, bytes, str]]:
    """Each file's path, its original, and the digest of what the run wrote there."""
    if not (run / ARCHIVE).exists():
        return []  # The run was stopped before it wrote to any file.
    try:
        with zipfile.ZipFile(run / ARCHIVE) as archive:
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["version"] > FORMAT_VERSION:
                raise UsageError(f"{run} was written by a newer unilab-migrate; undo it with that")
            return [
                (_inside(run.parent.parent, f["path"]), archive.read(f["original"]), f["after"])
                for f in manifest["files"]
            ]
    except (OSError, zipfile.BadZipFile, zlib.error, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"the undo data in {run} cannot be used: {error}") from None


def _inside(base: Path, name: str) -> Path:
    path = base.joinpath(*PurePosixPath(name).parts)
    if base not in path.parents or Path(os.path.realpath(path)) != path:
        raise ValueError(f"{name} leads through a link, or out of the folder")
    return path


def _discard(run: Path) -> None:
    if not run.parent.is_symlink():
        shutil.rmtree(run, ignore_errors=True)
        if not runs_in(run.parent):
            with contextlib.suppress(OSError):
                for leftover in (ignore := run.parent / ".gitignore", scratch_path(ignore)):
                    leftover.unlink(missing_ok=True)
                run.parent.rmdir()
