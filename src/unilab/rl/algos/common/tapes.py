"""Replay of a small CPU step as its list of kernels, in place of Python and autograd.

A small network's update spends most of its time deciding what to compute. A tape keeps only the
kernels, on fixed memory. It runs the same arithmetic in the same order, so no bit changes.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from unilab.rl.algos.common import kernels
from unilab.rl.algos.common.recording import Step, Tensors, Work, interrupted_by
from unilab.rl.algos.common.replayable import Frozen
from unilab.rl.algos.common.tape_kernels import bind

# One-off steps go without a tape, which takes some replays to earn what it cost.
_EAGER_RUNS, _RUNS_TO_PAY_OFF = 3, 60
_MAX_TAPES = 6
# With larger tensors the kernels take all the time, and a tape would only hold on to memory.
_MAX_BYTES = 2**21


@dataclass(eq=False)
class _Block:
    """A tensor's memory. Unless it outlives the step, the tape gives it a place of its own."""

    original: "weakref.ref[torch.UntypedStorage]"
    size: int = 0
    memory: torch.UntypedStorage | None = None


class _View(NamedTuple):
    block: _Block
    dtype: torch.dtype
    layout: tuple[Any, ...]

    def tensor(self) -> Tensor:
        return torch.empty(0, dtype=self.dtype).set_(self.block.memory, *self.layout)  # type: ignore[arg-type]


def _map(change: Callable[[Any], Any], kind: type, value: Any) -> Any:
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, dict):
        return {name: _map(change, kind, item) for name, item in value.items()}
    return (
        [_map(change, kind, item) for item in value] if isinstance(value, list | tuple) else value
    )


class _Recorder(kernels.DispatchMode):
    """Notes each kernel of a real run. `known` are the addresses of the memory that it may read."""

    def __init__(self, known: set[int]) -> None:
        super().__init__()
        self._known = known
        self._blocks: weakref.WeakKeyDictionary[Any, _Block] = weakref.WeakKeyDictionary()
        self._entries: list[tuple[Any, Any, list[_Block]]] = []
        self._touched: list[_Block] = []
        self._is_paused = False
        self.can_replay = True

    def interrupt(self, work: Work) -> None:
        self._entries.append((work, None, []))
        self._is_paused = True
        try:
            with interrupted_by(None):
                work()
        finally:
            self._is_paused = False

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._is_paused or not self.can_replay:
            return op(*args, **kwargs or {})
        self._touched = []
        operands = _map(self._view_of_operand, Tensor, (args, kwargs or {}))
        result, read = op(*args, **kwargs or {}), set(self._touched)
        outputs = _map(self._view, Tensor, result)
        if isinstance(result, bool | int | float):
            self.can_replay = False  # Python now has a value, and may branch on it.
        makes = not read.issuperset(self._touched)
        if kernels.writes_in_place(op) or (makes and "empty" not in op.name()):
            self._entries.append((op, [*operands, outputs if makes else None], self._touched))
        return result

    def _view_of_operand(self, tensor: Tensor) -> _View:
        memory = tensor.untyped_storage()
        if memory not in self._blocks:
            self._blocks[memory] = _Block(weakref.ref(memory), memory=memory)
            # Anything else came from Python, which may bring another tensor next time.
            self.can_replay &= memory.data_ptr() in self._known
        return self._view(tensor)

    def _view(self, tensor: Tensor) -> _View:
        memory = tensor.untyped_storage()
        block = self._blocks.setdefault(memory, _Block(weakref.ref(memory)))
        block.size = memory.nbytes()
        self.can_replay &= block.size <= _MAX_BYTES
        self._touched.append(block)
        return _View(block, tensor.dtype, (tensor.storage_offset(), tensor.shape, tensor.stride()))

    @torch.inference_mode()
    def program(self) -> list[tuple[list[Work], Work | None]]:
        """Runs of kernels, each with the work on the host that follows it."""
        last_use = {}
        for index, (_, _, blocks) in enumerate(self._entries):
            for block in blocks:
                block.memory = block.original() if block.memory is None else block.memory
                if block.memory is None:
                    last_use[block] = index
        # Memory is used again as soon as it is free, while it is still in the cache.
        free: dict[int, list[Any]] = defaultdict(list)
        program: list[tuple[list[Work], Work | None]] = [([], None)]
        for index, (op, call, blocks) in enumerate(self._entries):
            if call is None:
                program[-1:] = [(program[-1][0], op), ([], None)]
                continue
            for block in (block for block in blocks if block.memory is None):
                spare = free[block.size]
                block.memory = spare.pop() if spare else torch.UntypedStorage(block.size)
            program[-1][0].extend(bind(op, *_map(_View.tensor, _View, call)))
            for block in dict.fromkeys(blocks):
                if last_use.get(block) == index:
                    free[block.size].append(block.memory)
        return program


class _Tape:
    def __init__(self, eager_runs: int) -> None:
        self._eager_runs, self._runs = eager_runs, 0
        self._program: list[tuple[list[Work], Work | None]] = []

    @property
    def was_wasted(self) -> bool:
        return 0 < self._runs - self._eager_runs < _RUNS_TO_PAY_OFF

    def run(self, step: Step, inputs: Tensors, frozen: Frozen) -> Tensors:
        self._runs += 1
        if self._program:
            kernels.copy_each_(list(self._inputs.values()), list(inputs.values()))
            self._replay()
        elif self._runs == self._eager_runs + 1 and all(
            x.nbytes <= _MAX_BYTES for x in inputs.values()
        ):
            self._record(step, inputs, frozen)
        else:
            return step(_laid_out(inputs))
        return {name: value.clone() for name, value in self._outputs.items()}

    def _record(self, step: Step, inputs: Tensors, frozen: Frozen) -> None:
        self._inputs = {name: _fresh_copy(value) for name, value in inputs.items()}
        recorder = _Recorder({*frozen.memory, *(x.data_ptr() for x in self._inputs.values())})
        with recorder, interrupted_by(recorder.interrupt):
            self._outputs = {name: value.detach() for name, value in step(self._inputs).items()}
        if recorder.can_replay:
            self._program = recorder.program()

    def _replay(self) -> None:
        for run_of_kernels, work in self._program:
            with torch.inference_mode(), np.errstate(all="ignore"):
                for kernel in run_of_kernels:
                    kernel()
            if work is not None:
                work()


def _fresh_copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def _laid_out(inputs: Tensors) -> Tensors:
    """As a tape holds them, since kernels round by the strides and alignment of their inputs."""
    return {
        name: _fresh_copy(x)
        if isinstance(x, Tensor) and (x.storage_offset() or not x.is_contiguous())
        else x
        for name, x in inputs.items()
    }


def _is_plain_call(inputs: Tensors) -> bool:
    """Whether torch is in its usual modes, and the inputs are tensors that need no gradient."""
    is_special = torch.is_autocast_enabled("cpu") or torch.is_anomaly_enabled()
    is_special |= not all(type(x) is Tensor and not x.requires_grad for x in inputs.values())
    return kernels.CAN_RECORD and torch.is_grad_enabled() and not is_special


class StepTapes:
    """Runs a step as it is at first, and from a tape afterwards. Every call is one real step."""

    def __init__(self) -> None:
        self._tapes: dict[Any, _Tape] = {}
        self._eager_runs = _EAGER_RUNS

    def __reduce__(self) -> tuple[Any, ...]:
        return StepTapes, ()  # A copy of a learner has other memory.

    def clear(self) -> None:
        self._tapes.clear()

    def run(self, step: Step, inputs: Tensors, frozen: Frozen | None) -> Tensors:
        """`step(inputs)`. It runs as it is with no `frozen`, or if a tape would miss kernels."""
        if frozen is None or frozen.is_compiled or not _is_plain_call(inputs):
            return step(_laid_out(inputs))
        shapes = ((name, value.shape, value.dtype) for name, value in inputs.items())
        key = (step.__name__, frozen, torch.get_num_threads(), *shapes)
        self._tapes[key] = tape = self._tapes.pop(key, None) or _Tape(self._eager_runs)
        if len(self._tapes) > _MAX_TAPES and self._tapes.pop(next(iter(self._tapes))).was_wasted:
            self._eager_runs *= 2  # Some setting changes all the time.
        return tape.run(step, inputs, frozen)
