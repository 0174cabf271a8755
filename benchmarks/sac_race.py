"""Whole processes to a return of -200 on Pendulum-v1: our SAC's defaults, and Stable-Baselines3's.

Each stops as soon as it is there, and is not charged for finding that out. Ours is also timed over
its full default length.
"""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from sys import executable

from benchmarks import harness
from benchmarks.learning import EPISODES, UNILAB, learn
from unilab.rl.runtime.run_folder.log_folder import checkpoints
from unilab.training.evaluate import evaluate

PEER = "stable-baselines3==2.9.2"
TARGET = -200
CHECK_EVERY = 100


def iterations_needed(seed: int) -> int:
    """A seeded run repeats exactly, so a first one shows where the timed one may stop."""
    with tempfile.TemporaryDirectory() as folder:
        settings = [f"algo.seed={seed}", f"algo.save_interval={CHECK_EVERY}"]
        command = [*UNILAB, "train", "--algo=sac", "--env=Pendulum-v1", *settings]
        harness.run([*command, f"training.log_dir={folder}"])
        for iteration, path in checkpoints(Path(folder)).items():
            if evaluate(path, episodes=EPISODES)["mean_return"] >= TARGET:
                return iteration
    raise RuntimeError(f"seed {seed} never reached {TARGET}")


def ours(seeds: Iterator[int], stops: dict[int, int] | None = None) -> float:
    seed = next(seeds)
    stop = [f"algo.max_iterations={stops[seed]}"] if stops else []
    usage, reached = learn("sac", "Pendulum-v1", seed, *stop)
    return _if_solved(usage.seconds, reached)


def peer(site: Path, options: str, seeds: Iterator[int]) -> float:
    script = Path(__file__).parent / "peers" / "sb3_pendulum.py"
    arguments = map(str, (next(seeds), TARGET, EPISODES, options))
    usage = harness.run([executable, script, *arguments], env=harness.environment(site))
    result = json.loads(usage.stdout)
    return _if_solved(usage.seconds - result["checking_s"], result["mean_return"])


def _if_solved(seconds: float, reached: float) -> float:
    if reached < TARGET:
        raise RuntimeError(f"a run ended at a return of {reached:.0f}, short of {TARGET}")
    return seconds


def main() -> None:
    seeds = [1] if harness.parser(__doc__).parse_args().quick else [1, 2, 3]
    site = harness.install(PEER)
    stops = {seed: iterations_needed(seed) for seed in seeds}
    print(f"Iterations that each seed needs: {stops}")
    contenders = {
        "unilab": partial(ours, iter(seeds), stops),
        "unilab, full length": partial(ours, iter(seeds)),
        "Stable-Baselines3": partial(peer, site, "default", iter(seeds)),
        "Stable-Baselines3, tuned": partial(peer, site, "tuned", iter(seeds)),
    }
    harness.compare(f"SAC to {TARGET} on Pendulum-v1, seeds {seeds}", contenders, len(seeds))


if __name__ == "__main__":
    main()
