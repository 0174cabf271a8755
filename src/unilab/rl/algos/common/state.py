"""Reading and restoring the parts that make up a learner's checkpoint."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from unilab.rl.runtime.checkpoint import CheckpointError


def state_of(part: Any) -> Any:
    """What a checkpoint stores for a module, optimiser, scheduler, normaliser or bare tensor."""
    if isinstance(part, Tensor):
        return part.detach().cpu()
    return None if part is None else part.state_dict()


def snapshot(state: Any) -> Any:
    """A copy of a state dict that shares no tensor with it."""
    if isinstance(state, Tensor):
        return state.detach().clone(memory_format=torch.contiguous_format)
    if isinstance(state, Mapping):
        return {key: snapshot(value) for key, value in state.items()}
    return [snapshot(item) for item in state] if isinstance(state, list) else state


def restore(name: str, part: Any, saved: Any) -> None:
    """Load `saved` into `part`, or raise a `CheckpointError` that says why it does not fit."""
    try:
        if isinstance(part, Tensor):
            _require_shapes({name: part}, {name: saved})
            part.data.copy_(saved)
        elif isinstance(part, torch.optim.Optimizer):
            _restore_optimizer(part, saved)
        else:
            _restore_other(part, saved)
    except KeyError as error:
        raise CheckpointError(f"the checkpoint's '{name}' has no {error}") from error
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise CheckpointError(f"the checkpoint's '{name}' does not fit: {error}") from error


def _require_shapes(expected: Mapping[str, Any], saved: Mapping[str, Any]) -> None:
    for key, value in expected.items():
        if isinstance(value, Tensor) and key in saved and saved[key].shape != value.shape:
            raise ValueError(
                f"{key} has shape {tuple(saved[key].shape)} there and {tuple(value.shape)} here. "
                "Build the learner with the sizes that it was trained with."
            )


def _restore_other(part: Any, saved: Any) -> None:
    try:
        part.load_state_dict(saved)
    except RuntimeError:
        _require_shapes(part.state_dict(), saved)  # the usual cause, in plainer words than torch's
        raise


def _restore_optimizer(optimizer: torch.optim.Optimizer, saved: Any) -> None:
    # torch would train on the caller's own tensors, and it does not check their shapes.
    optimizer.load_state_dict(snapshot(saved))
    for param, state in optimizer.state.items():
        moments = {"exp_avg", "exp_avg_sq"} if isinstance(optimizer, torch.optim.Adam) else set()
        for moment in moments if state else ():
            _require_shapes({moment: param}, {moment: state[moment]})
