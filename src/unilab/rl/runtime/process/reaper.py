"""Ends process groups whose parent was killed, and so could not stop them."""

import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


def wait_until(
    condition: Callable[[], object], timeout: float = math.inf, poll_s: float = 0.05
) -> bool:
    """Whether `condition` came true in time."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(poll_s)
    return True


def signal_group(group: int, signal_number: int) -> bool:
    """Whether the group still had a process to signal."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal_number)
        return True
    return False


@contextmanager
def reaper(grace_s: float) -> Iterator[Callable[[int], object]]:
    """Gives a function that takes a process group. Should this process die inside the block,
    each such group gets SIGTERM, and SIGKILL `grace_s` later."""
    command = [sys.executable, "-m", __name__, str(grace_s)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watcher:
        assert watcher.stdin
        pipe = watcher.stdin.fileno()
        try:
            yield lambda group: os.write(pipe, b"%d\n" % group)
        finally:
            watcher.kill()


if __name__ == "__main__":
    groups = [int(line) for line in sys.stdin]  # The pipe closes when the parent dies.
    groups = [group for group in groups if signal_group(group, signal.SIGTERM)]
    wait_until(lambda: not any(signal_group(group, 0) for group in groups), float(sys.argv[1]))
    for group in groups:
        signal_group(group, signal.SIGKILL)
