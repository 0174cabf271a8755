"""Decides whether a program still trains as its snapshot says."""

from __future__ import annotations

from typing import NamedTuple

from unilab_migrate.snapshots.causes import why_runs_differ
from unilab_migrate.snapshots.comparison import (
    MAX_SPREAD,
    Comparison,
    Gap,
    compare,
    judge,
    spread_of,
    widest,
)
from unilab_migrate.snapshots.recording import Job
from unilab_migrate.snapshots.stored import Recording, Snapshot, Spread

SAME, DIFFERENT, CANNOT_TELL = 0, 1, 2
#: Agreement on fewer updates than this, short of all, is too little to call the same.
MIN_UPDATES = 5
#: Optimisers may now step in another order, so that a snapshot's last step comes a little later.
_EXTRA_UPDATES = 4
#: A control run's noise starts this many updates before the difference that it is to explain.
_NOISE_LEAD = 4
_LEAST_NOISE, _MOST_NOISE = 1e-6, 2.5e-5


class Verdict(NamedTuple):
    status: int
    now: Recording
    comparison: Comparison
    difference: Gap | None
    agreeing: int
    #: Whether control runs showed that rounding explains a gap beyond the tolerance.
    amplifies_rounding: bool


def verdict_on(snapshot: Snapshot, job: Job) -> Verdict:
    before = snapshot.recording
    # Stop the command where it was stopped before, or a script might go on to its next stage.
    job = job._replace(updates=before.updates + snapshot.is_whole)
    comparison = compare(before, now := job.record())
    if comparison.covered < before.updates <= now.updates:
        job = job._replace(updates=before.updates + _EXTRA_UPDATES)
        comparison = compare(before, now := job.record())
    difference, agreeing = judge(comparison, snapshot.spread)
    has_raced = any(size > MAX_SPREAD for row in snapshot.spread for size in row)
    amplifies_rounding = is_erratic = False
    if difference and _may_be_noise(difference, comparison, has_raced or now.has_workers):
        job.warn(f"update {difference.update} differs; control runs will show if rounding does")
        noise = _noise_for(difference, comparison)
        # Noise and its opposite: whatever is on the edge of flipping goes over in one of them.
        controls = (job.record(sign * noise, difference.update - _NOISE_LEAD) for sign in (1, -1))
        spreads = [spread_of(compare(now, control), before.updates) for control in controls]
        lenient = judge(comparison, widest(snapshot.spread, *spreads))
        is_erratic = not (lenient.difference or has_raced) and _is_erratic(job, now)
        if not is_erratic:
            difference = lenient.difference
            # The least noise in a 16-bit weight is as large as a real change, and proves nothing.
            agreeing = agreeing if now.is_coarse else lenient.agreeing
            amplifies_rounding = not (difference or has_raced or now.has_workers)
    # A race between processes may strike sooner than it did in the snapshot's two runs.
    may_race = is_erratic or (has_raced and agreeing >= MIN_UPDATES)
    if difference and now.has_workers and may_race and not difference.only:
        race = _first_race(snapshot.spread)
        is_past_race = race is not None and MIN_UPDATES < race <= difference.update
        status, difference = (SAME if is_past_race else CANNOT_TELL), None
        agreeing = race - 1 if race and is_past_race else agreeing
    elif difference or (snapshot.is_whole and agreeing == before.updates < now.updates):
        status = DIFFERENT
    elif agreeing == before.updates or MIN_UPDATES <= agreeing < comparison.covered:
        status = SAME
    else:
        status = CANNOT_TELL
    return Verdict(status, now, comparison, difference, agreeing, amplifies_rounding)


def _is_erratic(job: Job, now: Recording) -> bool:
    """A program that has lost a seed parts from its control runs too, and even with no noise."""
    comparison = compare(now, again := job.record())
    if is_erratic := bool(_first_race(spread_of(comparison, now.updates))):
        cause = why_runs_differ(now, again, judge(comparison, []).difference)
        job.warn(f"the program no longer repeats itself. Likely cause: {cause}")
    return is_erratic


def _first_race(spread: Spread) -> int | None:
    """The update at which two runs went from equal to far apart. Rounding grows by degrees."""
    update, row = next(((n, row) for n, row in enumerate(spread, 1) if any(row)), (0, [0.0]))
    return update if max(row) > MAX_SPREAD else None


def _noise_for(gap: Gap, comparison: Comparison) -> float:
    """A little more than the rounding that had built up before the gap."""
    built_up = [comparison.sizes(update, "gradient")[0] / 4 for update in range(1, gap.update)]
    if gap.part == "step" and gap.steady_size < gap.size / 5:
        # The step has only turned, as Adam's does when rounding decides an element's gradient.
        built_up.append(comparison.sizes(gap.update, "gradient")[0])
    return min(max([_LEAST_NOISE, *built_up]), _MOST_NOISE)


def _may_be_noise(gap: Gap, comparison: Comparison, may_vary: bool) -> bool:
    if gap.only or (gap.is_first_step and gap.part == "weights"):
        return False
    # Code that has agreed to the last digit so far does not start to round differently.
    return gap.is_first_step or may_vary or comparison.largest_before(gap.update) > 0
