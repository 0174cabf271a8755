"""A finished run as it lies on disk, whichever release wrote it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unilab.rl.logging.events import read_points, read_scalars
from unilab.rl.logging.metric_schema import RSL_RL_6_TAGS
from unilab.rl.runtime.checkpoint import RENAMED_TAGS, load_checkpoint, load_record
from unilab.training import run_folder
from unilab.training.config.merge import leaves, value_at
from unilab.training.retraining import ITERATION_TAG, OLD_TIMEOUT_TAG, end_of_shorter_retraining

RETURN_TAG = "Train/mean_reward"

_ENTROPY_TAG = "Loss/entropy"
# Up to unilab-rl 1.4.0: a tag of APPO's alone.
_OLD_APPO_TAG = "loss/policy_loss"
# These follow the machine's speed, or when a collector reported, so no two runs agree on them.
_TIMING_PREFIXES = (
    *("Perf/", "perf/", "timing/", "Episode/timeout_rate"),
    *("Train/ring_", "Train/rollouts_", "Train/replay_"),
)

Scalars = dict[str, dict[int, float]]


class Curve(NamedTuple):
    """A logged value, in the order of `x`."""

    x: np.ndarray
    y: np.ndarray

    @classmethod
    def as_written(cls, x: Sequence[int], y: Sequence[float]) -> "Curve":
        """From points in the order of writing. Training that goes back replaces what lay ahead."""
        steps = np.array(x, dtype=np.int64)
        lowest_from_here = np.minimum.accumulate(steps[::-1])[::-1]
        stands = np.append(steps[:-1] < lowest_from_here[1:], True)
        return cls(steps[stands], np.array(y)[stands])


@dataclass(frozen=True)
class Run:
    """`config` is flat, by dotted key. `scalars` maps tag, then step, to value, as written.

    `is_old` marks an asynchronous run of unilab-rl up to 1.4.0. APPO then added the value of where
    an episode timed out to the return that it logged, which `has_bootstrapped_returns` marks.
    """

    path: Path
    config: dict[str, Any]
    scalars: Scalars
    checkpoints: dict[int, Path]
    is_old: bool
    has_bootstrapped_returns: bool

    @classmethod
    def read(cls, folder: str | Path) -> "Run":
        path = run_folder.user_path(folder)
        if not path.is_dir():
            problem = "is a file, not a run folder" if path.exists() else "does not exist"
            raise run_folder.RunFolderError(f"{path} {problem}")
        record, saved = _read_record(path), run_folder.checkpoints(path)
        scalars = read_scalars(path) or read_scalars(path / "tb")
        if not (scalars or saved):
            raise run_folder.RunFolderError(
                f"{path} holds no TensorBoard events and no model_<n>.pt"
                + run_folder.runs_below(path)
            )
        timed_out = any(scalars.get(OLD_TIMEOUT_TAG, {}).values())
        bootstrapped = timed_out and _OLD_APPO_TAG in scalars
        if is_old := OLD_TIMEOUT_TAG in scalars:
            scalars = _by_counted_iteration(path, max(saved, default=0)) or scalars
        if _ENTROPY_TAG in scalars and _is_of_rsl_rl_6(scalars, record):
            scalars[_ENTROPY_TAG] = {step: -value for step, value in scalars[_ENTROPY_TAG].items()}
        for old, new in (RENAMED_TAGS | RSL_RL_6_TAGS).items():
            if old in scalars:
                scalars.setdefault(new, scalars.pop(old))
        config = dict(leaves(record["config"])) if isinstance(record.get("config"), dict) else {}
        if (end := end_of_shorter_retraining(path)) is not None:
            saved = {number: file for number, file in saved.items() if number <= end}
        return cls(path, config, scalars, saved, is_old, bootstrapped)

    @property
    def counts_env_steps(self) -> bool:
        """Whether steps are env steps with the iteration beside them, as in all but PPO."""
        return ITERATION_TAG in self.scalars

    def curves(self, *, by_iteration: bool) -> dict[str, Curve]:
        """What the run learned, without its timings."""
        iterations = self.scalars.get(ITERATION_TAG, {}) if by_iteration else {}
        curves = {}
        for tag, points in self.scalars.items():
            if tag == ITERATION_TAG or tag.startswith(_TIMING_PREFIXES) or tag.endswith("/time"):
                continue
            # Until a collector has reported, the step is the iteration.
            x = [int(iterations.get(step, step)) for step in points]
            curves[tag] = Curve.as_written(x, list(points.values()))
        return curves

    def returns(self) -> tuple[Curve, str]:
        """The return against env steps or, if the run does not show those, against iterations."""
        scalars = self.scalars
        if self.is_old:  # Their steps have been replaced with iterations.
            stored = read_scalars(self.path) or read_scalars(self.path / "tb")
            scalars = {RENAMED_TAGS.get(tag, tag): points for tag, points in stored.items()}
        points = {step: y for step, y in scalars.get(RETURN_TAG, {}).items() if np.isfinite(y)}
        if not points:
            raise run_folder.RunFolderError(f"{self.path} has logged no return")
        x, y = Curve.as_written(list(points), list(points.values()))
        steps = x if self.counts_env_steps or self.is_old else self._ppo_steps(x)
        return (Curve(x + 1, y), "iterations") if steps is None else (Curve(steps, y), "env steps")

    def _ppo_steps(self, iterations: np.ndarray) -> np.ndarray | None:
        """PPO logs by iteration. A resume may change their size, so count from checkpoints."""
        last_of_record = {run_folder.record_of(path): n for n, path in self.checkpoints.items()}
        parts = [(n, load_record(r) if r else {}) for r, n in last_of_record.items()]
        steps = np.zeros(len(iterations), np.int64)
        for index, (last, record) in enumerate(reversed(parts or [(-1, _read_record(self.path))])):
            total = last >= 0 and load_checkpoint(self.checkpoints[last]).get("total_env_steps")
            sizes = [
                value_at(record, f"config.algo.{k}") for k in ("num_envs", "num_steps_per_env")
            ]
            if all(isinstance(size, int) for size in sizes):
                each = sizes[0] * sizes[1] * (value_at(record, "config.training.world_size") or 1)
            elif total:
                each = total // (last + 1)
            else:
                return None
            counted = (total or each * (last + 1)) + each * (iterations - last)
            steps = np.where(iterations <= last, counted, steps) if index else counted
        return steps


def _read_record(folder: Path) -> dict[str, Any]:
    path = folder / run_folder.CONFIG_FILE
    if not path.exists():
        return {}
    record = load_record(path)
    run_folder.check_format(record, path)
    return record


def _is_of_rsl_rl_6(scalars: Scalars, record: dict[str, Any]) -> bool:
    """That release logs the negative of the entropy."""
    version = str(value_at(record, "run.versions.rsl-rl-lib"))
    is_ours = value_at(record, "run.algo") == "ppo" and version.startswith("6.")
    return is_ours or not RSL_RL_6_TAGS.keys().isdisjoint(scalars)


def _by_counted_iteration(folder: Path, last: int) -> Scalars | None:
    """Old runs logged no iteration, and their env steps jitter, so count the rounds of logging.

    None unless the count ends at the `last` checkpoint, which shows that every round is there.
    """
    scalars: Scalars = defaultdict(dict)
    iteration, previous = 0, None
    for step, tag, value in read_points(folder):
        if step != previous or iteration in scalars[tag]:
            iteration, previous = iteration + 1, step
        scalars[tag][iteration], scalars[ITERATION_TAG][iteration] = value, iteration
    return dict(scalars) if iteration == last else None
