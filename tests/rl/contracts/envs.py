"""A small env whose every number can be worked out by hand."""

from types import SimpleNamespace

import numpy as np
import torch


class Counter:
    """Row `i` observes `(i, age)`, and its critic also sees the last action.

    Row 0 terminates at age 2; the others time out at age 3. Like a real simulator, the env
    overwrites its buffers in place, uses float64, and clips the actions that it is given.
    """

    def __init__(self, num_envs=3, kind="tensor", on_step=None):
        self.num_envs, self.kind, self.on_step = num_envs, kind, on_step
        self.obs_groups_spec = {"obs": 2, "critic": 3}
        self.observation_space = SimpleNamespace(shape=(2,))
        self.action_space = SimpleNamespace(shape=(1,))
        self.cfg = SimpleNamespace(max_episode_seconds=1.5, ctrl_dt=0.5)
        self.play_capabilities = SimpleNamespace(supports_physics_state_playback=False)
        if kind == "tensor":
            self.device = torch.device("cpu")
        self.table = np.zeros((num_envs, 3))
        self.table[:, 0] = np.arange(num_envs)
        self.state, self.steps, self.closed = None, 0, False

    def _out(self, array):
        return torch.from_numpy(array) if self.kind == "tensor" else array

    def _in(self, value, dtype):
        assert isinstance(value, torch.Tensor if self.kind == "tensor" else np.ndarray)
        array = value.numpy() if self.kind == "tensor" else value
        assert array.dtype == dtype
        return array

    def _groups(self, table):
        return {"obs": self._out(table[:, :2]), "critic": self._out(table)}

    def init_state(self):
        self.state = SimpleNamespace(obs=self._groups(self.table), info={})
        return self.state

    def reset(self, env_indices):
        rows = slice(None) if self.kind == "tensor" else self._in(env_indices, np.int32)
        self.table[rows, 1:] = 0
        return self._groups(self.table), {}

    def set_episode_length_buf(self, lengths):
        self.table[:, 1] = self._in(lengths, np.int64)

    def step(self, actions):
        actions = self._in(actions, np.float32)
        np.clip(actions, -1, 1, out=actions)
        self.steps += 1
        self.table[:, 1] += 1
        self.table[:, 2] = actions[:, 0]
        terminated = (self.table[:, 0] == 0) & (self.table[:, 1] >= 2)
        truncated = self.table[:, 1] >= 3
        done = terminated | truncated
        final = np.where(done[:, None], self.table, np.nan)
        self.table[done, 1:] = 0
        self.state = SimpleNamespace(
            obs=self._groups(self.table),
            reward=self._out(actions[:, 0].astype(np.float64)),
            terminated=self._out(terminated),
            truncated=self._out(truncated),
            final_observation=self._groups(final) if done.any() else None,
            info={},
        )
        if self.on_step:
            self.on_step(self)
        return self.state

    def close(self):
        self.closed = True


def make_counter(num_envs, overrides=None):
    return Counter(num_envs, **(overrides or {}))


def make_one_step(num_envs, obs, widths):
    """It always shows `obs`. Each episode is one step, which pays the action."""
    env = make_counter(num_envs)
    env.obs_groups_spec, done = widths, torch.ones(num_envs, dtype=torch.bool)
    env.state = SimpleNamespace(obs=obs, info={}, terminated=done, truncated=~done)
    env.reset = lambda rows: (obs, {})
    env.step = lambda actions: SimpleNamespace(**vars(env.state), reward=actions[:, 0])
    return env
