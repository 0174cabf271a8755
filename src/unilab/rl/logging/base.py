"""What the loggers share: where scalars go, and what the user sees."""

import os
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unilab.rl.contracts.errors import SettingError
from unilab.rl.logging.metric_schema import (
    LOGGER_OWNED_METRICS,
    MetricError,
    normalize_metric_map,
    reward_term_key,
)
from unilab.rl.logging.progress import PlainLines, Progress, say, surviving_closed_output
from unilab.rl.logging.wandb_writer import WandbWriter

if TYPE_CHECKING:
    from unilab.rl.logging.events import EventWriter
    from unilab.rl.logging.live import LivePanel

LOG_BACKENDS = ("tensorboard", "wandb", "none", "no_print")
_WANDB_SETTINGS = ("project", "entity", "name", "group", "job_type", "tags", "notes", "config")


class BaseTrainingLogger:
    """Writes scalars and shows progress between `start` and `finish`.

    `log_backend` is `tensorboard`, `wandb` (which writes TensorBoard events too), `none`
    (progress only) or `no_print` (nothing at all). A terminal is redrawn as iterations end, or
    with `fixed_terminal_refresh` also between them, at most `refresh_per_second` times.
    `wandb_project`, `wandb_name` and the like go to `wandb.init`.
    """

    def __init__(
        self,
        *,
        algo_name: str,
        max_iterations: int,
        num_envs: int,
        env_name: str,
        log_dir: str | Path,
        log_backend: str,
        refresh_per_second: float = 4,
        fixed_terminal_refresh: bool = False,
        tensorboard_subdir: str | None = "tb",
        log_interval: int = 1,
        **wandb: Any,
    ) -> None:
        if unknown := sorted(wandb.keys() - {f"wandb_{name}" for name in _WANDB_SETTINGS}):
            raise TypeError(f"{type(self).__name__} takes no argument {unknown[0]!r}")
        backend = log_backend.lower()
        if backend not in LOG_BACKENDS:
            raise SettingError(f"the logger must be one of {LOG_BACKENDS}, not {log_backend!r}")
        self.algo_name = algo_name
        self.env_name = env_name
        self.num_envs = num_envs
        self.max_iterations = max_iterations
        self.mean_episode_length = 0.0
        self.progress = Progress(f"{algo_name} {env_name}".strip(), max_iterations)
        self._log_interval = max(1, int(log_interval))
        self._unwritten: dict[str, float] = {}
        self._refresh_per_second = refresh_per_second
        self._fixed_terminal_refresh = fixed_terminal_refresh
        self._silent = backend == "no_print"
        self._display: PlainLines | LivePanel | None = None
        self._writers: list[EventWriter | WandbWriter] = []
        if backend in ("tensorboard", "wandb") and log_dir:
            from unilab.rl.logging import events  # Collectors never need protobuf.

            self._writers.append(events.EventWriter(Path(log_dir, tensorboard_subdir or "")))
        if backend == "wandb":
            about = {"algo": algo_name, "env": env_name, "num_envs": num_envs}
            given = {name.removeprefix("wandb_"): value for name, value in wandb.items() if value}
            given["config"] = about | given.get("config", {})
            defaults = {"project": "unilab", "name": f"{algo_name}_{env_name}", "dir": log_dir}
            self._writers.append(WandbWriter(**defaults | given))

    def start(self, *, status: str = "") -> None:
        """Start the clock and the display. A second call only changes the status."""
        self.progress.status = status
        if self._display is not None or self._silent:
            return
        self.progress.started = time.monotonic()
        if sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
            from unilab.rl.logging import live  # A pipe does not need rich.

            rate, fixed = self._refresh_per_second, self._fixed_terminal_refresh
            self._display = live.LivePanel(self.progress, rate, fixed)
        else:
            self._display = PlainLines(self.progress)

    def update_mean_episode_length(self, length: float) -> None:
        self.mean_episode_length = float(length)

    def log_save(self, path: str | Path) -> None:
        """Note the newest checkpoint, for the closing summary."""
        self.progress.checkpoint = str(path)

    def finish(self, *, title: str = "Training finished", extra_summary: str = "") -> None:
        """Close, and print a summary."""
        shown, progress = self._display is not None, self.progress
        self.close()
        if not shown:
            return
        say(f"{title}: {progress.done} iterations in {progress.elapsed()}")
        if extra_summary:
            say(extra_summary.rstrip("\n"))
        if progress.checkpoint:
            say(f"Last checkpoint: {progress.checkpoint}")

    def close(self) -> None:
        """Give the terminal back and close the files. Safe to call again."""
        with ExitStack() as cleanup:
            for writer in self._writers:
                cleanup.callback(writer.close)
            if self._display is not None:
                cleanup.enter_context(surviving_closed_output())
                cleanup.callback(self._display.stop)
            self._writers, self._display = [], None

    def _training_scalars(
        self,
        metrics: Mapping[str, float] | None,
        mean_return: float | None,
        reward_components: Mapping[str, float] | None,
    ) -> dict[str, float]:
        """The checked scalars that every algorithm has."""
        scalars = normalize_metric_map(metrics or {})
        if owned := sorted(LOGGER_OWNED_METRICS.intersection(scalars)):
            raise MetricError(f"logger-owned metrics have arguments of their own: {owned}")
        for term, value in (reward_components or {}).items():
            scalars[reward_term_key(term)] = float(value)
        if mean_return is not None:
            scalars["Train/mean_reward"] = float(mean_return)
        if self.mean_episode_length > 0:
            scalars["Train/mean_episode_length"] = self.mean_episode_length
        return scalars

    def _record(self, scalars: dict[str, float], *, step: int, iteration: int, done: int) -> None:
        """Show the scalars of an iteration, and write them if it is due or is the last.

        A tag that only a skipped iteration had is written with the next.
        """
        self._unwritten |= scalars
        if iteration % self._log_interval == 0 or done >= self.max_iterations:
            for writer in self._writers:
                writer.write(self._unwritten, step)
            self._unwritten = {}
        self.progress.scalars.update(scalars)
        self.progress.status = ""
        self.progress.advance(done)
        if self._display is not None:
            with surviving_closed_output():
                self._display.update()
