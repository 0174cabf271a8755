"""A run's bookkeeping: timers, episode statistics of all collectors and ranks, the summary."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from unilab.rl.logging import OffPolicyLogger, TraceRecorder
from unilab.rl.runtime.collector_report import EPISODE_WINDOW, Report

# Groups of named numbers, which ranks pool: `metrics`, `seconds`, `collector_ms` and so on.
Statistics = dict[str, dict[str, float]]
_SUMMED_OVER_RANKS = "counts"
TAIL_ITERATIONS = 100


class Stopwatch:
    """Adds up the time spent in each named phase of an iteration, and traces it on request."""

    def __init__(self, trace: TraceRecorder | None = None, thread_time: bool = False) -> None:
        self._trace, self._thread_time = trace, thread_time
        self._seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        began, busy = time.perf_counter_ns(), time.thread_time_ns() if self._thread_time else 0
        yield
        ended = time.perf_counter_ns()
        self._seconds[f"{phase}_time"] += (ended - began) / 1e9
        if self._trace is not None:
            args = {"thread_cpu_us": (time.thread_time_ns() - busy) / 1e3} if busy else None
            self._trace.add_slice(
                f"learner/{phase}", category="learner", start_ns=began, end_ns=ended, args=args
            )

    def take(self) -> dict[str, float]:
        seconds, self._seconds = self._seconds, defaultdict(float)
        return seconds


class CollectorStatistics:
    """What this rank's collectors have reported. The figures move every `interval` rollouts."""

    def __init__(self, interval: int = 1) -> None:
        self.env_steps = 0
        self.latest: list[Report] = []
        self.backend_diagnostics: dict[str, Any] | None = None
        self._interval, self._rollouts = interval, 0
        self._waiting: list[Report] = []
        self._episodes: deque[tuple[float, int]] = deque(maxlen=EPISODE_WINDOW)
        self._means: dict[str, float] = {}
        self._terms: dict[str, list[float]] = defaultdict(list)

    def add(self, reports: list[Report], num_envs: int) -> None:
        self.backend_diagnostics = reports[0].backend_diagnostics or self.backend_diagnostics
        if not reports[0].steps:
            return
        self.env_steps += reports[0].steps * num_envs
        self.latest = reports
        self._waiting += reports
        self._rollouts += 1
        if self._rollouts % self._interval == 0:
            self.flush()

    def flush(self) -> None:
        reports, self._waiting = self._waiting, []
        for report in reports:
            self._episodes.extend(report.episodes)
            for name, value in report.reward_terms.items():
                self._terms[name].append(value)
        if ended := sum(report.ended for report in reports):
            self._means = {
                "return": _mean(episode[0] for episode in self._episodes),
                "length": _mean(episode[1] for episode in self._episodes),
                "timeout_rate": sum(report.timed_out for report in reports) / ended,
            }

    def step_ms(self, part: str) -> float:
        """Milliseconds per step in one of a `Report`'s timers, over the latest rollout."""
        return _mean(1000 * getattr(report, part) / report.steps for report in self.latest)

    def take(self) -> Statistics:
        terms, self._terms = self._terms, defaultdict(list)
        return {
            "episodes": self._means,
            "reward_terms": {name: _mean(values) for name, values in terms.items()},
            "collector_ms": {"env_step_ms": self.step_ms("env_s"), **self.latest[0].env_timers_ms},
        }


def _mean(values: Iterable[float]) -> float:
    listed = list(values)
    return sum(listed) / len(listed)


def pool_over_ranks(statistics: Statistics, dp_sync: Any) -> Statistics:
    """Sum the counts, and average everything else over the ranks that have it."""
    flat: dict[bool, dict[str, float]] = {False: {}, True: {}}
    for group, numbers in statistics.items():
        named = {f"{group}:{name}": value for name, value in numbers.items()}
        flat[group == _SUMMED_OVER_RANKS].update(named)
    pooled: Statistics = {group: {} for group in statistics}
    for key, value in dp_sync.allreduce_statistics(mean=flat[False], total=flat[True]).items():
        group, _, name = key.partition(":")
        pooled.setdefault(group, {})[name] = value
    return pooled


class RunLog:
    """Hands each iteration's statistics to the logger, and remembers what the summary needs."""

    def __init__(self, logger: OffPolicyLogger, earlier_steps: int) -> None:
        self.logger = logger
        self.total_steps = self._earlier_steps = earlier_steps
        self._episodes: dict[str, float] = {}
        self._best_return: float | None = None
        self._began = time.monotonic()
        self._tail: deque[tuple[int, Mapping[str, float]]] = deque(maxlen=TAIL_ITERATIONS)

    def _note_episodes(self, means: Mapping[str, float]) -> None:
        if means:
            self._episodes = dict(means)
            best = self._best_return
            self._best_return = means["return"] if best is None else max(best, means["return"])
            self.logger.update_mean_episode_length(means["length"])
            self.logger.update_timeout_rate(means["timeout_rate"])

    def write(self, iteration: int, statistics: Statistics) -> None:
        counts, logger = statistics["counts"], self.logger
        before, self.total_steps = self.total_steps, self._earlier_steps + int(counts["env_steps"])
        self._tail.append((self.total_steps - before, statistics["seconds"]))
        self._note_episodes(statistics["episodes"])
        logger.log_collector(self.total_steps, int(counts.get("replay_size", 0)))
        logger.update_collector_timing(statistics["collector_ms"])
        if "inference" in statistics:
            logger.update_collector_inference(statistics["inference"])
        logger.log_step(
            iteration,
            statistics["metrics"],
            self._episodes.get("return"),
            statistics["reward_terms"],
            extra_info={"throughput_steps": self.total_steps - before},
            **statistics["seconds"],
        )

    def summary(self) -> dict[str, Any]:
        return {
            "total_env_steps": self.total_steps,
            "final_mean_reward": self._episodes.get("return"),
            "best_mean_reward": self._best_return,
            "mean_episode_length": self._episodes.get("length", 0.0),
            "training_wall_time_sec": time.monotonic() - self._began,
        }

    def pace(self, rows_per_iteration: int) -> dict[str, Any]:
        """How fast an off-policy run's last iteration went, and its last few."""
        steps, seconds = self._tail[-1] if self._tail else (0, {})
        last = seconds.get("iteration_time", 0.0)
        tail_steps = sum(count for count, _ in self._tail)
        tail_time = sum(times["iteration_time"] for _, times in self._tail)
        phases = ("inference", "inference_h2d", "inference_forward", "inference_d2h")
        return {
            "final_env_steps_per_sec": steps / last if last else None,
            "final_learner_replay_rows_per_sec": rows_per_iteration / last if last else None,
            "final_cycle_wall_ms": 1000 * last,
            "tail_env_steps_per_sec": tail_steps / tail_time if last else None,
            "tail_iteration_count": len(self._tail),
            "tail_window_iterations": TAIL_ITERATIONS,
            **{f"final_{name}_ms": 1000 * seconds.get(f"{name}_time", 0.0) for name in phases},
        }
