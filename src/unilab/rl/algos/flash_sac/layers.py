"""FlashSAC's layers, whose weights are put back to unit norm after every optimiser step.

An `Ensemble` layer is its plain counterpart with a leading axis of members on its parameters and
inputs, so the two share their maths. The busiest layers read torch's own tables of their parts,
because looking up a module's attribute takes as long as a small kernel.
"""

import math

import torch
from torch import Tensor, nn

from unilab.rl.algos.common import kernels
from unilab.rl.algos.common.layers import ensemble_linear, linear, run_linear

_EPS = 1e-8


def safe_tanh_log_det_jacobian(x: Tensor) -> Tensor:
    """log(1 - tanh(x)^2), in a form that stays finite for large `x`."""
    return torch.rsub(torch.logaddexp(x, -x), math.log(4.0), alpha=2)


def _unit_rows_(weight: Tensor) -> None:
    weight = weight.detach()
    weight.div_(torch.linalg.vector_norm(weight, dim=-1, keepdim=True).clamp_min_(_EPS))


def _unit_features_(*parameters: Tensor) -> None:
    """Scale parameters together, so that their squares sum to one per feature."""
    parts = [parameter.detach() for parameter in parameters]
    norm = torch.linalg.vector_norm(torch.cat(parts, dim=-1), dim=-1, keepdim=True)
    norm.clamp_min_(math.sqrt(_EPS)).div_(math.sqrt(parts[0].shape[-1]))
    for part in parts:
        part.div_(norm)


class UnitLinear(nn.Module):
    """A linear map without bias, whose rows have unit length."""

    def __init__(self, input_dim: int, output_dim: int) -> None:
        super().__init__()
        self.w = nn.Linear(input_dim, output_dim, bias=False)
        nn.init.orthogonal_(self.w.weight)

    def forward(self, x: Tensor) -> Tensor:
        return run_linear(kernels.children(self)["w"], x)

    def normalize_parameters(self) -> None:
        _unit_rows_(self.w.weight)


class EnsembleUnitLinear(nn.Module):
    def __init__(self, num_ensemble: int, input_dim: int, output_dim: int) -> None:
        super().__init__()
        members = [torch.empty(output_dim, input_dim) for _ in range(num_ensemble)]
        self.weight = nn.Parameter(torch.stack([nn.init.orthogonal_(one) for one in members]))

    def forward(self, x: Tensor) -> Tensor:
        return ensemble_linear(x, self.weight)

    def normalize_parameters(self) -> None:
        _unit_rows_(self.weight)


class _BatchNorm(nn.Module):
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, shape: tuple[int, ...], momentum: float, eps: float) -> None:
        super().__init__()
        self.momentum, self.eps = momentum, eps
        self.weight, self.bias = nn.Parameter(torch.ones(shape)), nn.Parameter(torch.zeros(shape))
        for name, start in (("running_mean", 0.0), ("running_var", 1.0)):
            self.register_buffer(name, torch.full(shape, start))

    def forward(self, x: Tensor, training: bool) -> Tensor:
        weight, bias = self.weight, self.bias
        own = kernels.own_buffers(self)
        mean, var = own["running_mean"], own["running_var"]
        options = (training, self.momentum, self.eps, False)
        if weight.dim() == 1:
            return torch.batch_norm(x, weight, bias, mean, var, *options)
        # Side by side, the members' features are one wide batch for torch's native kernel.
        members, rows, width = x.shape
        flat = (weight.view(-1), bias.view(-1), mean.view(-1), var.view(-1))
        wide = torch.batch_norm(x.transpose(0, 1).reshape(rows, -1), *flat, *options)
        return wide.view(rows, members, width).transpose(0, 1)

    def normalize_parameters(self) -> None:
        _unit_features_(self.weight, self.bias)


class UnitBatchNorm(_BatchNorm):
    """Batch normalisation, told at each call whether to use and learn the batch's statistics."""

    def __init__(self, input_dim: int, momentum: float = 0.01, eps: float = 1e-5) -> None:
        super().__init__((input_dim,), momentum, eps)


class EnsembleUnitBatchNorm(_BatchNorm):
    def __init__(
        self, num_ensemble: int, input_dim: int, momentum: float = 0.01, eps: float = 1e-5
    ) -> None:
        super().__init__((num_ensemble, input_dim), momentum, eps)


class _EnsembleInputNorm(EnsembleUnitBatchNorm):
    """For raw inputs, of which some may be constant.

    Such a feature's output is the rounding of its mean, magnified 300 times. torch's kernel sums
    less exactly than `mean` does, and can be off by a good part of a deviation.
    """

    def forward(self, x: Tensor, training: bool) -> Tensor:
        if not training:
            return super().forward(x, training)
        x = x.to(self.running_mean.dtype)  # An encoder under autocast gives 16 bits.
        mean, rows = x.mean(1), x.shape[1]
        centred = x - mean[:, None]
        var = (centred * centred).mean(1)
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(var.detach() * (rows / max(rows - 1, 1)), self.momentum)
        scale = self.weight * (var + self.eps).rsqrt()
        return self.bias[:, None].addcmul(centred, scale[:, None])


class _RMSNorm(nn.Module):
    def __init__(self, shape: tuple[int, ...], eps: float) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(shape))

    def forward(self, x: Tensor) -> Tensor:
        scale = self.weight if self.weight.dim() == 1 else self.weight[:, None]
        return x * (x * x).mean(-1, keepdim=True).add_(self.eps).rsqrt() * scale

    def normalize_parameters(self) -> None:
        _unit_features_(self.weight)


class UnitRMSNorm(_RMSNorm):
    """Divides each row by its root mean square, then scales each feature."""

    def __init__(self, input_dim: int, eps: float = 1e-6) -> None:
        super().__init__((input_dim,), eps)


class EnsembleUnitRMSNorm(_RMSNorm):
    def __init__(self, num_ensemble: int, input_dim: int, eps: float = 1e-6) -> None:
        super().__init__((num_ensemble, input_dim), eps)


class _Embedder(nn.Module):
    def forward(self, x: Tensor, training: bool) -> Tensor:
        own = kernels.children(self)
        return own["w"](own["norm"](x, training=training))


class FlashSACEmbedder(_Embedder):
    """Standardises raw inputs and lifts them to the network's width."""

    def __init__(self, input_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.norm, self.w = UnitBatchNorm(input_dim), UnitLinear(input_dim, hidden_dim)


class EnsembleEmbedder(_Embedder):
    def __init__(self, num_ensemble: int, input_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.norm = _EnsembleInputNorm(num_ensemble, input_dim)
        self.w = EnsembleUnitLinear(num_ensemble, input_dim, hidden_dim)


class _Block(nn.Module):
    def forward(self, x: Tensor, training: bool) -> Tensor:
        own = kernels.children(self)
        wide = own["norm1"](own["w1"](x), training=training).relu()
        return own["norm2"](own["w2"](wide), training=training).relu() + x


class FlashSACBlock(_Block):
    """A residual block that widens by `expansion` and narrows again."""

    def __init__(self, hidden_dim: int, expansion: int = 4) -> None:
        super().__init__()
        wide = hidden_dim * expansion
        self.w1, self.norm1 = UnitLinear(hidden_dim, wide), UnitBatchNorm(wide)
        self.w2, self.norm2 = UnitLinear(wide, hidden_dim), UnitBatchNorm(hidden_dim)


class EnsembleBlock(_Block):
    def __init__(self, num_ensemble: int, hidden_dim: int, expansion: int = 4) -> None:
        super().__init__()
        wide = hidden_dim * expansion
        self.w1 = EnsembleUnitLinear(num_ensemble, hidden_dim, wide)
        self.norm1 = EnsembleUnitBatchNorm(num_ensemble, wide)
        self.w2 = EnsembleUnitLinear(num_ensemble, wide, hidden_dim)
        self.norm2 = EnsembleUnitBatchNorm(num_ensemble, hidden_dim)


class NormalTanhPolicy(nn.Module):
    """The actor's head: a diagonal Gaussian, squashed by tanh."""

    def __init__(
        self, hidden_dim: int, action_dim: int, log_std_min: float = -10.0, log_std_max: float = 2.0
    ) -> None:
        super().__init__()
        self.log_std_min, self.log_std_max = log_std_min, log_std_max
        self.mean_w, self.std_w = (UnitLinear(hidden_dim, action_dim) for _ in range(2))
        self.mean_bias, self.std_bias = (nn.Parameter(torch.zeros(action_dim)) for _ in range(2))

    def get_mean_and_std(self, x: Tensor) -> tuple[Tensor, Tensor]:
        level = linear(x, self.std_w.w.weight, self.std_bias).tanh()
        reach = 0.5 * (self.log_std_max - self.log_std_min)
        log_std = (level + 1.0).mul_(reach).add_(self.log_std_min)
        return linear(x, self.mean_w.w.weight, self.mean_bias), log_std.exp()

    def forward(self, x: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Sampled actions, with their `log_prob` and the Gaussian's `mean` and `std`."""
        mean, std = self.get_mean_and_std(x)
        # Compiled, `randn_like` would draw other numbers than unilab-rl does here.
        raw = mean + torch.empty_like(mean).normal_() * std
        # The noise as the rounded sample holds it, which is not the draw when `std` is tiny.
        noise = (raw.detach() - mean.detach()).div_(std.detach())
        surprise = std.log().addcmul(noise, noise, value=0.5) + safe_tanh_log_det_jacobian(raw)
        log_prob = torch.rsub(surprise.sum(-1), -0.5 * math.log(2.0 * math.pi) * mean.shape[-1])
        return raw.tanh(), {"log_prob": log_prob, "mean": mean, "std": std}


class EnsembleCategoricalValue(nn.Module):
    """The critics' head: a distribution over `num_bins` returns from `min_v` to `max_v`."""

    support: Tensor

    def __init__(
        self, num_ensemble: int, hidden_dim: int, num_bins: int, min_v: float, max_v: float
    ) -> None:
        super().__init__()
        self.logit_w = EnsembleUnitLinear(num_ensemble, hidden_dim, num_bins)
        self.logit_bias = nn.Parameter(torch.zeros(num_ensemble, num_bins))
        self.register_buffer("support", torch.linspace(min_v, max_v, num_bins))

    def forward(self, x: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Expected returns, with each distribution's `log_prob`."""
        log_prob = (self.logit_w(x) + self.logit_bias[:, None]).log_softmax(-1)
        return (log_prob.exp() * self.support).sum(-1), {"log_prob": log_prob}
