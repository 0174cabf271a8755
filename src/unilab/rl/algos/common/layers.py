"""Dense layers on the quickest kernels that torch has for their device and size."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.backends.cpu import get_cpu_capability
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight
from torch.overrides import TorchFunctionMode

from unilab.rl.algos.common import kernels
from unilab.rl.contracts.errors import SettingError

HAS_ONEDNN = kernels.HAS_ONEDNN_LINEAR and "AVX" in get_cpu_capability()
# Below these, a kernel's set-up costs more than it saves.
_ONEDNN_MIN_PRODUCTS, _ONEDNN_MIN_ROWS, _ONEDNN_MIN_OUTPUTS = 2**20, 256, 4
# Elements that a thread can pass over several times without leaving its cache.
_CACHED_SIZE = 2**17
_QUICK_ELU_MIN_SIZE = 2**15


def _is_eager_cpu(x: Tensor) -> bool:
    """Whether kernels are ours to pick: compilers and exporters should see the plain layers."""
    recording = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return x.is_cpu and x.dtype == torch.float32 and not recording


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        x.numel() * weight.shape[-2] >= _ONEDNN_MIN_PRODUCTS
        and HAS_ONEDNN
        and not torch.is_autocast_enabled("cpu")
        and weight.dtype == x.dtype
        and x.dim() == weight.dim()
        and x.shape[-2] >= _ONEDNN_MIN_ROWS
        and weight.shape[-2] >= _ONEDNN_MIN_OUTPUTS
    )


class _OnednnLinear(torch.autograd.Function):
    """Gives oneDNN's `linear`, which torch keeps for inference, its gradients."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return kernels.onednn_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
        of_bias = gradient.sum(0) if needs[2] else None
        if torch.is_grad_enabled():  # This gradient is to be differentiated in turn.
            return gradient @ weight, gradient.T @ x, of_bias
        gradient = gradient.contiguous()
        of_x = kernels.onednn_linear(gradient, weight.T) if needs[0] else None
        return of_x, _weight_gradient(gradient, x) if needs[1] else None, of_bias


def _weight_gradient(gradient: Tensor, x: Tensor) -> Tensor:
    """`gradient.T @ x`. oneDNN copies a transposed first operand, which is slow if it is large."""
    if gradient.numel() <= min(_CACHED_SIZE, 1.5 * x.numel()):
        return kernels.onednn_linear(gradient.T, x.T)
    if x.numel() <= _CACHED_SIZE:
        return kernels.onednn_linear(x.T, gradient.T).T
    # A 1x1 convolution needs no copy. Its dilation makes torch choose oneDNN on one thread too.
    image, slope = (rows[None, None].permute(0, 3, 1, 2) for rows in (x, gradient))
    shape = (gradient.shape[1], x.shape[1], 1, 1)
    return conv2d_weight(image, shape, slope, dilation=2).flatten(1)


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _OnednnLinear.apply(x.contiguous(), weight, bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, through oneDNN when large: torch's default BLAS runs at half speed on AMD."""
    quick = _is_eager_cpu(x) and _suits_onednn(x, weight)
    return (_onednn_linear if quick else F.linear)(x, weight, bias)


class QuickLinear(TorchFunctionMode):
    """Inside this context, any module's `F.linear` goes through `route`."""

    def __init__(self, route: Callable[..., Tensor] = linear) -> None:
        super().__init__()
        self._route = route

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self._route if func is F.linear and not kwargs else func)(*args, **kwargs or {})


def ensemble_linear(x: Tensor, weight: Tensor) -> Tensor:
    """Apply `weight` (members, out, in) to `x` (members, batch, in)."""
    if not (_is_eager_cpu(x) and _suits_onednn(x, weight)):
        return torch.bmm(x, weight.mT)
    outputs = list(map(_onednn_linear, x.transpose(0, 1).unbind(1), weight))
    # Batch-major in memory, which is how batch normalisation reads it next.
    return torch.stack(outputs, dim=1).transpose(0, 1)


class _QuickElu(torch.autograd.Function):
    """ELU through `exp2`, several times faster on a CPU than `expm1`. Overwrites its input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        output, zero = x.detach(), x.new_zeros(())
        for block in output.chunk(max(x.numel() // (_CACHED_SIZE * torch.get_num_threads()), 1)):
            curve = (block * math.log2(math.e)).exp2_().sub_(1)
            # exp(x) - 1 is never below x, and ELU is the middle one of those two and zero.
            torch.clamp(zero, min=block, max=curve, out=block)
        ctx.save_for_backward(output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return kernels.elu_backward(gradient, *ctx.saved_tensors)


def plain_type(module: nn.Module) -> type | None:
    """The module's class, unless a hook or a `forward` of its own makes it do more than that."""
    return None if kernels.module_has_hooks(module) or "forward" in vars(module) else type(module)


def run_linear(layer: Any, x: Tensor) -> Tensor:
    """`layer(x)`, through `linear` unless it has been replaced or hooked."""
    if not _is_eager_cpu(x) or plain_type(layer) is not nn.Linear:
        return layer(x)
    own = kernels.own_parameters(layer)
    return linear(x, own["weight"], own["bias"]) if len(own) == 2 else layer(x)


def run_layers(layers: Any, x: Tensor, exact: bool = False) -> Tensor:
    """`layers(x)`, sooner for a plain stack on a CPU. With `exact`, equal to the last bit."""
    # A subclass of Sequential may do more than run its layers in order; rsl-rl's MLP does not.
    kind = plain_type(layers) if _is_eager_cpu(x) else None
    if not (kind is nn.Sequential or (kind and kind.__module__ == "rsl_rl.modules.mlp")):
        return layers(x)
    # Kernels are called directly: on small inputs, `nn.Module` costs as much as they do.
    for layer in kernels.children(layers).values():
        # Nothing else holds a linear layer's output, so the next layer may overwrite it.
        spare, kind = kind is nn.Linear and not exact, plain_type(layer)
        # A weight or bias that is not in this table has been made a buffer or a plain tensor.
        if kind is nn.Linear and len(own := kernels.own_parameters(layer)) == 2:
            quick = not exact and _suits_onednn(x, own["weight"])
            x = (_onednn_linear if quick else F.linear)(x, own["weight"], own["bias"])
        elif kind is nn.LayerNorm and len(own := kernels.own_parameters(layer)) == 2:
            x = torch.layer_norm(x, layer.normalized_shape, own["weight"], own["bias"], layer.eps)
        elif kind is nn.SiLU:
            x = kernels.silu(x)
        elif kind is nn.ELU and spare and layer.alpha == 1 and x.numel() >= _QUICK_ELU_MIN_SIZE:
            x = _QuickElu.apply(x)
        else:
            x = layer.forward(x) if kind else layer(x)
    return x


class ExportedPolicy(nn.Module):
    """An actor as a function from observations to deterministic actions, for ONNX and tracing."""

    def __init__(self, actor: Any, normalizer: nn.Module | None = None) -> None:
        super().__init__()
        if normalizer is None and getattr(actor, "needs_normalizer", False):
            raise SettingError(
                "this actor was trained on normalised observations, and would be exported without "
                "its normaliser. Use learner.as_export_module(), which takes raw observations"
            )
        self.base, self.normalizer = actor, normalizer

    def forward(self, obs: Tensor) -> Tensor:
        if self.normalizer is not None:
            obs = self.normalizer(obs, update=False)
        return self.base._exported_action(obs)
