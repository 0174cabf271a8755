"""Starting, watching and stopping the ranks of a data-parallel run on one machine."""

from __future__ import annotations

import os
import sys


def single_machine_defaults() -> dict[str, str]:
    """Variables that keep collectives on loopback, where the user has not set them."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    defaults = {
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        # NCCL's direct transports hang on some drivers when each rank sees only its own GPU.
        "NCCL_P2P_DISABLE": "1",
        "NCCL_SHM_DISABLE": "1",
    }
    return {name: value for name, value in defaults.items() if name not in os.environ}
