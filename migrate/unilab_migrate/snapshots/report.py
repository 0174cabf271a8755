"""What `snapshot` and `verify` say of their results, a line at a time."""

from collections.abc import Iterator

from unilab_migrate.snapshots import causes
from unilab_migrate.snapshots.comparison import TOLERANCES, Comparison, judge
from unilab_migrate.snapshots.stored import Recording, Spread
from unilab_migrate.snapshots.verdict import DIFFERENT, MIN_UPDATES, SAME, Verdict
from unilab_migrate.terminal import count


def whether_it_repeats(
    first: Recording, second: Recording, comparison: Comparison, spread: Spread
) -> Iterator[str]:
    if not spread:
        yield "The program repeats itself exactly."
        return
    gap, usable = judge(comparison, []).difference, judge(comparison, spread).agreeing
    if gap:
        yield f"The program does not repeat itself: at update {gap.update}, {causes.describe(gap)}."
    elif comparison.covered < first.updates:
        yield f"The program does not repeat itself: it then made {count(second.updates, 'update')}."
    else:
        yield "The program repeats itself only to within rounding."
    if gap or comparison.covered == first.updates:
        yield f"Likely cause: {causes.why_runs_differ(first, second, gap)}."
    if usable == first.updates:
        yield "The spread is stored, and `verify` will allow for it."
    elif usable >= MIN_UPDATES:
        yield f"The spread is stored. `verify` can judge the first {count(usable, 'update')}."
    else:
        yield "The runs are too far apart for `verify` to tell. Fix that, then record with --force."


def what_changed(before: Recording, verdict: Verdict) -> Iterator[str]:
    now = verdict.now
    for line in list(causes.changed_versions(before, now)) or ["No package's version changed"]:
        yield f"{line}."
    if before.device != now.device:
        yield f"Device: {before.device} -> {now.device}."
    if deliberate := list(causes.deliberate_differences(before, now)):
        later = "" if verdict.status else " later in the run"
        yield f"Deliberate differences from unilab-rl that could apply{later}:"
        yield from (f"  - {each.description}." for each in deliberate)
    if not (gap := verdict.difference):
        return
    if likely := next((each for each in deliberate if each.explains(gap)), None):
        yield f"Likely cause: {likely.description}."
        yield f"If you changed more than the library, also look at {causes.where_to_look(gap)}."
    else:
        yield f"Look at {causes.where_to_look(gap)}."


def conclusion(before: Recording, verdict: Verdict) -> str:
    agreeing, recorded = verdict.agreeing, before.updates
    if gap := verdict.difference:
        return f"Different at update {gap.update}: {causes.describe(gap)}."
    if verdict.status == DIFFERENT:
        return f"Different at update {recorded + 1}: the recorded run had ended, and this goes on."
    same = f"Same for {count(agreeing, 'update')}"
    noise = "rounding alone" if verdict.amplifies_rounding else "chance alone"
    if agreeing == recorded:
        largest = verdict.comparison.largest_before(recorded + 1)
        if largest <= TOLERANCES["step"]:
            return f"{same}."
        return f"{same}, to within {causes.percent(largest)}; {noise} moves this program as much."
    if agreeing == verdict.comparison.covered:
        if verdict.now.updates >= recorded:
            return (
                f"Cannot tell: the step of {verdict.comparison.lagging} at update {agreeing + 1} "
                f"is missing from the command's first {count(verdict.now.updates, 'update')}."
            )
        return f"Cannot tell: the command made only the first {agreeing} of the {recorded} updates."
    why = f"from update {agreeing + 1} on, {noise} can give this program other numbers"
    return f"{same} of {recorded}: {why}." if verdict.status == SAME else f"Cannot tell: {why}."
