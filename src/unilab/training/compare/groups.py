"""Many runs at once: those that differ only in their seed form a group."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unilab.rl.contracts.errors import SettingError
from unilab.training.compare.history import Curve, Run
from unilab.training.compare.verdict import BOOKKEEPING_KEYS, final_value

_SEED_KEYS = ("algo.seed", "env.seed")
_POINTS = 200


class Band(NamedTuple):
    """The mean, lowest and highest return of a group's runs, at the steps that all reached."""

    steps: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Group:
    """Runs of one config. Each has a curve of its return against steps of that `unit`."""

    label: str
    config: dict[str, Any]
    paths: list[Path]
    curves: list[Curve]
    unit: str

    @property
    def env(self) -> str:
        return str(self.config.get("training.task_name", "unknown env"))

    @property
    def final_returns(self) -> list[float]:
        return [final_value(curve) for curve in self.curves]

    def band(self) -> Band:
        start, end = max(c.x[0] for c in self.curves), min(c.x[-1] for c in self.curves)
        steps = np.linspace(start, end, _POINTS if start < end else int(start == end))
        returns = np.array([np.interp(steps, *curve) for curve in self.curves])
        return Band(steps, returns.mean(0), returns.min(0), returns.max(0))


@dataclass(frozen=True)
class Overview:
    """What `compare_many` finds.

    Attributes:
        groups: Each has a `label`, a `config`, and the `paths`, `curves` and `final_returns` of
            its runs. Its `unit` is `env steps`, or `iterations` if the runs do not show those.
        differences: For each setting that differs, its value by label, where a group has it.
    """

    groups: list[Group]
    differences: dict[str, dict[str, Any]]


def compare_many(runs: Sequence[str | Path]) -> Overview:
    """Group run folders by their config, seeds aside, and read their returns against env steps."""
    if isinstance(runs, str | Path) or not (runs := list(runs)):
        raise SettingError("runs must be a list of run folders")
    groups: dict[tuple[str, str], Group] = {}
    for run in {run.path.resolve(): run for run in map(Run.read, runs)}.values():
        config = {
            key: value
            for key, value in run.config.items()
            if key not in _SEED_KEYS and not key.startswith(BOOKKEEPING_KEYS)
        }
        identity = repr(sorted(config.items())) if config else str(run.path)
        number = len(groups)
        label = chr(ord("A") + number % 26) + str(number // 26 or "")
        curve, unit = run.returns()
        group = groups.setdefault((identity, unit), Group(label, config, [], [], unit))
        group.paths.append(run.path)
        group.curves.append(curve)
    return Overview(list(groups.values()), _differences([g for g in groups.values() if g.config]))


def _differences(groups: list[Group]) -> dict[str, dict[str, Any]]:
    """That one algorithm lacks another's settings is no difference."""
    found = {}
    for key in dict.fromkeys(key for group in groups for key in group.config):
        having = [group for group in groups if key in group.config]
        algos = {group.config.get("algo.algo") for group in having}
        is_ours = key.startswith(("algo.", "training."))
        could_have = [g for g in groups if not is_ours or g.config.get("algo.algo") in algos]
        if len(having) < len(could_have) or len({repr(g.config[key]) for g in having}) > 1:
            found[key] = {group.label: group.config[key] for group in having}
    return found
