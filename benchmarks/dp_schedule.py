"""`build_dp_schedule` and `Sample` beside slime 0.3.0's.

PyPI's `slime` is an unrelated package, so name a checkout of THUDM/slime at v0.3.0 with --slime or
SLIME_CHECKOUT. Without one, only ours is timed.
"""

import dataclasses
import functools
import gc
import importlib
import inspect
import os
import random
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchmarks import harness
from unilab.rl.contracts.sample import Sample
from unilab.rl.runtime.dp_schedule import build_dp_schedule

PARALLEL = {"dp_size": 8, "cp_size": 1, "vpp_size": 1, "microbatch_group_size_per_vp_stage": 1}
# Samples in the step, tokens in a micro-batch, and whether ranks are balanced.
CASES = [
    (256, 16_384, False),
    (256, 16_384, True),
    (10_000, 32_768, False),
    (10_000, 4_096, True),
    (100_000, 32_768, True),
]


def load_slime(checkout: Path) -> tuple[Callable[..., Any], type]:
    if not (checkout / "slime" / "utils" / "dp_schedule.py").is_file():
        sys.exit(f"{checkout} is not a checkout of slime")
    sys.path.insert(0, str(checkout))
    schedule = importlib.import_module("slime.utils.dp_schedule").build_dp_schedule
    if "group_indices" not in inspect.signature(schedule).parameters:
        sys.exit(f"{checkout} is not at v0.3.0, the only release with group_id")
    return schedule, importlib.import_module("slime.utils.types").Sample


def cpu_ms(work: Callable[[], object], calls: int) -> float:
    return 1e3 * timeit.timeit(work, gc.enable, time.process_time, calls) / calls


def time_schedules(builders: dict[str, Any], count: int, budget: int, balance: bool) -> None:
    draw = random.Random(count + budget)
    lengths = [min(int(draw.lognormvariate(6.6, 0.8)) + 1, 8_192) for _ in range(count)]
    groups = [sample - (sample % 10 == 9) for sample in range(count)]
    args = SimpleNamespace(
        use_dynamic_batch_size=True, max_tokens_per_gpu=budget, balance_data=balance
    )
    options = {"global_batch_size": len(set(groups)), "group_indices": groups}
    results = {}

    def build(name: str) -> None:
        results[name] = builders[name](args, PARALLEL, lengths, **options)

    calls = max(1, 30_000 // count)
    harness.compare(
        f"{count:,} samples, {budget:,} tokens a micro-batch, balance_data={balance}",
        {
            name: functools.partial(cpu_ms, functools.partial(build, name), calls)
            for name in builders
        },
        unit="CPU ms",
    )
    for name, (partitions, _, (per_rank,), _) in results.items():
        heaviest = max(sum(lengths[sample] for sample in share) for share in partitions)
        print(f"  {name}: {per_rank} micro-batches a rank, at most {heaviest:,} tokens on one")


def time_attributes(classes: dict[str, type]) -> None:
    def nanoseconds(cls: type) -> float:
        timer = timeit.Timer("s.index = s.reward", timer=time.process_time, globals={"s": cls()})
        return 1e3 * timer.timeit(1_000_000)

    plain = dataclasses.make_dataclass("Plain", [("index", int, 0), ("reward", int, 0)])
    classes = {**classes, "plain dataclass": plain}
    contenders = {name: functools.partial(nanoseconds, cls) for name, cls in classes.items()}
    harness.compare("Reading one attribute of a Sample and writing one", contenders, unit="ns")


def main() -> None:
    options = harness.parser(__doc__)
    options.add_argument("--slime", type=Path, default=os.environ.get("SLIME_CHECKOUT"))
    args = options.parse_args()
    builders: dict[str, Any] = {"unilab": build_dp_schedule}
    classes: dict[str, type] = {"unilab": Sample}
    if args.slime:
        builders["slime 0.3.0"], classes["slime 0.3.0"] = load_slime(args.slime)
    else:
        print("No --slime checkout was named, so there is nothing to compare with.")
    gc.freeze()  # Or a collection that walks all of torch lands on one side or the other.
    for case in CASES[:-1] if args.quick else CASES:
        time_schedules(builders, *case)
    time_attributes(classes)


if __name__ == "__main__":
    main()
