"""The private torch API that the learners use, each name with a public fallback.

These skip Python that costs as much as a small network's kernels. They are tested on torch 2.7 to
2.14. Where a release lacks one, training is slower and computes the same thing.
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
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


def _hook_test(own: Sequence[str], shared: Sequence[str]) -> Callable[[Any], bool]:
    """Whether an object has hooks of its own or global ones. If torch will not say, it has."""
    own_tables, shared_tables = attrgetter(*own), [_find(path, True) for path in shared]

    def has_hooks(owner: Any) -> bool:
        try:
            return any(own_tables(owner)) or any(shared_tables)
        except AttributeError:
            return True

    return has_hooks


_MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
module_has_hooks = _hook_test(
    _MODULE_HOOKS, [f"torch.nn.modules.module:_global{name}" for name in _MODULE_HOOKS]
)
optimizer_has_hooks = _hook_test(
    ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks"),
    [f"torch.optim.optimizer:_global_optimizer_{when}_hooks" for when in ("pre", "post")],
)
tensor_has_hooks = _hook_test(("_backward_hooks", "_post_accumulate_grad_hooks"), ())
