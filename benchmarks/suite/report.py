"""The suite's results as a table and a picture."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.suite.races import CONTENDERS


class Curve(NamedTuple):
    """Means over the seeds at each evaluation. `returns` has a row for each seed."""

    seconds: np.ndarray
    steps: np.ndarray
    returns: np.ndarray

    def first_at(self, target: float) -> int | None:
        reached = np.flatnonzero(self.returns.mean(0) >= target)
        return reached[0] if len(reached) else None


Curves = dict[str, dict[str, Curve]]


def curves_of(results: Iterable[dict[str, Any]]) -> Curves:
    """By task, and then by contender."""
    runs: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        points = [[row["seconds"], row["steps"], row["return"]] for row in result["curve"]]
        runs[result["task"]][result["name"]].append(points)
    return {
        task: {one.name: _curve(np.array(own[one.name])) for one in CONTENDERS if one.name in own}
        for task, own in runs.items()
    }


def _curve(points: np.ndarray) -> Curve:
    return Curve(points[..., 0].mean(0), points[..., 1].mean(0), points[..., 2])


def table(curves: Curves) -> Iterator[str]:
    yield "| Task | Contender | Seconds | Env steps | Return | Reaches SBX's after |"
    yield "|---|---|---|---|---|---|"
    rivals = {contender.name: contender.rival for contender in CONTENDERS}
    for task, own in curves.items():
        for name, curve in own.items():
            last, reaches = curve.returns[:, -1], ""
            if rival := own.get(rivals[name]):
                at = curve.first_at(rival.returns.mean(0)[-1])
                reaches = "Not in time" if at is None else ", ".join(_cost(curve, at)) + " steps"
            mean, low, high = map(_rounded, (last.mean(), last.min(), last.max()))
            cells = task, name, *_cost(curve, -1), f"{mean} ({low} to {high})", reaches
            yield f"| {' | '.join(cells)} |"


def _cost(curve: Curve, at: int) -> tuple[str, str]:
    return f"{curve.seconds[at]:.0f} s", f"{curve.steps[at] / 1000:.0f}k"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 20 else f"{value:.1f}"


def plot(curves: Curves, path: Path) -> None:
    """A column for each task. PPO's kin and SAC's each get return against seconds and steps."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure((2.7 * len(curves), 9), layout="constrained")
    panels = figure.subplots(4, len(curves), squeeze=False)
    lines = {}
    for column, (task, own) in enumerate(curves.items()):
        panels[0, column].set_title(task, fontsize=10)
        for index, contender in enumerate(CONTENDERS):
            if not (curve := own.get(contender.name)):
                continue
            top = 2 * ("SAC" in contender.rival)
            for panel, label, x in zip(
                panels[top:, column], ("Seconds", "Env steps"), curve[:2], strict=False
            ):
                style, colour = "-" if contender.library == "unilab" else "--", f"C{index}"
                (lines[contender.name],) = panel.plot(x, curve.returns.mean(0), style, c=colour)
                low, high = curve.returns.min(0), curve.returns.max(0)
                panel.fill_between(x, low, high, color=colour, alpha=0.12, linewidth=0)
                panel.set_xlabel(label)
                panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    for panel in panels.flat:
        panel.set_xlim(left=0)
        panel.set_visible(panel.has_data())
    figure.supylabel("Return")
    figure.legend(lines.values(), lines.keys(), loc="outside upper center", ncols=len(lines))
    figure.savefig(path, dpi=80)
