"""Saves each file before the recorded program first changes it, so that it can be put back.

For each path, `touched/<digest>/` gets a file `path`, then an `original` unless the path is new,
and last `ready`, with a file's inode.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import threading
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
#: For each audit event, the places of its paths among its arguments, each with that of its dir_fd.
_EVENTS: dict[str, tuple[tuple[int, int | None], ...]] = {
    "open": ((0, None),),
    "os.truncate": ((0, None),),
    "os.mkdir": ((0, 2),),
    "os.remove": ((0, 1),),
    "os.rmdir": ((0, 1),),
    "os.rename": ((0, 2), (1, 3)),
    "os.link": ((1, 3),),
    "os.symlink": ((1, 2),),
    "shutil.rmtree": ((0, None),),
}
# Caches are shared with other programs, and slow to fill again.
_CACHE = re.compile(r"/(__pycache__|site-packages|\.cache|torchinductor_[^/]*)(/|$)")
_SYSTEM = re.compile(r"/(dev|proc|sys|tmp/ray)(/|$)")


class Guard:
    def __init__(self, folder: str, project: str) -> None:
        self._folder, self._project = folder, os.path.join(project, "")
        self._hidden_in_home = os.path.join(os.path.realpath(os.path.expanduser("~")), ".")
        self._seen: set[str] = set()
        self._new_in_caches: set[str] = set()
        self._thread = threading.local()

    def on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in _EVENTS or (event == "open" and not args[2] & _WRITING):
            return
        # What a rename brings is taken away again, so even a cache's file must be saved.
        is_taken = event == "os.rename" and not self._is_exempt(
            os.path.realpath(os.fsdecode(args[1]))
        )
        for place, dir_fd in _EVENTS[event]:
            if not isinstance(args[place], int) and (dir_fd is None or args[dir_fd] in (-1, None)):
                self._before(event, os.fsdecode(args[place]), even_if_exempt=is_taken)

    def wrapping(self, function: str, keyword: str) -> Callable[[ModuleType], None]:
        """For a `function(data, path)` that writes from compiled code, with no audit event."""

        def wrap(module: ModuleType) -> None:
            save = getattr(module, function)

            @functools.wraps(save)
            def guarded(*args: Any, **kwargs: Any) -> Any:
                path = args[1] if len(args) > 1 else kwargs.get(keyword)
                if isinstance(path, str) or hasattr(path, "__fspath__"):
                    self._before("open", os.fsdecode(path))  # type: ignore[arg-type]
                return save(*args, **kwargs)

            setattr(module, function, guarded)

        return wrap

    def _before(self, event: str, path: str, even_if_exempt: bool = False) -> None:
        if getattr(self._thread, "is_saving", False):
            return
        if event in ("open", "os.truncate", "os.mkdir"):
            path = os.path.realpath(path)
            if os.path.isdir(path):
                return
        else:  # These act on a link itself.
            folder, name = os.path.split(path.rstrip(os.sep))
            path = os.path.normpath(os.path.join(os.path.realpath(folder), name))
        if self._is_exempt(path) and not even_if_exempt:
            if event in ("open", "os.mkdir") and not os.path.lexists(path):
                self._new_in_caches.add(path)  # Such as a download, which needs no saving.
            return
        self._thread.is_saving = True
        try:
            self._save(path, with_contents=event in ("os.rename", "shutil.rmtree"))
        finally:
            self._thread.is_saving = False

    def _is_exempt(self, path: str) -> bool:
        if path.startswith(self._folder):
            return True
        if path.startswith(self._project):
            return bool(_CACHE.search(path, len(self._project) - 1))
        is_setting = path.startswith(self._hidden_in_home)
        return is_setting or bool(_SYSTEM.match(path) or _CACHE.search(path))

    def _save(self, path: str, with_contents: bool) -> None:
        """If this fails, as on a full disk, so does the change that the program asked for."""
        if path.startswith(self._folder) or path in self._new_in_caches:
            return
        is_file = os.path.islink(path) or os.path.isfile(path)
        is_folder = not is_file and os.path.isdir(path)
        for name in os.listdir(path) if is_folder and with_contents else ():
            self._save(os.path.join(path, name), with_contents)
        if path in self._seen or (os.path.exists(path) and not (is_file or is_folder)):
            return
        import hashlib
        import shutil
        import time

        digest = hashlib.sha256(os.fsencode(path)).hexdigest()
        record = os.path.join(self._folder, "touched", digest)
        try:
            os.mkdir(record)
        except FileExistsError:  # Another process is first. It must finish before this one writes.
            while os.path.isdir(record) and not os.path.exists(os.path.join(record, "ready")):
                time.sleep(0.01)
            return
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(shutil.rmtree, record)
            with open(os.path.join(record, "path"), "wb") as stream:
                stream.write(os.fsencode(path))
            if is_folder:
                os.mkdir(os.path.join(record, "original"))
                shutil.copymode(path, os.path.join(record, "original"))
            elif is_file:
                shutil.copy2(path, os.path.join(record, "original"), follow_symlinks=False)
            with open(os.path.join(record, "ready"), "wb") as stream:
                stream.write(b"%d" % os.lstat(path).st_ino if is_file else b"")
            on_failure.pop_all()
        self._seen.add(path)
