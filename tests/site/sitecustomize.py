"""Runs in the processes that tests start, unless a test gives them a PYTHONPATH of its own.

A third of a short process's time goes to collecting garbage among torch's objects.
"""

import atexit
import gc

gc.set_threshold(50_000, 20, 100)
atexit.register(gc.freeze)
