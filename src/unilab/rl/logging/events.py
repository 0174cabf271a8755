"""Scalars in TensorBoard's event files.

TensorBoard's own writer and reader are slow to import and checksum in pure Python, so this
module frames its protobuf messages itself. A record is: length, checksum, message, checksum.
"""

import os
import struct
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from unilab.rl.contracts.errors import UnilabError

EVENT_FILES = "events.out.tfevents.*"

_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")


class EventFileError(UnilabError):
    """An event file whose contents do not match their checksums."""


class EventWriter:
    """Writes one new event file. Each step reaches the file at once, so a kill loses none."""

    def __init__(self, folder: str | Path) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        # Readers take files in the order of their names, which must be the order of writing.
        path = Path(folder, f"events.out.tfevents.{time.time():.6f}.{os.getpid()}")
        self._file = path.open("xb")
        self._append(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def write(self, scalars: Mapping[str, float], step: int) -> None:
        event = Event(wall_time=time.time(), step=step)
        add = event.summary.value.add
        for tag, value in scalars.items():
            add(tag=tag, simple_value=value)
        self._append(event)

    def close(self) -> None:
        self._file.close()

    def _append(self, event: Event) -> None:
        message = event.SerializeToString()
        length = _LENGTH.pack(len(message))
        self._file.write(length + _checksum(length) + message + _checksum(message))
        self._file.flush()


def discard_from(folder: Path, step: int) -> None:
    """Mark the points from `step` on as void: a resumed run goes on from before them."""
    try:
        has_later_points = any(point[0] >= step for point in read_points(folder))
    except EventFileError:  # As a crash may leave it. That must not stop the resume.
        has_later_points = True
    if has_later_points:
        writer = EventWriter(folder)
        for _ in range(2):  # TensorBoard takes the first mark for the start of the run.
            restart = SessionLog(status=SessionLog.START)
            writer._append(Event(wall_time=time.time(), step=step, session_log=restart))
        writer.close()


def read_points(folder: Path) -> Iterator[tuple[int, str, float]]:
    """Each step, tag and value in the event files in `folder`, in the order of writing."""
    points: list[tuple[float, int, str, float]] = []
    for path in sorted(folder.glob(EVENT_FILES)):
        for event in map(Event.FromString, _messages(path)):
            step, when = event.step, event.wall_time
            if event.HasField("session_log") and event.session_log.status == SessionLog.START:
                # A file that was opened before the mark may have been written to after it.
                points = [point for point in points if point[1] < step or point[0] > when]
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    points.append((when, step, value.tag, value.simple_value))
    return (point[1:] for point in points)


def read_scalars(folder: Path) -> dict[str, dict[int, float]]:
    """Tag -> step -> value, from the event files in `folder`. A later value of a step wins.

    Steps are in the order of writing.
    """
    scalars: dict[str, dict[int, float]] = defaultdict(dict)
    for step, tag, value in read_points(folder):
        scalars[tag].pop(step, None)
        scalars[tag][step] = value
    return dict(scalars)


def has_scalars(path: Path) -> bool:
    """Whether an event file holds more than its header."""
    return any(Event.FromString(message).summary.value for message in _messages(path))


def _messages(path: Path) -> Iterator[bytes]:
    """The whole records of a file. One that is still being written may end in half a record."""
    with path.open("rb") as file:

        def read_checked(size: int) -> bytes | None:
            data, checksum = file.read(size), file.read(_CHECKSUM.size)
            if len(checksum) < _CHECKSUM.size:
                return None
            if checksum != _checksum(data):
                raise EventFileError(f"{path} is damaged before byte {file.tell()}")
            return data

        while length := read_checked(_LENGTH.size):
            message = read_checked(*_LENGTH.unpack(length))
            if message is not None:
                yield message


def _checksum(data: bytes) -> bytes:
    """CRC-32C, rotated and offset as the TFRecord format asks."""
    crc = google_crc32c.value(data)
    return _CHECKSUM.pack((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)
