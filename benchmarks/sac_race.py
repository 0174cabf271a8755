"""Whole processes to a return of -200 on Pendulum-v1: our SAC's defaults, and Stable-Baselines3's.

Ours runs its full default length. Stable-Baselines3 stops as soon as it is there, and is not
charged for finding that out.
"""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from sys import executable

from benchmarks import harness
from benchmarks.learning import EPISODES, learn

PEER = "stable-baselines3==2.9.2"
TARGET = -200


def ours(seeds: Iterator[int]) -> float:
    usage, reached = learn("sac", "Pendulum-v1", next(seeds))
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
    contenders = {
        "unilab": partial(ours, iter(seeds)),
        "Stable-Baselines3": partial(peer, site, "default", iter(seeds)),
        "Stable-Baselines3, tuned": partial(peer, site, "tuned", iter(seeds)),
    }
    harness.compare(f"SAC to {TARGET} on Pendulum-v1, seeds {seeds}", contenders, len(seeds))


if __name__ == "__main__":
    main()
