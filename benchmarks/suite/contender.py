"""One timed run, which prints a line of JSON for each evaluation.

Usage: contender.py LIBRARY ALGO TASK SEED SECONDS [KEY=VALUE ...]. The clock is the CPU time of
this process and its children since it began, less what the evaluations took.
"""

import importlib
import json
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import psutil

EVALUATIONS = 6
EPISODES = 10
Policy = Callable[[np.ndarray], np.ndarray]


def mean_return(policy: Policy, task: str) -> float:
    envs = [gym.make(task) for _ in range(EPISODES)]
    playing = {env: env.reset(seed=1000 + index)[0] for index, env in enumerate(envs)}
    total = 0.0
    while playing:
        actions = policy(np.array(list(playing.values()), np.float32))
        for env, action in zip(list(playing), actions, strict=True):
            playing[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del playing[env]
    return total / EPISODES


class Referee:
    """Evaluates at even times, and says when the time is up."""

    def __init__(self, task: str, seconds: float) -> None:
        self._task, self._interval = task, seconds / EVALUATIONS
        self._evaluations, self._uncharged, self._next_look = 0, 0.0, 0.0

    def is_over(self, steps: int, policy: Callable[[], Policy]) -> bool:
        if time.monotonic() < self._next_look:
            return False
        before = _cpu_seconds()
        seconds = before - self._uncharged
        left = (self._evaluations + 1) * self._interval - seconds
        self._next_look = time.monotonic() + left  # One core cannot get there any sooner.
        if left > 0:
            return False
        reached = mean_return(policy(), self._task)
        print(json.dumps({"seconds": seconds, "steps": steps, "return": reached}), flush=True)
        self._uncharged += _cpu_seconds() - before
        self._evaluations += 1
        return self._evaluations == EVALUATIONS


def _cpu_seconds() -> float:
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (own, *own.children(recursive=True)))


def run_ours(algo: str, task: str, seed: int, referee: Referee, words: list[str]) -> None:
    import unilab

    def callback(progress: Any) -> None:
        if referee.is_over(progress.env_steps, progress.policy):
            progress.stop()

    with tempfile.TemporaryDirectory() as folder:
        settings = [f"algo.seed={seed}", f"training.log_dir={folder}", "training.max_seconds=1e6"]
        unilab.train(algo, task, overrides=[*settings, *words], callback=callback)


def run_peer(library: str, algo: str, task: str, seed: int, referee: Referee) -> None:
    model = getattr(importlib.import_module(library), algo.upper())("MlpPolicy", task, seed=seed)

    def act(observations: np.ndarray) -> np.ndarray:
        # A batch of one size, as JAX compiles again for each.
        padded = np.resize(observations, (EPISODES, *observations.shape[1:]))
        return model.predict(padded, deterministic=True)[0][: len(observations)]

    model.learn(10**9, callback=lambda *_: not referee.is_over(model.num_timesteps, lambda: act))


def main(library: str, algo: str, task: str, seed: str, seconds: str, *words: str) -> None:
    referee = Referee(task, float(seconds))
    if library == "unilab":
        run_ours(algo, task, int(seed), referee, list(words))
    else:
        run_peer(library, algo, task, int(seed), referee)


if __name__ == "__main__":
    main(*sys.argv[1:])
