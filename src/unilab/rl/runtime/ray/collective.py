"""Form a torch.distributed group out of Ray actors.

Everything listens on the node's Ray address only, which is loopback on a private cluster.
"""

import os
import socket

import psutil
import torch.distributed as dist

from unilab.rl.runtime.distributed.sync import backend_for
from unilab.rl.runtime.ray.api import ray


def host_store() -> dist.TCPStore:
    """Rank 0's store. Every rank joins through its `host` and `port` while it is kept alive."""
    address = ray.util.get_node_ip_address()
    # Left to open its own socket, the store would listen on every interface.
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener = socket.create_server((address, 0), family=family)
    port = listener.getsockname()[1]
    return dist.TCPStore(
        address,
        port,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
        use_libuv=False,  # In torch 2.7, the libuv store cannot take over a socket.
    )


def join_group(meeting_point: tuple[str, int], rank: int, world_size: int, device: str) -> None:
    for interface, addresses in psutil.net_if_addrs().items():
        if any(entry.address == ray.util.get_node_ip_address() for entry in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    store = dist.TCPStore(*meeting_point)
    dist.init_process_group(backend_for(device), store=store, rank=rank, world_size=world_size)
