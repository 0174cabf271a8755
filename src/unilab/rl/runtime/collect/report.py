"""What a collector tells the learner beside its tensors: episodes, reward terms and timings."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from unilab.rl.contracts.driver import EnvStep, logged_numbers
from unilab.rl.contracts.env import (
    REPORTED_DONE,
    REPORTED_REWARD,
    get_algo_capabilities,
    get_backend_runtime_diagnostics,
)
from unilab.rl.runtime.streams import MetricsReadback, Readback

EPISODE_WINDOW = 100
# The timers that an env may put in `info["timing"]`, and their names in the log.
_ENV_TIMERS = {
    "action_validate_ms": "env_step_action_validate_ms",
    "apply_action_ms": "env_step_apply_action_ms",
    "action_backend_step_ms": "env_step_action_backend_ms",
    "step_core_ms": "env_step_backend_ms",
    "update_state_ms": "env_step_update_state_ms",
    "reset_done_ms": "env_step_reset_done_ms",
}


@dataclass
class Report:
    """Plain data about one rollout. `episodes` holds the latest (return, length) pairs.

    Until it `is_complete`, its episodes and reward terms are still on their way from a GPU.
    """

    steps: int = 0
    is_complete: bool = True
    episodes: list[tuple[float, int]] = field(default_factory=list)
    ended: int = 0
    timed_out: int = 0
    reward_terms: dict[str, float] = field(default_factory=dict)
    env_timers_ms: dict[str, float] = field(default_factory=dict)
    idle_s: float = 0.0
    act_s: float = 0.0
    env_s: float = 0.0
    report_s: float = 0.0
    total_s: float = 0.0
    backend_diagnostics: dict[str, Any] | None = None


class Reporter:
    """Follows every env's episode across rollouts."""

    def __init__(self, env: Any) -> None:
        self._returns = torch.zeros(env.num_envs)
        self._began_at = torch.zeros(env.num_envs, dtype=torch.int64)
        self._on_device: list[Tensor] = []
        self._incomplete: deque[tuple[Report, Readback, MetricsReadback]] = deque()
        names = get_algo_capabilities(env).reward_component_names or ()
        self._term_tags = [f"reward/{name}" for name in names]
        self._terms: dict[str, list[Any]] = defaultdict(list)
        self._steps = 0
        self._clock = time.perf_counter()
        diagnostics = get_backend_runtime_diagnostics(env)
        self._report = Report(backend_diagnostics=dict(diagnostics) if diagnostics else None)

    def begin(self) -> None:
        self._report.idle_s = self._lap()

    def add(self, step: EnvStep, act_s: float, env_s: float) -> None:
        report, began = self._report, time.perf_counter()
        report.steps += 1
        report.act_s += act_s
        report.env_s += env_s
        reward, done, truncated = step.reward, step.done, step.truncated
        if step.info and (reported := step.info.get(REPORTED_REWARD)) is not None:
            reward = torch.as_tensor(reported).to(reward, copy=True)
        if step.info and (reported := step.info.get(REPORTED_DONE)) is not None:
            done = torch.as_tensor(reported).to(done, copy=True)
            truncated = truncated & done
        if reward.is_cpu:
            self._follow(report, reward, done if step.any_done else None, truncated)
        else:
            self._on_device += (reward, done, truncated)
        if step.info:
            self._read_info(step.info)
        report.report_s += time.perf_counter() - began

    def _follow(
        self, report: Report, reward: Tensor, done: Tensor | None, truncated: Tensor
    ) -> None:
        self._steps += 1
        self._returns += reward
        if done is not None:
            rows = done.nonzero()[:, 0]
            latest = rows[-EPISODE_WINDOW:]
            lengths = self._steps - self._began_at[latest]
            report.episodes += zip(self._returns[latest].tolist(), lengths.tolist(), strict=True)
            del report.episodes[:-EPISODE_WINDOW]
            report.ended += len(rows)
            report.timed_out += int(truncated.sum())
            self._returns[rows], self._began_at[rows] = 0.0, self._steps

    def _read_info(self, info: Mapping[str, Any]) -> None:
        # As in rsl-rl, a name that has no group of its own goes under `Episode/`.
        logged = logged_numbers(info).items()
        terms = {tag if "/" in tag else f"Episode/{tag}": value for tag, value in logged}
        if self._term_tags and info.get("reward_components") is not None:
            terms.update(zip(self._term_tags, info["reward_components"].mean(0), strict=True))
        for name, value in terms.items():
            # The mean is also a copy, and leaves a GPU's value there until the rollout ends.
            self._terms[name].append((value * 1.0).mean() if hasattr(value, "mean") else value)
        for key, value in (info.get("timing") or {}).items():
            if key in _ENV_TIMERS and isinstance(value, Real) and math.isfinite(value):
                self._report.env_timers_ms[_ENV_TIMERS[key]] = float(value)

    def finish(self) -> Report:
        report, self._report = self._report, Report()
        terms = MetricsReadback({name: sum(v) / len(v) for name, v in self._terms.items()})
        self._terms.clear()
        if self._on_device:
            kinds = [torch.stack(self._on_device[kind::3]).float() for kind in range(3)]
            self._incomplete.append((report, Readback(torch.stack(kinds, dim=1)), terms))
            self._on_device, report.is_complete = [], False
        else:
            report.reward_terms = terms.get()
        report.total_s = self._lap()
        return report

    def complete(self, wait: bool) -> None:
        """Fill in the reports whose steps have reached the host, or with `wait` all of them."""
        while self._incomplete and (wait or self._incomplete[0][1].ready):
            report, steps, terms = self._incomplete.popleft()
            for reward, done, truncated in steps.get():
                self._follow(report, reward, done, truncated)
            report.reward_terms, report.is_complete = terms.get(), True

    def _lap(self) -> float:
        before, self._clock = self._clock, time.perf_counter()
        return self._clock - before


class CollectorStatistics:
    """What this rank's collectors have reported. The figures move every `interval` rollouts."""

    def __init__(self, interval: int = 1) -> None:
        self.env_steps = 0
        self.latest: Sequence[Report] = []
        self.backend_diagnostics: dict[str, Any] | None = None
        self._interval, self._rollouts = interval, 0
        self._unread: deque[Sequence[Report]] = deque()
        self._waiting: list[Report] = []
        self._episodes: deque[tuple[float, int]] = deque(maxlen=EPISODE_WINDOW)
        self._means: dict[str, float] = {}
        self._terms: dict[str, tuple[float, int]] = {}  # each one's sum and count

    def add(self, reports: Sequence[Report], num_envs: int) -> None:
        self.backend_diagnostics = reports[0].backend_diagnostics or self.backend_diagnostics
        if not reports[0].steps:
            return
        self.env_steps += reports[0].steps * num_envs
        self.latest = reports
        self._unread.append(reports)
        if reports[0].is_complete:
            self.read_reports()

    def read_reports(self) -> None:
        """Count the rollouts so far, whose reports must be complete."""
        while self._unread:
            self._waiting += self._unread.popleft()
            self._rollouts += 1
            if self._rollouts % self._interval == 0:
                self.flush()

    def flush(self) -> None:
        reports, self._waiting = self._waiting, []
        for report in reports:
            self._episodes.extend(report.episodes)
            for name, value in report.reward_terms.items():
                total, count = self._terms.get(name, (0.0, 0))
                self._terms[name] = total + value, count + 1
        if ended := sum(report.ended for report in reports):
            self._means = {
                "return": fmean(episode[0] for episode in self._episodes),
                "length": fmean(episode[1] for episode in self._episodes),
                "timeout_rate": sum(report.timed_out for report in reports) / ended,
            }

    def step_ms(self, part: str) -> float:
        """Milliseconds per step in one of a `Report`'s timers, over the latest rollout."""
        return fmean(1000 * getattr(report, part) / report.steps for report in self.latest)

    def take(self, is_logged: bool) -> dict[str, dict[str, float]]:
        """The figures now. Reward terms are means since the last iteration that was logged."""
        terms = {name: total / count for name, (total, count) in self._terms.items()}
        if is_logged:
            self._terms.clear()
        return {
            "episodes": self._means,
            "reward_terms": terms,
            "collector_ms": {"env_step_ms": self.step_ms("env_s"), **self.latest[0].env_timers_ms},
        }
