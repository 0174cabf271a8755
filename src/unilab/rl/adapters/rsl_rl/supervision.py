"""Watching over rsl-rl's training loop, through the two calls that every release makes."""

from __future__ import annotations

import io
import math
import statistics
from collections.abc import Callable, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    redirect_stdout,
)
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import Tensor

from unilab.rl.adapters.rsl_rl.vec_env import FINAL_OBSERVATION
from unilab.rl.runtime.nan_guard import NonFiniteError, require_finite
from unilab.rl.runtime.stall import StallAlarm
from unilab.rl.runtime.stop import StopSignals

if TYPE_CHECKING:
    from unilab.rl.adapters.rsl_rl.runner import TrainingStateOnPolicyRunner


@dataclass(frozen=True)
class IterationReport:
    """One iteration. The means cover rank 0's last 100 episodes, and need a log folder."""

    iteration: int
    total_steps: int
    losses: dict[str, float]
    learning_rate: float
    mean_reward: float | None
    mean_episode_length: float | None
    collect_time: float
    learn_time: float


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Shadow an attribute for a block, and keep whatever the user had put there."""
    own = {name: vars(owner)[name]} if name in vars(owner) else {}
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name)
        vars(owner).update(own)


def _only(group: Tensor, rows: Tensor) -> Tensor:
    """`group` with all other rows zeroed."""
    return group.flatten(1).where(rows.unsqueeze(1), 0) if group.ndim > 1 else group.where(rows, 0)


class Supervision(ExitStack):
    """For one `learn` call: checks each `env.step`, and acts at each `logger.log`."""

    def __init__(self, runner: TrainingStateOnPolicyRunner) -> None:
        super().__init__()
        self._runner = runner
        self._checks_values = runner.cfg.get("check_for_nan", True)
        self._step = runner.completed_iterations * runner.cfg["num_steps_per_env"]
        self._watch: Callable[[], AbstractContextManager[None]] = nullcontext
        stored = getattr(getattr(runner.alg, "storage", None), "observations", None)
        self._groups = list((runner.env.get_observations() if stored is None else stored).keys())
        self._stop = StopSignals()

    def __enter__(self) -> Supervision:
        runner, env, logger = self._runner, self._runner.env, self._runner.logger
        self.enter_context(self._stop)
        self.enter_context(_replaced(env, "step", partial(self._checked_step, env.step)))
        self.enter_context(_replaced(logger, "log", partial(self._end_iteration, logger.log)))
        # Our check names the env and the step, so rsl-rl need not repeat it.
        self.enter_context(_replaced(runner, "cfg", {**runner.cfg, "check_for_nan": False}))
        if runner.stall_timeout_s:
            name = f"the env of PPO rank {runner.gpu_global_rank}"
            self._watch = self.enter_context(
                closing(StallAlarm(name, runner.stall_timeout_s))
            ).watch
        return self

    def _checked_step(self, step: Callable[[Tensor], Any], actions: Tensor) -> Any:
        self._step += 1
        with self._watch():
            obs, reward, _, extras = result = step(actions)
        if self._checks_values:
            names = self._groups
            values = {f"{name}_obs": obs[name] for name in names} | {"reward": reward}
            if (final := extras.get(FINAL_OBSERVATION)) is not None:
                values |= {f"final_{n}_obs": _only(final[n], extras["time_outs"]) for n in names}
            require_finite(
                values,
                step=self._step,
                dump_dir=self._runner.nan_dump_dir,
                first_env=self._runner.gpu_global_rank * len(reward),
                context={"actions": actions},
            )
        return result

    def _end_iteration(self, log: Callable[..., None], **entry: Any) -> None:
        runner = self._runner
        if bad := [name for name, loss in entry["loss_dict"].items() if not math.isfinite(loss)]:
            raise NonFiniteError(f"PPO's {bad[0]} loss is not finite at iteration {entry['it']}")
        runner.record_iteration(entry["it"])
        with redirect_stdout(io.StringIO()) if runner.on_iteration else nullcontext():
            log(**entry)
        if runner.on_iteration and runner.gpu_global_rank == 0:
            runner.on_iteration(self._report(entry))
        if self._agree_to_stop():
            runner.save_progress()
            self._stop.reraise()

    def _agree_to_stop(self) -> bool:
        """A signal to any rank stops all of them after the same iteration."""
        if self._runner.is_distributed:
            received = torch.tensor(self._stop.received or 0, device=self._runner.device)
            dist.all_reduce(received, op=dist.ReduceOp.MAX)
            if not received:
                return False
            self._stop.received = int(received)
        return self._stop.requested

    def _report(self, entry: dict[str, Any]) -> IterationReport:
        logger = self._runner.logger
        if hasattr(logger, "step_buffers"):  # rsl-rl 6
            rewards, lengths = logger.step_buffers.get("Training/mean_reward"), logger.length_buffer
        else:
            rewards, lengths = logger.rewbuffer, logger.lenbuffer
        return IterationReport(
            iteration=entry["it"],
            total_steps=self._runner.total_env_steps,
            losses=dict(entry["loss_dict"]),
            learning_rate=self._runner.alg.learning_rate,
            mean_reward=statistics.fmean(rewards) if rewards else None,
            mean_episode_length=statistics.fmean(lengths) if lengths else None,
            collect_time=entry["collect_time"],
            learn_time=entry["learn_time"],
        )
