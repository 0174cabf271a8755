"""Discrete actions for rsl-rl's models, as one-hot rows, so that all storage stays as it is."""

from collections.abc import Sequence

import torch
from rsl_rl.modules.distribution import Distribution
from torch import Tensor, nn


class CategoricalDistribution(Distribution):
    """Independent choices among `counts` options each, side by side. By default there is one."""

    def __init__(self, output_dim: int, counts: Sequence[int] | None = None) -> None:
        super().__init__(output_dim)
        self.counts = list(counts or [output_dim])
        if sum(self.counts) != output_dim:
            raise ValueError(f"counts {self.counts} must add up to the env's {output_dim} actions")
        self._log_probs = torch.zeros(1, output_dim)

    def normalized(self, logits: Tensor) -> Tensor:
        """The log probability of each option."""
        return torch.cat([part.log_softmax(-1) for part in logits.split(self.counts, -1)], -1)

    def update(self, mlp_output: Tensor) -> None:
        self._log_probs = self.normalized(mlp_output)

    def sample(self) -> Tensor:
        return self.sample_with(torch.empty_like(self._log_probs).exponential_())

    def sample_with(self, exponential_noise: Tensor) -> Tensor:
        """By the Gumbel-max trick, which never waits for a GPU."""
        return self.deterministic_output(self._log_probs.detach() - exponential_noise.log())

    def deterministic_output(self, mlp_output: Tensor) -> Tensor:
        one_hots = [
            part.argmax(-1, keepdim=True) == torch.arange(count, device=part.device)
            for part, count in zip(mlp_output.split(self.counts, -1), self.counts, strict=True)
        ]
        return torch.cat([one_hot.float() for one_hot in one_hots], -1)

    def as_deterministic_output_module(self) -> nn.Module:
        raise NotImplementedError("export a policy with discrete actions with `unilab export`")

    @property
    def input_dim(self) -> int:
        return self.output_dim

    @property
    def mean(self) -> Tensor:
        return self._log_probs.exp()

    @property
    def std(self) -> Tensor:
        return (self.mean * (1 - self.mean)).sqrt()

    @property
    def entropy(self) -> Tensor:
        return entropy(self._log_probs)

    @property
    def params(self) -> tuple[Tensor, ...]:
        return (self.mean,)

    def log_prob(self, outputs: Tensor) -> Tensor:
        return (outputs * self._log_probs).sum(-1)

    def kl_divergence(self, old_params: Sequence[Tensor], new_params: Sequence[Tensor]) -> Tensor:
        return kl(old_params[0], new_params[0].clamp(min=1e-30).log())


def entropy(log_probs: Tensor) -> Tensor:
    return -(log_probs.exp() * log_probs).sum(-1)


def kl(old_probs: Tensor, log_probs: Tensor) -> Tensor:
    """KL(old || new) of each row."""
    return (old_probs.xlogy(old_probs) - old_probs * log_probs).sum(-1)
