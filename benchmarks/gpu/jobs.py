"""Commands that start together, and that may pause themselves to be timed one by one."""

import math
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import harness


class Job:
    """A command in a process group of its own, with its output in `log`."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str], deadline: float
    ) -> None:
        self.log, self._deadline = log, deadline
        self._is_late = False
        with log.open("w") as output:
            self._process = psutil.Popen(
                list(map(str, command)),
                cwd=harness.ROOT,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def wait_until_idle(self, cutoff: float = math.inf) -> None:
        """Wait until it has ended or paused. At `cutoff` or the deadline, end it."""
        while self._process.poll() is None and self._process.status() != psutil.STATUS_STOPPED:
            if time.monotonic() > min(cutoff, self._deadline):
                self._is_late = True
                self.kill()
            time.sleep(0.05)

    def finish(self) -> bool:
        """Let it run to its end, and say whether it succeeded."""
        self.wait_until_idle()
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGCONT)
            try:
                self._process.wait(max(self._deadline - time.monotonic(), 0))
            except psutil.TimeoutExpired:
                self._is_late = True
        succeeded = self._process.poll() == 0
        self.kill()
        return succeeded

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    @property
    def last_line(self) -> str:
        if self._is_late:
            return "it ran out of time, which a higher LIMIT allows for"
        lines = self.log.read_text(errors="replace").strip().splitlines()
        return lines[-1] if lines else "no output"
