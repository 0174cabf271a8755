"""The record of one `learn` call: its timers, what it hands the logger, and its summary."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from unilab.rl.logging import OffPolicyLogger, TraceRecorder
from unilab.rl.runtime.collect.report import CollectorStatistics
from unilab.rl.runtime.streams import MetricsReadback

# Groups of named numbers, which ranks pool: `metrics`, `seconds`, `collector_ms` and so on.
Statistics = dict[str, dict[str, float]]
TAIL_ITERATIONS = 100


class Iteration(NamedTuple):
    """What an iteration has to log. The learner's metrics may not have left its device yet."""

    learner_metrics: MetricsReadback
    statistics: Statistics


@dataclass
class RunLog:
    """Waits for a GPU only in the iterations that are logged.

    If all are, each is written during the next, so that the GPU has work in the meantime.
    """

    earlier_steps: int = 0
    collected: CollectorStatistics = field(default_factory=CollectorStatistics)
    trace: TraceRecorder | None = None
    trace_thread_time: bool = False
    log_interval: int = 1
    logger: OffPolicyLogger = field(init=False)

    def __post_init__(self) -> None:
        self.total_steps = self.earlier_steps
        self._seconds: dict[str, float] = defaultdict(float)
        self._episodes: dict[str, float] = {}
        self._best_return: float | None = None
        self._began = time.monotonic()
        self._unwritten: tuple[int, Iteration] | None = None
        self._last_read: tuple[int, float] | None = None
        self._written_steps = self.earlier_steps
        self._tail: deque[tuple[int, Mapping[str, float]]] = deque(maxlen=TAIL_ITERATIONS)

    @contextmanager
    def time(self, phase: str) -> Iterator[None]:
        """Add a block's time to a phase of this iteration, and to the trace if there is one."""
        began, busy = time.perf_counter_ns(), time.thread_time_ns() if self.trace_thread_time else 0
        yield
        ended = time.perf_counter_ns()
        self._seconds[f"{phase}_time"] += (ended - began) / 1e9
        if self.trace is not None:
            args = {"thread_cpu_us": (time.thread_time_ns() - busy) / 1e3} if busy else None
            self.trace.add_slice(
                f"learner/{phase}", category="learner", start_ns=began, end_ns=ended, args=args
            )

    def count_steps(self, ranks: int) -> None:
        """Bring `total_steps` up to date. Until the iteration ends, this rank stands for all."""
        self.total_steps = self.earlier_steps + self.collected.env_steps * ranks

    def end_iteration(
        self, number: int, own: Iteration, is_logged: bool, stopping: bool, dp_sync: Any
    ) -> bool:
        """Log an iteration of all ranks, and say whether any of them is `stopping`."""
        self.flush()
        statistics = self.collected.take(is_logged)
        statistics["seconds"], self._seconds = self._seconds, defaultdict(float)
        statistics["counts"] = {"env_steps": self.collected.env_steps, "stops": stopping}
        for group, numbers in own.statistics.items():
            statistics.setdefault(group, {}).update(numbers)
        statistics.setdefault("metrics", {})
        iteration, on_device = own._replace(statistics=statistics), own.learner_metrics.is_on_device
        if on_device and dp_sync is None and self.log_interval == 1:
            self._unwritten = number, iteration
        else:
            if is_read := is_logged or not on_device:
                self._read_metrics(number, iteration)
            if dp_sync is not None:
                statistics = _pool_over_ranks(statistics, dp_sync)
            self._write(number, statistics, is_timed=is_read)
        self.total_steps = self.earlier_steps + int(statistics["counts"]["env_steps"])
        return statistics["counts"]["stops"] > 0

    def flush(self) -> None:
        """Write the iteration that was put off, if one was."""
        if self._unwritten is not None:
            (number, iteration), self._unwritten = self._unwritten, None
            self._read_metrics(number, iteration)
            self._write(number, iteration.statistics)

    def _read_metrics(self, number: int, iteration: Iteration) -> None:
        metrics, statistics = iteration
        statistics["metrics"] = metrics.get() | statistics["metrics"]
        if metrics.is_on_device:
            # The host's timers saw only the launches. The pace is that at which results arrive.
            now, seconds = time.perf_counter(), statistics["seconds"]
            if self._last_read is not None:
                pace = (now - self._last_read[1]) / (number - self._last_read[0])
                backlog = max(pace - seconds["iteration_time"], 0.0)
                seconds["train_time"] += backlog
                seconds["iteration_time"] += backlog
            self._last_read = number, now

    def _write(self, iteration: int, statistics: Statistics, is_timed: bool = True) -> None:
        counts, logger = statistics["counts"], self.logger
        total = self.earlier_steps + int(counts["env_steps"])
        steps, self._written_steps = total - self._written_steps, total
        if is_timed:
            self._tail.append((steps, statistics["seconds"]))
        if means := statistics["episodes"]:
            self._episodes, best = means, self._best_return
            self._best_return = means["return"] if best is None else max(best, means["return"])
            logger.update_mean_episode_length(means["length"])
            logger.update_timeout_rate(means["timeout_rate"])
        logger.log_collector(total, int(counts.get("replay_size", 0)))
        logger.update_collector_timing(statistics["collector_ms"])
        logger.update_own_scalars(statistics["reward_terms"] | statistics["metrics"])
        seconds: dict[str, Any] = statistics["seconds"]
        logger.log_step(
            iteration,
            return_mean_ep100=self._episodes.get("return"),
            extra_info={"throughput_steps": steps if is_timed else 0},
            **seconds,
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


def _pool_over_ranks(statistics: Statistics, dp_sync: Any) -> Statistics:
    """Sum the counts, and average everything else over the ranks that have it."""
    seconds, calls = dp_sync.take_gradient_sync_metrics()
    statistics["metrics"]["Perf/dp_gradient_sync_ms_per_rank"] = seconds * 1000
    statistics["metrics"]["Perf/dp_gradient_sync_calls_per_rank"] = calls
    mean = {f"{group}:{name}": n for group in statistics for name, n in statistics[group].items()}
    total = {key: mean.pop(key) for key in list(mean) if key.startswith("counts:")}
    pooled: Statistics = {group: {} for group in statistics}
    for key, value in dp_sync.allreduce_statistics(mean=mean, total=total).items():
        group, _, name = key.partition(":")
        pooled.setdefault(group, {})[name] = value
    return pooled
