"""What a user's own package might hold: envs, models, learners and resolvers."""

import errno
import os
import signal
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv

from unilab.rl.adapters.gymnasium import GymnasiumVecEnv

CALLS = []


class Countdown(gym.Env):
    """Pays `reward` for each of `length` steps, whatever the action."""

    observation_space = gym.spaces.Box(-1, 1, (3,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, length=3, reward=1.0):
        self.length, self.reward = length, reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.np_random.uniform(-1, 1, 3).astype(np.float32), {}

    def step(self, action):
        self.age += 1
        return np.zeros(3, np.float32), self.reward, self.age == self.length, False, {}


def countdowns(num_envs, overrides=None):
    """Env i has episodes of i + 1 steps, unless `length` says otherwise."""
    print("an env that prints")
    options = dict(overrides or {})
    if notes := options.pop("notes", None):
        Path(notes, f"{os.getpid()}-{np.random.randint(2**31)}").write_text(str(num_envs))
    makers = [lambda i=i: Countdown(**{"length": i + 1, **options}) for i in range(num_envs)]
    return GymnasiumVecEnv(SyncVectorEnv(makers))


def with_critic(num_envs, overrides=None):
    """Countdowns whose critic sees one more value than the actor."""

    class Privileged(GymnasiumVecEnv):
        def widen(self, state):
            for groups in filter(None, (state.obs, state.final_observation)):
                groups["critic"] = groups["obs"].repeat(1, 2)[:, :4]
            return state

        def init_state(self):
            return self.widen(super().init_state())

        def step(self, actions):
            return self.widen(super().step(actions))

    env = Privileged(SyncVectorEnv([Countdown] * num_envs))
    env.obs_groups_spec["critic"] = 4
    return env


def ppo_runtime(algo):
    from rsl_rl.runners import OnPolicyRunner

    from unilab.rl.adapters.rsl_rl.vec_env import RslRlVecEnvAdapter

    class Runner(OnPolicyRunner):
        def learn(self, *args, **kwargs):
            CALLS.append(algo["flavour"])
            super().learn(*args, **kwargs)

    return SimpleNamespace(wrapper_cls=RslRlVecEnvAdapter, runner_cls=Runner)


def appo_runtime(algo):
    from unilab.rl.algos.appo.runner import APPORunner

    class Runner(APPORunner):
        def _build_learner(self):
            CALLS.append(algo["flavour"])
            return super()._build_learner()

    return SimpleNamespace(runner_cls=Runner)


def offpolicy_runtime(algo):
    from unilab.rl.runtime.offpolicy.resolution import OffPolicyRuntime

    return OffPolicyRuntime(learner_prepare_hook=lambda *_: CALLS.append(algo["flavour"]))


def wide_learner(algo):
    from unilab.rl.algos.sac.learner import SACLearner
    from unilab.rl.runtime.offpolicy.resolution import OffPolicyRuntime

    class Learner(SACLearner):
        def __init__(self, *, v_max=100.0, **options):
            super().__init__(v_max=v_max, **options)

    return OffPolicyRuntime(learner_cls=Learner)


def any_env(num_envs, overrides=None):
    """Takes any settings, and reads none."""
    return GymnasiumVecEnv(SyncVectorEnv([Countdown] * num_envs))


class Troubled(Countdown):
    """Its step number `at` raises, pays NaN, sends this process a signal, or hangs in `reset`."""

    def __init__(self, trouble=None, at=0):
        super().__init__()
        self.trouble, self.at, self.steps = trouble, at, 0

    def reset(self, **options):
        if self.trouble == "hang":
            time.sleep(60)
        return super().reset(**options)

    def step(self, action):
        self.steps += 1
        if self.steps == self.at:
            if self.trouble == "raise":
                raise RuntimeError("the simulator blew up")
            if self.trouble == "not_finite":
                self.reward = np.nan
            elif self.trouble:
                signal.raise_signal(getattr(signal, self.trouble))
        return super().step(action)


def troubled(num_envs, overrides=None):
    makers = [lambda: Troubled(**overrides or {}), *[Countdown] * (num_envs - 1)]
    return GymnasiumVecEnv(SyncVectorEnv(makers))


def wrapped(num_envs, overrides=None):
    """Countdowns that pay 3 an episode, under wrappers that change it, and that log numbers."""

    class Logging(GymnasiumVecEnv):
        def step(self, actions):
            state = super().step(actions)
            state.info["log"] = {"Metrics/speed": 2.0, "height": np.ones(2), "note": "text"}
            return state

    def make():
        env = gym.wrappers.RecordEpisodeStatistics(Countdown())
        if overrides:
            return gym.wrappers.NormalizeObservation(env)
        return gym.wrappers.NormalizeReward(env)

    return Logging(SyncVectorEnv([make] * num_envs))


class Lives(gym.Wrapper):
    """Ends an episode at every step, and clips its reward, but lets the game go on."""

    is_over = True

    def step(self, action):
        self.seen, reward, terminated, truncated, info = self.env.step(action)
        self.is_over = terminated or truncated
        return self.seen, reward / 10, True, False, info

    def reset(self, **options):
        return self.env.reset(**options) if self.is_over else (self.seen, {})


def with_lives():
    return Lives(gym.wrappers.RecordEpisodeStatistics(Countdown()))


def popping(num_envs, overrides):
    """Takes its setting out of what it is given, and pays that at every step."""
    return GymnasiumVecEnv(SyncVectorEnv([partial(paying, overrides.pop("pay", 0))] * num_envs))


def paying(amount):
    return gym.wrappers.TransformReward(Countdown(), lambda _: amount)


def dropped_connection(num_envs, overrides):
    """An env whose link to its simulator breaks at step 20, with the token in the message."""
    env = countdowns(num_envs)
    step, steps = env.step, iter(range(99))

    def failing_step(actions):
        if next(steps) == 20:
            raise BrokenPipeError(errno.EPIPE, f"lost sim://{overrides['token']}")
        return step(actions)

    env.step = failing_step
    return env


def rare_term(num_envs, overrides=None):
    """Logs one term at step 10 only."""
    env = countdowns(num_envs)
    step, steps = env.step, iter(range(999))

    def logging_step(actions):
        state = step(actions)
        state.info["log"] = {"rare/term": 7.0} if next(steps) == 10 else {}
        return state

    env.step = logging_step
    return env
