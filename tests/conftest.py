"""Settings that every test shares: nothing leaves this machine, and property tests repeat."""

import gc
import os
import runpy
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

SITE = Path(__file__).with_name("site")

runpy.run_path(str(SITE / "sitecustomize.py"))
os.environ.update(
    PYTHONPATH=os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(SITE)])),
    WANDB_MODE="offline",
    RAY_USAGE_STATS_ENABLED="0",
    GLOO_SOCKET_IFNAME="lo0" if os.uname().sysname == "Darwin" else "lo",
    OMP_NUM_THREADS="1",
)
# A background job starts with Ctrl-C ignored, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # Or each `gc.collect()` would walk every library and every test.


def pytest_runtest_setup(item):
    if marker := item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
        kind = "stand-in" if "standin_cuda" in sys.modules else "real"
        if marker.kwargs.get("only", kind) != kind:
            pytest.skip(f"needs the {marker.kwargs['only']} GPU")
