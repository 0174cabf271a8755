"""Reading and restoring the parts that make up a learner's checkpoint."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from unilab.rl.runtime.checkpoint import CheckpointError

_SETTING = "configured_"
# Adam's, RMSprop's and SGD's.
_OPTIONS_OF_ONE_KIND = ("betas", "alpha", "nesterov")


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


def entry_of(saved: Any, key: str) -> Any:
    """An entry of a part's state, or None. Loading it is what reports a damaged one."""
    return saved.get(key) if isinstance(saved, Mapping) else None


def require_same_support(critic: torch.nn.Module, saved: Any, key: str, settings: str) -> None:
    """A categorical critic's outputs mean nothing on another range of returns."""
    supports: tuple[Any, Any] = entry_of(saved, key), critic.state_dict().get(key)
    if all(isinstance(support, Tensor) and support.numel() for support in supports):
        there, here = (support.flatten()[[0, -1]].tolist() for support in supports)
        if not all(map(partial(math.isclose, rel_tol=1e-6), there, here)):
            raise CheckpointError(
                f"{settings} cannot change: they are {there[0]:g} and {there[1]:g} in the "
                f"checkpoint, and {here[0]:g} and {here[1]:g} here"
            )


def _restore_other(part: Any, saved: Any) -> None:
    try:
        part.load_state_dict(saved)
    except RuntimeError:
        _require_shapes(part.state_dict(), saved)  # the usual cause, in plainer words than torch's
        raise


def note_settings(optimizer: torch.optim.Optimizer, *names: str) -> None:
    """Mark options of an optimiser as the user's settings, which outrank a checkpoint's.

    A checkpoint that began with the same value keeps its own, as a schedule may have moved it.
    """
    for group in optimizer.param_groups:
        group.update({_SETTING + name: group[name] for name in names if name in group})


def knows_first_rate(saved_group: Mapping[str, Any]) -> bool:
    """Older files do not say what rate they began with, only what it had adapted to."""
    return f"{_SETTING}lr" in saved_group


def forget_first_rate(saved_optimizer: Mapping[str, Any]) -> None:
    """Make whatever rate the learner is given count as a new one."""
    for group in saved_optimizer["param_groups"]:
        group[f"{_SETTING}lr"] = None


def _restore_optimizer(optimizer: torch.optim.Optimizer, saved: Any) -> None:
    # torch would train on the caller's own tensors, and it does not check their shapes.
    saved = snapshot(saved)
    for ours, theirs in zip(optimizer.param_groups, saved["param_groups"], strict=False):
        if any((name in ours) != (name in theirs) for name in _OPTIONS_OF_ONE_KIND):
            raise ValueError(
                f"it was trained with another optimizer than {type(optimizer).__name__}. "
                "Set the optimizer that it was trained with."
            )
        for key in (key for key in ours if key.startswith(_SETTING)):
            name = key.removeprefix(_SETTING)
            # In a file of unilab-rl's, only a torch scheduler has noted the first rate.
            if theirs.get(key, theirs.get(f"initial_{name}", theirs[name])) != ours[key]:
                theirs[name] = ours[key]
            theirs[key] = ours[key]
    optimizer.load_state_dict(saved)
    for param, state in optimizer.state.items():
        moments = {"exp_avg", "exp_avg_sq"} if isinstance(optimizer, torch.optim.Adam) else set()
        for moment in moments if state else ():
            _require_shapes({moment: param}, {moment: state[moment]})
