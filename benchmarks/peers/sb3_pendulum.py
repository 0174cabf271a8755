"""Stable-Baselines3's SAC on Pendulum-v1, as a process that ends once its policy is good enough.

Usage: sb3_pendulum.py SEED TARGET EPISODES default|tuned. Prints the seconds that went on checking
the policy, which the caller takes off the total, and the last return.
"""

import json
import sys
import time

import gymnasium as gym
import numpy as np
from stable_baselines3 import SAC

CHECK_EVERY = 250
MOST_STEPS = 30_000
# `tuned` has the learning rate that RL Baselines3 Zoo gives for this task.
OPTIONS: dict[str, dict[str, float]] = {"default": {}, "tuned": {"learning_rate": 1e-3}}


def mean_return(model: SAC, envs: gym.vector.VectorEnv) -> float:
    obs, _ = envs.reset(seed=0)
    total = np.zeros(envs.num_envs)
    for _ in range(200):
        obs, reward, *_ = envs.step(model.predict(obs, deterministic=True)[0])
        total += reward
    return float(total.mean())


def main(seed: str, target: str, episodes: str, options: str) -> None:
    model = SAC("MlpPolicy", "Pendulum-v1", seed=int(seed), device="cpu", **OPTIONS[options])
    envs = gym.make_vec("Pendulum-v1", int(episodes))
    checking_s, reached = 0.0, -np.inf
    while reached < float(target) and model.num_timesteps < MOST_STEPS:
        model.learn(CHECK_EVERY, reset_num_timesteps=False)
        started = time.perf_counter()
        reached = mean_return(model, envs)
        checking_s += time.perf_counter() - started
    print(json.dumps({"checking_s": checking_s, "mean_return": reached}))


if __name__ == "__main__":
    main(*sys.argv[1:])
