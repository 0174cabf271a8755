"""An env that tells the time, and small runners on it. Collectors import this, so it is light."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from unilab.rl.runtime.settings import CollectionOptions

ROOT = Path(__file__).parents[4]
ENVS, STEPS, EPISODE = 4, 6, 5


class Clock:
    """Row `i` observes `(i, t / 100, age)` after `t` steps; its critic also sees the last action.

    Episodes time out after five steps, each worth 1. `fault` strikes at step `at`.
    """

    def __init__(self, num_envs, fault=None, at=30, numpy=False, device="cpu", seed=None, **_):
        self.num_envs, self.fault, self.at, self.numpy = num_envs, fault, at, numpy
        self.device, self.seed = torch.device(device), seed
        self.obs_groups_spec = {"obs": 3, "critic": 4}
        self.action_space = SimpleNamespace(shape=(1,))
        self.play_capabilities = SimpleNamespace(supports_physics_state_playback=False)
        self.table = np.zeros((num_envs, 4), np.float32)
        self.table[:, 0] = np.arange(num_envs)
        self.state, self.t, self.guard = None, 0, None
        if fault == "hang at start" and num_envs > 1:
            threading.Event().wait()

    def _out(self, array):
        return array if self.numpy else torch.from_numpy(array).to(self.device)

    def _groups(self, table):
        return {"obs": self._out(table[:, :3]), "critic": self._out(table)}

    def init_state(self):
        self.state = SimpleNamespace(obs=self._groups(self.table), info={})
        return self.state

    def reset(self, _rows):
        return self._groups(self.table), {}

    def step(self, actions):
        assert isinstance(actions, np.ndarray) if self.numpy else actions.device == self.device
        self.t += 1
        self.table[:, 1] = self.t / 100
        self.table[:, 2] += 1
        self.table[:, 3] = actions[:, 0] if self.numpy else actions[:, 0].cpu().numpy()
        truncated, final = self.table[:, 2] >= EPISODE, self.table.copy()
        self.table[truncated, 2] = 0
        reward = np.ones(self.num_envs, np.float32)
        if self.t == self.at and self.fault:
            self._strike(reward, final)
        self.state = SimpleNamespace(
            obs=self._groups(self.table),
            reward=self._out(reward),
            terminated=self._out(np.zeros(self.num_envs, bool)),
            truncated=self._out(truncated),
            final_observation=self._groups(final) if truncated.any() else None,
            info={"log": {"reward/alive": 0.5}, "timing": {"step_core_ms": 2.0}, "t": self.t},
        )
        return self.state

    def _strike(self, reward, final):
        targets = {"observation": self.table[:, 0], "reward": reward, "final": final[:, 0]}
        if self.fault in targets:
            targets[self.fault][2] = np.nan
        elif self.fault == "raise":
            raise ZeroDivisionError("the simulator broke")
        elif self.fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        elif self.fault == "hang":
            print("hanging", flush=True)
            threading.Event().wait()
        elif self.fault == "check guard":
            raise LookupError(f"the guard is a {type(self.guard).__name__}")

    def set_nan_guard(self, guard):
        self.guard = guard

    def close(self):
        pass


def make_clock(num_envs, overrides=None):
    return Clock(num_envs, **(overrides or {}))


def appo_config(normalize=False):
    net = {"hidden_dims": [8], "activation": "elu", "obs_normalization": normalize}
    gaussian = {"class_name": "rsl_rl.modules.distribution.GaussianDistribution", "init_std": 1.0}
    return {
        "actor": {**net, "class_name": "rsl_rl.models.MLPModel", "distribution_cfg": gaussian},
        "critic": net,
        "algorithm": {"num_learning_epochs": 1, "num_mini_batches": 2, "schedule": "adaptive"},
    }


def offpolicy_config(algo=None, **training):
    sizes = {"num_envs": ENVS, "batch_size": 8, "updates_per_step": 2, "replay_buffer_n": 64}
    nets = {"actor_hidden_dim": 16, "critic_hidden_dim": 16, "num_atoms": 11}
    return {
        "algo": {"seed": 1, "policy_frequency": 2, **sizes, **nets, **(algo or {})},
        "training": {"task_name": "Clock", **training},
    }


def make_runner(name, transport="in_process", env=None, *, algo=None, training=None, **options):
    """A tiny runner of any of the three algorithms, with observations normalised."""
    training = {"transport": transport, **(training or {})}
    options = {"device": "cpu", "env_factory": make_clock, **options}
    if name == "appo":
        from unilab.rl.algos.appo.runner import APPORunner

        cls = options.pop("cls", APPORunner)
        options = {"num_envs": ENVS, "steps_per_env": STEPS, "seed": 1, **(algo or {}), **options}
        config = options.pop("rl_cfg", appo_config(normalize=True))
        return cls(
            "Clock", env, config, collection=CollectionOptions.from_config(training), **options
        )
    if name == "sac":
        from unilab.rl.algos.sac.double_buffer import build_double_buffer_runner
    else:
        from unilab.rl.algos.flash_sac.double_buffer import build_double_buffer_runner
    config = offpolicy_config({"obs_normalization": True, **(algo or {})}, **training)
    return build_double_buffer_runner(config, env_cfg_override=env, **options)


def tensors_in(value, place=""):
    """Every tensor of a nested checkpoint, by its path."""
    if torch.is_tensor(value):
        return {place: value}
    if not isinstance(value, dict):
        return {}
    return {
        k: t for key, item in value.items() for k, t in tensors_in(item, f"{place}/{key}").items()
    }


def same_tensors(one, other):
    one, other = tensors_in(one), tensors_in(other)
    assert one
    assert one.keys() == other.keys()
    return all(torch.equal(one[place], other[place]) for place in one)


def saved_iterations(folder):
    """The numbers of a folder's checkpoints, each of which must open and be finite."""
    for path in folder.glob("model_*.pt"):
        tensors = tensors_in(torch.load(path, weights_only=True))
        assert all(tensor.isfinite().all() for tensor in tensors.values())
    return sorted(int(path.stem.partition("_")[2]) for path in folder.glob("model_*.pt"))


def launch(*args):
    """Run `script.py` as the leader of its own process group."""
    command = [sys.executable, "-m", "tests.rl.runtime.runners.script", *map(str, args)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, cwd=ROOT, start_new_session=True, **pipes)


def wait_for(condition, limit_s=120):
    deadline = time.monotonic() + limit_s
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
