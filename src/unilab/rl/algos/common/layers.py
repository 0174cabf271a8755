"""Dense layers on the quickest kernels that torch has for their device and size."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in (
    "AVX2",
    "AVX512",
)
# Below these, a kernel's set-up costs more than it saves.
_ONEDNN_MIN_PRODUCTS, _ONEDNN_MIN_ROWS, _ONEDNN_MIN_OUTPUTS = 2**23, 128, 8
# torch gives the convolution of an image up to this size to a slow kernel of its own.
_SMALL_IMAGE = 20480
# Elements that a thread can pass over several times without leaving its cache.
_CACHED_SIZE = 2**16
_QUICK_ELU_MIN_SIZE = _TRANSPOSE_MIN_OUTPUTS = 2**15
_VECTOR_WIDTH = 16


def _is_eager_cpu(x: Tensor) -> bool:
    """Whether kernels are ours to pick: compilers and exporters should see the plain layers."""
    return (
        x.is_cpu
        and x.dtype == torch.float32
        and not (torch.compiler.is_compiling() or torch.jit.is_tracing())
    )


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        x.numel() * weight.shape[-2] >= _ONEDNN_MIN_PRODUCTS
        and _HAS_ONEDNN
        and _is_eager_cpu(x)
        and x.dim() == weight.dim()
        and x.shape[-2] >= _ONEDNN_MIN_ROWS
        and x.shape[-2] * x.shape[-1] > _SMALL_IMAGE
        and weight.shape[-2] >= _ONEDNN_MIN_OUTPUTS
    )


def _suits_transposing(x: Tensor, weight: Tensor) -> bool:
    """A weight's gradient takes its layout, and the BLAS is slow to fill ragged rows."""
    outputs, inputs = weight.shape
    ragged = inputs % _VECTOR_WIDTH > 0 and outputs % _VECTOR_WIDTH == 0
    large = x.numel() * outputs >= _TRANSPOSE_MIN_OUTPUTS * inputs
    return ragged and large and torch.is_grad_enabled() and _is_eager_cpu(x)


class _CreditBias(torch.autograd.Function):
    """Gives a bias that is already in `image` its gradient, which oneDNN is slow to sum."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, bias: Tensor) -> Tensor:
        ctx.mark_dirty(image)
        return image

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        return gradient, gradient[0, :, 0].T.sum(0)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, through oneDNN when large: torch's default BLAS runs at half speed on AMD.

    A 1x1 convolution is the public route to oneDNN that has gradients. Dilation means nothing
    to such a kernel, but it makes torch choose oneDNN on a single thread too.
    """
    if x.shape[0] * max(weight.shape) <= _SMALL_IMAGE:
        return F.linear(x, weight, bias)
    if not _suits_onednn(x, weight):
        laid_out = weight.T.contiguous().T if _suits_transposing(x, weight) else weight
        return F.linear(x, laid_out, bias)
    image, kernel = x[None, None].permute(0, 3, 1, 2), weight[:, None, None].permute(0, 3, 1, 2)
    image = F.conv2d(image, kernel, None if bias is None else bias.detach(), dilation=2)
    if bias is not None:
        image = _CreditBias.apply(image, bias)
    return image.permute(0, 2, 3, 1).view(len(x), -1)


def ensemble_linear(x: Tensor, weight: Tensor) -> Tensor:
    """Apply `weight` (members, out, in) to `x` (members, batch, in)."""
    if not _suits_onednn(x, weight):
        return torch.bmm(x, weight.mT)
    outputs = [linear(*pair) for pair in zip(x.transpose(0, 1).unbind(1), weight, strict=True)]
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
        return torch.ops.aten.elu_backward(gradient, 1, 1, 1, True, *ctx.saved_tensors)


def _has_hooks(module: nn.Module) -> bool:
    own = module.__dict__  # a module's attributes are slow to look up
    hooks = own["_forward_hooks"] or own["_forward_pre_hooks"] or own["_backward_hooks"]
    return bool(hooks) or "forward" in own


def run_linear(layer: Any, x: Tensor) -> Tensor:
    """`layer(x)`, through `linear` unless it has been replaced or hooked."""
    if type(layer) is not nn.Linear or _has_hooks(layer):
        return layer(x)
    own: Any = layer._parameters
    return linear(x, own["weight"], own["bias"])


def run_layers(layers: Any, x: Tensor, exact: bool = False) -> Tensor:
    """`layers(x)`, sooner for a plain stack on a CPU. With `exact`, equal to the last bit."""
    # A subclass of Sequential may do more than run its layers in order; rsl-rl's MLP does not.
    plain = type(layers) is nn.Sequential or type(layers).__module__ == "rsl_rl.modules.mlp"
    if not (plain and _is_eager_cpu(x)) or _has_hooks(layers):
        return layers(x)
    dense, spare = F.linear if exact else linear, False
    # Kernels are called directly: on small inputs, `nn.Module` costs as much as they do.
    for layer in layers._modules.values():
        kind, own = None if _has_hooks(layer) else type(layer), layer._parameters
        if kind is nn.Linear:
            x = dense(x, own["weight"], own["bias"])
        elif kind is nn.LayerNorm:
            x = torch.layer_norm(x, layer.normalized_shape, own["weight"], own["bias"], layer.eps)
        elif kind is nn.SiLU:
            x = F.silu(x, inplace=spare and not x.requires_grad)
        elif kind is nn.ELU and spare and layer.alpha == 1 and x.numel() >= _QUICK_ELU_MIN_SIZE:
            x = _QuickElu.apply(x)
        else:
            x = layer.forward(x) if kind else layer(x)
        # Nothing else holds these layers' outputs, so the next one may overwrite them.
        spare = not exact and kind in (nn.Linear, nn.LayerNorm)
    return x


class ExportedPolicy(nn.Module):
    """An actor as a function from observations to deterministic actions, for ONNX and tracing."""

    def __init__(self, actor: Any) -> None:
        super().__init__()
        self.base = actor

    def forward(self, obs: Tensor) -> Tensor:
        return self.base.mode(obs)
