"""Runs a command until it has made enough updates, and reads what the probe saw."""

from __future__ import annotations

import contextlib
import itertools
import json
import signal
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from unilab_migrate.engine.errors import UsageError
from unilab_migrate.engine.lock import exclusive
from unilab_migrate.snapshots.packages import versions_of
from unilab_migrate.snapshots.processes import Command
from unilab_migrate.snapshots.stored import Recording, Step, Tensor
from unilab_migrate.snapshots.workspace import Workspace
from unilab_migrate.terminal import plain

_POLL_SECONDS = 0.1
#: Listing the machine's processes costs far more than a poll.
_POLLS_PER_CENSUS = 10
#: Once one process has made its updates, how long another may go without one. The first is for a
#: process that has made none, as a collector never does.
_LINGER_SECONDS, _STRAGGLER_SECONDS = 2, 20
_PATIENCE_SECONDS = 30
_PAUSE_SECONDS = 1
_SHOWN_LINES, _SHOWN_BYTES = 15, 4000
_STOP_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]


class Job(NamedTuple):
    command: Sequence[str]
    directory: Path
    updates: int
    #: Seconds to wait for each update.
    timeout: float
    warn: Callable[[str], None]
    #: Seconds for which each trainer is held up after its first update.
    pause: float = 0

    def with_other_timing(self, earlier: Recording) -> Job:
        """Two runs of a race often end alike, so let any collector run ahead in the next one."""
        return self._replace(pause=_PAUSE_SECONDS) if earlier.has_workers else self

    def record(self, noise: float = 0, noise_from: int = 1) -> Recording:
        """Each weight is moved up or down by the share `noise`, from update `noise_from` on."""
        probe = {
            "UPDATES": self.updates,
            "NOISE": f"{noise} {noise_from}",
            "PAUSE": self.pause,
            "PROJECT": self.directory,
        }
        variables = {f"UNILAB_PROBE_{name}": str(value) for name, value in probe.items()}
        with exclusive([self.directory]), _deferred_signals() as received:
            space = Workspace(self.directory)
            output, log = space.last_run / "output.txt", Log(space.folder, self.updates)
            try:
                command = Command(self.command, self.directory, space.folder, output, variables)
                try:
                    fault = self._watch(command, log, received)
                finally:
                    command.end(is_waiting=log.has_enough)
            finally:
                for warning in space.restore():
                    self.warn(warning)
        if fault:
            _show_last_lines(output)
            raise UsageError(fault)
        return log.recording()

    def _watch(self, command: Command, log: Log, received: list[int]) -> str | None:
        """Wait until there is nothing more to record. Returns what went wrong, if anything."""
        last_update, has_warned = time.monotonic(), False
        for poll in itertools.count():
            if received:
                break
            status = command.status
            if poll % _POLLS_PER_CENSUS == 0 or status is not None:
                running = {process.pid for process in command.processes()}
            if log.read():
                last_update = time.monotonic()
            quiet = time.monotonic() - last_update
            if log.fault:
                return f"the command cannot be recorded, as {log.fault}"
            if log.has_enough:
                # One that has said nothing yet may be a trainer that is just starting.
                running = {process.pid for process in command.processes()}
                launchers = command.launchers() - log.events.keys()
                behind = [log.count(pid) for pid in running - launchers]
                behind = [count for count in behind if count < self.updates]
                if not behind or quiet > (_STRAGGLER_SECONDS if any(behind) else _LINGER_SECONDS):
                    return None
            elif status:
                how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
                return f"the command {how} {log.progress()}"
            elif status == 0 and (not running or (log.most and not running & log.events.keys())):
                return None if log.most else f"the command ended, and {log.why_nothing()}"
            elif quiet > self.timeout:
                why = "" if log.most else f": {log.why_nothing()}"
                return (
                    f"the command was stopped {log.progress()}, as it made none for "
                    f"{self.timeout:g} s{why}. If it is only slow, raise --timeout"
                )
            elif quiet > _PATIENCE_SECONDS and not has_warned:
                has_warned = True
                self.warn(f"no update for {quiet:.0f} s; waiting up to {self.timeout:g} s")
            command.rest(_POLL_SECONDS)
        return f"interrupted {log.progress()}"


class Log:
    """The events of each process that has imported torch, by process id."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder, self._limit = folder, limit
        self._offsets: dict[Path, int] = {}
        self.events: dict[int, dict[str, list[Any]]] = {}
        self.fault: str | None = None

    def read(self) -> bool:
        """Take in what is new, and say whether that includes an update."""
        has_news = False
        for path in self._folder.glob("*.jsonl"):
            with path.open("rb") as stream:
                stream.seek(self._offsets.get(path, 0))
                whole_lines = [line for line in stream if line.endswith(b"\n")]
            self._offsets[path] = self._offsets.get(path, 0) + sum(map(len, whole_lines))
            for event in map(json.loads, whole_lines):
                if "update" in event:
                    has_news, update = True, self.count(int(path.stem)) + 1
                    rows = struct.iter_unpack("<i6d", bytes.fromhex(event["update"]))
                    event["update"] = [(n, Step.rounded(update, values)) for n, *values in rows]
                for key, value in event.items():
                    self.events.setdefault(int(path.stem), {}).setdefault(key, []).append(value)
                if "imported" in event:  # Fills the cache, while the program has work of its own.
                    versions_of((), event["imported"])
                self.fault = event.get("fault", self.fault)
        return has_news

    def count(self, pid: int) -> int:
        return len(self.events.get(pid, {}).get("update", ()))

    @property
    def most(self) -> int:
        return max(map(self.count, self.events), default=0)

    @property
    def has_enough(self) -> bool:
        return self.most >= self._limit

    def progress(self) -> str:
        return f"after update {self.most}" if self.most else "before its first update"

    def why_nothing(self) -> str:
        if self.events:
            return "it imported torch, but no torch.optim optimiser changed a weight"
        if any(self._folder.glob("*.python")):
            return "it ran Python, but was not seen to import torch"
        return (
            "no Python process was seen in it. Python must run on this machine, outside a "
            "container, without -E, -I or -S, and with the PYTHONPATH that it is given"
        )

    def recording(self) -> Recording:
        trainers = [events for events in self.events.values() if "update" in events]
        trainers.sort(key=lambda events: (events["setting"][0]["rank"], events["update"][0]))
        # Data-parallel ranks hold the same numbers, which are kept once.
        updates = [events["update"] for events in trainers]
        distinct = [each for i, each in enumerate(trainers) if updates[i] not in updates[:i]]
        tensors = []
        for index, events in enumerate(distinct):
            label = f" in process {index + 1}" if len(distinct) > 1 else ""
            named = zip(events["tensor"], events["shape"], strict=True)
            own = [Tensor(name + label, tuple(shape), []) for name, shape in named]
            for number, step in itertools.chain.from_iterable(events["update"]):
                own[number].steps.append(step)
            tensors += [tensor for tensor in own if tensor.steps]
        settings = [setting for events in trainers for setting in events["setting"]]
        modules = {name for setting in settings for name in setting["modules"]}
        path = (folder for setting in settings for folder in setting["path"])
        return Recording(
            tensors,
            versions={"python": settings[0]["python"]} | versions_of(modules, path),
            device=settings[0]["device"],
            trainers=sorted({name for setting in settings for name in setting["trainers"]}),
            seeds=sorted({setting["seed"] for setting in settings}),
            has_workers=len(self.events) > len(trainers),
            is_coarse=any(setting["is_coarse"] for setting in settings),
        )


def _show_last_lines(output: Path) -> None:
    with output.open("rb") as stream:
        stream.seek(max(0, output.stat().st_size - _SHOWN_BYTES))
        for line in stream.read().decode(errors="replace").splitlines()[-_SHOWN_LINES:]:
            click.echo(f"| {plain(line)}", err=True)


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect requests to stop, so that none cuts short the clean-up."""
    received: list[int] = []
    before = [signal.signal(n, lambda number, _: received.append(number)) for n in _STOP_SIGNALS]
    try:
        yield received
    finally:
        for number, handler in zip(_STOP_SIGNALS, before, strict=True):
            signal.signal(number, handler)
    if received:
        raise UsageError("interrupted")
