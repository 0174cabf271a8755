"""Which GPUs this process may use, read without loading torch or starting CUDA."""

import os
from itertools import takewhile

CUDA_VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"


def visible_cuda_entries(current_visible_devices: str | None = None) -> tuple[str, ...]:
    """The indices, UUIDs or MIG tokens in `CUDA_VISIBLE_DEVICES`, or in the text given.

    The result is empty both when the variable is unset and when it hides every GPU.
    """
    if current_visible_devices is None:
        current_visible_devices = os.environ.get(CUDA_VISIBLE_DEVICES, "")
    entries = filter(None, map(str.strip, current_visible_devices.split(",")))
    # CUDA stops reading at a negative index.
    return tuple(takewhile(lambda entry: not entry.startswith("-"), entries))
