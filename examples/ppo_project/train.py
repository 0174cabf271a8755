"""Train PPO on the pendulum, and print each iteration's losses and the final weights as JSON."""

import argparse
import contextlib
import json
import sys
from pathlib import Path

import torch
import yaml
from pendulum import make_env
from rsl_rl.runners import OnPolicyRunner
from uni_rl.algos.rsl_rl import RslRlVecEnvWrapper, normalize_ppo_train_cfg
from uni_rl.utils.seed import apply_training_seed


def train(config, seed):
    apply_training_seed(seed)
    env = RslRlVecEnvWrapper(make_env(config["num_envs"], {"seed": seed}))
    runner = OnPolicyRunner(env, normalize_ppo_train_cfg(config))
    losses, update = [], runner.alg.update

    def recorded_update():
        losses.append(update())
        return losses[-1]

    runner.alg.update = recorded_update
    runner.learn(config["max_iterations"])
    weights = {"actor": absolute_sum(runner.alg.actor), "critic": absolute_sum(runner.alg.critic)}
    return {"losses": losses, "weights": weights}


def absolute_sum(model):
    return sum(parameter.double().abs().sum().item() for parameter in model.parameters())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--width", type=int, default=32)
    args = parser.parse_args()
    config = yaml.safe_load(Path(__file__).with_name("config.yaml").read_text())
    config["policy"]["actor_hidden_dims"] = [args.width] * 2
    torch.set_num_threads(1)
    with contextlib.redirect_stdout(sys.stderr):
        result = train(config, args.seed)
    print(json.dumps(result))
