"""The private torch API that the learners use, each name with a public fallback.

These skip Python that costs as much as a small network's kernels. They are tested on torch 2.7 to
2.16. Where a release lacks one, training is slower and computes the same thing.
"""

import functools
import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn


def _find(path: str, fallback: Any = None) -> Any:
    module, _, name = path.partition(":")
    try:
        return attrgetter(name)(importlib.import_module(module))
    except (ImportError, AttributeError):
        return fallback


def _for_each(method: str) -> Callable[..., Any]:
    """A tensor method applied to whole lists, in a few kernels. Other arguments are shared."""

    def one_by_one(tensors: Sequence[Tensor], *others: Any, **options: Any) -> list[Tensor]:
        columns = [x if isinstance(x, list) else [x] * len(tensors) for x in others]
        rows = zip(tensors, *columns, strict=True)
        return [getattr(tensor, method)(*rest, **options) for tensor, *rest in rows]

    return _find(f"torch:_foreach_{method}", one_by_one)


add_each_, addcdiv_each_, copy_each_ = map(_for_each, ("add_", "addcdiv_", "copy_"))
lerp_each_, mul_each_, norm_each = map(_for_each, ("lerp_", "mul_", "norm"))

# None where torch lacks them.
fused_adam_, fused_adamw_ = _find("torch:_fused_adam_"), _find("torch:_fused_adamw_")

silu = _find("torch:_C._nn.silu", nn.functional.silu)
flatten = _find(
    "torch:_C._nn.flatten_dense_tensors", lambda parts: torch.cat([x.reshape(-1) for x in parts])
)
_elu_backward = _find("torch:ops.aten.elu_backward")
_run_backward = _find("torch:autograd.Variable._execution_engine.run_backward")


def elu_backward(gradient: Tensor, output: Tensor) -> Tensor:
    if _elu_backward is None:
        return gradient * (output + 1).clamp(max=1)
    return _elu_backward(gradient, 1, 1, 1, True, output)


def backward(loss: Tensor, inputs: list[Tensor] | None) -> None:
    """`loss.backward`, whose Python checks take a twentieth of a small network's update."""
    if _run_backward and loss.is_cpu and loss.numel() == 1 and inputs != []:
        leaves = tuple(inputs or ())
        _run_backward((loss,), (torch.ones_like(loss),), False, False, leaves, True, True)
    else:
        loss.backward(inputs=inputs)


def _table(name: str, public: Callable[[Any], Any]) -> Callable[[nn.Module], Mapping[str, Any]]:
    if name in vars(nn.Module()):
        return lambda module: getattr(module, name)
    return lambda module: dict(public(module))


# A module's own parts by name. Looking one up as an attribute takes as long as a small kernel.
children = _table("_modules", nn.Module.named_children)
own_parameters = _table("_parameters", lambda module: module.named_parameters(recurse=False))
own_buffers = _table("_buffers", lambda module: module.named_buffers(recurse=False))


_MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_OPTIMIZER_HOOKS = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")
# Where torch will not say whether there are hooks, these say that there are.
_GLOBAL_MODULE_HOOKS = [_find(f"torch.nn.modules.module:_global{x}", True) for x in _MODULE_HOOKS]
_GLOBAL_OPTIMIZER_HOOKS = [
    _find(f"torch.optim.optimizer:_global_optimizer_{when}_hooks", True) for when in ("pre", "post")
]


def _getter(example: Any, *names: str) -> Callable[[Any], tuple[Any, ...]]:
    return attrgetter(*names) if all(hasattr(example, x) for x in names) else lambda _: (True,)


_module_hooks = _getter(nn.Module(), *_MODULE_HOOKS)
_tensor_hooks = _getter(Tensor, "_backward_hooks", "_post_accumulate_grad_hooks")


def module_has_hooks(module: nn.Module) -> bool:
    return any(_module_hooks(module)) or any(_GLOBAL_MODULE_HOOKS)


def module_hook_tables(modules: Iterable[nn.Module]) -> list[Any]:
    """Live tables, all of which are empty for as long as the modules have no hooks."""
    return [*_GLOBAL_MODULE_HOOKS, *chain.from_iterable(map(_module_hooks, modules))]


def any_tensor_has_hooks(tensors: Iterable[Tensor]) -> bool:
    return any(chain.from_iterable(map(_tensor_hooks, tensors)))


def optimizer_has_own_hooks(optimizer: Any) -> bool:
    before, after = _OPTIMIZER_HOOKS
    return bool(getattr(optimizer, before, True) or getattr(optimizer, after, True))


def optimizer_has_hooks(optimizer: Any) -> bool:
    return any(_GLOBAL_OPTIMIZER_HOOKS) or optimizer_has_own_hooks(optimizer)


_DispatchMode = _find("torch.utils._python_dispatch:TorchDispatchMode")
CAN_RECORD = bool(_DispatchMode and _find("torch:ops.aten.add.Tensor._schema"))


class DispatchMode(_DispatchMode or object):  # type: ignore[misc]
    """Sees every kernel, those of autograd too. Usable only if `CAN_RECORD`."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch would spend a second importing its compiler.


def call_of(op: Any) -> Callable[..., Any]:
    """An operator without its Python wrapper."""
    return getattr(op, "_op", op)


@functools.cache
def writes_in_place(op: Any) -> bool:
    """Whether an operator changes the numbers in an argument, and not just their layout."""
    return op._schema.is_mutable and torch.Tag.inplace_view not in op.tags


@functools.cache
def out_variant(op: Any) -> tuple[Any, list[str]]:
    """The overload of an operator that writes to given tensors, and its names for them, if any."""

    def inputs(overload: Any) -> list[tuple[str, str]]:
        return [(x.name, str(x.type)) for x in overload._schema.arguments if not x.is_out]

    for overload in (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads()):
        outputs = [x for x in overload._schema.arguments if x.is_out]
        if {str(x.type) for x in outputs} == {"Tensor"} and inputs(overload) == inputs(op):
            return overload, [x.name for x in outputs]
    return None, []


_onednn_linear = _find("torch:ops.mkldnn._linear_pointwise.default")
HAS_ONEDNN_LINEAR = _onednn_linear is not None


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, with no gradient."""
    # With gaps between its rows or columns, oneDNN would fall back on a kernel 100 times slower.
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    bias = None if bias is None else bias.contiguous()  # Its strides would be ignored.
    return call_of(_onednn_linear)(x, weight, bias, "none", [], "")
