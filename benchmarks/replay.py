"""Storing a step of every env and sampling an iteration's batch, on the CPU.

unilab-rl refuses to keep replay on a CPU, so the peer is Stable-Baselines3's buffer.
"""

from __future__ import annotations

import sys
from collections.abc import Callable

import numpy as np
import torch
from gymnasium.spaces import Box

from benchmarks import harness
from unilab.rl.algos.flash_sac.replay import AgeBiasedReplayPipeline
from unilab.rl.runtime.ipc.replay_buffer import ReplayBuffer

# Envs, steps kept for each, observation and action widths, rows sampled, and ticks timed.
SIZES = {"small": (8, 4096, 3, 1, 1024, 500), "large": (2048, 256, 100, 24, 32768, 20)}


def ours(envs: int, steps: int, obs_dim: int, act: int, rows: int, **bias: int) -> Callable:
    ingress = ReplayBuffer(envs * steps, obs_dim, act, "cpu", ingress_slot_rows=envs)
    pipeline = AgeBiasedReplayPipeline(ingress, device="cpu", sample_count=rows, **bias)
    obs, actions, flags = torch.randn(envs, obs_dim), torch.randn(envs, act), torch.zeros(envs)

    def tick(number: int | None) -> None:
        ingress.add_batch(obs, actions, flags, obs, flags, flags)
        pipeline.progress()
        if number is not None:
            pipeline.sample_large_batch(number, rows)

    return tick


def baselines(envs: int, steps: int, obs_dim: int, act: int, rows: int) -> Callable:
    from stable_baselines3.common.buffers import ReplayBuffer as Buffer

    buffer = Buffer(envs * steps, Box(-9, 9, (obs_dim,)), Box(-1, 1, (act,)), "cpu", n_envs=envs)
    obs, actions = torch.randn(envs, obs_dim).numpy(), torch.randn(envs, act).numpy()
    flags, infos = np.zeros(envs, np.float32), [{}] * envs

    def tick(number: int | None) -> None:
        buffer.add(obs, obs, actions, flags, flags, infos)
        if number is not None:
            buffer.sample(rows)

    return tick


def milliseconds(tick: Callable, steps: int, count: int) -> Callable[[], float]:
    for _ in range(steps):
        tick(None)
    return lambda: 1000 * harness.seconds(lambda: [tick(n) for n in range(count)]) / count


def main() -> None:
    quick = harness.parser(__doc__).parse_args().quick
    sys.path.insert(0, str(harness.install("stable-baselines3==2.9.2")))
    torch.set_num_threads(1)
    for name, (*size, count) in list(SIZES.items())[: 1 if quick else None]:
        ticks = {
            "unilab": ours(*size),
            "unilab, age-biased": ours(*size, decay_step=size[0] * size[1] // 2),
            "Stable-Baselines3": baselines(*size),
        }
        timers = {who: milliseconds(tick, size[1], count) for who, tick in ticks.items()}
        harness.compare(f"Replay, {name}: store one step and sample", timers, 5, "ms")


if __name__ == "__main__":
    main()
