"""The one loop that steps envs, for every algorithm and under every transport."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from unilab.rl.contracts.driver import EnvDriver, EnvStep
from unilab.rl.contracts.env import EnvFactory
from unilab.rl.contracts.errors import EnvContractError
from unilab.rl.runtime.collect.report import Report, Reporter
from unilab.rl.runtime.nan_guard import LateCheck, NanGuardCfg, attach_nan_guard, require_finite
from unilab.rl.runtime.offpolicy.actor_adapter import import_actor_adapter_modules
from unilab.rl.runtime.offpolicy.thread_budget import apply_torch_thread_runtime
from unilab.rl.runtime.process.startup import exit_quickly, import_quickly
from unilab.rl.runtime.seed import apply_training_seed, branch_seed, with_seed_moved

Tensors = dict[str, Tensor]


class Behaviour(Protocol):
    """An algorithm's part in collecting. What its methods return as `Tensors` is delivered too."""

    def start(self, driver: EnvDriver) -> tuple[Tensor, Tensor]:
        """Initialise or reset the env, and return the first input of the actor and the critic."""

    def load(self, inputs: Tensors) -> None:
        """Take what the learner published."""

    def act(self, obs: Tensor) -> Tensors:
        """At least `actions`."""

    def record(self, step: EnvStep) -> Tensors:
        """At least `rewards`."""

    def conclude(self, obs: Tensor, critic: Tensor, info: Mapping[str, Any]) -> Tensors:
        """Anything more about the state that a rollout ends in."""


class Delivery(NamedTuple):
    """A rollout, env first, and how it went. Before any inputs, it has only the current state."""

    tensors: Tensors
    report: Report


@dataclass(frozen=True)
class CollectorJob:
    """All that a worker needs to become a collector. It must pickle."""

    env_factory: EnvFactory
    env_cfg_override: Mapping[str, Any] | None
    behaviour: Callable[[CollectorJob], Behaviour]
    num_envs: int
    num_steps: int
    obs_dim: int
    action_dim: int
    critic_dim: int
    extra_widths: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    max_in_flight: int = 1
    device: str = "cpu"  # of the policy, if the collector has one
    env_device: str = "cpu"
    index: int = 0
    first_env: int = 0
    first_step: int = 0
    seed: int | None = None
    threads: Mapping[str, Any] | None = None
    preload: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    nan_guard_cfg: NanGuardCfg | None = None
    nan_guard_factory: Callable[..., Any] | None = None
    dump_dir: str | None = None

    def prepare_process(self) -> None:
        """Set up a process that exists for this job alone."""
        apply_torch_thread_runtime(self.threads, role="collector")
        import_quickly(self.preload)
        gc.freeze()  # All of that lasts as long as the process.
        exit_quickly()
        import_actor_adapter_modules(self.modules)
        apply_training_seed(self.seed)

    def split(self, count: int) -> list[CollectorJob]:
        """The same envs, shared as evenly as possible among `count` collectors."""
        edges = [self.num_envs * part // count for part in range(count + 1)]
        return [
            replace(
                self.reseeded(partial(branch_seed, branch="collector", index=part)),
                index=part,
                first_env=self.first_env + edges[part],
                num_envs=edges[part + 1] - edges[part],
            )
            for part in range(count)
        ]

    def replacement(self) -> CollectorJob:
        """This job for a worker that takes over, and must not repeat the episodes so far."""
        return self.reseeded(partial(branch_seed, branch="replacement", index=1))

    def reseeded(self, move: Callable[[int | None], int | None]) -> CollectorJob:
        """Move the worker's seed, and the env's if its overrides give one as `seed`."""
        override = with_seed_moved(self.env_cfg_override, move)
        return replace(self, seed=move(self.seed), env_cfg_override=override)


class Collector:
    """Owns a job's envs. `behaviour` lets a caller build that part, with its imports, earlier.

    Steps on a GPU are checked and reported on in `settle`, so that collecting never waits for it.
    """

    def __init__(self, job: CollectorJob, behaviour: Behaviour | None = None) -> None:
        self._job = job
        self._behaviour = behaviour or job.behaviour(job)
        self._steps = job.first_step
        self._loaded: Tensors | None = None
        device = "cpu" if job.env_device == "cpu" else job.device
        self._late_check = None if device == "cpu" else LateCheck()
        self._env = job.env_factory(job.num_envs, job.env_cfg_override)
        try:
            attach_nan_guard(self._env, job.nan_guard_cfg, job.nan_guard_factory)
            self._driver = EnvDriver(self._env, device, initialize=False)
            if self._driver.num_envs != job.num_envs:
                raise EnvContractError(
                    f"the env factory was asked for {job.num_envs} envs, "
                    f"and made {self._driver.num_envs}"
                )
            try:
                self._start()
            except Exception:
                if not self._may_need_init_state():
                    raise
                self._start(after_init_state=True)
            start = {"observation": self._obs, "critic_observation": self._critic}
            self._check(self._steps, start)
            self._reporter = Reporter(self._env)
        except BaseException:
            self.close()
            raise

    def collect(self, inputs: Tensors | None, settle: bool = True) -> Delivery:
        """Take `num_steps` steps with these inputs, or none if there are no inputs yet."""
        self.settle(wait=False)
        self._reporter.begin()
        taken: list[tuple[Tensors, EnvStep]] = []
        if inputs is not None:
            if inputs is not self._loaded:
                self._behaviour.load(inputs)
                self._loaded = inputs
            taken = [self._step() for _ in range(self._job.num_steps)]
        rows = [row for row, _ in taken]
        tensors = {name: _over_time([row[name] for row in rows]) for name in (rows or [{}])[0]}
        tensors.update(last_obs=self._obs, last_critic=self._critic)
        tensors.update(self._behaviour.conclude(self._obs, self._critic, self._info))
        if self._late_check and taken:
            raise_fault = partial(self._raise_fault, self._steps, taken, tensors)
            tensors = self._late_check.admit(tensors, raise_fault)
        report = self._reporter.finish()
        if settle:
            self.settle()
        return Delivery(tensors, report)

    def settle(self, wait: bool = True) -> None:
        """Raise any fault so far and complete every report, or just those that need no `wait`."""
        if self._late_check:
            self._late_check.read(wait)
            self._reporter.complete(wait)

    def _start(self, after_init_state: bool = False) -> None:
        if after_init_state:
            self._driver.initialize()
        self._obs, self._critic = self._behaviour.start(self._driver)
        self._info: Mapping[str, Any] = getattr(self._env.state, "info", {})

    def _may_need_init_state(self) -> bool:
        """APPO starts an env with `reset` alone, as a seed's episodes in unilab-rl depend on that.

        An env that then cannot reset or take its first step is given `init_state` first.
        """
        is_at_start = self._steps <= self._job.first_step + 1
        return is_at_start and self._env.state is None and not self._driver.is_initialized

    def _step(self) -> tuple[Tensors, EnvStep]:
        self._steps += 1
        began = time.perf_counter()
        row = {"obs": self._obs, "critic": self._critic, **self._behaviour.act(self._obs)}
        if self._late_check:
            actions = row["actions"].nan_to_num(0.0, 0.0, 0.0)  # An env must never be sent a NaN.
        else:
            self._check(self._steps, {"policy_action": (actions := row["actions"])}, row)
        acted = time.perf_counter()
        try:
            step = self._driver.step(actions)
        except Exception:
            if not self._may_need_init_state():
                raise
            self._steps -= 1
            self._start(after_init_state=True)
            return self._step()
        self._reporter.add(step, acted - began, time.perf_counter() - acted)
        if not self._late_check:
            self._check(self._steps, _outcome(step), row)
        self._obs, self._critic, self._info = step.obs, step.critic, step.info
        row.update(self._behaviour.record(step), dones=step.done, truncated=step.truncated)
        return row, step

    def _raise_fault(self, last: int, taken: list[tuple[Tensors, EnvStep]], whole: Tensors) -> None:
        """Check a rollout step by step, as a CPU would have, to name the first that went wrong."""
        for number, (row, step) in enumerate(taken, last + 1 - len(taken)):
            self._check(number, {"policy_action": row["actions"]}, row)
            self._check(number, _outcome(step._replace(any_done=bool(step.done.any()))), row)
        self._check(last, whole)

    def _check(self, step: int, values: Tensors, inputs: Tensors | None = None) -> None:
        job = self._job
        require_finite(
            values, step=step, dump_dir=job.dump_dir, first_env=job.first_env, context=inputs
        )

    def close(self) -> None:
        getattr(self._env, "cleanup", self._env.close)()


def _outcome(step: EnvStep) -> Tensors:
    seen = {"observation": step.obs, "reward": step.reward}
    if step.critic is not step.obs:
        seen["critic_observation"] = step.critic
    if step.any_done:
        seen["final_observation"] = step.final_obs
        seen["final_critic_observation"] = step.final_critic
    return seen


def _over_time(values: list[Tensor]) -> Tensor:
    stacked = values[0].unsqueeze(1) if len(values) == 1 else torch.stack(values, dim=1)
    return stacked.float()
