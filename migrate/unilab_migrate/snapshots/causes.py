"""Says what may lie behind a difference between two recordings."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion

from unilab_migrate.snapshots.comparison import Gap
from unilab_migrate.snapshots.stored import Recording

_DIFFERENCES = Path(__file__).with_name("differences.tsv")
#: A first gap below this is the size of rounding, and not that of other data.
_ROUNDING = 1e-3


def describe(gap: Gap) -> str:
    if gap.only:
        return f"{gap.tensor} is trained only {gap.only}, or has changed its shape"
    where = {
        "weights": "at initialisation" if gap.is_first_step else "in its weights, between steps",
        "gradient": "in the gradient",
        "step": "in the step",
    }[gap.part]
    if gap.size == float("inf"):
        return f"{gap.tensor} is NaN or infinite {where}"
    if abs(gap.growth) > gap.size / 5:
        how = "larger" if gap.growth > 0 else "smaller"
        return f"{gap.tensor} differs {where}: the norm is {percent(abs(gap.growth))} {how}"
    return f"{gap.tensor} differs {where}, by about {percent(gap.size)}"


def percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):f}".rstrip("0").rstrip(".") + "%"


def where_to_look(gap: Gap) -> str:
    if gap.only:
        return "the networks' sizes, and which parameters each optimiser is given"
    if gap.part == "gradient":
        return "the env, the observations, the sampling of data, and the loss with its settings"
    if gap.part == "step":
        return "the optimiser: its learning rate, schedule, weight decay and other settings"
    if gap.is_first_step:
        return "the seed, the order in which networks are built, and any checkpoint that is loaded"
    return "code that changes weights outside the optimiser"


def why_runs_differ(first: Recording, second: Recording, gap: Gap | None) -> str:
    """The likely reason why one program gave two results. `gap` is the first beyond tolerance."""
    if gap and first.seeds != second.seeds:
        return "torch's seed changes from run to run. Pass a seed, or call torch.manual_seed"
    if gap and gap.part == "weights" and gap.is_first_step:
        return "the first weights come from a generator with no seed, or from a file that changes"
    if gap is None or gap.size < _ROUNDING:
        return (
            "threads or GPU kernels add up in a varying order. Try OMP_NUM_THREADS=1 and "
            "torch.use_deterministic_algorithms(True)"
        )
    if first.has_workers:
        return "another process collects data while this one learns, so timing decides what it sees"
    return (
        "the data comes from a generator with no seed, such as the env's, NumPy's or `random`, "
        "or depends on time or on the order of a set (PYTHONHASHSEED)"
    )


def changed_versions(before: Recording, now: Recording) -> Iterator[str]:
    old, new = before.versions, now.versions
    if changed := sorted(name for name in old.keys() & new.keys() if old[name] != new[name]):
        yield "Changed: " + ", ".join(f"{name} {old[name]} -> {new[name]}" for name in changed)
    for label, one, other in (("Now imported", new, old), ("No longer imported", old, new)):
        if names := sorted(one.keys() - other.keys()):
            yield f"{label}: " + ", ".join(f"{name} {one[name]}" for name in names)


class Deliberate(NamedTuple):
    description: str
    #: Where it is sure to show: in the first "weights", the "first" gradient or a "later" one.
    shows: str

    def explains(self, gap: Gap) -> bool:
        if gap.part == "weights":
            return self.shows == "weights" and gap.is_first_step and not gap.only
        return gap.part == "gradient" and self.shows == ("first" if gap.update == 1 else "later")


def deliberate_differences(before: Recording, now: Recording) -> Iterator[Deliberate]:
    """Those fixes of `unilab-rl` that concern this algorithm and that release."""
    release = before.versions.get("unilab-rl")
    # PyPI's `unilab` has RL code of its own, and none of these fixes.
    is_ours = any(now.versions.get(name, "").endswith("+rl") for name in ("unilab", "unilab-addon"))
    if release is None or not is_ours:
        return
    with _DIFFERENCES.open(encoding="utf-8") as stream:
        for row in csv.DictReader(stream, delimiter="\t"):
            is_used = re.search(row["trainers"], " ".join(before.trainers))
            if is_used and _is_among(release, row["releases"]):
                yield Deliberate(f"{row['who']}: {row['now']}", row["shows"])


def _is_among(release: str, specifier: str) -> bool:
    try:
        return SpecifierSet(specifier).contains(release, prereleases=True)
    except InvalidVersion:
        return True
