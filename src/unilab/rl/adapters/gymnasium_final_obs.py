"""Final observations in SAME_STEP mode.

Gymnasium does not copy one before it resets the env, which may then write over the same array.
"""

from collections.abc import Callable
from contextlib import closing, suppress
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from unilab.rl.contracts.errors import EnvContractError
from unilab.rl.runtime.seed import kept_generators

_SUSPECT_EPISODES = 8
_TRIAL_EPISODES = 10


class FinalObservationGuard:
    """Has a synchronous vector copy them, and refuses an asynchronous one that loses them."""

    def __init__(self, envs: VectorEnv) -> None:
        self._inner: Any = envs.unwrapped
        mode = getattr(self._inner, "autoreset_mode", None)
        if isinstance(self._inner, SyncVectorEnv) and mode is AutoresetMode.SAME_STEP:
            # The vector calls this between an env's last step and its reset.
            vars(self._inner)["_add_info"] = partial(_add_copy, self._inner)
        self.is_in_doubt = isinstance(self._inner, AsyncVectorEnv)
        self._suspects = 0

    def check(self, ends: np.ndarray, starts: np.ndarray, *, timed_out: bool) -> None:
        """Take the finished rows' last observations, and their next episodes' first."""
        if not np.array_equal(ends, starts):
            self.is_in_doubt = False
            return
        # A sound env may also end where it starts, so only a trial can tell. That makes another
        # env, and so it waits until it is needed: nothing is learned from a terminal observation.
        self._suspects += len(ends)
        if timed_out and self._suspects >= _SUSPECT_EPISODES:
            if _overwrites_at_reset(self._inner.env_fns[-1]):
                raise EnvContractError(
                    "the env's reset overwrites the array that its last step returned, and an "
                    "AsyncVectorEnv in SAME_STEP mode then loses each episode's last observation. "
                    "Return a copy from the env, or use another autoreset_mode"
                )
            self.is_in_doubt = False


def _add_copy(envs: SyncVectorEnv, infos: dict[str, Any], info: dict[str, Any], row: int) -> Any:
    if "final_obs" in info:
        info = {**info, "final_obs": deepcopy(info["final_obs"])}
    return type(envs)._add_info(envs, infos, info, row)


def _overwrites_at_reset(make: Callable[[], Env]) -> bool:
    # An env that cannot run beside its workers is given the benefit of the doubt.
    with suppress(Exception), kept_generators(), closing(make()) as env:
        env.reset(seed=0)
        env.action_space.seed(0)
        for _ in range(_TRIAL_EPISODES):
            observation = env.step(env.action_space.sample())[0]
            before = np.array(observation)
            env.reset()
            if not np.array_equal(observation, before):
                return True
    return False
