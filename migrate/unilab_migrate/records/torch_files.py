"""Open and write `.pt` files. A pickle is never run, and torch is imported only here."""

import io
import os
import re
import threading
import warnings
from importlib.util import find_spec
from types import ModuleType
from typing import Any, BinaryIO

from unilab_migrate.records.opening import FilePath, opened
from unilab_migrate.records.results import RecordError

MAX_INFLATION = 100
"""torch stores tensors uncompressed, so an archive that unpacks to far more is not its work."""

_ARCHIVE_START = b"PK\x03\x04"
_PICKLE_START = b"\x80"
_CHUNK_BYTES = 1 << 20
# torch has one list of allowed classes for all threads, and a load adds to it for a while.
_LOADING = threading.Lock()


def looks_like_pt(path: FilePath) -> bool:
    """Whether a file starts as `torch.save` starts one, in its current or its first format."""
    with opened(path) as file:
        return file.read(4).startswith((_ARCHIVE_START, _PICKLE_START))


def is_torchscript(path: FilePath) -> bool:
    """Whether a file is an exported program. torch tells them from checkpoints by this entry."""
    import zipfile

    try:
        with opened(path) as file:
            names = zipfile.ZipFile(file).namelist()
    except Exception:  # zipfile has no one error for damage
        return False
    return any(name.endswith("/constants.pkl") for name in names)


def read_pt(path: FilePath) -> Any:
    """The tensors and plain values in a `.pt` file, on the CPU."""
    with opened(path) as file:
        start = file.read(4)
        if start == _ARCHIVE_START:
            _check_archive(file)
        elif not start.startswith(_PICKLE_START):
            raise RecordError("not a file written by torch.save")
        torch = _import_torch()
        with _LOADING:
            return _load_with_numpy(torch, file)


def _load_with_numpy(torch: ModuleType, file: BinaryIO) -> Any:
    try:
        return _load(torch, file)
    except RecordError as refusal:
        if not re.search(r"would run (numpy\.|bytes,)", str(refusal)) or not find_spec("numpy"):
            raise
    from unilab_migrate.records.numpy_values import STAND_INS, without_stand_ins

    with torch.serialization.safe_globals(STAND_INS):
        return without_stand_ins(_load(torch, file))


def _load(torch: ModuleType, file: BinaryIO) -> Any:
    file.seek(0)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # what they warn of ends in an error of ours
            return torch.load(file, map_location="cpu", weights_only=True)
    except (MemoryError, RecordError):
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise RecordError(_why_refused(error)) from None


def pt_bytes(record: Any) -> bytes:
    buffer = io.BytesIO()
    try:
        _import_torch().save(record, buffer)
    except (RuntimeError, TypeError, MemoryError) as error:
        raise RecordError(f"torch cannot write the copy ({error})") from None
    return buffer.getvalue()


def _import_torch() -> ModuleType:
    try:
        import torch
    except ImportError:
        raise RecordError(
            "opening a .pt file needs torch. Run `pip install torch` in this tool's environment "
            "(with pipx: `pipx inject unilab-migrate torch`)"
        ) from None
    if torch.__version__ < "2.6":  # a TorchVersion compares as a version
        raise RecordError(
            f"torch {torch.__version__} can be made to run code even with weights_only "
            "(CVE-2025-32434). Upgrade it to 2.6 or later"
        )
    return torch


def _check_archive(file: BinaryIO) -> None:
    """Check each entry's CRC, which torch writes and never reads: a flipped bit would load."""
    import zipfile

    try:
        archive = zipfile.ZipFile(file)
        entries = archive.infolist()
        is_inflated = sum(entry.file_size for entry in entries) > MAX_INFLATION * max(
            os.fstat(file.fileno()).st_size, _CHUNK_BYTES
        )
        for entry in () if is_inflated else entries:
            if entry.CRC:  # zero when the writer turned checksums off
                with archive.open(entry) as stored:
                    while stored.read(_CHUNK_BYTES):
                        pass
    except Exception as error:  # zipfile, too, has no one error for damage
        raise RecordError(f"the archive is cut short or damaged ({error})") from None
    if is_inflated:
        raise RecordError(f"the archive unpacks to more than {MAX_INFLATION} times its size")
    if not any(entry.filename.endswith("/data.pkl") for entry in entries):
        raise RecordError("a zip archive, but no checkpoint. If it holds one, unpack it first")


def _why_refused(error: Exception) -> str:
    text = str(error)
    needed = re.search(r"GLOBAL (\S+)|but got <class '([^']+)'>", text)
    if needed:
        return (
            f"refused: loading it would run {needed[1] or needed[2]}, and only tensors and plain "
            "values are read. If you trust the file, save its state dicts alone and use that copy"
        )
    if "TorchScript" in text:
        return "refused: a TorchScript program, not a checkpoint of tensors and plain values"
    if re.search("Unsupported operand 149|Invalid magic number", text):  # 149 starts a frame
        return (
            "refused: written by `pickle`, or with a pickle_protocol above 3, so torch cannot read "
            "it safely. If you trust the file, save it again with torch.save's defaults"
        )
    detail = text.partition("WeightsUnpickler error:")[2].strip() or text
    first_sentence = re.split(r"\n|\. ", detail)[0][:200]
    return f"torch cannot read it; it may be cut short or damaged ({first_sentence or 'no data'})"
