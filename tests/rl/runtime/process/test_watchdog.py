import subprocess
import sys
import threading

import pytest

from unilab.rl.runtime.process.watchdog import watchdog


def test_a_fault_interrupts_a_wait_even_inside_another_watchdog():
    inside = threading.Event()
    with (
        pytest.raises(OSError, match="stuck"),
        watchdog(lambda: OSError("stuck") if inside.is_set() else None),
        watchdog(lambda: None),
    ):
        inside.set()
        threading.Event().wait()


def test_a_wait_that_no_signal_interrupts_ends_the_process():
    program = """
import signal, threading
from unilab.rl.runtime.process import watchdog
watchdog.UNWIND_GRACE_S = 0.1
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
with watchdog.watchdog(lambda: OSError("stuck")):
    threading.Event().wait()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "Error: stuck\n")
