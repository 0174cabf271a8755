"""With this folder on PYTHONPATH, every process gets the stand-in: collectors and ranks too."""

import sys

if "resource_tracker" not in " ".join(sys.orig_argv):
    import standin_cuda

    standin_cuda.install()
