"""SAC's squashed Gaussian actor and its ensemble of categorical critics."""

import math
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from unilab.rl.algos.common.branches import side_by_side
from unilab.rl.algos.common.categorical import project
from unilab.rl.algos.common.compilation import fusable
from unilab.rl.algos.common.layers import ExportedPolicy, run_layers, run_linear

_LOG_SQRT_2PI = 0.5 * math.log(2.0 * math.pi)
_MEAN_LIMIT = 10.0


def _trunk(inputs: int, width: int, layer_norm: bool, device: str | torch.device) -> nn.Sequential:
    """Three hidden layers, each half as wide as the one before."""
    layers = nn.Sequential()
    for fan_in, fan_out in pairwise((inputs, width, width // 2, width // 4)):
        layers.append(nn.Linear(fan_in, fan_out, device=device))
        layers.append(nn.LayerNorm(fan_out, device=device) if layer_norm else nn.Identity())
        layers.append(nn.SiLU())
    return layers


class SACActor(nn.Module):
    """A diagonal Gaussian policy, squashed by tanh and scaled to the action range."""

    action_scale: Tensor
    action_bias: Tensor

    needs_normalizer = False

    def __init__(
        self,
        obs_dim: int,
        action_dim: int,
        hidden_dim: int = 512,
        log_std_max: float = 0.0,
        log_std_min: float = -5.0,
        use_tanh: bool = True,
        use_layer_norm: bool = True,
        device: str | torch.device = "cpu",
        action_scale: Tensor | None = None,
        action_bias: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.obs_dim, self.action_dim, self.use_tanh = obs_dim, action_dim, use_tanh
        self.log_std_min, self.log_std_max = log_std_min, log_std_max
        self.net = _trunk(obs_dim, hidden_dim, use_layer_norm, device)
        self.fc_mu, self.fc_logstd = (
            nn.Linear(hidden_dim // 4, action_dim, device=device) for _ in range(2)
        )
        for parameter in (*self.fc_mu.parameters(), *self.fc_logstd.parameters()):
            nn.init.zeros_(parameter)
        scale = torch.ones(action_dim) if action_scale is None else action_scale
        bias = torch.zeros(action_dim) if action_bias is None else action_bias
        self.register_buffer("action_scale", scale.to(device))
        self.register_buffer("action_bias", bias.to(device))

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The deterministic action, and the Gaussian's mean and log deviation."""
        features = run_layers(self.net, obs)
        mean = run_linear(self.fc_mu, features).clamp(-_MEAN_LIMIT, _MEAN_LIMIT)
        reach = 0.5 * (self.log_std_max - self.log_std_min)
        level = run_linear(self.fc_logstd, features).tanh()
        log_std = torch.rsub(level, self.log_std_min + reach, alpha=-reach)
        # An env must never be sent a NaN, but a loss must see one, so that its step is skipped.
        safe_mean = mean.nan_to_num(0.0)
        if not mean.requires_grad or torch.jit.is_tracing():
            mean, log_std = safe_mean, log_std.nan_to_num(self.log_std_min)
        return self._to_action(safe_mean), mean, log_std

    def _to_action(self, raw: Tensor) -> Tensor:
        return self.action_bias.addcmul(raw.tanh(), self.action_scale) if self.use_tanh else raw

    def _exported_action(self, obs: Tensor) -> Tensor:
        return self(obs)[0]

    def as_export_module(self) -> nn.Module:
        return ExportedPolicy(self)

    @fusable
    def get_actions_and_log_probs(
        self, obs: Tensor, eps: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Sampled actions, their log densities and the log deviation. `eps` fixes the noise."""
        _, mean, log_std = self(obs)
        return *self._sample_action_and_log_prob(mean, log_std, eps=eps), log_std

    def _sample_action_and_log_prob(
        self, mean: Tensor, log_std: Tensor, eps: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        # Drawn in the compiled code, as in unilab-rl, where compiling changes the numbers too.
        noise = torch.randn_like(mean) if eps is None else eps
        action = mean.addcmul(log_std.exp(), noise)
        surprise = log_std.addcmul(noise, noise, value=0.5)
        if self.use_tanh:
            squashed = action.tanh()
            action = self.action_bias.addcmul(squashed, self.action_scale)
            slope = (1 - squashed * squashed).add_(1e-6) * (self.action_scale + 1e-6)
            surprise = surprise + slope.log()
        return action, torch.rsub(surprise.sum(1), -_LOG_SQRT_2PI * mean.shape[1])

    @torch.no_grad()
    def explore(
        self, obs: Tensor, dones: Tensor | bool | None = None, deterministic: bool = False
    ) -> Tensor:
        """Actions for collection. A bool in place of `dones` is read as `deterministic`."""
        _, mean, log_std = self.forward(obs)  # With no hooks, as subclasses' results rely on.
        if dones if isinstance(dones, bool) else deterministic:
            return self._to_action(mean)
        return self._to_action(mean.addcmul(log_std.exp(), torch.randn_like(mean)))


@fusable
def _backup(
    logits: Tensor, rewards: Tensor, carry: Tensor, support: Tensor, v_min: float, v_max: float
) -> Tensor:
    """The distribution of `rewards + carry * Z` on the support, where `logits` describe Z."""
    returns = torch.addcmul((rewards - v_min)[:, None], carry[:, None], support)
    return project(logits.softmax(-1), returns.div_((v_max - v_min) / (len(support) - 1)))


class DistributionalQNetwork(nn.Module):
    """One critic: logits over `num_atoms` returns, evenly spaced from `v_min` to `v_max`."""

    def __init__(
        self,
        obs_dim: int,
        action_dim: int,
        num_atoms: int = 101,
        v_min: float = -20.0,
        v_max: float = 20.0,
        hidden_dim: int = 768,
        use_layer_norm: bool = True,
        device: str | torch.device = "cpu",
    ) -> None:
        super().__init__()
        self.num_atoms, self.v_min, self.v_max = num_atoms, v_min, v_max
        self.net = _trunk(obs_dim + action_dim, hidden_dim, use_layer_norm, device)
        self.net.append(nn.Linear(hidden_dim // 4, num_atoms, device=device))
        self.obs_normalizer: nn.Module | None = None

    @fusable
    def forward(self, obs: Tensor, actions: Tensor) -> Tensor:
        if self.obs_normalizer is not None:
            obs = self.obs_normalizer(obs, update=False)
        return run_layers(self.net, torch.cat((obs, actions), dim=-1))

    def projection(
        self,
        obs: Tensor,
        actions: Tensor,
        rewards: Tensor,
        bootstrap: Tensor,
        discount: Tensor,
        q_support: Tensor,
        device: torch.device,
    ) -> Tensor:
        """This critic's Bellman target, (batch, atoms), on `device`."""
        logits, carry = self(obs, actions), bootstrap * discount
        return _backup(logits, rewards, carry, q_support, self.v_min, self.v_max).to(device)


# Critics that have not replaced this share one projection.
_PLAIN_PROJECTION = DistributionalQNetwork.projection


class SACCritic(nn.Module):
    """`num_q_networks` independent critics on one support."""

    q_support: Tensor

    def __init__(
        self,
        obs_dim: int,
        action_dim: int,
        num_atoms: int = 101,
        v_min: float = -20.0,
        v_max: float = 20.0,
        hidden_dim: int = 768,
        use_layer_norm: bool = True,
        num_q_networks: int = 2,
        device: str | torch.device = "cpu",
    ) -> None:
        super().__init__()
        self.obs_dim, self.action_dim, self.num_q_networks = obs_dim, action_dim, num_q_networks
        self.num_atoms, self.v_min, self.v_max = num_atoms, v_min, v_max
        shape = (obs_dim, action_dim, num_atoms, v_min, v_max, hidden_dim, use_layer_norm)
        self.qnets: Any = nn.ModuleList(
            DistributionalQNetwork(*shape, device) for _ in range(num_q_networks)
        )
        self.register_buffer("q_support", torch.linspace(v_min, v_max, num_atoms, device=device))

    def forward(self, obs: Tensor, actions: Tensor) -> Tensor:
        """Logits, (critics, batch, atoms)."""
        return self._logits(obs, actions)

    def _logits(self, obs: Tensor, actions: Tensor) -> Tensor:
        return torch.stack(side_by_side(*(partial(critic, obs, actions) for critic in self.qnets)))

    def projection(
        self, obs: Tensor, actions: Tensor, rewards: Tensor, bootstrap: Tensor, discount: Tensor
    ) -> Tensor:
        """Each critic's Bellman target, (critics, batch, atoms)."""
        if not all(map(self._shares_projection, self.qnets)):
            step = (obs, actions, rewards, bootstrap, discount, self.q_support, obs.device)
            return torch.stack([critic.projection(*step) for critic in self.qnets])
        # Not `self(...)`: an override of `forward` has no part in the target.
        logits = self._logits(obs, actions)
        carry = bootstrap * discount
        return _backup(logits, rewards, carry, self.q_support, self.v_min, self.v_max)

    def _shares_projection(self, critic: Any) -> bool:
        plain = getattr(critic.projection, "__func__", None) is _PLAIN_PROJECTION
        return plain and (critic.v_min, critic.v_max) == (self.v_min, self.v_max)

    def get_value(self, probs: Tensor) -> Tensor:
        """The expected return of each distribution."""
        return (probs * self.q_support).sum(-1)
