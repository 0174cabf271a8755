"""FlashSAC's actor, twin critics and temperature."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from unilab.rl.algos.common import kernels
from unilab.rl.algos.common.branches import side_by_side
from unilab.rl.algos.common.compilation import fusable
from unilab.rl.algos.common.layers import ExportedPolicy
from unilab.rl.algos.flash_sac import layers


class _Residual(nn.Module):
    """An embedder, residual blocks and a last normalisation, before some head."""

    embedder: nn.Module
    encoder: nn.ModuleList
    post_norm: nn.Module

    def _encode(self, observations: Tensor, training: bool) -> Tensor:
        features = self.embedder(observations, training=training)
        for block in self.encoder:
            features = block(features, training=training)
        return self.post_norm(features)

    @torch.no_grad()
    def normalize_parameters(self) -> None:
        """Put every layer's weights back to unit norm."""
        waiting: list[Any] = list(kernels.children(self).values())
        for layer in waiting:
            waiting += kernels.children(layer).values() if layer is not None else ()
        unit = (layer for layer in waiting if hasattr(type(layer), "normalize_parameters"))
        side_by_side(*(layer.normalize_parameters for layer in unit))


class FlashSACActor(_Residual):
    """A policy that explores by holding each env's noise for a zeta-distributed run of steps."""

    zeta_cdf: Tensor

    needs_normalizer = False

    def __init__(
        self,
        num_blocks: int,
        input_dim: int,
        hidden_dim: int,
        action_dim: int,
        noise_zeta_mu: float = 2.0,
        noise_zeta_max: int = 16,
        device: str | torch.device = "cpu",
    ) -> None:
        super().__init__()
        self.action_dim = action_dim
        self.noise_zeta_mu, self.noise_zeta_max = noise_zeta_mu, noise_zeta_max
        self.embedder = layers.FlashSACEmbedder(input_dim, hidden_dim)
        self.encoder = nn.ModuleList(layers.FlashSACBlock(hidden_dim) for _ in range(num_blocks))
        self.post_norm = layers.UnitRMSNorm(hidden_dim)
        self.predictor = layers.NormalTanhPolicy(hidden_dim, action_dim)
        odds = torch.arange(1.0, noise_zeta_max + 1) ** -noise_zeta_mu
        self.register_buffer("zeta_cdf", (odds / odds.sum()).cumsum(0))
        self.held_noise = HeldNoise()
        self.to(device).normalize_parameters()

    def forward(self, observations: Tensor, training: bool) -> tuple[Tensor, dict[str, Tensor]]:
        return self.predictor(self._encode(observations, training))

    def get_mean_and_std(self, observations: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        return self.predictor.get_mean_and_std(self._encode(observations, training))

    def _exported_action(self, obs: Tensor) -> Tensor:
        return self.get_mean_and_std(obs, training=False)[0].tanh()

    def as_export_module(self) -> nn.Module:
        return ExportedPolicy(self)

    @torch.no_grad()
    def explore(
        self, obs: Tensor, dones: Tensor | bool | None = None, deterministic: bool = False
    ) -> Tensor:
        """Actions for collection. A bool in place of `dones` is read as `deterministic`."""
        if dones if isinstance(dones, bool) else deterministic:
            return self._exported_action(obs)
        ended = None if dones is None or isinstance(dones, bool) else torch.as_tensor(dones)
        mean, std = self.get_mean_and_std(obs, training=False)
        return (mean + std * self.held_noise.draw(mean, ended, self.zeta_cdf)).tanh()


class HeldNoise:
    """Each env's exploration noise, and for how many more steps it is kept."""

    def __init__(self) -> None:
        self.noise, self.steps_left = torch.zeros(0), torch.zeros(0, dtype=torch.long)

    def draw(self, like: Tensor, dones: Tensor | None, duration_cdf: Tensor) -> Tensor:
        """This step's noise: new for envs whose episode or run has ended."""
        if self.noise.shape != like.shape:
            self.noise = torch.zeros_like(like)
            self.steps_left = like.new_zeros(len(like), dtype=torch.long)
        noise, steps_left = self.noise.to(like), self.steps_left.to(like.device)
        expired = steps_left <= 0
        if dones is not None:
            expired |= dones.to(like.device).reshape(-1) > 0.5
        # Drawing only when some env needs it is part of a seeded run's random sequence. A GPU
        # always draws, rather than wait to find out: among dozens of envs, one always does need it.
        if not expired.is_cpu or expired.any():
            noise = torch.randn_like(like).where(expired[:, None], noise)
            durations = torch.searchsorted(duration_cdf, torch.rand(len(like), device=like.device))
            steps_left = (durations + 1).where(expired, steps_left)
        self.noise, self.steps_left = noise, steps_left - 1
        return noise

    def state_dict(self) -> dict[str, Tensor]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.noise, self.steps_left = state["noise"].clone(), state["steps_left"].clone()


class FlashSACDoubleCritic(_Residual):
    """`num_qs` categorical critics, evaluated together."""

    def __init__(
        self,
        num_blocks: int,
        input_dim: int,
        hidden_dim: int,
        num_bins: int,
        min_v: float,
        max_v: float,
        num_qs: int = 2,
        device: str | torch.device = "cpu",
    ) -> None:
        super().__init__()
        self.num_qs = num_qs
        self.embedder = layers.EnsembleEmbedder(num_qs, input_dim, hidden_dim)
        self.encoder = nn.ModuleList(
            layers.EnsembleBlock(num_qs, hidden_dim) for _ in range(num_blocks)
        )
        self.post_norm = layers.EnsembleUnitRMSNorm(num_qs, hidden_dim)
        self.predictor = layers.EnsembleCategoricalValue(num_qs, hidden_dim, num_bins, min_v, max_v)
        self.to(device).normalize_parameters()

    @fusable
    def forward(
        self, observations: Tensor, actions: Tensor, training: bool
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Values, (critics, batch), with the `log_prob` of each return, (critics, batch, bins)."""
        inputs = torch.cat((observations, actions), dim=-1).expand(self.num_qs, -1, -1)
        return self.predictor(self._encode(inputs, training))


class FlashSACTemperature(nn.Module):
    """The weight of entropy in the objective, learned as its logarithm."""

    def __init__(self, initial_value: float = 0.01) -> None:
        super().__init__()
        self.log_temp = nn.Parameter(torch.full((1,), math.log(initial_value)))

    def forward(self) -> Tensor:
        return self.log_temp.exp()
