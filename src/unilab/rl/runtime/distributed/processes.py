"""Rank processes that never outlive the process that started them.

Run as a module, this is the reaper: it waits for its parent to die, then ends the given ranks.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from unilab.rl.contracts.errors import UnilabError

STOP_GRACE_S = 10.0


class RankError(UnilabError, RuntimeError):
    """Another rank of the run failed."""


def wait_until(condition: Callable[[], object], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


class RankProcesses:
    """One process for each rank. Each leads a process group, which its collectors inherit."""

    def __init__(self, command: Sequence[str], variables: Mapping[int, Mapping[str, str]]) -> None:
        self._ranks: dict[int, subprocess.Popen[bytes]] = {}
        self._reaper = subprocess.Popen(
            [sys.executable, "-m", __name__], stdin=subprocess.PIPE, start_new_session=True
        )
        assert self._reaper.stdin
        try:
            for rank, extra in variables.items():
                process = self._ranks[rank] = subprocess.Popen(
                    command, env={**os.environ, **extra}, start_new_session=True
                )
                os.write(self._reaper.stdin.fileno(), b"%d\n" % process.pid)
        except BaseException:
            self.stop()
            raise

    def finished(self) -> bool:
        return None not in [process.poll() for process in self._ranks.values()]

    def failures(self) -> dict[int, int]:
        """The exit code of each rank that has ended badly."""
        return {rank: code for rank, process in self._ranks.items() if (code := process.poll())}

    def error(self) -> RankError | None:
        ends = [
            f"rank {rank} was killed by signal {-code}"
            if code < 0
            else f"rank {rank} failed with exit code {code}"
            for rank, code in self.failures().items()
        ]
        return RankError("the data-parallel run stopped: " + "; ".join(ends)) if ends else None

    def stop(self, grace_s: float = STOP_GRACE_S) -> None:
        """Ask the ranks to end, then kill whatever is left of them and their children."""
        try:
            for process in self._ranks.values():
                process.terminate()
            wait_until(self.finished, grace_s)
        finally:
            for process in self._ranks.values():
                _signal_group(process.pid, signal.SIGKILL)
                process.wait()
            self._reaper.kill()
            self._reaper.communicate()


def _signal_group(leader: int, signal_number: int) -> bool:
    """Whether the group still had a process to signal."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal_number)
        return True
    return False


def _reap() -> None:
    leaders = [int(line) for line in sys.stdin]  # The pipe closes when the parent dies.
    for leader in leaders:
        _signal_group(leader, signal.SIGTERM)
    wait_until(lambda: not any(_signal_group(leader, 0) for leader in leaders), STOP_GRACE_S)
    for leader in leaders:
        _signal_group(leader, signal.SIGKILL)


if __name__ == "__main__":
    _reap()
