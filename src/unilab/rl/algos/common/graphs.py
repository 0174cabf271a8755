"""Replay of a run of kernels as a CUDA graph, in place of the Python that launches them."""

import gc
import warnings
from collections.abc import Hashable
from contextlib import ExitStack
from typing import Any

import torch

from unilab.rl.algos.common import kernels
from unilab.rl.algos.common.branches import Branches
from unilab.rl.algos.common.recording import Step, Tensors, Work, interrupted_by
from unilab.rl.runtime.streams import upload

# Each graph holds on to its activations, so ever-changing inputs must not make ever more.
_MAX_GRAPHS = 4


class _Recording:
    """One step on fixed memory: its inputs, the graphs that it makes up, and its outputs."""

    def __init__(self, inputs: Tensors, device: torch.device, stream: Any) -> None:
        self._device, self._stream = device, stream
        # Warm-up runs on these too, or compiled code would meet new strides while recording.
        self.inputs = {
            name: torch.empty(value.shape, dtype=value.dtype, device=device)
            for name, value in inputs.items()
        }
        self.is_warm = False
        self.actions: list[Work] = []
        self._capture = ExitStack()
        self._pool: Any = None

    def record(self, step: Step) -> None:
        with ExitStack() as cleanup, self._capture, interrupted_by(self.interrupt):
            # Freeing some other graph or pinned tensor would break the capture.
            if gc.isenabled():
                gc.disable()
                cleanup.callback(gc.enable)
            self._begin_graph()
            outputs = step(self.inputs)
            self._shapes = {name: value.shape for name, value in outputs.items()}
            self._outputs = kernels.flatten([x.detach().float() for x in outputs.values()])

    def interrupt(self, work: Work) -> None:
        """End this graph and begin another, for each replay to do `work` between them."""
        self._capture.close()
        self.actions.append(work)
        self._pool = self._pool or self._graph.pool()
        self._begin_graph()

    def _begin_graph(self) -> None:
        self._graph = torch.cuda.CUDAGraph()
        self.actions.append(self._graph.replay)
        # Thread-local, because a simulator may be using the device from another thread.
        capture = torch.cuda.graph(self._graph, self._pool, self._stream, "thread_local")
        self._capture.enter_context(capture)

    def replay(self) -> Tensors:
        for action in self.actions:
            action()
        # A copy, as the next replay overwrites its outputs.
        parts = self._outputs.clone().split([shape.numel() for shape in self._shapes.values()])
        pairs = zip(self._shapes.items(), parts, strict=True)
        return {name: part.view(shape) for (name, shape), part in pairs}


class StepGraphs:
    """Runs a step eagerly once, and from a recording afterwards. Every call is one real step.

    The eager run compiles kernels and creates optimiser state. If CUDA refuses to record, all
    steps stay eager.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._branches = Branches(device)
        self._recordings: dict[Hashable, _Recording] = {}
        self.works = True

    def __reduce__(self) -> tuple[Any, ...]:
        return StepGraphs, (self._device,)  # A copy of a learner has other memory.

    def clear(self) -> None:
        """Forget the recordings, because tensors that they address have been replaced."""
        self._recordings.clear()

    def run(self, step: Step, inputs: Tensors, settings: Hashable) -> Tensors:
        """`step(inputs)`. `settings` name the step, and all that a recording of it would freeze."""
        key = (settings, *((name, value.shape, value.dtype) for name, value in inputs.items()))
        with torch.cuda.device(self._device):
            recording = self._recordings.get(key) or self._new_recording(key, inputs)
            for name, value in inputs.items():
                recording.inputs[name].copy_(upload(value, self._device))
            if recording.is_warm and self.works and not recording.actions:
                self._record(step, recording)
            if recording.actions:
                return recording.replay()
            recording.is_warm = True
            return self._run_eagerly(step, recording.inputs)

    def _new_recording(self, key: Hashable, inputs: Tensors) -> _Recording:
        # All or none: torch frees a stream's cuBLAS workspace with any graph that it recorded.
        if len(self._recordings) == _MAX_GRAPHS:
            self.clear()
        self._recordings[key] = _Recording(inputs, self._device, self._stream)
        return self._recordings[key]

    def _run_eagerly(self, step: Step, inputs: Tensors) -> Tensors:
        """On the streams that will record, as torch requires."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), self._branches.enabled():
            outputs = {name: value.detach() for name, value in step(inputs).items()}
        torch.cuda.current_stream().wait_stream(self._stream)
        return outputs

    def _record(self, step: Step, recording: _Recording) -> None:
        try:
            # The outer context restores the caller's stream, which a failed capture does not.
            with torch.cuda.stream(torch.cuda.current_stream()), self._branches.enabled():
                recording.record(step)
        except BaseException as error:
            recording.actions.clear()
            self.clear()
            if not isinstance(error, Exception):
                raise
            self.works = False
            cause = str(error.__context__ or error).strip().partition("\n")[0]
            warnings.warn(f"CUDA graphs failed, so training goes on without: {cause}", stacklevel=2)
            self._recover()

    def _recover(self) -> None:
        """A failed capture leaves the random generator capturing, until another one ends well."""
        with torch.cuda.graph(torch.cuda.CUDAGraph(), None, self._stream, "thread_local"):
            torch.zeros((), device=self._device)
