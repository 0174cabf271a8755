"""The collectives that keep data-parallel APPO, SAC and FlashSAC learners identical."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.distributed import context
from unilab.rl.runtime.distributed.processes import RankError, is_broken_collective
from unilab.rl.runtime.process.reaper import wait_until

_LAST_COLLECTIVE_S = 0.2


def leave_process_group() -> None:
    # torch 2.7 holds the GIL as it joins gloo's threads, which need it to drop a tensor.
    time.sleep(_LAST_COLLECTIVE_S)
    dist.destroy_process_group()


def backend_for(device: str) -> str:
    return "nccl" if torch.device(device).type == "cuda" else "gloo"


class DpParameterSync:
    """A process group on one machine. Every rank must make the same calls in the same order.

    Ranks that start from the same weights and apply the same averaged gradients stay equal, so
    optimiser state never has to travel.
    """

    def __init__(
        self,
        *,
        world_size: int,
        rank: int,
        rendezvous_path: str,
        backend: str = "nccl",
        device: str | None = None,
        timeout_s: int = 120,
    ) -> None:
        if world_size < 2:
            raise SettingError(f"data parallel needs world_size >= 2, not {world_size}")
        context.check_rank(rank, world_size)
        self.world_size = world_size
        self.rank = rank
        self.rendezvous_path = str(rendezvous_path)
        self.backend = backend
        self.device = torch.device(device or ("cuda:0" if backend == "nccl" else "cpu"))
        self.timeout_s = timeout_s
        self._started = False
        self._host_group: Any = None
        self._sync_seconds, self._sync_calls = 0.0, 0

    @classmethod
    def in_folder(
        cls, log_dir: str, rank: int, world_size: int, device: str, timeout_s: int
    ) -> "DpParameterSync":
        """For ranks that meet in their run's log folder, over the backend that suits `device`."""
        return cls(
            world_size=world_size,
            rank=rank,
            rendezvous_path=context.resolve_dp_rendezvous_path(log_dir, rank=rank),
            backend=backend_for(device),
            device=device,
            timeout_s=timeout_s,
        )

    def start(self) -> None:
        """Wait for the other ranks and join them."""
        if self._started:
            return
        os.environ.update(context.single_machine_defaults())
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device.index or 0)
        path = os.path.abspath(self.rendezvous_path)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        timeout = timedelta(seconds=self.timeout_s)
        store = dist.FileStore(path, self.world_size)
        store.set_timeout(timeout)
        # Waiting here and not inside torch lets Ctrl-C, and news of a dead rank, get through.
        arrivals = [f"arrived/{rank}" for rank in range(self.world_size)]
        store.set(arrivals[self.rank], "yes")
        if not wait_until(lambda: store.check(arrivals), self.timeout_s):
            raise RankError(f"not all {self.world_size} ranks joined within {self.timeout_s} s")
        dist.init_process_group(
            self.backend, store=store, rank=self.rank, world_size=self.world_size, timeout=timeout
        )
        # Statistics are Python objects on the host. NCCL would pickle them through the GPU,
        # which waits for it, and which has faulted under load.
        is_gloo = self.backend == "gloo"
        self._host_group = None if is_gloo else dist.new_group(timeout=timeout, backend="gloo")
        self._started = True

    def close(self) -> None:
        if self._started and dist.is_initialized():
            leave_process_group()
        self._started = False

    @torch.no_grad()
    def broadcast_from_rank0(self, tensors: Mapping[str, Tensor]) -> None:
        """Give every rank rank 0's values, in place."""
        for name in sorted(tensors):
            staged = tensors[name].to(self.device).contiguous()
            dist.broadcast(staged, src=0)
            tensors[name].copy_(staged)

    @torch.no_grad()
    def allreduce_mean(self, tensors: Sequence[Tensor]) -> None:
        """Replace floating-point tensors with their mean over ranks, in one collective."""
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        dist.all_reduce(flat)
        parts = flat.div_(self.world_size).split([tensor.numel() for tensor in tensors])
        for tensor, part in zip(tensors, parts, strict=True):
            tensor.copy_(part.view(tensor.shape))

    def average(self, value: Tensor) -> Tensor:
        """The mean of a floating-point tensor over ranks, as a new tensor."""
        self.allreduce_mean([mean := value.clone()])
        return mean

    def allreduce_gradients(self, parameters: Iterable[Tensor]) -> None:
        """Average one optimiser's gradients. Call it between `backward` and clipping."""
        started = time.perf_counter()
        gradients = [p.grad for p in parameters if p.requires_grad and p.grad is not None]
        if not gradients:
            raise ValueError("there is no gradient to average: call backward first")
        self.allreduce_mean(gradients)
        self._sync_seconds += time.perf_counter() - started
        self._sync_calls += 1

    def lost_rank_before_update(self, error: BaseException) -> bool:
        """Whether `error` is another rank's end, with no gradient averaged in this iteration."""
        is_lost = isinstance(error, RankError) or is_broken_collective(error)
        return is_lost and not self._sync_calls

    def take_gradient_sync_metrics(self) -> tuple[float, int]:
        """Seconds and calls spent averaging gradients since this was last asked."""
        metrics = self._sync_seconds, self._sync_calls
        self._sync_seconds, self._sync_calls = 0.0, 0
        return metrics

    def allreduce_statistics(
        self,
        *,
        mean: Mapping[str, float] | None = None,
        total: Mapping[str, float] | None = None,
    ) -> dict[str, float]:
        """Average or add named numbers, each over the ranks that have it."""
        everyone: list = [None] * self.world_size
        mine = [{k: float(v) for k, v in (part or {}).items()} for part in (mean, total)]
        dist.all_gather_object(everyone, mine, group=self._host_group)
        means, totals = map(_by_name, zip(*everyone, strict=True))
        if both := sorted(means.keys() & totals.keys()):
            raise ValueError(f"a statistic cannot be both a mean and a total: {both}")
        averages = {name: sum(values) / len(values) for name, values in means.items()}
        return averages | {name: sum(values) for name, values in totals.items()}


def _by_name(ranks: Iterable[Mapping[str, float]]) -> dict[str, list[float]]:
    merged: dict[str, list[float]] = {}
    for numbers in ranks:
        for name, value in numbers.items():
            merged.setdefault(name, []).append(value)
    return merged
