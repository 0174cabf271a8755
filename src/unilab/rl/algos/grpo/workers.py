"""The two kinds of GRPO actor: engines that generate, and trainers that learn."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from unilab.rl.algos.common.memory import reuse_freed_memory
from unilab.rl.algos.grpo.config import GrpoConfig
from unilab.rl.algos.grpo.learner import GrpoLearner
from unilab.rl.algos.grpo.model import Model, as_model
from unilab.rl.algos.grpo.sampling import Sampler
from unilab.rl.algos.grpo.train_data import TrainData
from unilab.rl.algos.grpo.weights import set_precision
from unilab.rl.contracts.sample import SampleError
from unilab.rl.runtime.seed import apply_training_seed

PolicyFactory = Callable[[], nn.Module]
# (sampler, prompt numbers, rollouts per prompt) -> [prompt][rollout], each a Sample or siblings
RolloutFunction = Callable[[Sampler, range, int], Sequence[Any]]

_ENGINE, _TRAINER = range(2)


@dataclass(frozen=True)
class Recipe:
    """What the user's code contributes to a run."""

    make_policy: PolicyFactory
    rollout: RolloutFunction
    tokenizer: Any


class RolloutWorker:
    def __init__(self, config: GrpoConfig, rank: int) -> None:
        self.config, self.rank = config, rank

    def start(self, recipe: Recipe, trainers_model: Model | None = None) -> None:
        """In the trainer's own process, the engine generates with the trainer's model."""
        self.recipe, self._has_own_copy = recipe, trainers_model is None
        if trainers_model is None:
            trainers_model = as_model(policy := recipe.make_policy())
            set_precision(policy, self.config.actor.dtype)
            trainers_model.check_precision()
        self.model = trainers_model
        self.model.prepare(replay=self.config.rollouts_record_routes, checkpointing=False)
        if self.config.training.device == "cpu":
            reuse_freed_memory()

    def generate(
        self, weights: dict[str, Tensor] | None, iteration: int, first_prompt: int
    ) -> list[Any]:
        """This engine's share of the iteration's prompts."""
        config, engines = self.config, len(self.config.plan.rollout)
        device = config.training.device
        if weights is not None:
            self.model.get_submodule("policy").load_state_dict(weights)
            self.model.to(device)
        _seed(config, _ENGINE, iteration, self.rank)
        group_ids, record = itertools.count(self.rank, engines), config.rollouts_record_routes
        sampler = Sampler(
            self.model, group_ids, record, device, config.rollout, self.recipe.tokenizer
        )
        count = config.rollout.prompts
        start, stop = (first_prompt + count * r // engines for r in (self.rank, self.rank + 1))
        output = self.recipe.rollout(sampler, range(start, stop), config.rollout.n)
        if config.plan.offload_rollout and self._has_own_copy:
            self.model.cpu()
            torch.cuda.empty_cache()
        if not isinstance(output, list | tuple) or not all(
            isinstance(p, list | tuple) for p in output
        ):
            raise SampleError("a rollout function must return one list of rollouts for each prompt")
        return list(output)


class TrainWorker:
    def __init__(self, config: GrpoConfig, rank: int, *, alone: bool = False) -> None:
        self.config, self.rank = config, rank
        on_gpu = config.training.device != "cpu"
        self._offloads = on_gpu and config.plan.offload_train and not alone

    def host(self) -> tuple[str, int]:
        from unilab.rl.runtime.ray.collective import host_store

        self.store = host_store()
        return self.store.host, self.store.port

    def start(self, make_policy: PolicyFactory, meeting_point: tuple[str, int] | None) -> None:
        config = self.config
        if meeting_point is not None and config.actor.workers > 1:
            from unilab.rl.runtime.ray.collective import join_group

            join_group(meeting_point, self.rank, config.actor.workers, config.training.device)
        if config.training.device == "cpu":
            reuse_freed_memory()
        apply_training_seed(config.training.seed)
        policy = make_policy()
        if config.actor.workers > 1:
            # A factory may draw from a generator that the seed does not reach.
            for tensor in policy.state_dict().values():
                if isinstance(tensor, Tensor):
                    shared = tensor.to(config.training.device).contiguous()
                    torch.distributed.broadcast(shared, 0)
                    tensor.copy_(shared)
        self.learner = GrpoLearner(policy, config)
        self._offload()

    def train(self, steps: list[list[TrainData]], iteration: int) -> list[dict[str, float]]:
        _seed(self.config, _TRAINER, iteration, self.rank)
        with self._on_device():
            return self.learner.train(steps)

    def weights(self, exact: bool = True) -> dict[str, Tensor]:
        with self._on_device(needed=self.config.actor.fsdp):
            return self.learner.weights.state_of(self.learner.policy, exact=exact)

    def state(self) -> dict[str, Any]:
        with self._on_device(needed=self.config.actor.fsdp):
            return self.learner.get_state_dict()

    def load(self, state: dict[str, Any]) -> None:
        with self._on_device(needed=self.config.actor.fsdp):
            self.learner.load_state_dict(state)

    @contextmanager
    def _on_device(self, needed: bool = True) -> Iterator[None]:
        if needed and self._offloads:
            self.learner.move_to(self.config.training.device)
        yield
        if needed:
            self._offload()

    def _offload(self) -> None:
        if self._offloads:
            self.learner.move_to("cpu")
            torch.cuda.empty_cache()


def _seed(config: GrpoConfig, role: int, iteration: int, rank: int) -> None:
    """A seed per call, so that a resumed run draws what an unbroken one would."""
    entropy = np.random.SeedSequence([config.training.seed, role, iteration, rank])
    apply_training_seed(int(entropy.generate_state(1)[0]))
