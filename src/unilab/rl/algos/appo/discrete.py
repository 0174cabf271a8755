"""APPO for discrete actions."""

from torch import Tensor

from unilab.rl.algos.appo.learner import APPOLearner
from unilab.rl.algos.common import discrete
from unilab.rl.algos.common.layers import run_layers


class DiscreteAPPOLearner(APPOLearner):
    """The same loss, with log probabilities in the place of both the mean and the deviation."""

    def _actor_mean_std(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        logits = run_layers(self.actor.mlp, self.actor.obs_normalizer(obs))
        log_probs = self.actor.distribution.normalized(logits)
        return log_probs, log_probs

    @staticmethod
    def _gaussian_log_prob(actions: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        return (actions * mean).sum(-1)

    @staticmethod
    def _gaussian_entropy(std: Tensor) -> Tensor:
        return discrete.entropy(std)

    @staticmethod
    def _gaussian_kl(old_mean: Tensor, old_std: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        return discrete.kl(old_mean, mean).mean()
