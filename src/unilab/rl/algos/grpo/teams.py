"""Where a run's workers are: in this process, or on Ray."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from unilab.rl.algos.grpo.config import GrpoConfig
from unilab.rl.algos.grpo.workers import Recipe, RolloutWorker, TrainWorker
from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.seed import capture_generators, restore_generators


def fits_in_process(config: GrpoConfig) -> bool:
    """One trainer and one engine take turns, so they need Ray only to be on other devices."""
    training, ray = config.training, sys.modules.get("ray")
    if len(config.plan.actor) > 1 or len(config.plan.rollout) > 1:
        return False
    if training.ray.address or os.environ.get("RAY_ADDRESS") or (ray and ray.is_initialized()):
        return False
    if torch.distributed.is_initialized():  # The learner would take that group for its own.
        return False
    apart = config.rollout.workers is not None and not training.colocate
    return training.device == "cpu" or not (
        apart or training.offload_train or training.offload_rollout
    )


class LocalTeam:
    """A trainer and an engine that share one copy of the policy."""

    def __init__(self, config: GrpoConfig, recipe: Recipe) -> None:
        self._device = config.training.device
        if self._device == "cuda" and not torch.cuda.is_available():
            raise SettingError("training.device is cuda, and this machine has no such device")
        trainer, engine = TrainWorker(config, 0, alone=True), RolloutWorker(config, 0)
        self.trainers: list[Any] = [trainer]
        self.engines: list[Any] = [engine]
        with self._own_generators():
            trainer.start(recipe.make_policy, None)
        engine.start(recipe, trainer.learner.model)

    def generate(self, iteration: int, first_prompt: int) -> list[list[Any]]:
        with self._own_generators():
            return [self.engines[0].generate(None, iteration, first_prompt)]

    def train(self, shards: list[Any], iteration: int) -> list[dict[str, float]]:
        with self._own_generators():
            return self.trainers[0].train(shards[0], iteration)

    def ask_leader(self, method: str) -> Any:
        return getattr(self.trainers[0], method)()

    def load(self, state: dict[str, Any]) -> None:
        self.trainers[0].load(state)

    @contextmanager
    def _own_generators(self) -> Iterator[None]:
        """Workers seed the global generators, and here those are the caller's."""
        before = capture_generators(self._device)
        try:
            yield
        finally:
            restore_generators(before, self._device)


class RayTeam:
    """Actors, which end when `stack` is closed."""

    def __init__(self, config: GrpoConfig, recipe: Recipe, stack: ExitStack) -> None:
        from unilab.rl.runtime.ray.actors import gather  # Not sooner: Ray is an extra.
        from unilab.rl.runtime.ray.cluster import ray_session
        from unilab.rl.runtime.ray.placement import reserve

        self._gather, self._is_sharded, plan = gather, config.actor.fsdp, config.plan
        stack.enter_context(ray_session(config.training.ray.address, num_cpus=plan.bundles))
        gpus = int(config.training.device == "cuda")
        placement = stack.enter_context(reserve(plan, gpus_per_bundle=gpus))
        self.trainers, self.engines = (
            [placement.start(bundle, cls, config, rank) for rank, bundle in enumerate(bundles)]
            for cls, bundles in ((TrainWorker, plan.actor), (RolloutWorker, plan.rollout))
        )
        (meeting_point,) = gather([self.trainers[0].host.remote()])
        gather(
            [trainer.start.remote(recipe.make_policy, meeting_point) for trainer in self.trainers]
            + [engine.start.remote(recipe) for engine in self.engines]
        )

    def generate(self, iteration: int, first_prompt: int) -> list[list[Any]]:
        weights, *others = self._from_trainers("weights", False)
        calls = [
            engine.generate.remote(weights, iteration, first_prompt) for engine in self.engines
        ]
        return self._gather(calls + others)[: len(calls)]

    def train(self, shards: list[Any], iteration: int) -> list[dict[str, float]]:
        pairs = zip(self.trainers, shards, strict=True)
        return self._gather([trainer.train.remote(steps, iteration) for trainer, steps in pairs])[0]

    def ask_leader(self, method: str) -> Any:
        return self._gather(self._from_trainers(method))[0]

    def load(self, state: dict[str, Any]) -> None:
        self._gather([trainer.load.remote(state) for trainer in self.trainers])

    def _from_trainers(self, method: str, *args: Any) -> list[Any]:
        """Rank 0's weights are everyone's, but it needs the others to gather sharded ones."""
        asked = self.trainers if self._is_sharded else self.trainers[:1]
        return [getattr(trainer, method).remote(*args) for trainer in asked]
