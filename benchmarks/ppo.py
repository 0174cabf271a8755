"""PPO through our adapter and runner, beside rsl-rl alone on an env written straight for it."""

from __future__ import annotations

import contextlib
import io
import math
import statistics
import time
from functools import partial
from types import SimpleNamespace

import torch
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from benchmarks import harness
from unilab.rl.adapters.rsl_rl.config import normalize_ppo_train_cfg
from unilab.rl.adapters.rsl_rl.runner import TrainingStateOnPolicyRunner
from unilab.rl.adapters.rsl_rl.vec_env import RslRlVecEnvAdapter

HORIZON = 200
ACTIONS = 12
# Name: envs, observation width, hidden layers, rounds.
SIZES = {
    "tiny": (16, 12, [32, 32], 300),
    "small": (256, 48, [128, 128], 60),
    "large": (1024, 96, [512, 256, 128], 8),
}


class Drift:
    """Nearly free to step, so that it hides none of the adapter's cost."""

    def __init__(self, num_envs: int, width: int) -> None:
        self.num_envs, self.num_actions, self.device = num_envs, ACTIONS, "cpu"
        self.cfg = SimpleNamespace(max_episode_seconds=HORIZON, ctrl_dt=1)
        self.position = torch.randn(num_envs, width)
        self.age = torch.randint(HORIZON, (num_envs,))

    def observe(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.position.tanh(), self.position.clone()

    def move(self, actions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        self.position[:, :ACTIONS] += 0.05 * actions.clamp(-1, 1)
        self.age += 1
        return -self.position.square().mean(1), self.age >= HORIZON

    def restart(self, rows: torch.Tensor) -> None:
        self.position[rows] = torch.randn(int(rows.sum()), self.position.shape[1])
        self.age[rows] = 0


class BareDrift(Drift):
    """As rsl-rl's own `VecEnv`."""

    def get_observations(self) -> TensorDict:
        policy, critic = self.observe()
        return TensorDict({"policy": policy, "critic": critic}, [self.num_envs])

    def step(self, actions: torch.Tensor) -> tuple:
        reward, timed_out = self.move(actions)
        if timed_out.any():
            self.restart(timed_out)
        return self.get_observations(), reward, timed_out, {"time_outs": timed_out}


class ContractDrift(Drift):
    """Under our env contract."""

    def __init__(self, num_envs: int, width: int) -> None:
        super().__init__(num_envs, width)
        self.obs_groups_spec = {"obs": width, "critic": width}
        self.observation_space = SimpleNamespace(shape=(width,))
        self.action_space = SimpleNamespace(shape=(ACTIONS,))
        self.state = SimpleNamespace(obs=self.groups(), info={})
        self.state.terminated = torch.zeros(num_envs, dtype=torch.bool)

    def groups(self) -> dict[str, torch.Tensor]:
        obs, critic = self.observe()
        return {"obs": obs, "critic": critic}

    def reset(self, env_indices: None) -> tuple[dict, dict]:
        return self.groups(), {}

    def step(self, actions: torch.Tensor) -> SimpleNamespace:
        state = self.state
        state.reward, state.truncated = self.move(actions)
        state.final_observation = None
        if state.truncated.any():
            state.final_observation = self.groups()
            self.restart(state.truncated)
        state.obs = self.groups()
        return state


def config(hidden: list[int], algorithm: str) -> dict:
    return normalize_ppo_train_cfg(
        {
            "num_steps_per_env": 24,
            "save_interval": math.inf,
            "obs_groups": {"actor": ["policy"], "critic": ["critic"]},
            "policy": {"actor_hidden_dims": hidden},
            "algorithm": {"class_name": algorithm},
        }
    )


def iteration_ms(runner: OnPolicyRunner) -> float:
    began = time.process_time()
    runner.learn(1)
    return 1000 * (time.process_time() - began)


def measure(name: str, num_envs: int, width: int, hidden: list[int], rounds: int) -> None:
    ours = "unilab.rl.adapters.rsl_rl.bootstrap:FinalObservationAwarePPO"
    with contextlib.redirect_stdout(io.StringIO()):
        runners = {"rsl-rl": OnPolicyRunner(BareDrift(num_envs, width), config(hidden, "PPO"))}
        for label, algorithm in (("unilab", "PPO"), ("unilab, final observations", ours)):
            env = RslRlVecEnvAdapter(ContractDrift(num_envs, width))
            runners[label] = TrainingStateOnPolicyRunner(env, config(hidden, algorithm))
    for runner in runners.values():
        runner.learn(1)
    costs = harness.compare(
        f"One PPO iteration, {name}: {num_envs} envs, {width} inputs, layers {hidden}",
        {label: partial(iteration_ms, runner) for label, runner in runners.items()},
        rounds,
        unit="CPU ms",
    )
    bare = costs.pop("rsl-rl")
    for label, own in costs.items():
        added = statistics.median(a / b - 1 for a, b in zip(own, bare, strict=True))
        print(f"  {label} adds {added:+.1%}")


def main() -> None:
    quick = harness.parser(__doc__).parse_args().quick
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for name, (num_envs, width, hidden, rounds) in list(SIZES.items())[: 2 if quick else None]:
        measure(name, num_envs, width, hidden, rounds // 4 if quick else rounds)


if __name__ == "__main__":
    main()
