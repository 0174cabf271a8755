"""Where the `unilab-migrate` process starts."""

import atexit
import gc
import os
import sys


def run() -> None:
    # Modules and syntax trees are many small objects that stay alive: collecting only costs time.
    gc.set_threshold(500_000)
    status: list[object] = []
    atexit.register(_exit_at_once, status)  # Registered first, so every other handler runs.
    try:
        from unilab_migrate.cli import main

        main(prog_name="unilab-migrate")
    except KeyboardInterrupt:  # It came before click was there to answer it.
        raise SystemExit("Aborted!") from None
    except SystemExit as leaving:
        status.append(leaving.code)
        raise


def _exit_at_once(status: list[object]) -> None:
    """Skip the interpreter's teardown, which frees those objects one by one."""
    if status and isinstance(status[0], int):
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        except (OSError, AttributeError):  # A stream is closed, and the usual exit deals with it.
            return
        os._exit(status[0])


if __name__ == "__main__":
    run()
