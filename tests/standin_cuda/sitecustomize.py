"""With this folder on PYTHONPATH, every process gets the stand-in: collectors and ranks too."""

import runpy
import sys
from pathlib import Path

runpy.run_path(str(Path(__file__).parent.with_name("site") / "sitecustomize.py"))  # This hides it.
if "resource_tracker" not in " ".join(sys.orig_argv):
    import standin_cuda

    standin_cuda.install()
