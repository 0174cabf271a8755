"""The two kinds of GRPO actor: engines that generate, and trainers that learn."""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from unilab.rl.algos.grpo.config import GrpoConfig
from unilab.rl.algos.grpo.learner import GrpoLearner
from unilab.rl.algos.grpo.sampling import Sampler
from unilab.rl.algos.grpo.train_data import TrainData
from unilab.rl.contracts.sample import SampleError
from unilab.rl.runtime.checkpoint import CheckpointError
from unilab.rl.runtime.ray.collective import host_store, join_group
from unilab.rl.runtime.seed import apply_training_seed

PolicyFactory = Callable[[], nn.Module]
# (sampler, prompt numbers, rollouts per prompt) -> [prompt][rollout], each a Sample or siblings
RolloutFunction = Callable[[Sampler, range, int], Sequence[Any]]

_ENGINE, _TRAINER = range(2)


class RolloutWorker:
    def __init__(self, config: GrpoConfig, rank: int) -> None:
        self.config, self.rank = config, rank

    def start(self, make_policy: PolicyFactory, rollout: RolloutFunction) -> None:
        self.policy, self.rollout = make_policy().eval(), rollout

    def generate(self, weights: dict[str, Tensor], iteration: int) -> list[Any]:
        """This engine's share of the iteration's prompts."""
        config, engines = self.config, len(self.config.plan.rollout)
        self.policy.load_state_dict(weights)
        self.policy.to(config.training.device)
        _seed(config, _ENGINE, iteration, self.rank)
        group_ids = itertools.count(self.rank, engines)
        sampler = Sampler(
            self.policy, group_ids, config.rollouts_record_routes, config.training.device
        )
        count = config.rollout.prompts
        start, stop = (iteration * count + count * r // engines for r in (self.rank, self.rank + 1))
        output = self.rollout(sampler, range(start, stop), config.rollout.n)
        if config.plan.offload_rollout:
            self.policy.cpu()
            torch.cuda.empty_cache()
        if not isinstance(output, list | tuple) or not all(
            isinstance(p, list | tuple) for p in output
        ):
            raise SampleError("a rollout function must return one list of rollouts for each prompt")
        return list(output)


class TrainWorker:
    def __init__(self, config: GrpoConfig, rank: int) -> None:
        self.config, self.rank = config, rank

    def host(self) -> tuple[str, int]:
        self.store = host_store()
        return self.store.host, self.store.port

    def start(self, make_policy: PolicyFactory, meeting_point: tuple[str, int]) -> None:
        if (ranks := self.config.actor.workers) > 1:
            join_group(meeting_point, self.rank, ranks, self.config.training.device)
        apply_training_seed(self.config.training.seed)
        self.learner = GrpoLearner(make_policy(), self.config)
        self._offload()

    def train(self, steps: list[list[TrainData]], iteration: int) -> list[dict[str, float]]:
        _seed(self.config, _TRAINER, iteration, self.rank)
        if self.config.plan.offload_train:
            self.learner.move_to(self.config.training.device)
        metrics = self.learner.train(steps)
        self._offload()
        return metrics

    def weights(self) -> dict[str, Tensor]:
        return _on_cpu(self.learner.policy.state_dict())

    def set_weights(self, weights: dict[str, Tensor]) -> None:
        self.learner.policy.load_state_dict(weights)

    def state(self) -> dict[str, Any]:
        return _on_cpu(self.learner.get_state_dict())

    def load(self, state: dict[str, Any]) -> None:
        before = copy.deepcopy(self.weights())
        try:
            self.set_weights(state["policy"])
            self.learner.optimizer.load_state_dict(state["optimizer"])
        except (RuntimeError, ValueError) as error:
            self.set_weights(before)
            raise CheckpointError(f"the checkpoint is of another policy: {error}") from None
        # The config, not the checkpoint, says what the rate is.
        self.learner.optimizer.param_groups[0]["lr"] = self.config.actor.lr

    def _offload(self) -> None:
        if self.config.plan.offload_train:
            self.learner.move_to("cpu")
            torch.cuda.empty_cache()


def _seed(config: GrpoConfig, role: int, iteration: int, rank: int) -> None:
    """A seed per call, so that a resumed run draws what an unbroken one would."""
    entropy = np.random.SeedSequence([config.training.seed, role, iteration, rank])
    apply_training_seed(int(entropy.generate_state(1)[0]))


def _on_cpu(state: Any) -> Any:
    return tree_map_only(Tensor, Tensor.cpu, state)
