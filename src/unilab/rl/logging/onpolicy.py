"""The logger for training loops that collect and learn in turn."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unilab.rl.logging.base import BaseTrainingLogger


class OnPolicyLogger(BaseTrainingLogger):
    """Logs against the iteration, counted from zero as rsl-rl does, into `log_dir/tb`.

    `options` are those of `BaseTrainingLogger`: `wandb_*`, `log_interval` and so on.
    """

    def __init__(
        self,
        algo_name: str = "PPO",
        max_iterations: int = 1500,
        num_envs: int = 4096,
        num_steps: int = 24,
        env_name: str = "",
        log_dir: str | Path = "",
        log_backend: str = "tensorboard",
        **options: Any,
    ) -> None:
        self.num_steps = num_steps
        self._earlier = 0, 0
        super().__init__(
            algo_name=algo_name,
            env_name=env_name,
            num_envs=num_envs,
            max_iterations=max_iterations,
            log_backend=log_backend,
            log_dir=log_dir,
            **options,
        )

    def continue_from(self, iterations: int, env_steps: int) -> None:
        """Count on from a resumed run, whose iterations may have been of another size."""
        self._earlier = iterations, env_steps
        self.progress.done, self.progress.env_steps = self._earlier

    def log_step(
        self,
        iteration: int,
        metrics: Mapping[str, float] | None = None,
        return_mean_ep100: float | None = None,
        reward_components: Mapping[str, float] | None = None,
        collect_time: float = 0.0,
        train_time: float = 0.0,
    ) -> None:
        """Log one iteration. Times are in seconds."""
        scalars = self._training_scalars(metrics, return_mean_ep100, reward_components)
        scalars |= {"Perf/collection_time": collect_time, "Perf/learning_time": train_time}
        if seconds := collect_time + train_time:
            scalars["Perf/total_fps"] = self.num_envs * self.num_steps / seconds
        self.log_scalars(iteration, scalars)

    def log_scalars(self, iteration: int, scalars: dict[str, float]) -> None:
        """Log one iteration whose tags another library chose, and the schema need not have."""
        done = iteration + 1
        iterations, env_steps = self._earlier
        self.progress.env_steps = env_steps + (done - iterations) * self.num_envs * self.num_steps
        self._record(scalars, step=iteration, iteration=iteration, done=done)
