"""Runs' curves on shared axes, as a picture to put in a pull request."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from unilab.rl.contracts.errors import SettingError
from unilab.rl.logging.files import written_whole
from unilab.rl.logging.progress import format_number, printable
from unilab.training.compare.groups import Overview
from unilab.training.compare.history import RETURN_TAG, Curve
from unilab.training.compare.verdict import Comparison
from unilab.training.run_folder import user_path

_COLUMNS, _MOST_SMALL_PANELS, _MOST_POINTS, _LONGEST_LABEL = 3, 6, 400, 56
_PREFERRED = (
    *("Loss/surrogate", "Loss/actor", "Loss/value", "Loss/critic", "Loss/entropy", "Policy/"),
    *("Train/mean_episode_length", "Train/approx_kl", "Train/clip_fraction", "reward/", "Loss/"),
)
# A is wide and pale and B thin and dark, so both show where they coincide, and in grey too.
_LINES = ({"color": "#f0a13a", "linewidth": 2.8}, {"color": "#15508f", "linewidth": 1.2})
_INK, _FAINT = "#1f2328", "#656d76"
_STYLE: Any = {
    "text.parse_math": False,  # Paths and tags are text, whatever dollar signs they hold.
    "font.size": 9,
    "text.color": _INK,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.labelcolor": _FAINT,
    "axes.edgecolor": "#d0d7de",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#eaeef2",
    "xtick.color": _FAINT,
    "ytick.color": _FAINT,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}


def plot_comparison(comparison: Comparison, path: str | Path) -> None:
    """Draw the return above the main losses. The file's suffix picks the format."""
    if not comparison.shared_curves:
        raise SettingError("there is nothing to plot: the runs share no curve")
    _save(lambda: _draw(comparison), path)


def plot_overview(overview: Overview, path: str | Path) -> None:
    """Draw each group's mean return against env steps, in a band from its lowest to its highest."""
    _save(lambda: _draw_groups(overview), path)


def _save(draw: Callable[[], Figure], path: str | Path) -> None:
    path = user_path(path)
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise SettingError(f"{path} needs the suffix of a picture: .png, .svg or .pdf")
    with mpl.rc_context(_STYLE), written_whole(path) as file:
        draw().savefig(file, format=path.suffix[1:].lower(), dpi=150, facecolor="white")


def _draw_groups(overview: Overview) -> Figure:
    """One panel for each env and unit."""
    panels = list(dict.fromkeys((group.env, group.unit) for group in overview.groups))
    columns = min(len(panels), _COLUMNS)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(6 + 2 * columns, 1.5 + 3 * rows), layout="constrained")
    for index, (env, unit) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, index, xlabel=unit, title=_shorten(env))
        axes.set_ylabel("Mean episode return")
        for group in (group for group in overview.groups if (group.env, group.unit) == (env, unit)):
            steps, mean, low, high = group.band()
            runs = f" ({len(group.paths)} runs)" * (len(group.paths) > 1)
            label = _shorten(
                f"{group.label}: {group.config.get('algo.algo', group.paths[0])}{runs}"
            )
            [line] = axes.plot(steps, mean, label=label, marker="o" if len(steps) == 1 else "")
            axes.fill_between(steps, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.legend(framealpha=0.9, edgecolor="none")
    return figure


def _draw(comparison: Comparison) -> Figure:
    curves = comparison.shared_curves
    main, *others = _tags_to_draw(curves)
    rows = math.ceil(len(others) / _COLUMNS)
    figure = Figure(figsize=(10, 4 + 1.9 * rows), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.08)  # type: ignore[union-attr, call-arg]
    figure.suptitle(comparison.verdict, x=0.012, ha="left", size=13, weight="bold")
    grid = figure.add_gridspec(1 + rows, _COLUMNS, height_ratios=[1.9] + [1] * rows)

    top = figure.add_subplot(grid[0, :], xlabel=comparison.axis)
    _draw_pair(top, "Mean episode return" if main == RETURN_TAG else main, curves[main])
    labels = [f"{'AB'[i]}: {_shorten(str(path))}" for i, path in enumerate(comparison.paths)]
    for index, value in enumerate(comparison.final_returns or ()):
        labels[index] += f"  (final return {format_number(value)})"
    top.legend(top.get_lines(), labels, loc="best", framealpha=0.9, edgecolor="none")
    for index, tag in enumerate(others):
        row, column = divmod(index, _COLUMNS)
        _draw_pair(figure.add_subplot(grid[1 + row, column], sharex=top), tag, curves[tag])
    return figure


def _tags_to_draw(curves: dict[str, tuple[Curve, Curve]]) -> list[str]:
    """The return, then the most telling curves. A constant that both runs share tells nothing."""

    def rank(tag: str) -> tuple[bool, bool, int]:
        values = np.concatenate([curve.y for curve in curves[tag]])
        place = next(i for i, prefix in enumerate((*_PREFERRED, "")) if tag.startswith(prefix))
        return tag != RETURN_TAG, bool((values == values[0]).all()), place

    return sorted(curves, key=rank)[: 1 + _MOST_SMALL_PANELS]


def _draw_pair(axes: Axes, title: str, pair: tuple[Curve, Curve]) -> None:
    axes.set_title(_shorten(title, _LONGEST_LABEL * 2 // 3))
    for curve, line in zip(pair, _LINES, strict=True):
        size = math.ceil(len(curve.x) / _MOST_POINTS)
        starts = np.arange(0, len(curve.x), size)
        counts = np.diff(starts, append=len(curve.x))
        x, y = (np.add.reduceat(values, starts) / counts for values in curve)
        axes.plot(x, y, marker="o" if len(x) == 1 else "", **line)  # type: ignore[arg-type]
        if size > 1:  # The line is then a mean, and the band keeps the spikes in sight.
            low, high = (edge.reduceat(curve.y, starts) for edge in (np.fmin, np.fmax))
            axes.fill_between(x, low, high, color=line["color"], alpha=0.15, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))


def _shorten(text: str, length: int = _LONGEST_LABEL) -> str:
    text = printable(text)
    return text if len(text) <= length else "…" + text[1 - length :]
