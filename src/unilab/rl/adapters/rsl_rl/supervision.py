"""Watching over rsl-rl's training loop, through the calls that every release makes."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from functools import partial
from numbers import Real
from statistics import fmean
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from unilab.rl.adapters.rsl_rl.vec_env import FINAL_OBSERVATION, RslRlVecEnvAdapter
from unilab.rl.contracts.driver import logged_numbers
from unilab.rl.contracts.env import REPORTED_DONE, REPORTED_REWARD
from unilab.rl.contracts.progress import IterationEnd
from unilab.rl.logging.progress import surviving_closed_output
from unilab.rl.runtime.nan_guard import LateCheck, NonFiniteError, require_finite
from unilab.rl.runtime.process.stop import StopSignals
from unilab.rl.runtime.process.watchdog import StallAlarm

_RSL_RL_6_REWARD = "Training/mean_reward"
_RSL_RL_LOSSES = {"value", "surrogate", "entropy", "rnd", "symmetry"}


class _EndedByHook(Exception):
    """The only way out of rsl-rl's loop."""


@contextmanager
def supervised(runner: Any, last_iteration: int) -> Iterator[None]:
    """For one `learn` call: check each `env.step`, and act at each `logger.log`."""
    with suppress(_EndedByHook), ExitStack() as stack:
        stop, watch = stack.enter_context(StopSignals()), nullcontext
        if runner.stall_timeout_s:
            name = f"the env of PPO rank {runner.gpu_global_rank}"
            alarm: Any = stack.enter_context(closing(StallAlarm(name, runner.stall_timeout_s)))
            watch = alarm.watch
        log = partial(_end_iteration, runner, last_iteration, stop, runner.logger.log)
        stack.enter_context(patch.object(runner.logger, "log", log))
        tally = partial(_tally_as_reported, runner.logger.process_env_step)
        stack.enter_context(patch.object(runner.logger, "process_env_step", tally))
        stack.enter_context(register_optimizer_step_pre_hook(runner.note_update))
        stack.enter_context(patch.object(runner.env, "step", _checked_step(runner, watch)))
        # Our check names the env and the step, so rsl-rl need not repeat it.
        stack.enter_context(patch.object(runner, "cfg", {**runner.cfg, "check_for_nan": False}))
        yield


def networks_of(alg: Any) -> nn.Module:
    """The actor, the critic and any further network of an algorithm."""
    return nn.ModuleList(one for one in vars(alg).values() if isinstance(one, nn.Module))


def has_diverged(alg: Any) -> bool:
    return not all(weight.isfinite().all() for weight in networks_of(alg).parameters())


def _checked_step(runner: Any, watch: Callable[[], Any]) -> Callable[[Tensor], Any]:
    step, checks_values = runner.env.step, runner.cfg.get("check_for_nan", True)
    rollout_steps = runner.cfg["num_steps_per_env"]
    number = runner.completed_iterations * rollout_steps
    stored = getattr(getattr(runner.alg, "storage", None), "observations", None)
    groups = list((runner.env.get_observations() if stored is None else stored).keys())

    # Another env may give other types, or count on its own buffers being passed on.
    gives_copies = type(runner.env) is RslRlVecEnvAdapter and not runner.env.keeps_bytes
    is_late = gives_copies and torch.device(runner.env.device).type == "cuda"
    late_check = LateCheck()

    def checked(actions: Tensor) -> Any:
        nonlocal number
        late_check.read(wait=True)  # By now, rsl-rl 5 has itself waited for the last step.
        number += 1
        with watch():
            obs, reward, done, extras = result = step(actions)
        if not checks_values:
            return result
        values = {f"{name}_obs": obs[name] for name in groups} | {"reward": reward}
        if (final := extras.get(FINAL_OBSERVATION)) is not None and "time_outs" in extras:
            rows = extras["time_outs"].bool()
            # A group that a subclass takes from `info` has no final value.
            values |= {f"final_{n}_obs": _only(final[n], rows) for n in groups if n in final}
        check = partial(
            require_finite,
            values,
            step=number,
            dump_dir=runner.nan_dump_dir,
            first_env=runner.gpu_global_rank * len(reward),
            context={"actions": actions},
        )
        if not is_late:
            check()
            return result
        # The late check needs the same columns at every step.
        safe = late_check.admit({f"final_{n}_obs": obs[n] for n in groups} | values, check)
        if number % rollout_steps == 0:
            late_check.read(wait=True)
        for name in groups:
            obs[name] = safe[f"{name}_obs"].contiguous()
        return obs, safe["reward"].contiguous(), done, extras

    return checked


def _tally_as_reported(tally: Callable[..., None], *given: Any, **named: Any) -> None:
    if isinstance(given[1], Tensor):
        rewards, dones, extras, *more = given
        rewards, dones = extras.get(REPORTED_REWARD, rewards), extras.get(REPORTED_DONE, dones)
        tally(rewards, dones, _loggable(extras), *more, **named)
    else:  # rsl-rl 6 passes the reward last, among other sums.
        dones, extras, sums, *more = given
        if REPORTED_REWARD in extras:
            sums = {**sums, _RSL_RL_6_REWARD: extras[REPORTED_REWARD]}
        tally(extras.get(REPORTED_DONE, dones), _loggable(extras), sums, *more, **named)


def _loggable(extras: dict[str, Any]) -> dict[str, Any]:
    if "log" not in extras:
        return extras
    given = {k: _as_array(v) for k, v in (extras["log"] or {}).items()}
    numbers = logged_numbers({"log": given}).items()  # rsl-rl would fail on text.
    log = {k: torch.as_tensor(v) if isinstance(v, np.ndarray) else v for k, v in numbers}
    return {**extras, "log": log}


def _as_array(value: Any) -> Any:
    is_numbers = isinstance(value, list | tuple) and all(isinstance(x, Real) for x in value)
    return np.array(value) if is_numbers else value


def _only(group: Tensor, rows: Tensor) -> Tensor:
    """`group` with all other rows zeroed."""
    return group.reshape(len(rows), -1).where(rows.unsqueeze(1), 0)


def _end_iteration(
    runner: Any, last: int, stop: StopSignals, log: Callable[..., None], **entry: Any
) -> None:
    bad = [name for name, loss in entry["loss_dict"].items() if not math.isfinite(loss)]
    # A subclass's own figure may be NaN just because it has no value yet.
    if bad and (_RSL_RL_LOSSES.intersection(bad) or has_diverged(runner.alg)):
        raise NonFiniteError(f"PPO's {bad[0]} loss is not finite at iteration {entry['it']}")
    runner.record_iteration(entry["it"])
    if logged := getattr(runner.logger, "ep_extras", None):
        # Early releases of rsl-rl 5 write only the names that an iteration's first step had.
        logged.insert(0, {name: torch.empty(0) for step in logged for name in step})
    with surviving_closed_output():
        log(**entry)
    ends = _hook_ends_run(runner, last)
    agreed = stop.received
    if runner.is_distributed:  # A signal to any rank stops all of them after the same iteration.
        latest = torch.tensor([agreed or 0, ends], device=runner.device)
        dist.all_reduce(latest, op=dist.ReduceOp.MAX)
        agreed, ends = latest.tolist()
    if agreed:
        stop.received = agreed
        runner.save_progress()
        stop.reraise()
    if ends and runner.completed_iterations < last:
        runner.save_progress()
        raise _EndedByHook
    runner.autosave.save_if_due(runner.save_progress)


def _hook_ends_run(runner: Any, last: int) -> bool:
    if runner.after_iteration is None:
        return False
    done, logger = runner.completed_iterations, runner.logger
    is_rsl_rl_6 = hasattr(logger, "step_buffers")
    returns = logger.step_buffers.get(_RSL_RL_6_REWARD) if is_rsl_rl_6 else logger.rewbuffer
    mean_return = fmean(returns) if returns else None
    return runner.after_iteration(
        IterationEnd(done, runner.total_env_steps, mean_return, done == last, runner.checkpoint)
    )
