"""A record on disk, of either kind: find it, map it, and save the mapped copy beside it."""

import os

from unilab_migrate.records.json_files import JsonFile
from unilab_migrate.records.layouts import (
    UNKNOWN_TENSORS,
    describe_layout,
    needs_own_networks,
    why_it_cannot_load,
    why_its_run_cannot_load,
)
from unilab_migrate.records.mapper import map_record
from unilab_migrate.records.provenance import PROVENANCE_KEY, describe_origin
from unilab_migrate.records.results import RecordError
from unilab_migrate.records.torch_files import looks_like_pt, pt_bytes, read_pt

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TENSOR_SUFFIXES = (".pt", ".pth", ".ckpt")
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}


class StoredRecord:
    """One file, read and mapped. Raises `RecordError` when it cannot be."""

    def __init__(self, path: str, target: str) -> None:
        self._path = path
        self.is_tensor_file = path.lower().endswith(_TENSOR_SUFFIXES) or (
            not path.lower().endswith(_JSON_SUFFIXES) and looks_like_pt(path)
        )
        self._json = None if self.is_tensor_file else JsonFile(path)
        record = self._json.record if self._json else read_pt(path)
        try:
            self.mapped = map_record(record, target)
        except RecordError as error:
            raise RecordError(f"{path}: {error}") from None
        why_not = why_it_cannot_load if self.is_tensor_file else why_its_run_cannot_load
        self.obstacle = why_not(record)

    @property
    def description(self) -> str:
        """What the file is and where it came from, such as `run config from unilab-rl 1.2.0`."""
        record = self.mapped.record
        layout = describe_layout(record, self.is_tensor_file)
        origin = describe_origin(record.get(PROVENANCE_KEY, {})) if isinstance(record, dict) else ""
        return f"{layout} from {origin}" if origin else layout

    @property
    def use(self) -> str:
        """What the library can do with a file that has no `obstacle`."""
        # It cannot build a run from settings that name code with no successor.
        is_unbuildable = any(p.pointer.startswith("/config/algo/") for p in self.mapped.problems)
        if is_unbuildable or self.description.startswith(UNKNOWN_TENSORS):
            return "readable"
        if self.is_tensor_file and needs_own_networks(self.mapped.record):
            return "needs your own network classes"
        return "loads"

    @property
    def verdict(self) -> str:
        changes, problems = self.mapped.changes, self.mapped.problems
        parts = [f"{len(changes)} mapped"] if changes else []
        parts += [f"{len(problems)} left for a person"] if problems else []
        return ", ".join(parts) or "nothing to map"

    def to_bytes(self) -> bytes:
        return (self._json.render if self._json else pt_bytes)(self.mapped.record)

    def save_as(self, path: str) -> None:
        """Write the mapped copy, whole or not at all, where no file is yet."""
        from pathlib import Path

        from unilab_migrate.engine.atomic import replace_file

        if path.lower().endswith(_JSON_SUFFIXES if self.is_tensor_file else _TENSOR_SUFFIXES):
            raise RecordError(f"{path} is named for another format. A copy keeps the original's")
        data, destination = self.to_bytes(), Path(path)
        try:
            # This claims the name against anyone else. A private file's copy is private too.
            destination.touch(os.stat(self._path).st_mode & 0o666 | 0o600, exist_ok=False)
            try:
                replace_file(destination, data)
            except BaseException:
                destination.unlink()
                raise
        except FileExistsError:
            raise RecordError(f"{path} already exists, and is never overwritten") from None
        except OSError as error:
            raise RecordError(f"cannot write {path}: {error.strerror or error}") from None


def find_records(folder: str) -> list[str]:
    """The records and checkpoints under a folder, and any subfolder that cannot be listed."""
    found: list[str] = []
    unlisted: list[OSError] = []
    for parent, folders, files in os.walk(folder, onerror=unlisted.append):
        if parent != folder and _ENVIRONMENT_MARKS.intersection(files + folders):
            folders.clear()
            continue
        folders[:] = [name for name in folders if name[0] != "." and name != "node_modules"]
        found += [
            os.path.join(parent, name)
            for name in files
            if name[0] != "." and name.lower().endswith(_JSON_SUFFIXES + _TENSOR_SUFFIXES)
        ]
    return sorted(found + [error.filename for error in unlisted])
