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
import struct
import sys
import time
from typing import TYPE_CHECKING, Any

import torch
from unilab_probe_prints import GRADIENT, STEP, WEIGHTS, Table, local, sample, signs

if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType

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
        module.register_optimizer_step_pre_hook(_uncompiled(recorder.before_step)),
        module.register_optimizer_step_post_hook(_uncompiled(recorder.after_step)),
    ]


def _uncompiled(hook: Any) -> Any:
    """`torch.compile` would trace a hook with the step. Importing it here would be slow."""

    def call(*args: Any) -> None:
        (torch._dynamo.disable(hook) if "torch._dynamo" in sys.modules else hook)(*args)

    return call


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
        self._log: int | None = None
        #: By `id`, each tensor's number. The tensor is kept so that its `id` is not used again.
        self._numbers: dict[int, tuple[int, torch.Tensor]] = {}
        #: By the `id` of an optimiser, its tensors as its step began.
        self._params: dict[int, list[torch.Tensor]] = {}
        #: By the `id` of an optimiser's first tensor, its table and how deep its step now is.
        self._tables: dict[int, Table] = {}
        self._depths: dict[int, int] = {}

    def write(self, **event: object) -> None:
        if self._log is None:
            path = os.path.join(self._folder, f"{os.getpid()}.jsonl")
            self._log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.write(self._log, f"{json.dumps(event)}\n".encode())

    def before_step(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        params = self._params[id(optimizer)] = _parameters(optimizer)
        if not params or self._updates >= self._limit:
            return
        if params[0].is_cuda and torch.cuda.is_current_stream_capturing():
            self.write(fault="it records a CUDA graph, whose steps cannot be seen: turn that off")
            self._wait_and_exit()
        if not self._updates and any(frame.f_code.co_name == _WARM_UP for frame in _callers()):
            return
        # An optimiser may call its base class's step, or that of another which it wraps.
        key = id(params[0])
        self._depths[key] = self._depths.get(key, 0) + 1
        if self._depths[key] > 1:
            return
        weights = _samples(params)
        shapes = [weight.shape for weight in weights]
        if key not in self._tables or self._tables[key].shapes != shapes:
            self._tables[key] = Table(shapes)
        self._tables[key].put(WEIGHTS, weights)
        if not _has_closure(args, kwargs):
            _put_gradients(self._tables[key], optimizer, params)

    def after_step(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        params = self._params.get(id(optimizer))
        if not params or not self._depths.get(key := id(params[0])):
            return
        self._depths[key] -= 1
        # With `found_inf`, loss scaling has cancelled the step.
        if self._depths[key] or getattr(optimizer, "found_inf", 0):
            return
        table = self._tables[key]
        if _has_closure(args, kwargs):
            _put_gradients(table, optimizer, params)
        table.put(STEP, _samples(params))
        prints = table.fingerprints()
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
        # Packed, as printing the numbers would take as long as working them out.
        rows = (struct.pack("<i6d", self._numbers[id(p)][0], *values) for p, values in stepped)
        self.write(update=b"".join(rows).hex())
        if self._updates == 1:
            time.sleep(self._pause)
        if self._updates == self._limit:
            self._wait_and_exit()

    def add_noise(self, optimizer: Any) -> None:
        is_due = self.noise and self._updates + 1 >= self._noise_from
        for param in _parameters(optimizer) if is_due else ():
            weights = local(param.detach())
            if weights.is_floating_point():
                size = math.copysign(
                    max(torch.finfo(weights.dtype).eps, abs(self.noise)), self.noise
                )
                noise = signs().roll(self._updates).to(weights)
                noise = noise.repeat(weights.numel() // len(noise) + 1)[: weights.numel()]
                weights.data.mul_(1 + size * noise.view(weights.shape))

    def _wait_and_exit(self) -> None:
        """Other ranks may still need this one. The exit then runs the program's own clean-up."""
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        stop = os.path.join(self._folder, "stop")
        while not os.path.exists(stop) and time.monotonic() < deadline:
            time.sleep(0.01)
        raise SystemExit(130)


def _parameters(optimizer: Any) -> list[torch.Tensor]:
    """Those that a step can move. A master copy is handed its gradient, and requires none."""
    params = (param for group in optimizer.param_groups for param in group["params"])
    built = (param for param in params if not torch.nn.parameter.is_lazy(param))
    return [param for param in built if param.requires_grad or param.grad is not None]


def _has_closure(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """A closure computes the gradients inside the step."""
    return any(map(callable, (*args[1:], kwargs.get("closure"))))


def _put_gradients(table: Table, optimizer: Any, params: list[torch.Tensor]) -> None:
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in params]
    scale = getattr(optimizer, "grad_scale", None)
    table.put(GRADIENT, _samples(gradients), 1 if scale is None else float(scale))


def _samples(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    with torch.no_grad():
        return list(map(sample, tensors))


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
            # A subclass may have changed this method's arguments.
            named = torch.nn.Module.named_parameters(value, "" if name == "self" else name)
            modules.update({id(param): path for path, param in named})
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
        "is_coarse": param.dtype in (torch.float16, torch.bfloat16),
        "seed": torch.initial_seed(),
        "device": device,
        "python": platform.python_version(),
        "trainers": sorted({str(cls.__module__) for cls in classes} - {"builtins"}),
        "path": _search_path(),
        "modules": [name for name in list(sys.modules) if "." not in name],
    }
