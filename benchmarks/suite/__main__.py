"""Default settings beside SBX's and Stable-Baselines3's. Each run has one core, on Linux."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from benchmarks import harness
from benchmarks.suite import report
from benchmarks.suite.races import CONTENDERS, SUITE, Race, races


def main() -> None:
    parser = harness.parser(__doc__)
    names = [contender.name for contender in CONTENDERS]
    parser.add_argument("--tasks", nargs="+", default=list(SUITE), help="any Gymnasium ids")
    parser.add_argument("--only", nargs="+", default=names, choices=names)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--results", type=Path, help="keep runs here, and skip those already in it")
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    if args.quick:
        args.tasks, args.seeds = args.tasks[:1], args.seeds[:1]

    lines = args.results.read_text().splitlines() if args.results and args.results.exists() else []
    kept = {(run["name"], run["task"], run["seed"]): run for run in map(json.loads, lines)}
    free_cores: SimpleQueue[int] = SimpleQueue()
    for core in os.sched_getaffinity(0):
        free_cores.put(core)

    def result_of(race: Race) -> dict[str, Any]:
        if result := kept.get((race.contender.name, race.task, race.seed)):
            return result
        core = free_cores.get()
        try:
            result = race.run(core)
        finally:
            free_cores.put(core)
        if args.results:
            with args.results.open("a") as file:
                print(json.dumps(result), file=file)
        return result

    with ThreadPoolExecutor(free_cores.qsize()) as pool:
        curves = report.curves_of(pool.map(result_of, races(args.only, args.tasks, args.seeds)))
    print(*report.table(curves), sep="\n")
    if args.plot:
        report.plot(curves, args.plot)


if __name__ == "__main__":
    main()
