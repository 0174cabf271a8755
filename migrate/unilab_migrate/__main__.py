"""Where the `unilab-migrate` process starts."""

import atexit
import gc
import os
import sys

_HEAP_BYTES = 30 * 2**20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _MADV_HUGEPAGE = -1, -3, 14


def run() -> None:
    # Modules and syntax trees are many small objects that stay alive: collecting only costs time.
    gc.set_threshold(500_000)
    status: list[object] = []
    atexit.register(_exit_at_once, status)  # Registered first, so every other handler runs.
    if sys.argv[1:2] == ["codemod"] and sys.platform == "linux":
        _use_huge_pages()
    try:
        from unilab_migrate.cli import main

        main(prog_name="unilab-migrate")
    except KeyboardInterrupt:  # It came before click was there to answer it.
        raise SystemExit("Aborted!") from None
    except SystemExit as leaving:
        status.append(leaving.code)
        raise


def _use_huge_pages() -> None:
    """Reading a large project into small pages spends a tenth of the run on page faults."""
    import ctypes

    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt"):  # glibc has it, and musl does not.
        # With these, the block comes from the heap, which keeps it for later once it is freed.
        libc.mallopt(_M_MMAP_THRESHOLD, _HEAP_BYTES + 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _HEAP_BYTES)
        libc.malloc.restype = ctypes.c_size_t
        block = libc.malloc(_HEAP_BYTES)
        page = block - block % os.sysconf("SC_PAGESIZE")
        libc.madvise(ctypes.c_void_p(page), _HEAP_BYTES, _MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))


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
