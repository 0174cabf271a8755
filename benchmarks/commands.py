"""`unilab eval` and `unilab compare` as whole processes, small and large."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks import harness
from unilab.rl.logging.events import EventWriter
from unilab.rl.logging.metric_schema import METRIC_SPECS

UNILAB = [sys.executable, "-m", "unilab.training"]
TENSORBOARD_READER = """import sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
for folder in sys.argv[1:]:
    EventAccumulator(folder, size_guidance={"scalars": 0}).Reload()
"""


def write_long_run(folder: Path, iterations: int, seed: int) -> Path:
    """Thirty curves, and ten checkpoints of five million weights."""
    rng, writer = np.random.default_rng(seed), EventWriter(folder)
    tags = list(METRIC_SPECS)[:30]
    for step, values in enumerate(rng.normal(size=(iterations, len(tags))).cumsum(0).tolist()):
        writer.write(dict(zip(tags, values, strict=True)) | {"Train/iteration": step}, step)
    writer.close()
    for index in range(10):
        actor = {f"layer{layer}": torch.randn(1000, 1000) for layer in range(5)}
        torch.save({"actor": actor}, folder / f"model_{index}.pt")
    return folder


def wall_time(*command: str | Path) -> float:
    return harness.run(command, ok=(0, 1) if "compare" in command else (0,)).seconds


def main() -> None:
    quick = harness.parser(__doc__).parse_args().quick
    rounds, iterations = (1, 2_000) if quick else (3, 20_000)
    unilab = partial(partial, wall_time, *UNILAB)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for algo in ("sac", "ppo"):
            settings = ["algo.max_iterations=20", f"training.log_dir={root / algo}"]
            harness.run([*UNILAB, "train", f"--algo={algo}", "--env=Pendulum-v1", *settings])
        long_runs = [write_long_run(root / f"long{seed}", iterations, seed) for seed in (0, 1)]
        plot = f"--plot={root / 'plot.png'}"
        jobs = {
            "import torch": partial(wall_time, sys.executable, "-c", "import torch"),
            "--help": unilab("--help"),
            "eval, SAC, 20 episodes": unilab("eval", root / "sac"),
            "eval, PPO, 20 episodes": unilab("eval", root / "ppo"),
            "eval, SAC, 1,000 episodes": unilab("eval", root / "sac", "--episodes=1000"),
            "compare, small": unilab("compare", root / "sac", root / "sac"),
            "compare, small, with a plot": unilab("compare", root / "sac", root / "sac", plot),
        }
        harness.compare("Whole processes", jobs, rounds)
        jobs = {
            "compare": unilab("compare", *long_runs),
            "compare, with a plot": unilab("compare", *long_runs, plot),
            "TensorBoard, only reading the events": partial(
                wall_time, sys.executable, "-c", TENSORBOARD_READER, *long_runs
            ),
        }
        harness.compare(f"Two runs of {iterations:,} iterations", jobs, rounds)


if __name__ == "__main__":
    main()
