"""Whether a learner's update can be replayed from a graph, and what a recording would freeze."""

from collections.abc import Hashable, Iterable, Mapping
from types import FunctionType, MethodType
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from unilab.rl.algos.common import kernels
from unilab.rl.algos.common.optim import FusedAdam

# Code that is known to launch the same kernels on every call, and to do nothing else.
_KNOWN_CODE = ("unilab.rl.", "torch.", "rsl_rl.")
_OUTSIDE_UPDATES = ("__init__", "get_state_dict", "load_state_dict")
# Attributes that change between updates, and that no graph holds.
_NOT_FROZEN = ("update_count", "_update_counter", "_gradient_sync", "g_r")


def frozen_settings(learner: Any, parts: Iterable[Any]) -> Hashable | None:
    """The numbers and addresses that an update reads from Python, except learning rates.

    None if the update runs a user's code, which a replay would skip.
    """
    owners, found = [learner], list[Any]()
    for part in parts:
        if isinstance(part, Optimizer):
            if not isinstance(part, FusedAdam) or kernels.optimizer_has_hooks(part):
                return None
            found += _optimizer_settings(part)
        elif isinstance(part, nn.Module):
            owners += part.modules()
        elif hasattr(part, "normalize"):
            owners += (part, part.rms)
    if not all(map(_is_known_class, {type(owner) for owner in owners})):
        return None
    for owner in owners:
        values = vars(owner)
        if isinstance(owner, nn.Module):
            weights = kernels.own_parameters(owner)
            present = (weight for weight in weights.values() if weight is not None)
            if kernels.module_has_hooks(owner) or any(map(kernels.tensor_has_hooks, present)):
                return None
            values = {**values, **weights, **kernels.own_buffers(owner)}
            found.append(type(owner))
        for name, value in values.items():
            if name in _NOT_FROZEN:
                continue
            if isinstance(value, Tensor):
                found.append((value.data_ptr(), value.requires_grad))
            elif isinstance(value, int | float | str):
                found.append(value)
            elif callable(value) and not isinstance(value, nn.Module) and not _is_known(value):
                return None
    return tuple(found)


def _optimizer_settings(optimizer: FusedAdam) -> Iterable[Hashable]:
    for group in optimizer.param_groups:
        yield (*group["betas"], group["eps"], group["weight_decay"], group["maximize"])
        yield tuple(map(id, group["params"]))
        state: Mapping[str, Tensor] = optimizer.state.get(group["params"][-1], {})
        yield state["step"].data_ptr() if state else None


def _is_known(code: Any) -> bool:
    return getattr(code, "__module__", "").startswith(_KNOWN_CODE)


def _is_known_class(cls: type) -> bool:
    """Whether no method of the class is a user's, by inheritance or by a patch."""
    return all(
        name in _OUTSIDE_UPDATES or _is_known(getattr(member, "fget", member))
        for base in cls.__mro__
        if base not in (nn.Module, object)
        for name, member in vars(base).items()
        if isinstance(member, FunctionType | MethodType | staticmethod | classmethod | property)
    )
