"""Drive GRPO on Ray: generate, group, schedule, train, and send the new weights back."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any

from torch import Tensor

from unilab.rl.algos.grpo.config import load_grpo_config
from unilab.rl.algos.grpo.train_data import build_train_data, schedule_train_data, shard_train_data
from unilab.rl.algos.grpo.workers import PolicyFactory, RolloutFunction, RolloutWorker, TrainWorker
from unilab.rl.runtime.checkpoint import CheckpointError, load_checkpoint, save_checkpoint
from unilab.rl.runtime.ray.actors import gather
from unilab.rl.runtime.ray.api import RayError
from unilab.rl.runtime.ray.cluster import ray_session
from unilab.rl.runtime.ray.placement import reserve


class GrpoRunner:
    """Use it in a `with` block: entering starts the actors, and leaving ends them."""

    def __init__(
        self, make_policy: PolicyFactory, rollout: RolloutFunction, config: Mapping[str, Any]
    ) -> None:
        self.make_policy, self.rollout = make_policy, rollout
        self.config = load_grpo_config(config)
        self.iteration = 0
        self.trainers: list[Any] = []
        self.engines: list[Any] = []

    def __enter__(self) -> "GrpoRunner":
        config, plan = self.config, self.config.plan
        with ExitStack() as stack:
            stack.enter_context(ray_session(config.training.ray.address, num_cpus=plan.bundles))
            gpus = int(config.training.device == "cuda")
            placement = stack.enter_context(reserve(plan, gpus_per_bundle=gpus))
            self.trainers, self.engines = (
                [placement.start(bundle, cls, config, rank) for rank, bundle in enumerate(bundles)]
                for cls, bundles in ((TrainWorker, plan.actor), (RolloutWorker, plan.rollout))
            )
            stack.callback(self.trainers.clear)
            (meeting_point,) = gather([self._leader.host.remote()])
            gather(
                [trainer.start.remote(self.make_policy, meeting_point) for trainer in self.trainers]
                + [engine.start.remote(self.make_policy, self.rollout) for engine in self.engines]
            )
            # A factory may draw from a generator that the seed does not reach.
            weights = self._leader.weights.remote()
            gather([trainer.set_weights.remote(weights) for trainer in self.trainers[1:]])
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    def step(self) -> dict[str, float]:
        """One round of rollouts, and the updates on it."""
        actor = self.config.actor
        weights = self._leader.weights.remote()
        shares = gather(
            [engine.generate.remote(weights, self.iteration) for engine in self.engines]
        )
        rollouts = [prompt for share in shares for prompt in share]
        data = build_train_data(rollouts, reward_key=self.config.rollout.reward_key)
        schedule = schedule_train_data(
            data,
            ranks=actor.workers,
            global_batch_size=actor.global_batch_size,
            max_tokens=actor.max_tokens_per_gpu,
        )
        updates = gather(
            [
                trainer.train.remote(shard_train_data(data, schedule, rank), self.iteration)
                for rank, trainer in enumerate(self.trainers)
            ]
        )[0]
        self.iteration += 1
        rewards: dict[int, list[float]] = {}
        for group_id, reward in zip(data["group_ids"], data["raw_reward"], strict=True):
            rewards.setdefault(group_id, []).append(reward)
        return {
            "reward": fmean(map(fmean, rewards.values())),
            **{name: fmean(update[name] for update in updates) for name in updates[0]},
            "samples": len(data["tokens"]),
            "groups": len(rewards),
            "dropped_groups": schedule.dropped_groups,
        }

    def weights(self) -> dict[str, Tensor]:
        """The policy's state dict, on the CPU."""
        return gather([self._leader.weights.remote()])[0]

    def save(self, path: str | Path) -> None:
        (state,) = gather([self._leader.state.remote()])
        save_checkpoint(path, {**state, "iteration": self.iteration})

    def load(self, path: str | Path) -> None:
        """Continue from `save`: with the same workers, exactly as if the run had not stopped."""
        state = load_checkpoint(path)
        if not {"policy", "optimizer", "iteration"} <= state.keys():
            raise CheckpointError(f"{path} is not a GRPO checkpoint")
        gather([trainer.load.remote(state) for trainer in (self._leader, *self.trainers[1:])])
        self.iteration = state["iteration"]

    @property
    def _leader(self) -> Any:
        """Rank 0, whose weights are everyone's."""
        if not self.trainers:
            raise RayError("this runner has no actors: use it inside `with GrpoRunner(...)`")
        return self.trainers[0]
