"""Form a torch.distributed group out of Ray actors."""

import os
import socket

import psutil
import torch.distributed as dist

from unilab.rl.runtime.ray.api import ray


class Rendezvous:
    """Rank 0 calls `host`; then every rank, 0 included, calls `join` with what it returned.

    Everything listens on the node's Ray address only, which is loopback on a private cluster.
    """

    def __init__(self, rank: int, world_size: int) -> None:
        self.rank, self.world_size = rank, world_size
        self.address = ray.util.get_node_ip_address()

    def host(self) -> tuple[str, int]:
        # Left to open its own socket, the store would listen on every interface.
        family = socket.AF_INET6 if ":" in self.address else socket.AF_INET
        listener = socket.create_server((self.address, 0), family=family)
        port = listener.getsockname()[1]
        self.store = dist.TCPStore(
            self.address,
            port,
            is_master=True,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )
        return self.address, port

    def join(self, meeting_point: tuple[str, int], device: str) -> None:
        if self.world_size == 1:
            return
        for interface, addresses in psutil.net_if_addrs().items():
            if any(entry.address == self.address for entry in addresses):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
                os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
        dist.init_process_group(
            "nccl" if device == "cuda" else "gloo",
            store=self.store if self.rank == 0 else dist.TCPStore(*meeting_point),
            rank=self.rank,
            world_size=self.world_size,
        )
