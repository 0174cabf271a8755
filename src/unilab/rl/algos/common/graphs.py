"""Replay of an update step as one CUDA graph."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import torch
from torch import Tensor

Tensors = dict[str, Tensor]
Step = Callable[[Tensors], Tensors]

# Eager runs before recording, in which kernels compile and optimisers create their state.
_EAGER_RUNS = 2
# Each graph holds on to its activations, so ever-changing inputs must not make ever more.
_MAX_GRAPHS = 8


@dataclass
class _Recording:
    runs: int = 0
    graph: torch.cuda.CUDAGraph | None = None
    inputs: Tensors = field(default_factory=dict)
    outputs: Tensors = field(default_factory=dict)


class StepGraphs:
    """Runs steps eagerly at first and from a recording afterwards. Every call is one real step."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._recordings: dict[Hashable, _Recording] = {}

    def clear(self) -> None:
        """Forget the recordings, because tensors that they address have been replaced."""
        self._recordings.clear()

    def run(self, step: Step, inputs: Tensors, settings: Hashable) -> Tensors:
        """`step(inputs)`. `settings` are the Python values that a recording would freeze."""
        key = (step.__name__, settings, *((k, v.shape, v.dtype) for k, v in inputs.items()))
        recording = self._recordings.pop(key, None) or _Recording()
        self._recordings[key] = recording
        if len(self._recordings) > _MAX_GRAPHS:
            del self._recordings[next(iter(self._recordings))]
        recording.runs += 1
        with torch.cuda.device(self._device):
            if recording.runs <= _EAGER_RUNS:
                return self._run_aside(step, inputs)
            if recording.graph is None:
                recording.graph = self._record(step, inputs, recording)
            torch._foreach_copy_(list(recording.inputs.values()), list(inputs.values()))
            recording.graph.replay()
        # The next replay overwrites its outputs, so they are copied, in one kernel.
        copies = torch._foreach_mul(list(recording.outputs.values()), 1)
        return dict(zip(recording.outputs, copies, strict=True))

    def _run_aside(self, step: Step, inputs: Tensors) -> Tensors:
        """Warm up on the stream that will record, as torch requires."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            outputs = step(inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return outputs

    def _record(self, step: Step, inputs: Tensors, recording: _Recording) -> torch.cuda.CUDAGraph:
        recording.inputs = {name: value.clone() for name, value in inputs.items()}
        graph = torch.cuda.CUDAGraph()
        # Thread-local, because a simulator may be using the device from another thread.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            recording.outputs = {k: v.detach() for k, v in step(recording.inputs).items()}
        return graph
