"""A stand-in CUDA device on any build of torch: real numbers, CUDA's rules.

Tensors stay on the CPU, and their storage carries a label. The label makes `.device`, `.is_cuda`
and `.is_cpu` answer as on a GPU. A dispatch mode passes it on and refuses what CUDA refuses:
mixed devices, `.numpy()`, a generator of another device, a CPU tensor given to NCCL, and a wait
for the device while a graph records. CUDA graphs are recorded as aten calls on fixed memory and
replayed, so frozen Python values and replaced tensors go as wrong as on a GPU.

It is as slow a GPU as can be: queued work counts as unfinished until the host waits for it.

Not covered: autocast's casts, Triton, races between streams, kernels' own limits, and speed.
"""

import collections
import contextlib
import functools
import os
import sys
import types

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

aten, Base, CPU = torch.ops.aten, torch._C.TensorBase, torch.device("cpu")
ANY = "any"  # made inside C++ (autograd formulas, composites), which picks the right device itself
# `launches` counts the host's calls into the device, and `finished` those that it has waited for.
STATE = types.SimpleNamespace(
    making=None, graph=None, strict=False, current=0, launches=0, finished=0, installed=False
)
# The host's waits for the device, by the line that caused them.
SYNCS: collections.Counter = collections.Counter()
_RNG = torch.Generator()
_READS = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_COPIES = {aten.copy_, aten._foreach_copy_, aten.set_}
_SCALAR_OK = _INDEXING | {aten.fill_, aten.masked_fill_, aten.masked_fill, aten.where}


def tree_leaves(value):
    """As torch's, for the lists and dicts that operators take, in a tenth of the time."""
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return [value]
    leaves = []
    for item in value:
        leaves += tree_leaves(item) if isinstance(item, list | tuple | dict) else (item,)
    return leaves


def label(t):
    try:
        return getattr(Base.untyped_storage(t), "_on", None)
    except (RuntimeError, NotImplementedError):
        return None


def gpu(t):
    on = label(t)
    return torch.device("cuda", STATE.current) if on is ANY else on


def mark(t, on):
    Base.untyped_storage(t)._on = on
    return t


def count():
    seen = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (
        int(os.environ.get("STANDIN_GPUS", 2))
        if seen is None
        else len([part for part in seen.split(",") if part])
    )


def parse(device):
    """The stand-in GPU that `device` names, or None."""
    if device is None:
        return None
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type != "cuda":
        return None
    index = STATE.current if device.index is None else device.index
    if index >= count():
        raise RuntimeError("CUDA error: invalid device ordinal")
    return torch.device("cuda", index)


def sync(why):
    if STATE.graph is not None:
        raise RuntimeError(f"operation not permitted when stream is capturing: {why}")
    if STATE.strict:
        raise RuntimeError(f"called a synchronizing CUDA operation: {why}")
    STATE.finished = STATE.launches
    frame = sys._getframe()
    while frame and ("/torch/" in (name := frame.f_code.co_filename) or name == __file__):
        frame = frame.f_back
    SYNCS[f"{'/'.join(name.split('/')[-2:])}:{frame and frame.f_lineno} {why}"] += 1


def _mixed(func, found):
    raise RuntimeError(
        f"Expected all tensors to be on the same device, but found {found} (in {func})"
    )


class Rules(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types_, args=(), kwargs=None):
        kwargs, op = kwargs or {}, func.overloadpacket
        if func.namespace != "aten":
            return func(*args, **kwargs)
        composite = torch._C.DispatchKey.CompositeImplicitAutograd
        # In inference mode, composites arrive whole.
        if torch.is_inference_mode_enabled() and func.has_kernel_for_dispatch_key(composite):
            with self:
                return func._op_dk(composite, *args, **kwargs)
        inputs = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        labels = [label(x) for x in inputs]
        gpus = {on for on in labels if on not in (None, ANY)}
        hosts = [x for x, on in zip(inputs, labels, strict=True) if on is None]
        on = next(iter(gpus)) if gpus else None if hosts else ANY
        if op is aten.copy_:
            on = labels[0]
            if gpus and labels[0] is None and not (len(args) > 2 and args[2]):
                sync("copy to host")
            elif gpus and labels[1] is None and not (len(args) > 2 and args[2]) and args[1].dim():
                sync("blocking copy to device")
        elif gpus and op not in _COPIES:
            if op in _INDEXING and labels[0] is not None:
                hosts = [x for x in hosts if not any(x is index for index in args[1])]
                masks = [i for i in args[1] if i is not None and i.dtype is torch.bool]
                if masks and (op is aten.index or args[2].dim()):
                    sync("mask")
            scalars = (
                torch.Tag.pointwise in func.tags or op in _SCALAR_OK or "foreach" in func.name()
            )
            written = args[0] if func._schema.is_mutable and args else kwargs.get("out")
            if len(gpus) > 1 or any(x.dim() or not scalars or x is written for x in hosts):
                _mixed(func, sorted(map(str, gpus)) + ["cpu"] * bool(hosts))
            if op in _READS:
                sync(op.__name__)
        if STATE.making is not None:
            on = STATE.making if STATE.making is not CPU else None
        out = run(func, args, kwargs, on)
        known = {Base.untyped_storage(x)._cdata for x in inputs}
        fresh = [
            (at, x)
            for at, x in enumerate(tree_leaves(out))
            if isinstance(x, Tensor) and Base.untyped_storage(x)._cdata not in known
        ]
        for _, x in fresh:
            mark(x, on)
        if on is not None and (fresh or func._schema.is_mutable) and "empty" not in op.__name__:
            if STATE.graph is not None:
                STATE.graph.note(func, args, kwargs, on, fresh)
            else:
                STATE.launches += 1
        return out


def run(func, args, kwargs, on):
    if STATE.graph is not None:
        STATE.graph.remember(x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor))
    if torch.Tag.nondeterministic_seeded not in func.tags:
        return func(*args, **kwargs)
    if kwargs.get("generator") is not None or on in (None, ANY):
        return func(*args, **kwargs)
    host = torch.default_generator.get_state()  # The GPU has a random stream of its own.
    torch.default_generator.set_state(_RNG.get_state())
    try:
        return func(*args, **kwargs)
    finally:
        _RNG.set_state(torch.default_generator.get_state())
        torch.default_generator.set_state(host)


def _fixed(t):
    """What a kernel is given: an address for a GPU tensor, a value for a CPU one."""
    if label(t) is None:
        return t.detach().clone()
    view = _real["empty"](0, dtype=t.dtype)
    return view.set_(Base.untyped_storage(t), t.storage_offset(), t.shape, t.stride())


class Graph:
    def __init__(self):
        self.calls, self.before = [], {}

    def remember(self, tensors):
        for t in tensors:
            memory = Base.untyped_storage(t)
            if label(t) is not None and memory._cdata not in self.before:
                self.before[memory._cdata] = memory, memory.clone()

    def note(self, func, args, kwargs, on, fresh):
        fixed = tree_map_only(Tensor, _fixed, (args, kwargs))
        self.calls.append((func, *fixed, on, [(at, _fixed(x)) for at, x in fresh]))

    def pool(self):
        return None

    def replay(self):
        STATE.launches += 1
        with _disable_current_modes(), torch.no_grad():
            for func, args, kwargs, on, outputs in self.calls:
                out = tree_leaves(run(func, args, kwargs, on))
                for at, x in outputs:
                    x.copy_(out[at])


@contextlib.contextmanager
def record(graph, *_, **__):
    STATE.graph, stream = graph, _RNG.get_state()
    try:
        yield
    finally:  # Recording runs nothing.
        STATE.graph = None
        _RNG.set_state(stream)
        with _disable_current_modes():
            for memory, saved in graph.before.values():
                memory.copy_(saved)
        graph.before.clear()


@contextlib.contextmanager
def making(on):
    before, STATE.making = STATE.making, on
    try:
        yield
    finally:
        STATE.making = before


def factory(real, like=False, data=False):
    @functools.wraps(real)
    def make(*args, **kwargs):
        device, source = kwargs.get("device"), args[0] if args else None
        if real.__name__ == "as_tensor" and isinstance(source, Tensor):
            return source.to(device or source.device, kwargs.get("dtype") or source.dtype)
        follows = device is None and (like or data) and isinstance(source, Tensor)
        on = gpu(source) if follows else parse(device)
        if on is not None:
            kwargs["device"] = "cpu"
        kwargs.pop("pin_memory", None)
        generator, kind = kwargs.get("generator"), (on or CPU).type
        if generator is not None and generator.device.type != kind:
            raise RuntimeError(f"Expected a '{kind}' device type for generator")
        if data and on is not None:
            sync("blocking copy to device")
            with _disable_current_modes():
                made = real(*args, **kwargs)
                return mark(made if made.requires_grad else made.clone(), on)
        with making(on or CPU):
            return real(*args, **kwargs)

    return make


def to(self, *args, **kwargs):
    copy = kwargs.pop("copy", False)
    if args and isinstance(args[0], Tensor):
        args = (args[0].device, args[0].dtype, *args[1:])
    device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
    here, there = gpu(self), gpu(self) if device is None else parse(device)
    options = {"dtype": dtype or self.dtype, "memory_format": layout or torch.preserve_format}
    if device is not None and device.type not in ("cpu", "cuda"):
        return Base.to(self, device, **options)
    if here == there:
        return Base.to(self, copy=copy, **options)
    if not non_blocking:
        sync("copy to host" if there is None else "blocking copy to device")
    with making(there or CPU):
        return Base.to(self, copy=True, **options)


def numpy(self, *, force=False):
    if gpu(self) and not force:
        raise TypeError(f"can't convert {gpu(self)} device type tensor to numpy.")
    return Base.numpy(self.detach().cpu() if gpu(self) else self, force=force)


def tolist(self):
    if gpu(self):
        sync("tolist")
    with _disable_current_modes():
        return Base.tolist(self)


def pin_memory(self):
    if gpu(self):
        raise RuntimeError("cannot pin a CUDA tensor")
    return self.clone()


_Generator = torch.Generator


class Generator(_Generator):
    def __new__(cls, device="cpu"):
        made = _Generator.__new__(cls)
        made._on = parse(device)
        return made

    def __init__(self, device="cpu"):
        pass

    device = property(lambda self: self._on or CPU)


class Stream:
    def __init__(self, *_, **__): ...
    def wait_stream(self, _): ...
    def wait_event(self, _): ...

    def query(self):
        return STATE.finished == STATE.launches

    def synchronize(self):
        sync("synchronize")


class Event(Stream):
    def record(self, *_):
        STATE.launches += 1
        self.position = STATE.launches

    def wait(self, *_): ...

    def query(self):
        return STATE.finished >= self.position

    def elapsed_time(self, _):
        return 0.001


@contextlib.contextmanager
def current(device):
    before, STATE.current = (
        STATE.current,
        (parse(device) or torch.device("cuda", STATE.current)).index,
    )
    try:
        yield
    finally:
        STATE.current = before


def _nccl():
    """NCCL is gloo here, but it takes only tensors on the GPU."""
    init = dist.init_process_group

    def init_process_group(backend=None, *args, **kwargs):
        STATE.nccl = backend == "nccl"
        kwargs.pop("device_id", None)
        return init("gloo", *args, **kwargs)

    def checked(real):
        def call(*args, **kwargs):
            tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
            if getattr(STATE, "nccl", False) and not all(map(gpu, tensors)):
                raise RuntimeError("No backend type associated with device type cpu")
            return real(*args, **kwargs)

        return call

    def all_gather_object(everyone, mine, group=None, real=dist.all_gather_object):
        if getattr(STATE, "nccl", False) and group is None:
            sync("objects over NCCL")
        return real(everyone, mine, group)

    dist.init_process_group, dist.all_gather_object = init_process_group, all_gather_object
    for name in ("all_reduce", "all_gather", "broadcast", "all_gather_into_tensor", "reduce"):
        setattr(dist, name, checked(getattr(dist, name)))


_real = {}


def install():
    """For this process, for good."""
    if STATE.installed:
        return
    STATE.installed = True
    import torch._dynamo

    plain = "empty zeros ones full arange linspace eye rand randn randint randperm"
    likes = "empty_like zeros_like ones_like full_like rand_like randn_like randint_like"
    for names, options in (
        (plain, {}),
        (likes, {"like": True}),
        ("tensor as_tensor", {"data": True}),
    ):
        for name in names.split():
            _real[name] = getattr(torch, name)
            setattr(torch, name, factory(_real[name], **options))
    for name in ("new_empty", "new_zeros", "new_ones", "new_full", "new_tensor"):
        setattr(Tensor, name, factory(getattr(Base, name), like=True, data=name == "new_tensor"))
    Tensor.device = property(lambda t: gpu(t) or Base.device.__get__(t))
    Tensor.is_cuda = property(lambda t: gpu(t) is not None)
    Tensor.is_cpu = property(lambda t: gpu(t) is None and Base.is_cpu.__get__(t))
    Tensor.to, Tensor.numpy, Tensor.tolist, Tensor.pin_memory = to, numpy, tolist, pin_memory
    Tensor.cpu = lambda t: t.to("cpu")
    Tensor.cuda = lambda t, device="cuda", **_: t.to(device)
    deepcopy = Tensor.__deepcopy__
    Tensor.__deepcopy__ = lambda t, memo: mark(deepcopy(t, memo), label(t))
    torch.Generator = Generator

    def restore(memory, location):
        if location.startswith("cuda"):
            memory._on = parse(location)
            return memory
        return None

    def where(memory):
        return str(on) if (on := getattr(memory, "_on", None)) not in (None, ANY) else None

    torch.serialization.register_package(1, where, restore)

    def set_rng_state(state, device="cuda"):
        if gpu(state):
            raise TypeError("RNG state must be a torch.ByteTensor")
        _RNG.set_state(state)

    card = types.SimpleNamespace(name="Stand-in", total_memory=2**33, major=8, minor=0)
    card.memory_clock_rate, card.memory_bus_width = 1_000_000, 4096  # In kHz and bits.
    for name, value in {
        "is_available": lambda: count() > 0,
        "device_count": count,
        "current_device": lambda: STATE.current,
        "set_device": lambda d: setattr(STATE, "current", parse(d).index),
        "device": current,
        "synchronize": lambda *_: sync("synchronize"),
        "empty_cache": lambda: None,
        "Stream": Stream,
        "Event": Event,
        "current_stream": Stream,
        "stream": contextlib.nullcontext,
        "CUDAGraph": Graph,
        "graph": record,
        "is_current_stream_capturing": lambda: STATE.graph is not None,
        "get_rng_state": lambda *_: _RNG.get_state(),
        "set_rng_state": set_rng_state,
        "manual_seed": _RNG.manual_seed,
        "manual_seed_all": _RNG.manual_seed,
        "mem_get_info": lambda *_: (2**33, 2**33),
        "memory_reserved": lambda *_: 0,
        "memory_allocated": lambda *_: 0,
        "get_device_properties": lambda *_: card,
        "get_device_name": lambda *_: card.name,
        "is_bf16_supported": lambda **_: True,
        "set_sync_debug_mode": lambda mode: setattr(STATE, "strict", mode == "error"),
    }.items():
        setattr(torch.cuda, name, value)
    # As in a CPU build. In a CUDA build, optimisers and the compiler would ask the real driver.
    torch._C._accelerator_getAccelerator = lambda: None
    group = torch._C._group_tensors_by_device_and_dtype  # torch's optimisers ask C++ for devices

    def grouped(lists, with_indices=False):
        on = gpu(lists[0][0]) if lists and lists[0] else None
        return {(on or d, kind): rest for (d, kind), rest in group(lists, with_indices).items()}

    torch._C._group_tensors_by_device_and_dtype = grouped
    histc = torch.histc  # CUDA's takes integers.
    torch.histc = lambda x, **options: histc(x.float(), **options).to(x.dtype)
    torch.cuda.get_device_capability = lambda *_: (card.major, card.minor)
    _nccl()
    Rules().__enter__()
