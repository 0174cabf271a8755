"""What recording costs: short runs of `unilab train`, with the probe and without."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import harness

# The short runs make about the default 50 updates, so the fixed costs of recording count in full.
RUNS = [("ppo", 3), ("sac", 20), ("ppo", 30)]
SIZES = {
    "ppo": (
        *("num_envs=24", "num_steps_per_env=200"),
        *("actor.hidden_dims=[64,64]", "critic.hidden_dims=[64,64]"),
        *("algorithm.num_learning_epochs=5", "algorithm.num_mini_batches=8"),
    ),
    "sac": (
        *("num_envs=32", "batch_size=256", "updates_per_step=1", "learning_starts=20"),
        *("actor_hidden_dim=64", "critic_hidden_dim=128"),
    ),
}
RECORD = """import sys
from pathlib import Path
from unilab_migrate.snapshots.recording import Job
Job(sys.argv[1:], Path.cwd().resolve(), 10_000, 120, print).record()
"""


def cost(algo: str, iterations: int, is_recorded: bool, measure: str) -> float:
    """Every update is recorded, so that both sides run to the end."""
    train = [Path(sys.executable).with_name("unilab"), "train", "--algo", algo]
    train += ["--env", "Pendulum-v1", f"algo.max_iterations={iterations}"]
    train += [f"algo.{word}" for word in SIZES[algo]]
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
