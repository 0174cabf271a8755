import os
import signal
from contextlib import suppress

import psutil
import pytest

from tests.rl.runtime.runners.support import launch, wait_for


class Script:
    """A running training script, and every process seen to descend from it."""

    def __init__(self, *args):
        self.popen = launch(*args)
        self.family = {psutil.Process(self.popen.pid)}
        self.segments = set()

    def watch_until(self, condition):
        def look():
            with suppress(psutil.Error):
                self.family.update(psutil.Process(self.popen.pid).children(recursive=True))
            return condition()

        wait_for(look)
        look()

    def note_segments(self):
        """Remember the files in /dev/shm that the run has mapped."""
        for process in self.alive():
            with suppress(psutil.Error, AttributeError):
                paths = {entry.path for entry in process.memory_maps()}
                self.segments |= {path for path in paths if path.startswith("/dev/shm/")}

    def alive(self):
        living = []
        for process in self.family:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    living.append(process)
        return living

    def finish(self):
        """The exit status and output, once nothing of the run is left."""
        self.watch_until(lambda: self.popen.poll() is not None)
        wait_for(lambda: not self.alive())
        assert not [path for path in self.segments if os.path.exists(path)]
        return self.popen.returncode, self.popen.communicate()[0]


@pytest.fixture
def start():
    scripts = []
    yield lambda *args: scripts.append(Script(*args)) or scripts[-1]
    for script in scripts:
        for process in script.alive():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        script.popen.wait()
        script.popen.stdout.close()
