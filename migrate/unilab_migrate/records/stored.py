"""A record on disk, of either kind: find it, map it, and save the mapped copy beside it."""

import io
import os

from unilab_migrate.records.json_files import JsonFile
from unilab_migrate.records.layouts import describe_layout, why_it_cannot_load
from unilab_migrate.records.mapper import map_record
from unilab_migrate.records.provenance import PROVENANCE_KEY, describe_origin
from unilab_migrate.records.results import RecordError
from unilab_migrate.records.torch_files import looks_like_pt, read_pt, write_pt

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
        self.obstacle = why_it_cannot_load(record) if self.is_tensor_file else None

    @property
    def description(self) -> str:
        """What the file is and where it came from, such as `run config from unilab-rl 1.2.0`."""
        record = self.mapped.record
        layout = describe_layout(record, self.is_tensor_file)
        origin = describe_origin(record.get(PROVENANCE_KEY, {})) if isinstance(record, dict) else ""
        return f"{layout} from {origin}" if origin else layout

    def to_bytes(self) -> bytes:
        if self._json:
            return self._json.render(self.mapped.record)
        buffer = io.BytesIO()
        try:
            write_pt(self.mapped.record, buffer)
        except (RuntimeError, TypeError, MemoryError) as error:
            raise RecordError(f"{self._path}: torch cannot write it again ({error})") from None
        return buffer.getvalue()

    def save_as(self, path: str) -> None:
        """Write the mapped copy, whole or not at all, where no file is yet."""
        from pathlib import Path

        from unilab_migrate.engine.atomic import replace_file

        data, destination = self.to_bytes(), Path(path)
        try:
            destination.touch(exist_ok=False)  # claims the name against anyone else
            try:
                replace_file(destination, data)
            except BaseException:
                destination.unlink()
                raise
        except OSError as error:
            raise RecordError(f"cannot write {path}: {error.strerror or error}") from None


def refuse_existing(path: str) -> None:
    if os.path.lexists(path):
        raise RecordError(f"{path} already exists, and is never overwritten. Name a new file")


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
