"""What recording costs: short runs of `unilab train`, with the probe and without."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import harness

# Default settings. The first four runs make 40 to 80 updates, about what `snapshot` records, so
# its fixed costs count in full. The others make 1,000 and 2,000.
RUNS = [("ppo", 1), ("appo", 1), ("sac", 10), ("flashsac", 12), ("ppo", 25), ("sac", 400)]
RECORD = """import sys
from pathlib import Path
from unilab_migrate.snapshots.recording import Job
Job(sys.argv[1:], Path.cwd().resolve(), 10_000, 120, print).record()
"""


def cost(algo: str, iterations: int, is_recorded: bool, measure: str) -> float:
    """Every update is recorded, so that both sides run to the end."""
    train = [Path(sys.executable).with_name("unilab"), "train", "--algo", algo]
    train += ["--env", "Pendulum-v1", f"algo.max_iterations={iterations}"]
    command = [sys.executable, "-c", RECORD, *train] if is_recorded else train
    with tempfile.TemporaryDirectory() as folder:
        return getattr(harness.run(command, cwd=Path(folder)), measure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    args = parser.parse_args()
    measure = "cpu_seconds" if args.cpu_time else "seconds"
    for algo, iterations in RUNS:
        sides = {"plain": False, "recorded": True}
        contenders = {
            name: partial(cost, algo, iterations, flag, measure) for name, flag in sides.items()
        }
        harness.compare(
            f"{algo}, {iterations} iterations", contenders, rounds=2 if args.quick else 5
        )


if __name__ == "__main__":
    main()
