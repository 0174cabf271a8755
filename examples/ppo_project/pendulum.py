"""A batch of pendulums to swing upright, in NumPy."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
from uni_rl.env_contract import EnvProtocol

HORIZON = 200
DT = 0.05


@dataclass
class State:
    obs: dict
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    final_observation: dict | None = None
    info: dict = field(default_factory=dict)


class Pendulum:
    """The critic also sees how far from upright each pendulum is."""

    def __init__(self, num_envs, seed=0):
        self.num_envs = num_envs
        self.obs_groups_spec = {"obs": 3, "critic": 4}
        self.observation_space = SimpleNamespace(shape=(3,))
        self.action_space = SimpleNamespace(shape=(1,))
        self.cfg = SimpleNamespace(max_episode_seconds=HORIZON * DT, ctrl_dt=DT)
        self.play_capabilities = SimpleNamespace(supports_physics_state_playback=False)
        self.rng = np.random.RandomState(seed)
        self.angle, self.speed, self.age = np.zeros((3, num_envs))
        self.state = None

    def tilt(self):
        return np.abs((self.angle + np.pi) % (2 * np.pi) - np.pi)

    def observe(self):
        obs = np.column_stack([np.cos(self.angle), np.sin(self.angle), self.speed / 8])
        return {"obs": obs, "critic": np.column_stack([obs, self.tilt()])}

    def init_state(self):
        never = np.zeros(self.num_envs, dtype=bool)
        self.state = State(self.observe(), np.zeros(self.num_envs), never, never)
        return self.state

    def reset(self, env_indices):
        self.angle[env_indices] = self.rng.uniform(-np.pi, np.pi, len(env_indices))
        self.speed[env_indices] = self.rng.uniform(-1, 1, len(env_indices))
        self.age[env_indices] = 0
        self.state.obs = self.observe()
        return {name: group[env_indices] for name, group in self.state.obs.items()}, {}

    def step(self, actions):
        torque = 2 * actions[:, 0].clip(-1, 1)
        cost = self.tilt() ** 2 + 0.1 * self.speed**2 + 0.001 * torque**2
        self.speed = (self.speed + (15 * np.sin(self.angle) + 3 * torque) * DT).clip(-8, 8)
        self.angle += self.speed * DT
        self.age += 1
        timed_out = self.age >= HORIZON
        self.state = State(self.observe(), -0.1 * cost, np.zeros_like(timed_out), timed_out)
        if timed_out.any():
            self.state.final_observation = self.state.obs
            self.reset(np.flatnonzero(timed_out))
        return self.state

    def set_nan_guard(self, guard):
        pass

    def close(self):
        pass


def make_env(num_envs, overrides=None) -> EnvProtocol:
    return Pendulum(num_envs, **(overrides or {}))
