"""Decides whether a program still trains as its snapshot says."""

from __future__ import annotations

from typing import NamedTuple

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
EXTRA_UPDATES = 4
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
    before, now = snapshot.recording, job.record()
    comparison = compare(before, now)
    difference, agreeing = judge(comparison, snapshot.spread)
    amplifies_rounding = False
    if difference and _may_be_rounding(difference, comparison, now):
        job.warn(f"update {difference.update} differs; two control runs will show if rounding does")
        noise = _noise_for(difference, comparison)
        # Noise and its opposite: whatever is on the edge of flipping goes over in one of them.
        controls = (job.record(sign * noise, difference.update - _NOISE_LEAD) for sign in (1, -1))
        spreads = [spread_of(compare(now, control), before.updates) for control in controls]
        difference, agreeing = judge(comparison, widest(snapshot.spread, *spreads))
        amplifies_rounding = not (difference or now.has_workers)
    if difference and _may_be_timing(difference, snapshot, now):
        race = _first_race(snapshot.spread)
        is_past_race = race is not None and MIN_UPDATES < race <= difference.update
        status, difference = (SAME if is_past_race else CANNOT_TELL), None
        agreeing = race - 1 if race and is_past_race else agreeing
    elif difference:
        status = DIFFERENT
    elif agreeing == before.updates or MIN_UPDATES <= agreeing < comparison.covered:
        status = SAME
    else:
        status = CANNOT_TELL
    return Verdict(status, now, comparison, difference, agreeing, amplifies_rounding)


def _may_be_timing(gap: Gap, snapshot: Snapshot, now: Recording) -> bool:
    """A race between processes may strike sooner than it did in the snapshot's two runs."""
    has_raced = any(size > MAX_SPREAD for row in snapshot.spread for size in row)
    return has_raced and now.has_workers and gap.update > MIN_UPDATES and not gap.only


def _first_race(spread: Spread) -> int | None:
    """The update at which two runs went from equal to far apart. Rounding grows by degrees."""
    update, row = next((n, row) for n, row in enumerate(spread, 1) if any(row))
    return update if max(row) > MAX_SPREAD else None


def _noise_for(gap: Gap, comparison: Comparison) -> float:
    """A little more than the rounding that had built up before the gap."""
    built_up = (comparison.sizes(update, "gradient")[0] for update in range(1, gap.update))
    return min(max([_LEAST_NOISE, *(size / 4 for size in built_up)]), _MOST_NOISE)


def _may_be_rounding(gap: Gap, comparison: Comparison, now: Recording) -> bool:
    if gap.only or (gap.is_first_step and gap.part == "weights"):
        return False
    # Code that has agreed to the last digit so far does not start to round differently.
    return gap.is_first_step or now.has_workers or comparison.largest_before(gap.update) > 0
