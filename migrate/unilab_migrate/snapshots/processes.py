"""Starts a command with the probe in it, and ends every process that it leads to."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import psutil

from unilab_migrate.engine.errors import UsageError

_PROBE = Path(__file__).with_name("probe")
_LAUNCHERS = ("python", "python3", "torchrun", "uv", "accelerate", "deepspeed")
# Shell scripts often set PYTHONPATH afresh. This puts the probe back, and steps out of the way.
_SHIM = """#!/bin/sh
export PYTHONPATH={probe}${{PYTHONPATH:+:$PYTHONPATH}}
shims={shims}:
case $PATH in *"$shims"*) PATH=${{PATH%%"$shims"*}}${{PATH#*"$shims"}};; *) exec {real} "$@";; esac
exec {name} "$@"
"""
_CLEAN_UP_SECONDS = 5
_TERMINATE_SECONDS = 3


class Command:
    """`folder` is where the probe writes, and `output` gets the command's stdout and stderr."""

    def __init__(
        self, words: Sequence[str], cwd: Path, folder: Path, output: Path, probe: dict[str, str]
    ) -> None:
        self._folder = folder
        env = {**os.environ, **probe, "UNILAB_PROBE": str(folder), "WANDB_MODE": "offline"}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_PROBE), env.get("PYTHONPATH")]))
        if os.name == "posix":
            env["PATH"] = os.pathsep.join([str(_write_shims(folder / "bin")), *os.get_exec_path()])
        try:
            with output.open("wb") as stream:
                self._first = subprocess.Popen(
                    words,
                    cwd=cwd,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=stream,
                    stderr=stream,
                    start_new_session=True,
                )
        except OSError as error:
            hint = f"; write `python {words[0]}`" if words[0].endswith(".py") else ""
            raise UsageError(f"{words[0]} could not be started: {error.strerror}{hint}") from None
        self._known = {first := psutil.Process(self._first.pid)}
        self._began = first.create_time()
        self._strangers: set[psutil.Process] = set()
        self._waiter = threading.Thread(target=self._first.wait, daemon=True)
        self._waiter.start()

    @property
    def status(self) -> int | None:
        return self._first.returncode

    def rest(self, seconds: float) -> None:
        """Sleep, but wake if the command ends."""
        if self._waiter.is_alive():
            self._waiter.join(seconds)
        else:
            time.sleep(seconds)

    def processes(self) -> list[psutil.Process]:
        """Those that still run, including any that left the session or lost their parent."""
        for process in psutil.process_iter():
            if process not in self._known and process not in self._strangers:
                (self._known if self._is_ours(process) else self._strangers).add(process)
        return list(filter(_is_running, self._known))

    def launchers(self) -> set[int]:
        """The ids of the processes above any of ours."""
        return {parent.pid for each in self.processes() for parent in _parents(each)}

    def end(self, is_waiting: bool) -> None:
        """`is_waiting` says that the trainers are parked in the probe, and will exit when told."""
        # Shells go first, or a script would run its next line, which may publish a result.
        python = {int(path.stem) for path in self._folder.glob("*.python")}
        shells = self.launchers() - python
        candidates = (each for each in self.processes() if each.pid in shells)
        _signal((each for each in candidates if python.isdisjoint(self._above(each))), "kill")
        (self._folder / "stop").touch()
        if is_waiting:
            self._wait(_CLEAN_UP_SECONDS, lambda process: process.pid in python)
        _signal(self.processes(), "terminate")
        self._wait(_TERMINATE_SECONDS, lambda _: True)
        deadline = time.monotonic() + _TERMINATE_SECONDS
        while (running := self.processes()) and time.monotonic() < deadline:
            _signal(running, "kill")
            time.sleep(0.02)

    def _above(self, process: psutil.Process) -> list[int]:
        """A fork of a Python process is Python too, though it never started the probe."""
        return [parent.pid for parent in _parents(process) if parent in self._known]

    def _wait(self, seconds: float, matters: Callable[[psutil.Process], bool]) -> None:
        deadline = time.monotonic() + seconds
        while any(map(matters, self.processes())) and time.monotonic() < deadline:
            time.sleep(0.02)

    def _is_ours(self, process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.Error, OSError):
            return process.create_time() >= self._began - 1 and (
                (os.name == "posix" and os.getsid(process.pid) == self._first.pid)
                or not self._known.isdisjoint(process.parents())
                or process.environ().get("UNILAB_PROBE") == str(self._folder)
            )
        return False


def _write_shims(folder: Path) -> Path:
    folder.mkdir()
    for name in _LAUNCHERS:
        if real := shutil.which(name):
            words = {"probe": _PROBE, "shims": folder, "real": real, "name": name}
            script = _SHIM.format(**{key: shlex.quote(str(word)) for key, word in words.items()})
            (folder / name).write_bytes(os.fsencode(script))
            (folder / name).chmod(0o700)
    return folder


def _parents(process: psutil.Process) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        return process.parents()
    return []


def _is_running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _signal(processes: Iterable[psutil.Process], how: str) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            getattr(process, how)()
