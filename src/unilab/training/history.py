"""A finished run as it lies on disk, whichever release wrote it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unilab.rl.logging.events import read_scalars
from unilab.rl.logging.metric_schema import RSL_RL_6_TAGS
from unilab.rl.runtime.checkpoint import RENAMED_TAGS, load_record
from unilab.training import run_folder
from unilab.training.config import leaves

RETURN_TAG = "Train/mean_reward"

_ITERATION_TAG = "Train/iteration"
# These follow the machine's speed, so no two runs agree on them.
_TIMING_PREFIXES = ("Perf/", "perf/", "timing/", "Train/ring_", "Train/rollouts_", "Train/replay_")


class Curve(NamedTuple):
    """A logged value, in the order of `x`."""

    x: np.ndarray
    y: np.ndarray


@dataclass(frozen=True)
class Run:
    """`config` is flat, by dotted key. `scalars` maps tag, then step, to value."""

    path: Path
    config: dict[str, Any]
    scalars: dict[str, dict[int, float]]
    checkpoints: dict[int, Path]

    @classmethod
    def read(cls, folder: str | Path) -> "Run":
        path = run_folder.user_path(folder)
        if not path.is_dir():
            problem = "is a file, not a run folder" if path.exists() else "does not exist"
            raise run_folder.RunFolderError(f"{path} {problem}")
        scalars = read_scalars(path) or read_scalars(path / "tb")
        for old, new in (RENAMED_TAGS | RSL_RL_6_TAGS).items():
            if old in scalars:
                scalars.setdefault(new, scalars.pop(old))
        run = cls(path, _read_config(path), scalars, run_folder.checkpoints(path))
        if not (run.scalars or run.checkpoints):
            raise run_folder.RunFolderError(
                f"{path} holds no TensorBoard events and no model_<n>.pt"
                + run_folder.runs_below(path)
            )
        return run

    @property
    def counts_env_steps(self) -> bool:
        """Whether steps are env steps with the iteration beside them, as in all but PPO."""
        return _ITERATION_TAG in self.scalars

    def curves(self, *, by_iteration: bool) -> dict[str, Curve]:
        """What the run learned, without its timings."""
        iterations = self.scalars.get(_ITERATION_TAG, {}) if by_iteration else {}
        curves = {}
        for tag, points in self.scalars.items():
            if tag == _ITERATION_TAG or tag.startswith(_TIMING_PREFIXES) or tag.endswith("/time"):
                continue
            # Until a collector has reported, the step is the iteration.
            x = np.array([iterations.get(step, step) for step in points], dtype=np.int64)
            x, newest = np.unique(x[::-1], return_index=True)
            curves[tag] = Curve(x, np.array(list(points.values()))[::-1][newest])
        return curves


def _read_config(folder: Path) -> dict[str, Any]:
    path = folder / run_folder.CONFIG_FILE
    if not path.exists():
        return {}
    record = load_record(path)
    run_folder.check_format(record, path)
    return dict(leaves(record["config"])) if isinstance(record.get("config"), dict) else {}
