"""How far a run has come, and its plain-text form for pipes and log files."""

import errno
import os
import select
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

# The `total` of a run that something other than a count of iterations will end.
NO_LIMIT = 10**9


@dataclass
class Progress:
    """What a logger knows, for a display to show."""

    title: str
    total: int
    done: int = 0
    env_steps: int = 0
    status: str = ""
    checkpoint: str = ""
    scalars: dict[str, float] = field(default_factory=dict)
    started: float = field(default_factory=time.monotonic)
    # A resumed run starts part of the way in, so its pace counts from its first iteration.
    _first: tuple[int, float] | None = None

    def advance(self, done: int) -> None:
        self.done = done
        self._first = self._first or (done, time.monotonic())

    def elapsed(self) -> str:
        return format_duration(time.monotonic() - self.started)

    def count(self) -> str:
        return f"{self.done}/{self.total}" if self.total < NO_LIMIT else str(self.done)

    def facts(self) -> list[tuple[str, str]]:
        """The few figures that say how the run is going, as (label, text)."""
        facts = [("steps", f"{self.env_steps:,}")] if self.env_steps else []
        if "Train/mean_reward" in self.scalars:
            facts.append(("return", format_number(self.scalars["Train/mean_reward"])))
        if "Perf/total_fps" in self.scalars:
            facts.append(("steps/s", f"{self.scalars['Perf/total_fps']:,.0f}"))
        facts.append(("elapsed", self.elapsed()))
        if self._first and self._first[0] < self.done < self.total < NO_LIMIT:
            pace = (time.monotonic() - self._first[1]) / (self.done - self._first[0])
            facts.append(("left", format_duration(pace * (self.total - self.done))))
        return facts


class PlainLines:
    """Prints a line of progress every few seconds, without escape codes."""

    INTERVAL_S = 5.0

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._printed: int | None = None
        self._next_print = 0.0

    def update(self) -> None:
        if time.monotonic() >= self._next_print:
            self._print_progress()

    def stop(self) -> None:
        if self._printed not in (None, self._progress.done):
            self._print_progress()

    def _print_progress(self) -> None:
        progress = self._progress
        self._printed, self._next_print = progress.done, time.monotonic() + self.INTERVAL_S
        facts = [("iteration", progress.count()), *progress.facts()]
        say("  ".join(f"{label} {text}" for label, text in facts))


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str) -> None:
    with surviving_closed_output():
        print(printable(text), flush=True)


def closed_outputs() -> list[int]:
    """Those of stdout and stderr whose other end has closed. Only such have an error to poll."""
    watch = select.poll()
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        watch.register(stream.fileno(), 0)
    return [descriptor for descriptor, _ in watch.poll(0)]


@contextmanager
def surviving_closed_output() -> Iterator[None]:
    """If the terminal or pipe has gone, write nowhere from now on, and ask a run to stop."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EIO):
            raise
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for descriptor in closed_outputs():
            os.dup2(nowhere, descriptor)
        os.close(nowhere)
        if callable(signal.getsignal(signal.SIGHUP)):
            signal.raise_signal(signal.SIGHUP)


def format_number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"


def format_duration(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hour, minute = divmod(minutes, 60)
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"
