"""The record of one `learn` call: its timers, what it hands the logger, and its summary."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from unilab.rl.logging import OffPolicyLogger, TraceRecorder
from unilab.rl.runtime.collector_report import CollectorStatistics

# Groups of named numbers, which ranks pool: `metrics`, `seconds`, `collector_ms` and so on.
Statistics = dict[str, dict[str, float]]
TAIL_ITERATIONS = 100


@dataclass
class RunLog:
    earlier_steps: int = 0
    collected: CollectorStatistics = field(default_factory=CollectorStatistics)
    trace: TraceRecorder | None = None
    trace_thread_time: bool = False
    logger: OffPolicyLogger = field(init=False)

    def __post_init__(self) -> None:
        self.total_steps = self.earlier_steps
        self._seconds: dict[str, float] = defaultdict(float)
        self._episodes: dict[str, float] = {}
        self._best_return: float | None = None
        self._began = time.monotonic()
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

    def end_iteration(self, iteration: int, own: Statistics, stopping: bool, dp_sync: Any) -> bool:
        """Log an iteration of all ranks, and say whether any of them is `stopping`."""
        statistics = self.collected.take()
        statistics["seconds"], self._seconds = self._seconds, defaultdict(float)
        statistics["counts"] = {"env_steps": self.collected.env_steps, "stops": stopping}
        for group, numbers in own.items():
            statistics.setdefault(group, {}).update(numbers)
        if dp_sync is not None:
            statistics = _pool_over_ranks(statistics, dp_sync)
        self._write(iteration, statistics)
        return statistics["counts"]["stops"] > 0

    def _write(self, iteration: int, statistics: Statistics) -> None:
        counts, logger = statistics["counts"], self.logger
        before, self.total_steps = self.total_steps, self.earlier_steps + int(counts["env_steps"])
        self._tail.append((self.total_steps - before, statistics["seconds"]))
        if means := statistics["episodes"]:
            self._episodes, best = means, self._best_return
            self._best_return = means["return"] if best is None else max(best, means["return"])
            logger.update_mean_episode_length(means["length"])
            logger.update_timeout_rate(means["timeout_rate"])
        logger.log_collector(self.total_steps, int(counts.get("replay_size", 0)))
        logger.update_collector_timing(statistics["collector_ms"])
        if "inference" in statistics:
            logger.update_collector_inference(statistics["inference"])
        logger.update_own_scalars(statistics["metrics"] | statistics["reward_terms"])
        seconds: dict[str, Any] = statistics["seconds"]
        logger.log_step(
            iteration,
            return_mean_ep100=self._episodes.get("return"),
            extra_info={"throughput_steps": self.total_steps - before},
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
