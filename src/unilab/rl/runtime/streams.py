"""Keeping a GPU busy: work that runs beside the host's, and results that are read later."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

# Named numbers, some of which may still be one-element tensors on a device.
Metrics = Mapping[str, Tensor | float]


class Readback:
    """A tensor on its way to the host. Only `get` waits, and only for work queued before this."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._copied = tensor.detach(), None
        if tensor.is_cuda:
            pinned = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
            self._tensor = pinned.copy_(self._tensor, non_blocking=True)
            self._copied = torch.cuda.Event()
            self._copied.record(torch.cuda.current_stream(tensor.device))

    @property
    def ready(self) -> bool:
        return self._tensor.is_cpu if self._copied is None else self._copied.query()

    def get(self) -> Tensor:
        if self._copied is not None and not self._copied.query():
            self._copied.synchronize()
        return self._tensor.cpu()


class MetricsReadback:
    """Metrics on their way to the host, in one transfer."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        away = {name: x for name, x in metrics.items() if isinstance(x, Tensor) and not x.is_cpu}
        self._away = list(away)
        if away:
            self._readback = Readback(torch.stack([value.reshape(()) for value in away.values()]))

    @property
    def is_on_device(self) -> bool:
        return bool(self._away)

    def get(self) -> dict[str, float]:
        fetched = zip(self._away, self._readback.get().tolist(), strict=True) if self._away else ()
        values = {**self._metrics, **dict(fetched)}
        return {name: x.item() if hasattr(x, "item") else x for name, x in values.items()}


def read_metrics(metrics: Metrics) -> dict[str, float]:
    """Bring metrics to the host now."""
    return MetricsReadback(metrics).get()


def download(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """`tensors` on the host, after one wait for CUDA. Those already there are not copied."""
    copies = {name: Readback(tensor) for name, tensor in tensors.items()}
    for copy in reversed(copies.values()):  # Once the last has arrived, all have.
        copy.get()
    return {name: copy.get() for name, copy in copies.items()}


def upload(tensor: Tensor, device: str | torch.device) -> Tensor:
    """`tensor` on `device`, with no wait on CUDA. The caller may overwrite the original at once."""
    if tensor.is_cpu and torch.device(device).type == "cuda":
        # torch keeps a pinned block until the copy from it is done.
        pinned = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)
        return pinned.to(device, non_blocking=True)
    return tensor.to(device)


class UpdateStream:
    """A CUDA stream for the learner's updates, so that an env and the host need not wait for them.

    The env keeps the current stream, because simulators assume it. Off CUDA, this does nothing.
    """

    def __init__(self, device: str | torch.device) -> None:
        self._device = torch.device(device)
        self._stream = torch.cuda.Stream(self._device) if self._device.type == "cuda" else None

    @contextmanager
    def fork(self) -> Iterator[None]:
        """Queue a block's work after all so far. Call `join` before using what it writes."""
        if self._stream is None:
            yield
            return
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.stream(self._stream):
            yield

    def join(self) -> None:
        """Make later work follow the updates. The host does not wait."""
        if self._stream is not None:
            torch.cuda.current_stream(self._device).wait_stream(self._stream)

    @property
    def is_busy(self) -> bool:
        return self._stream is not None and not self._stream.query()
