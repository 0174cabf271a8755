"""An env that shows whose it is and what it was told, and a behaviour that passes actions on."""

import itertools
import os
import signal
import threading
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import torch


class EchoEnv:
    """Observes (its step count, the last action). An action of -1 to -4 makes it misbehave."""

    device = torch.device("cpu")
    action_space = SimpleNamespace(shape=(1,))
    state = None

    def __init__(self, num_envs, overrides):
        self.num_envs, self.overrides, self.steps = num_envs, overrides, 0
        self.obs_groups_spec = {"obs": 2}

    def init_state(self):
        return self._observe(torch.zeros(self.num_envs, 1))

    def reset(self, _rows):
        return self.state.obs, {}

    def step(self, actions):
        self.steps += 1
        match actions[0, 0].item():
            case -1:
                raise KeyError("the simulator broke")
            case -2:
                actions = actions * torch.nan
            case -3:
                os._exit(1)
            case -4:
                threading.Event().wait()
        return self._observe(actions)

    def close(self):
        (Path(self.overrides["folder"]) / f"closed-{self.overrides['seed']}").touch()

    def _observe(self, actions):
        never = torch.zeros(self.num_envs, dtype=torch.bool)
        self.state = SimpleNamespace(
            obs={"obs": torch.cat([torch.full_like(actions, self.steps), actions], dim=1)},
            reward=torch.ones(self.num_envs),
            terminated=never,
            truncated=never,
            info={},
            final_observation=None,
        )
        return self.state


class PassActions:
    def __init__(self, _job):
        self.inputs = {}

    def start(self, driver):
        return driver.reset()

    def load(self, inputs):
        self.inputs = inputs

    def act(self, _obs):
        return self.inputs

    def record(self, step):
        return {"rewards": step.reward}

    def conclude(self, *_state):
        return {}


def mortal_pendulum(num_envs, overrides):
    """Pendulum, in which the first worker to reach its tenth step is killed."""
    from unilab.rl.adapters.gymnasium import GymnasiumEnvFactory

    env, steps = GymnasiumEnvFactory("Pendulum-v1")(num_envs, None), itertools.count(1)
    step = env.step

    def step_or_die(actions):
        if next(steps) == 10:
            with suppress(FileExistsError):
                Path(overrides["grave"]).touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
        return step(actions)

    env.step = step_or_die
    return env
