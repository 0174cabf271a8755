"""Saving by the clock, so that a hard kill costs minutes whatever `save_interval` says."""

import os
import time
from collections.abc import Callable
from pathlib import Path

SAVE_INTERVAL_S = 300.0


class Autosave:
    """Only the newest such checkpoint is kept, and only until a regular one follows it."""

    def __init__(self, interval_s: float = SAVE_INTERVAL_S) -> None:
        self.interval_s = interval_s
        self._last_save = time.monotonic()
        self._temporary: Path | None = None

    def save_if_due(self, save: Callable[[], str | None]) -> None:
        """`save` must call `note_save`, and return the path that it wrote."""
        if 0 < self.interval_s <= time.monotonic() - self._last_save and (path := save()):
            self._temporary = Path(path)

    def note_save(self, path: str | os.PathLike[str]) -> None:
        if self._temporary is not None and self._temporary.parent == Path(path).parent:
            if self._temporary != Path(path):
                self._temporary.unlink(missing_ok=True)
            self._temporary = None
        self._last_save = time.monotonic()
