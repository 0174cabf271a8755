"""Train PPO on the arm, and print each iteration's reward and losses as JSON."""

import contextlib
import json
import sys
from pathlib import Path

import arm_task  # noqa: F401
import torch
from omegaconf import OmegaConf
from rsl_rl.runners import OnPolicyRunner
from uni_rl.algos.rsl_rl import RslRlVecEnvWrapper, normalize_ppo_train_cfg
from uni_rl.utils.seed import apply_training_seed
from unilab.base.config_adapter import create_env

CONFIG = Path(__file__).with_name("conf") / "ppo/task/arm_lift/mujoco.yaml"


def train(config):
    settings = OmegaConf.to_container(config)
    algo = settings["algo"]
    apply_training_seed(algo["seed"])
    env_settings = {**settings["env"], "rewards": settings["reward"], "seed": algo["seed"]}
    env = create_env(config, num_envs=algo["num_envs"], env_cfg_override=env_settings)
    runner = OnPolicyRunner(RslRlVecEnvWrapper(env), normalize_ppo_train_cfg(algo))
    iterations, update = [], runner.alg.update

    def recorded_update():
        reward = runner.alg.storage.rewards.mean().item()
        losses = update()
        iterations.append({"reward": reward, **losses})
        return losses

    runner.alg.update = recorded_update
    runner.learn(algo["max_iterations"], init_at_random_ep_len=True)
    env.close()
    return {"trained_by": type(runner.alg).__module__, "iterations": iterations}


if __name__ == "__main__":
    torch.set_num_threads(1)
    overrides = OmegaConf.from_cli()
    with contextlib.redirect_stdout(sys.stderr):
        result = train(OmegaConf.merge(OmegaConf.load(CONFIG), overrides))
    print(json.dumps(result))
