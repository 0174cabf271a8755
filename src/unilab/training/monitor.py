"""What happens between iterations: budgets, evaluations, the best checkpoint and a callback."""

import json
import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from unilab.rl.contracts.progress import IterationEnd
from unilab.rl.logging.progress import say
from unilab.rl.runtime.checkpoint import load_checkpoint, save_checkpoint
from unilab.training.evaluate import Evaluation, play_episodes
from unilab.training.plan import Plan
from unilab.training.run_folder import BEST_FILE, EVALUATIONS_FILE

if TYPE_CHECKING:
    from unilab.training.deploy.policy import Policy


@dataclass
class Progress:
    """What a callback is told after each iteration.

    Attributes:
        iteration: How many are done, counting those before a resume.
        env_steps: Likewise, over all envs.
        seconds: Since this call began to train.
        mean_return: Of the latest training episodes, or None before the first has ended.
        evaluation: The result of `evaluate`, if this iteration had an evaluation.
    """

    iteration: int
    env_steps: int
    seconds: float
    mean_return: float | None
    evaluation: Evaluation | None
    _monitor: "Monitor" = field(repr=False)
    _checkpoint: Callable[[], dict[str, Any]] = field(repr=False)
    _stops: bool = field(default=False, repr=False)

    def stop(self) -> None:
        """End the run after this iteration, with a checkpoint, as a completed one."""
        self._stops = True

    def policy(self) -> "Policy":
        """A copy of the policy as it is now. Call this before the callback returns."""
        from unilab.training.deploy.policy import policy_of

        with self._monitor.saved(self._checkpoint()) as plan:
            return policy_of(plan)


Callback = Callable[[Progress], object]


class Monitor:
    """A runner's `after_iteration` hook. Only rank 0 evaluates."""

    #: The places in a checkpoint where the models were built with infinity, as in a mask.
    built_infinite: Container[str] = ()

    def __init__(
        self, plan: Plan, folder: Path, device: str, rank: int, callback: Callback | None
    ) -> None:
        self._plan, self._folder, self._device = plan, folder, device
        self._callback, self._training = callback, plan.cfg["training"]
        self._interval = None if rank else self._training["eval_interval"]
        self._evaluated_at = (plan.state or {}).get("total_env_steps", 0)
        self._began = time.monotonic()
        self._best: dict[str, Any] | None = None
        self._stopped_by: str | None = None
        self._error: BaseException | None = None
        if self._interval and (path := folder / BEST_FILE).exists():
            self._best = load_checkpoint(path).get("evaluation")

    @property
    def is_needed(self) -> bool:
        keys = ("max_env_steps", "max_seconds", "eval_interval")
        return self._callback is not None or any(self._training[key] for key in keys)

    def __call__(self, end: IterationEnd) -> bool:
        try:
            self._look(end)
        except BaseException as error:  # Raised by `conclude`, once the runner has saved.
            self._error = error
        return self._stopped_by is not None or self._error is not None

    def conclude(self, summary: dict[str, Any]) -> None:
        if self._stopped_by:
            summary["stopped_by"] = self._stopped_by
        if self._best:
            best = str(self._folder / BEST_FILE)
            summary |= {"best_checkpoint": best, "best_evaluation": self._best}
        if self._error is not None:
            raise self._error

    def _look(self, end: IterationEnd) -> None:
        seconds = time.monotonic() - self._began
        for key, spent in (("max_seconds", seconds), ("max_env_steps", end.env_steps)):
            if self._training[key] and spent >= self._training[key]:
                self._stopped_by = key
        evaluation = None
        if every := self._interval:
            is_due = end.env_steps // every > self._evaluated_at // every
            if is_due or end.is_last or self._stopped_by:
                evaluation = self._evaluate(end, seconds)
        if self._callback is not None:
            counts = end.iteration, end.env_steps, seconds
            progress = Progress(*counts, end.mean_return, evaluation, self, end.checkpoint)
            self._callback(progress)
            if progress._stops:
                self._stopped_by = "callback"
                if self._interval and evaluation is None:
                    self._evaluate(end, seconds)

    def _evaluate(self, end: IterationEnd, seconds: float) -> Evaluation:
        from unilab.rl.runtime.seed import kept_generators

        checkpoint, self._evaluated_at = end.checkpoint(), end.env_steps
        with kept_generators(self._device), self.saved(checkpoint) as plan:
            evaluation = play_episodes(plan, self._training["eval_episodes"], seed=0)
        row = {"iteration": end.iteration, "env_steps": end.env_steps, "seconds": seconds}
        row |= evaluation  # type: ignore[arg-type]
        with (self._folder / EVALUATIONS_FILE).open("a") as file:
            print(json.dumps(row), file=file)
        if is_best := self._best is None or row["mean_return"] > self._best["mean_return"]:
            best = checkpoint | {"evaluation": row}
            save_checkpoint(self._folder / BEST_FILE, best, self.built_infinite)
            self._best = row
        if self._training["logger"] != "no_print":
            line = "Evaluation at {env_steps:,} steps: return {mean_return:.2f}".format(**row)
            say(f"{line}, the best so far" if is_best else line)
        return evaluation

    @contextmanager
    def saved(self, checkpoint: dict[str, Any]) -> Iterator[Plan]:
        """Through a file, so that what is played is what a user would load, and not the learner."""
        with TemporaryDirectory() as folder:
            save_checkpoint(path := Path(folder, "policy.pt"), checkpoint, self.built_infinite)
            yield replace(self._plan, checkpoint=path, state=load_checkpoint(path))
