"""Drive GRPO: generate, group, schedule, train, and hand the new weights back."""

import copy
import itertools
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any

from torch import Tensor

from unilab.rl.algos.grpo.config import load_grpo_config
from unilab.rl.algos.grpo.teams import LocalTeam, RayTeam, fits_in_process
from unilab.rl.algos.grpo.train_data import (
    TrainData,
    build_train_data,
    schedule_train_data,
    shard_train_data,
)
from unilab.rl.algos.grpo.workers import PolicyFactory, Recipe, RolloutFunction
from unilab.rl.contracts.errors import UnilabError
from unilab.rl.runtime.checkpoint import CheckpointError, load_checkpoint, save_checkpoint


class RunnerError(UnilabError, RuntimeError):
    """A runner that is used before it has started, or after it has ended."""


class GrpoRunner:
    """Use it in a `with` block: entering starts the workers, and leaving ends them.

    After a step, `rollouts` holds what it trained on, and `seconds` how long its parts took.
    """

    def __init__(
        self,
        make_policy: PolicyFactory,
        rollout: RolloutFunction,
        config: Mapping[str, Any],
        tokenizer: Any = None,
    ) -> None:
        self.recipe = Recipe(make_policy, rollout, tokenizer)
        self.config = load_grpo_config(config)
        self.iteration = self.next_prompt = 0
        self.rollouts: list[Any] = []
        self.seconds: dict[str, float] = {}
        self._team: LocalTeam | RayTeam | None = None
        self._ranks_may_be_stuck = False

    def __enter__(self) -> "GrpoRunner":
        with ExitStack() as stack:
            if fits_in_process(self.config):
                self._team = LocalTeam(self.config, self.recipe)
            else:
                self._team = RayTeam(self.config, self.recipe, stack)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._team = None
        self._cleanup.close()

    def step(self) -> dict[str, float]:
        """One round of rollouts, and the updates on it."""
        actor, began = self.config.actor, time.perf_counter()
        shares = self.team.generate(self.iteration, self.next_prompt)
        self.rollouts = [prompt for share in shares for prompt in share]
        generated = time.perf_counter()
        data = build_train_data(
            self.rollouts,
            reward_key=self.config.rollout.reward_key,
            epsilon=actor.advantage_epsilon,
        )
        schedule = schedule_train_data(
            data,
            ranks=actor.workers,
            global_batch_size=actor.global_batch_size,
            # Trainers cut their own passes. This keeps a prompt's rollouts together, to share it.
            max_tokens=self.config.rollout.n * max(map(len, data["tokens"])),
        )
        shards = [shard_train_data(data, schedule, rank) for rank in range(actor.workers)]
        self._ranks_may_be_stuck = actor.workers > 1
        updates = self.team.train(shards, self.iteration)
        self._ranks_may_be_stuck = False
        self.iteration += 1
        self.next_prompt += self.config.rollout.prompts
        self.seconds = {"generate": generated - began, "train": time.perf_counter() - generated}
        return {
            **rollout_metrics(data),
            **{name: fmean(update[name] for update in updates) for name in updates[0]},
            "dropped_groups": schedule.dropped_groups,
        }

    def weights(self) -> dict[str, Tensor]:
        """A copy of the policy's state dict, on the CPU, with the float32 masters."""
        return copy.deepcopy(self.team.ask_leader("weights"))

    def save(self, path: str | Path, **extra: Any) -> None:
        if self._ranks_may_be_stuck:
            raise CheckpointError(f"{path} was not saved: a trainer failed in mid-update")
        state = self.team.ask_leader("state")
        progress = {"iteration": self.iteration, "next_prompt": self.next_prompt}
        save_checkpoint(path, {**extra, **state, **progress})

    def load(self, path: str | Path) -> None:
        """Continue from `save`: with the same workers, exactly as if the run had not stopped."""
        state = load_checkpoint(path)
        if not {"policy", "optimizer", "iteration"} <= state.keys():
            raise CheckpointError(f"{path} is not a GRPO checkpoint")
        self.load_state_dict(state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.team.load(state)
        self.iteration = state["iteration"]
        self.next_prompt = state.get("next_prompt", self.iteration * self.config.rollout.prompts)

    @property
    def team(self) -> LocalTeam | RayTeam:
        if self._team is None:
            raise RunnerError("this runner has no workers: use it inside `with GrpoRunner(...)`")
        return self._team

    @property
    def trainers(self) -> list[Any]:
        return self.team.trainers

    @property
    def engines(self) -> list[Any]:
        return self.team.engines


def rollout_metrics(data: TrainData) -> dict[str, float]:
    """Means over rollouts, in which siblings count once."""
    groups = len(set(data["group_ids"]))
    metrics = {
        "reward": fmean(rewards_by_rollout(data)),
        "response_length": sum(data["response_lengths"]) / groups,
        "truncated": fmean(data["truncated"]),
        "samples": len(data["tokens"]),
        "groups": groups,
    }
    drawn = [
        log_prob
        for log_probs, mask in zip(
            data.get("rollout_log_probs", ()), data["loss_masks"], strict=False
        )
        if log_probs is not None and len(log_probs) == len(mask)
        for log_prob in itertools.compress(log_probs, mask)
    ]
    # From the sampled tokens, so that it also covers the prompts that training passes over.
    return metrics | ({"entropy": -fmean(drawn)} if drawn else {})


def rewards_by_rollout(data: TrainData) -> list[float]:
    """Of the rollouts that have one."""
    rewards: dict[int, list[float]] = {}
    for group_id, reward in zip(data["group_ids"], data["raw_reward"], strict=True):
        if reward is not None:
            rewards.setdefault(group_id, []).append(reward)
    return list(map(fmean, rewards.values()))
