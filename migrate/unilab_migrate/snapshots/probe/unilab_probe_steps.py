"""Fingerprints the weights, gradient and change of each tensor at each optimiser step.

Each process appends one JSON object a line to `<pid>.jsonl`. Nothing here draws from a random
generator or, unless noise is asked for, writes to a tensor of the program's.
"""

from __future__ import annotations

import functools
import json
import math
import os
import platform
import sys
import time
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType

#: Of a larger tensor, at most this many evenly spaced elements are read.
_MAX_ELEMENTS = 65_536
_MAX_WAIT_SECONDS = 60
#: Off-policy learners rehearse their updates on zeros in this method, and then take them back.
_WARM_UP = "prepare_for_collection"


def install(module: Any, folder: str) -> list[Any]:
    """`module` is `torch.optim.optimizer`. Returns the handles of the hooks."""
    recorder = _Recorder(folder)
    if not hasattr(module, "register_optimizer_step_pre_hook"):
        recorder.write(fault="it has a torch older than 2.0, whose optimisers cannot be watched")
        return []
    recorder.write(imported=_search_path())
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=recorder.reset)
    if recorder.noise:
        initialise = module.Optimizer.__init__

        @functools.wraps(initialise)
        def initialise_with_noise(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            initialise(optimizer, *args, **kwargs)
            recorder.add_noise(optimizer)

        module.Optimizer.__init__ = initialise_with_noise
    return [
        module.register_optimizer_step_pre_hook(recorder.before_step),
        module.register_optimizer_step_post_hook(recorder.after_step),
    ]


class _Recorder:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._limit = int(os.environ["UNILAB_PROBE_UPDATES"])
        #: In a control run, the share by which weights move, and the first update that sees it.
        self.noise, self._noise_from = map(float, os.environ["UNILAB_PROBE_NOISE"].split())
        self._pause = float(os.environ.get("UNILAB_PROBE_PAUSE", 0))
        self.reset()

    def reset(self) -> None:
        self._updates = 0
        #: By `id`, each tensor's number. The tensor is kept so that its `id` is not used again.
        self._numbers: dict[int, tuple[int, torch.Tensor]] = {}
        #: For each step under way: its depth, and the weights and gradients that it started with.
        self._open: dict[int, list[Any]] = {}

    def write(self, **event: object) -> None:
        with open(os.path.join(self._folder, f"{os.getpid()}.jsonl"), "a") as stream:
            stream.write(json.dumps(event) + "\n")

    def before_step(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        params = _parameters(optimizer)
        if not params or self._updates >= self._limit:
            return
        if params[0].is_cuda and torch.cuda.is_current_stream_capturing():
            self.write(fault="it records a CUDA graph, whose steps cannot be seen: turn that off")
            self._wait_and_exit()
        if not self._updates and any(frame.f_code.co_name == _WARM_UP for frame in _callers()):
            return
        # An optimiser may call its base class's step, or that of another which it wraps.
        if step := self._open.get(id(params[0])):
            step[0] += 1
            return
        # A closure computes the gradients inside the step.
        has_closure = any(map(callable, (*args[1:], kwargs.get("closure"))))
        gradients = None if has_closure else _gradients(optimizer, params)
        self._open[id(params[0])] = [1, _joined(_samples(params)), gradients]

    def after_step(self, optimizer: Any, _args: object, _kwargs: object) -> None:
        params = _parameters(optimizer)
        step = self._open.get(id(params[0])) if params else None
        if not step:
            return
        step[0] -= 1
        if step[0]:
            return
        _, weights, gradients = self._open.pop(id(params[0]))
        if getattr(optimizer, "found_inf", 0):  # Loss scaling cancelled the step.
            return
        if gradients is None:
            gradients = _gradients(optimizer, params)
        samples = _samples(params)
        parts = weights, gradients, _joined(samples) - weights
        prints = _fingerprints(parts, tuple(map(len, samples)))
        if stepped := [(param, prints[i]) for i, param in enumerate(params) if any(prints[i][2:])]:
            self._record(stepped)
            self.add_noise(optimizer)

    def _record(self, stepped: list[tuple[torch.Tensor, list[float]]]) -> None:
        if new := [param for param, _ in stepped if id(param) not in self._numbers]:
            frames = list(_callers())
            names = _names(frames)
            for param in new:
                number = len(self._numbers)
                self._numbers[id(param)] = number, param
                name = names.get(id(param), f"parameter {number}")
                self.write(tensor=name, shape=list(param.shape))
            self.write(setting=_setting(frames, new[0]))
        self._updates += 1
        self.write(update=[[self._numbers[id(param)][0], *values] for param, values in stepped])
        if self._updates == 1:
            time.sleep(self._pause)
        if self._updates == self._limit:
            self._wait_and_exit()

    def add_noise(self, optimizer: Any) -> None:
        is_due = self.noise and self._updates + 1 >= self._noise_from
        for param in _parameters(optimizer) if is_due else ():
            weights = _local(param.detach())
            if weights.is_floating_point():
                size = math.copysign(
                    max(torch.finfo(weights.dtype).eps, abs(self.noise)), self.noise
                )
                signs = _signs().roll(self._updates).to(weights)
                signs = signs.repeat(weights.numel() // len(signs) + 1)[: weights.numel()]
                weights.data.mul_(1 + size * signs.view(weights.shape))

    def _wait_and_exit(self) -> None:
        """Other ranks may still need this one. The exit then runs the program's own clean-up."""
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        stop = os.path.join(self._folder, "stop")
        while not os.path.exists(stop) and time.monotonic() < deadline:
            time.sleep(0.01)
        raise SystemExit(130)


def _parameters(optimizer: Any) -> list[torch.Tensor]:
    groups = optimizer.param_groups
    return [param for group in groups for param in group["params"] if param.requires_grad]


def _gradients(optimizer: Any, params: list[torch.Tensor]) -> torch.Tensor:
    joined = _joined(_samples([torch.zeros_like(p) if p.grad is None else p.grad for p in params]))
    scale = getattr(optimizer, "grad_scale", None)
    return joined if scale is None else joined / float(scale)


def _local(tensor: Any) -> torch.Tensor:
    """Of a sharded tensor, the part that this process holds."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def _samples(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    with torch.no_grad():
        return list(map(_sample, tensors))


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    tensor = _local(tensor)
    tensor = tensor.to_dense() if tensor.is_sparse else tensor
    flat = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).reshape(-1)
    if flat.numel() > _MAX_ELEMENTS:
        stride = math.ceil(flat.numel() / _MAX_ELEMENTS)
        while math.gcd(stride, flat.numel()) > 1:  # Or whole columns would be missed.
            stride += 1
        flat = flat[::stride]
    return flat if flat.is_cpu else flat.cpu()


def _joined(samples: list[torch.Tensor]) -> torch.Tensor:
    """One copy of them all, as a call for each would cost as much as a small network's step."""
    with torch.no_grad():
        joined = torch.cat(samples)
    return joined if joined.dtype == torch.float64 else joined.float()


def _fingerprints(parts: tuple[torch.Tensor, ...], sizes: tuple[int, ...]) -> list[list[float]]:
    """For each tensor and part, the norm and a random projection.

    Any change moves the projection by about that change's norm.
    """
    rows = torch.stack([*parts, _signs_for(sizes)])
    blocks = (block.double() for block in rows.split(list(sizes), dim=1))
    products = torch.stack([block @ block.T for block in blocks]).tolist()
    return [
        [value for i in range(len(parts)) for value in (math.sqrt(dots[i][i]), dots[i][-1])]
        for dots in products
    ]


@functools.lru_cache(maxsize=16)
def _signs_for(sizes: tuple[int, ...]) -> torch.Tensor:
    return torch.cat([_signs()[:size] for size in sizes])


@functools.lru_cache(maxsize=1)
def _signs() -> torch.Tensor:
    """The same ±1 on every machine and release. Stored snapshots depend on them."""
    import hashlib

    noise = bytearray(hashlib.shake_128(b"unilab").digest(_MAX_ELEMENTS))
    return (torch.frombuffer(noise, dtype=torch.uint8) & 1).float() * 2 - 1


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        if not frame.f_globals.get("__name__", "").startswith(("torch.", __name__)):
            yield frame
        frame = frame.f_back


def _names(frames: list[FrameType]) -> dict[int, str]:
    """Name tensors as the code that steps them does: by its variables and their attributes."""
    variables = [item for frame in frames for item in list(frame.f_locals.items())]
    variables += list(frames[0].f_globals.items()) if frames else []
    attributes = [
        (name if owner == "self" else f"{owner}.{name}", value)
        for owner, holder in variables
        if type(holder).__dictoffset__ and not issubclass(type(holder), (type, type(sys)))
        for name, value in list(getattr(holder, "__dict__", {}).items())
    ]
    modules, loose = {}, {}
    own = [item for item in attributes if "." not in item[0]]
    for name, value in reversed([*own, *variables, *attributes]):
        if issubclass(type(value), torch.nn.Module):
            prefix = "" if name == "self" else name
            modules.update({id(param): path for path, param in value.named_parameters(prefix)})
        elif issubclass(type(value), torch.Tensor):
            loose[id(value)] = name
    return {**loose, **modules}


def _search_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path]


def _setting(frames: list[FrameType], param: torch.Tensor) -> dict[str, object]:
    """What may explain a difference."""
    classes = [cls for frame in frames for cls in type(frame.f_locals.get("self")).__mro__]
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    if param.is_cuda:
        device = torch.cuda.get_device_name(param.device)
    else:
        device = f"{platform.machine()} {param.device.type}, threads: {torch.get_num_threads()}"
    return {
        "rank": torch.distributed.get_rank() if distributed else 0,
        "seed": torch.initial_seed(),
        "device": device,
        "python": platform.python_version(),
        "trainers": sorted({str(cls.__module__) for cls in classes} - {"builtins"}),
        "path": _search_path(),
        "modules": [name for name in list(sys.modules) if "." not in name],
    }
