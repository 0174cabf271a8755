"""Whether two runs gave the same results, and where they first part."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unilab.rl.contracts.errors import SettingError
from unilab.rl.runtime.checkpoint import load_checkpoint
from unilab.training.compare.history import RETURN_TAG, Curve, Run
from unilab.training.config.merge import leaves
from unilab.training.run_folder import RunFolderError

BOOKKEEPING_KEYS = ("training.log_dir", "training.log_root", "training.wandb_", "algo.algo_log")
_NOT_WEIGHTS = ("optimizer", "scheduler", "rng", "infos")
_EPISODE_TAGS = (RETURN_TAG, "Train/mean_episode_length")
# Parts that unilab-rl did not save, so that a run is no different for lacking them.
_OPTIONAL_PARTS = ("held_noise", "target_actor", "scaler")


class Finding(NamedTuple):
    """What one part of the runs shows. `same` is None where there was nothing to compare."""

    same: bool | None
    summary: str
    first: str = ""
    others: tuple[str, ...] = ()


@dataclass(frozen=True)
class Comparison:
    """What `compare` finds.

    Attributes:
        same: The verdict. A difference in config alone does not change it.
        verdict: The same in a sentence.
        config: Whether it is the `same`, a `summary`, the `first` difference and the `others`.
        curves: Likewise, with the first difference only.
        weights: Likewise.
        final_returns: Each run's mean return over its last tenth.
    """

    paths: tuple[Path, Path]
    config: Finding
    curves: Finding
    weights: Finding
    final_returns: tuple[float, float] | None
    same: bool
    verdict: str
    axis: str
    shared_curves: dict[str, tuple[Curve, Curve]]


def compare(
    run_a: str | Path,
    run_b: str | Path,
    *,
    tolerance: float = 1e-4,
    return_tolerance: float | None = None,
) -> Comparison:
    """Compare two run folders. `tolerance` is both relative and absolute.

    Asynchronous runs never repeat exactly. Give `return_tolerance` to judge them by their final
    returns alone, which may then be that far apart.
    """
    if not all(0 <= value < math.inf for value in (tolerance, return_tolerance or 0)):
        raise SettingError("a tolerance must be a finite number, zero or more")
    a, b = Run.read(run_a), Run.read(run_b)
    # Env steps at the same iteration differ with how many steps a run has dropped.
    by_iteration = a.counts_env_steps and b.counts_env_steps
    curves_a, curves_b = (run.curves(by_iteration=by_iteration) for run in (a, b))
    shared = {tag: (curves_a[tag], curves_b[tag]) for tag in sorted(curves_a) if tag in curves_b}
    if a.has_bootstrapped_returns != b.has_bootstrapped_returns:
        if return_tolerance is not None:
            raise RunFolderError(
                "the logged returns cannot be compared: APPO up to unilab-rl 1.4.0 added the value "
                "of each time-out to them. Run `unilab eval` on both folders"
            )
        shared.pop(RETURN_TAG, None)
    axis = "step" if a.counts_env_steps != b.counts_env_steps else "iteration"
    # Old releases averaged losses and reward terms over other spans, so only episodes count.
    judged = {t: pair for t, pair in shared.items() if a.is_old == b.is_old or t in _EPISODE_TAGS}
    curves = _compare_curves(judged, axis, tolerance)
    if lone := sorted(curves_a.keys() ^ curves_b.keys()):
        curves = curves._replace(summary=f"{curves.summary}; {len(lone)} in one run only")
    weights = _compare_weights(a, b, tolerance)
    returns = None
    if RETURN_TAG in shared:
        returns = _final_values(*shared[RETURN_TAG])
    if return_tolerance is None:
        same, verdict = _judge_numbers({"curves": curves, "weights": weights}, tolerance)
    else:
        same, verdict = _judge_returns(returns, return_tolerance)
    config = _compare_configs(a, b)
    return Comparison(
        (a.path, b.path), config, curves, weights, returns, same, verdict, axis, shared
    )


def _judge_numbers(parts: dict[str, Finding], tolerance: float) -> tuple[bool, str]:
    compared = [name for name, part in parts.items() if part.same is not None]
    if not compared:
        raise RunFolderError("the runs share no curve, and one of them has no checkpoint")
    if differing := [name for name in compared if not parts[name].same]:
        return False, f"Different: {' and '.join(differing)} are more than {tolerance:g} apart"
    return True, f"Same: {' and '.join(compared)} agree within {tolerance:g}"


def _judge_returns(returns: tuple[float, float] | None, tolerance: float) -> tuple[bool, str]:
    if returns is None:
        raise RunFolderError(f"returns cannot be compared: both runs must have logged {RETURN_TAG}")
    gap = abs(returns[0] - returns[1])
    if gap <= tolerance:
        return True, f"Alike: final returns are {gap:.4g} apart, within {tolerance:g}"
    return False, f"Different: final returns are {gap:.4g} apart, more than {tolerance:g}"


def final_value(curve: Curve) -> float:
    """The mean over the last tenth of a curve, which one unlucky moment cannot move far.

    The tenth is of its own span, as a resumed run may count on or start again from 1.
    """
    return float(curve.y[curve.x >= _last_tenth_from(curve)].mean())


def _last_tenth_from(curve: Curve) -> int:
    return int(curve.x[-1] - (curve.x[-1] - curve.x[0]) // 10)


def _final_values(a: Curve, b: Curve) -> tuple[float, float]:
    """Curves that end together are averaged over one span, though one may start from a resume."""
    if a.x[-1] != b.x[-1]:
        return final_value(a), final_value(b)
    start = max(min(_last_tenth_from(a), _last_tenth_from(b)), a.x[0], b.x[0])
    return float(a.y[a.x >= start].mean()), float(b.y[b.x >= start].mean())


def _compare_configs(a: Run, b: Run) -> Finding:
    if not (a.config and b.config):
        return Finding(None, f"not compared: no run_config.json in {_lacking(a.config, b.config)}")
    keys = [key for key in a.config | b.config if not key.startswith(BOOKKEEPING_KEYS)]
    shared = [key for key in keys if key in a.config and key in b.config]
    changed = [key for key in shared if not _equal(a.config[key], b.config[key])]
    lone = [key for key in keys if (key in a.config) != (key in b.config)]
    summary = _count(len(changed), len(shared), "settings")
    if lone:
        summary += f"; {len(lone)} in one run only"
    if not (changed or lone):
        return Finding(True, summary)
    first, *others = (
        f"{key}: {_shown(a, key)} in A, {_shown(b, key)} in B" for key in changed + lone
    )
    return Finding(False, summary, first, tuple(others))


def _shown(run: Run, key: str) -> str:
    return repr(run.config[key]) if key in run.config else "absent"


def _equal(a: Any, b: Any) -> bool:
    return a == b or repr(a) == repr(b)  # NaN is the same setting as NaN.


def _compare_curves(shared: dict[str, tuple[Curve, Curve]], axis: str, tolerance: float) -> Finding:
    if not shared:
        return Finding(None, "not compared: the runs share no tag")
    partings = [
        (parting[0], tag, parting[1])
        for tag, pair in shared.items()
        if (parting := _first_parting(*pair, tolerance))
    ]
    summary = _count(len(partings), len(shared), "curves")
    if not partings:
        return Finding(True, summary)
    x, tag, values = min(partings)
    end_a, end_b = (max(curve.x[-1] for curve in run) for run in zip(*shared.values(), strict=True))
    if end_a != end_b:
        summary += f"; A ends at {axis} {end_a}, and B at {end_b}"
    return Finding(False, summary, f"{tag} at {axis} {x}: {values}")


def _first_parting(a: Curve, b: Curve, tolerance: float) -> tuple[int, str] | None:
    """Runs may log at different intervals, or start from a resume, but must end together."""
    x, in_a, in_b = np.intersect1d(a.x, b.x, assume_unique=True, return_indices=True)
    apart = np.flatnonzero(~_close(a.y[in_a], b.y[in_b], tolerance))
    if apart.size:
        first = apart[0]
        return x[first], f"{a.y[in_a[first]]:.7g} in A, {b.y[in_b[first]]:.7g} in B"
    if a.x[-1] != b.x[-1]:
        return min(a.x[-1], b.x[-1]), f"A goes on to {a.x[-1]}, B to {b.x[-1]}"
    return None


def _compare_weights(a: Run, b: Run, tolerance: float) -> Finding:
    if not (a.checkpoints and b.checkpoints):
        lacking = _lacking(a.checkpoints, b.checkpoints)
        return Finding(None, f"not compared: no checkpoint in {lacking}")
    newest = [run.checkpoints[max(run.checkpoints)] for run in (a, b)]
    finding = _compare_checkpoints(newest[0], newest[1], tolerance)
    # Runs that have parted stay apart, so bisection finds the first checkpoint that shows it.
    earlier = sorted(a.checkpoints.keys() & b.checkpoints.keys())
    while earlier and not finding.same:
        middle = len(earlier) // 2
        paths = a.checkpoints[earlier[middle]], b.checkpoints[earlier[middle]]
        if (probe := _compare_checkpoints(*paths, tolerance)).same:
            earlier = earlier[middle + 1 :]
        else:
            earlier, finding = earlier[:middle], finding._replace(first=probe.first)
    return finding


def _compare_checkpoints(path_a: Path, path_b: Path, tolerance: float) -> Finding:
    a, b = _weights(path_a), _weights(path_b)
    files = path_a.name if path_a.name == path_b.name else f"{path_a.name} and {path_b.name}"
    if not (a and b):
        raise RunFolderError(f"{path_b if a else path_a} holds no weights")
    names = [n for n in a | b if (n in a and n in b) or n.partition(".")[0] not in _OPTIONAL_PARTS]
    gaps = [(name, gap) for name in names if (gap := _gap(a.get(name), b.get(name), tolerance))]
    summary = f"{_count(len(gaps), len(names), 'tensors')} in {files}"
    return Finding(not gaps, summary, f"{gaps[0][0]} in {files}: {gaps[0][1]}" if gaps else "")


def _weights(path: Path) -> dict[str, Any]:
    """The tensors of networks and normalisers."""
    parts = load_checkpoint(path).items()
    kept = {name: part for name, part in parts if not any(w in str(name) for w in _NOT_WEIGHTS)}
    return {name: value for name, value in leaves(kept) if _holds_numbers(value)}


def _holds_numbers(value: Any) -> bool:
    return hasattr(value, "dtype") and getattr(value.dtype, "kind", "f") in "biuf"


def _gap(a: Any, b: Any, tolerance: float) -> str:
    """How two tensors differ, or nothing if they agree."""
    if a is None or b is None:
        return f"only in {'B' if a is None else 'A'}"
    if a.shape != b.shape:
        return f"shape {tuple(a.shape)} in A, {tuple(b.shape)} in B"
    a, b = (v.float().numpy(force=True) if hasattr(v, "float") else v * 1.0 for v in (a, b))
    return "" if _close(a, b, tolerance).all() else f"up to {np.abs(a - b).max():.3g} apart"


def _close(a: np.ndarray, b: np.ndarray, tolerance: float) -> np.ndarray:
    return np.isclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=True)


def _count(differing: int, total: int, things: str) -> str:
    return f"{differing} of {total} {things} differ" if differing else f"{total} {things} agree"


def _lacking(a: object, b: object) -> str:
    return " or ".join(name for name, has in (("A", a), ("B", b)) if not has)
