"""Collection on Ray beside shared memory, and beside a bare Ray actor that passes tensors.

With --learn, whole runs instead: Pendulum with a collector killed on the way, and the GRPO example.
"""

import functools
import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import psutil
import torch

from benchmarks import harness
from unilab.rl.runtime.collect.collector import Collector, CollectorJob
from unilab.rl.runtime.collect.shared_memory import SharedMemoryTransport
from unilab.rl.runtime.ray.actors import create_actor
from unilab.rl.runtime.ray.api import ray
from unilab.rl.runtime.ray.cluster import ray_session
from unilab.rl.runtime.ray.collectors import start_collectors

ACTIONS = 8
# Envs, steps in a rollout, observation width, weights sent with it, and rollouts a round.
SIZES = {
    "one step of 16 envs": (16, 1, 4, 0, 300),
    "32 steps of 32 envs": (32, 32, 8, 5_000, 60),
    "24 steps of 2,048 envs": (2048, 24, 64, 400_000, 10),
}


class FreeEnv:
    """Steps at no cost, so that the transport is what is timed."""

    device, action_space = torch.device("cpu"), SimpleNamespace(shape=(ACTIONS,))

    def __init__(self, num_envs: int, overrides: Any) -> None:
        self.num_envs, self.obs_groups_spec = num_envs, {"obs": overrides["width"]}
        never = torch.zeros(num_envs, dtype=torch.bool)
        self.state = SimpleNamespace(
            obs={"obs": torch.rand(num_envs, overrides["width"])},
            reward=torch.ones(num_envs),
            terminated=never,
            truncated=never,
            info={},
            final_observation=None,
        )

    def reset(self, _rows: Any) -> tuple[dict, dict]:
        return self.state.obs, {}

    def step(self, _actions: Any) -> Any:
        return self.state

    def close(self) -> None:
        pass


class RepeatActions:
    def __init__(self, _job: CollectorJob) -> None:
        self.actions = None

    def start(self, driver: Any) -> Any:
        return driver.reset()

    def load(self, inputs: dict) -> None:
        self.actions = inputs["actions"]

    def act(self, _obs: Any) -> dict:
        return {"actions": self.actions}

    def record(self, step: Any) -> dict:
        return {"rewards": step.reward}

    def conclude(self, *_state: Any) -> dict:
        return {}


def time_transports(title: str, size: tuple[int, ...], rounds: int) -> None:
    envs, steps, width, weights, rollouts = size
    job = CollectorJob(FreeEnv, {"width": width}, RepeatActions, envs, steps, width, ACTIONS, width)
    inputs = {"actions": torch.zeros(envs, ACTIONS)}
    inputs |= {f"layer{n}": torch.rand(weights // 8) for n in range(8 if weights else 0)}

    def through(transport: Any) -> None:
        transport.publish(inputs)
        transport.request()
        while transport.receive(1.0) is None:
            pass

    def milliseconds(rollout: Any) -> float:
        rollout()
        return 1e3 * harness.seconds(lambda: [rollout() and 0 for _ in range(rollouts)]) / rollouts

    bare = create_actor(Collector, job)
    with (
        closing(start_collectors([job], None)[0]) as on_ray,
        closing(SharedMemoryTransport(job)) as shared,
    ):
        contenders = {
            "Ray": functools.partial(through, on_ray),
            "bare Ray actor": lambda: ray.get(bare.collect.remote(inputs)),
            "shared memory": functools.partial(through, shared),
        }
        timers = {name: functools.partial(milliseconds, call) for name, call in contenders.items()}
        harness.compare(title, timers, rounds, unit="ms")


def solve_pendulum(algo: str, folder: Path) -> None:
    command = [sys.executable, "-m", "unilab.training"]
    train = ["train", f"--algo={algo}", "--env=Pendulum-v1", f"training.log_dir={folder}"]
    settings = ["training.ray.collectors=2", f"algo.save_interval={30 if algo == 'appo' else 300}"]
    began = time.perf_counter()
    with psutil.Popen([*command, *train, *settings], stdout=subprocess.DEVNULL) as run:
        while run.poll() is None and not any(folder.glob("model_*.pt")):
            time.sleep(0.05)
        family = run.children(recursive=True)
        next(p for p in family if "ray::CollectorActor" in " ".join(p.cmdline())).kill()
    if run.returncode:
        sys.exit(f"{algo} did not outlive its collector")
    seconds = time.perf_counter() - began
    result = json.loads(harness.run([*command, "eval", folder, "--json"]).stdout)
    print(
        f"{algo}, one of 2 collectors killed: return {result['mean_return']:.0f}, {seconds:.0f} s"
    )


def run_grpo_example(mode: str) -> None:
    example = harness.ROOT / "examples" / "grpo_moe.py"
    usage = harness.run([sys.executable, example, f"actor.torch.router_replay.mode={mode}"])
    rewards = [line.split()[-1] for line in usage.stdout.splitlines()]
    print(f"GRPO example, {mode}: reward {rewards[0]} to {rewards[-1]}, {usage.seconds:.0f} s")


def main() -> None:
    options = harness.parser(__doc__)
    options.add_argument("--learn", action="store_true", help="time whole runs instead")
    args = options.parse_args()
    if args.learn:
        for algo in ("appo", "sac") if args.quick else ("appo", "sac", "flashsac"):
            with tempfile.TemporaryDirectory() as folder:
                solve_pendulum(algo, Path(folder))
        for mode in ("R2", "R3"):
            run_grpo_example(mode)
        return
    torch.set_num_threads(1)
    with ray_session(num_cpus=2):
        for title, size in SIZES.items():
            time_transports(title, size, rounds=2 if args.quick else 5)


if __name__ == "__main__":
    main()
