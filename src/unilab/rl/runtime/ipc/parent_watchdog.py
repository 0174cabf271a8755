"""Ends a worker whose parent was killed and so could not stop it."""

import os
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from unilab.rl.runtime.process.reaper import wait_until


def install_parent_watchdog(
    stop_event: Any = None,
    *,
    parent_pid: int | None = None,
    poll_interval: float = 0.5,
    grace_period: float = 10.0,
    label: str = "collector",
) -> threading.Thread | None:
    """Once the parent is gone, set `stop_event`, and exit after `grace_period` seconds.

    Pass `parent_pid` from the parent: a worker that is orphaned while it starts cannot find it
    out. Nothing is installed when that is this very process.
    """
    parent = os.getppid() if parent_pid is None else parent_pid
    if parent == os.getpid():
        return None

    def watch() -> None:
        wait_until(lambda: os.getppid() != parent, poll_s=poll_interval)
        if stop_event is not None:
            stop_event.set()
        time.sleep(grace_period)
        with suppress(OSError, ValueError):
            print(f"{label}: exiting, as process {parent} is gone", file=sys.stderr, flush=True)
        os._exit(1)

    thread = threading.Thread(target=watch, name=f"{label} watchdog", daemon=True)
    thread.start()
    return thread
