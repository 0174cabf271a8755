"""Measures how far two recordings are apart, and judges whether rounding explains that."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from operator import le
from statistics import median_low
from typing import NamedTuple

from unilab_migrate.snapshots.stored import PARTS, Recording, Spread, Step, Tensor

#: The share of its size by which each part may differ. Adam divides by the gradient's size, so a
#: step carries more of the rounding.
TOLERANCES = {"weights": 1e-4, "gradient": 1e-4, "step": 2e-3}
#: That rounding turns a step and barely changes its norm, which a learning rate scales.
_MEDIAN_TOLERANCE = 1e-4
#: A spread comes from very few runs, so it counts this many times.
SPREAD_MARGIN = 4
#: Where runs of one program are further apart than this, a comparison says nothing.
MAX_SPREAD = 0.02
#: A small tensor inherits the rounding of large ones, so its size counts as at least this share of
#: its whole update's.
_LEAST_SHARE = 0.01
#: A gradient below this share of its update's is rounding alone, as that of a bias before a batch
#: norm is. Adam turns it into steps of full size, in directions that mean nothing.
_NOISE_SHARE = 1e-6
_FLOAT32_EPSILON = 2**-23
_COLUMNS = 2 * len(PARTS)


class Gap(NamedTuple):
    update: int
    #: One of `PARTS`.
    part: str
    tensor: str
    #: A share of the part's size. It is infinite if the tensor is in one recording only.
    size: float
    is_first_step: bool
    #: What counts towards the median: `size`, or for a step the change of its norm.
    steady_size: float = math.inf
    #: By what share the norm has grown.
    growth: float = 0.0
    #: The tensor has next to no share in this part of the update.
    is_minor: bool = False
    #: "before" or "now", for a tensor that only one recording trains.
    only: str | None = None


class Comparison(NamedTuple):
    #: For each update and part, the gap of every tensor, the largest first.
    gaps: dict[tuple[int, str], list[Gap]]
    #: The updates, from the first, for which the second recording has every step.
    covered: int
    #: The tensor whose step in the next update it lacks, if there is one.
    lagging: str | None = None

    def sizes(self, update: int, part: str) -> tuple[float, float]:
        """The largest gap, and the median one.

        Rounding can flip one sign or one clipped sample, and so move a few tensors a lot. A changed
        setting moves most of them, and shows in the median even if it is smaller. For steps the
        median is that of the norms, which flipped signs leave alone.
        """
        gaps = self.gaps.get((update, part))
        if not gaps:
            return 0.0, 0.0
        major = [gap for gap in gaps if not gap.is_minor] or gaps
        return gaps[0].size, median_low(gap.steady_size for gap in major)

    def largest_before(self, update: int) -> float:
        return max((g[0].size for (at, _), g in self.gaps.items() if at < update), default=0.0)


class Judgement(NamedTuple):
    difference: Gap | None
    #: The updates, from the first, that are known to agree.
    agreeing: int


def compare(before: Recording, now: Recording) -> Comparison:
    """Each tensor's steps are compared in turn, whichever optimiser makes them, in any order."""
    pairs, dropped, added = _matched(before.tensors, now.tensors)
    totals: dict[int, list[float]] = defaultdict(lambda: [0.0] * len(PARTS))
    for step in (step for tensor in before.tensors for step in tensor.steps):
        norms = (getattr(step, part).norm for part in PARTS)
        totals[step.update] = list(map(math.hypot, totals[step.update], norms))
    gaps: list[Gap] = []
    missed: list[tuple[int, str | None]] = [(before.updates + 1, None)]
    last = before.updates, now.updates
    for old, new in pairs:
        gaps += _gaps(old, new, totals)
        if len(new.steps) < len(old.steps):
            missed.append((old.steps[len(new.steps)].update, old.name))
    for tensors, only, other_end in ((dropped, "before", last[1]), (added, "now", last[0])):
        for name, shape, (first, *_) in tensors:
            if first.update <= other_end:
                gaps.append(
                    Gap(first.update, "weights", f"{name} {[*shape]}", math.inf, True, only=only)
                )
            elif only == "before":
                missed.append((first.update, name))
    by_moment = defaultdict(list)
    for gap in sorted(gaps, key=lambda gap: -gap.size):
        by_moment[gap.update, gap.part].append(gap)
    update, lagging = min(missed)
    return Comparison(dict(by_moment), update - 1, lagging)


def spread_of(comparison: Comparison, updates: int) -> Spread:
    """There are no rows if the runs were equal."""
    rows = [
        [float(f"{min(size, 1):.2g}") for part in PARTS for size in comparison.sizes(update, part)]
        if update <= comparison.covered
        else [1.0] * _COLUMNS
        for update in range(1, updates + 1)
    ]
    return rows if any(map(any, rows)) else []


def widest(*spreads: Spread) -> Spread:
    rows = zip_longest(*spreads, fillvalue=[0.0] * _COLUMNS)
    return [[max(sizes) for sizes in zip(*row, strict=True)] for row in rows]


def judge(comparison: Comparison, spread: Spread) -> Judgement:
    """Find the first gap beyond both the tolerance and the spread, while the spread is small.

    A missing step may only have come later, so those that follow it still count.
    """
    usual = [0.0, 0.0]
    for update in range(1, max((update for update, _ in comparison.gaps), default=0) + 1):
        agreeing = min(update - 1, comparison.covered)
        for index, part in enumerate(PARTS):
            # Noise in one part reaches all that follow it, so the widest spread so far counts.
            if update <= len(spread):
                usual = list(map(max, usual, spread[update - 1][2 * index : 2 * index + 2]))
            sizes = comparison.sizes(update, part)
            tolerances = TOLERANCES[part], _MEDIAN_TOLERANCE
            if all(map(le, sizes, tolerances)):
                continue
            worst = comparison.gaps[update, part][0]
            if usual[1] > MAX_SPREAD and not (worst.only and update == 1):
                return Judgement(None, agreeing)
            limits = map(max, tolerances, (SPREAD_MARGIN * each for each in usual))
            if not all(map(le, sizes, limits)):
                return Judgement(worst, agreeing)
    return Judgement(None, comparison.covered)


def _gaps(old: Tensor, new: Tensor, totals: dict[int, list[float]]) -> Iterator[Gap]:
    is_noise = all(s.gradient.norm < _NOISE_SHARE * totals[s.update][1] for s in old.steps)
    largest_gradient = travelled = 0.0
    for index, (was, now) in enumerate(zip(old.steps, new.steps, strict=False)):
        largest_gradient = max(largest_gradient, was.gradient.norm)
        least = [_LEAST_SHARE * total for total in totals[was.update]]
        # A step is a difference of weights, and no more exact than they are.
        last_bits = was.weights.norm * _FLOAT32_EPSILON
        scales = {
            # Weights are sums of steps, and may differ as much as those did.
            "weights": was.weights.norm + travelled * TOLERANCES["step"] / TOLERANCES["weights"],
            "gradient": max(was.gradient.norm, least[1], largest_gradient / 10),
            "step": max(was.step.norm, least[2]) + last_bits / TOLERANCES["step"],
        }
        travelled += was.step.norm
        for part, scale in scales.items():
            first, second = getattr(was, part), getattr(now, part)
            distance = first.distance(second)
            growth = (second.norm - first.norm) / scale if scale else 0.0
            is_minor = first.norm < least[PARTS.index(part)]
            is_meaningless = is_noise and (part == "step" or (part == "weights" and index > 0))
            if not (is_meaningless and math.isfinite(distance)):
                size = steady = distance / scale if scale else float(distance > 0)
                if part == "step" and scale:
                    steady = max(0.0, abs(growth) - last_bits / scale)
                yield Gap(was.update, part, old.name, size, index == 0, steady, growth, is_minor)


def _matched(
    before: Sequence[Tensor], now: Sequence[Tensor]
) -> tuple[list[tuple[Tensor, Tensor]], list[Tensor], list[Tensor]]:
    """Pairs, then the tensors left over on each side. Numbers count for more than names."""
    by_size: dict[int, list[int]] = defaultdict(list)
    for index, tensor in enumerate(now):
        by_size[math.prod(tensor.shape)].append(index)
    candidates = sorted(
        (_unlikeness(old, now[j]), i, j)
        for i, old in enumerate(before)
        for j in by_size[math.prod(old.shape)]
    )
    old_left, new_left, pairs = dict(enumerate(before)), dict(enumerate(now)), []
    for _, i, j in candidates:
        if i in old_left and j in new_left:
            pairs.append((old_left.pop(i), new_left.pop(j)))
    return pairs, list(old_left.values()), list(new_left.values())


def _unlikeness(old: Tensor, new: Tensor) -> tuple[bool, bool, bool, float]:
    def share(was: Step, now: Step, part: str) -> float:
        first, second = getattr(was, part), getattr(now, part)
        return first.distance(second) / (first.norm or 1.0)

    steps = list(zip(old.steps[:3], new.steps[:3], strict=False))
    return (
        share(*steps[0], "weights") > TOLERANCES["weights"],
        share(*steps[0], "gradient") > TOLERANCES["gradient"],
        old.name != new.name,
        sum(share(*each, "gradient") for each in steps),
    )
