"""The tasks and the contenders, and how one meets the other."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks import harness

# The seconds that a peer has on each task. We have half.
SUITE = {
    "Pendulum-v1": 30,
    "CartPole-v1": 30,
    "LunarLanderContinuous-v3": 60,
    "Reacher-v5": 60,
    "Hopper-v5": 60,
    "HalfCheetah-v5": 60,
}
FEW_STEPS = ("algo.num_envs=2", "algo.replay_buffer_n=131072")
# The defaults were chosen on seeds below this, where they would look better than they are.
_PAST_TUNED_SEEDS = 100
_SBX = (
    *("sbx-rl==0.28.0", "jax==0.10.2", "jaxlib==0.10.2", "flax==0.12.8", "optax==0.2.9"),
    *("tfp-nightly", "decorator", "dm-tree", "etils", "gast", "opt_einsum", "scipy", "six"),
    *("treescope", "wrapt", "zipp"),
)


class Contender(NamedTuple):
    name: str
    library: str
    algo: str
    rival: str  # The contender whose last return is the target.
    words: tuple[str, ...] = ()


CONTENDERS = (
    Contender("SBX PPO", "sbx", "ppo", "SBX PPO"),
    Contender("SB3 PPO", "stable_baselines3", "ppo", "SBX PPO"),
    Contender("PPO", "unilab", "ppo", "SBX PPO"),
    Contender("APPO", "unilab", "appo", "SBX PPO"),
    Contender("SBX SAC", "sbx", "sac", "SBX SAC"),
    Contender("SB3 SAC", "stable_baselines3", "sac", "SBX SAC"),
    Contender("SAC", "unilab", "sac", "SBX SAC"),
    Contender("SAC, few steps", "unilab", "sac", "SBX SAC", FEW_STEPS),
    Contender("FlashSAC", "unilab", "flashsac", "SBX SAC"),
)


class Race(NamedTuple):
    contender: Contender
    task: str
    seed: int

    def run(self, core: int) -> dict[str, Any]:
        _, library, algo, _, words = self.contender
        seconds, seed = float(SUITE.get(self.task, 60)), self.seed
        if library == "unilab":
            seconds, seed = seconds / 2, seed + _PAST_TUNED_SEEDS
        script = Path(__file__).with_name("contender.py")
        arguments = map(str, (library, algo, self.task, seed, seconds, *words))
        command = ["taskset", "--cpu-list", str(core), sys.executable, script, *arguments]
        with TemporaryDirectory() as folder:  # MuJoCo and Stable-Baselines3 leave files behind.
            env = harness.environment(*packages(), TMPDIR=folder)
            usage = harness.run(command, env=env, cwd=Path(folder))
        curve = [json.loads(line) for line in usage.stdout.splitlines() if line.startswith("{")]
        return {"name": self.contender.name, "task": self.task, "seed": self.seed, "curve": curve}


def races(names: Sequence[str], tasks: Sequence[str], seeds: Sequence[int]) -> Iterator[Race]:
    import gymnasium as gym

    sys.path += map(os.fspath, packages())
    for task in tasks:
        is_discrete = not isinstance(gym.make(task).action_space, gym.spaces.Box)
        for contender in CONTENDERS:
            if contender.name in names and not (is_discrete and "sac" in contender.algo):
                yield from (Race(contender, task, seed) for seed in seeds)


@cache
def packages() -> list[Path]:
    return [
        harness.install("box2d==2.3.10", "pygame-ce", "imageio"),
        harness.install("mujoco==4.2.0", "mujoco-core==4.2.0", "glfw", "pyopengl"),
        harness.install("stable-baselines3==2.9.2"),
        harness.install(*_SBX),
    ]
