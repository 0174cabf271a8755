"""A tiny PPO run."""

import torch

from tests.rl.contracts.envs import Counter
from unilab.rl.adapters.rsl_rl.config import normalize_ppo_train_cfg
from unilab.rl.adapters.rsl_rl.runner import TrainingStateOnPolicyRunner
from unilab.rl.adapters.rsl_rl.vec_env import RslRlVecEnvAdapter

STEPS = 6  # Every episode of `Counter` ends with a rollout, so a new env can take over from it.


class Curriculum(Counter):
    def export_training_state(self):
        return {"steps": self.steps}

    def import_training_state(self, state):
        self.steps = state["steps"]


def config(width=8, normalize=False, **algorithm):
    return normalize_ppo_train_cfg(
        {
            "num_steps_per_env": STEPS,
            "save_interval": 100,
            "empirical_normalization": normalize,
            "obs_groups": {"default": ["policy"], "critic": ["critic"]},
            "policy": {"actor_hidden_dims": [width]},
            "algorithm": {
                "class_name": "unilab.rl.adapters.rsl_rl.bootstrap:FinalObservationAwarePPO",
                "num_learning_epochs": 2,
                "num_mini_batches": 2,
                **algorithm,
            },
        }
    )


def make_runner(env=None, cfg=None, log_dir=None, device="cpu", seed=0, **options):
    torch.manual_seed(seed)
    adapter = RslRlVecEnvAdapter(env or Counter(), device)
    log_dir = log_dir and str(log_dir)
    runner = TrainingStateOnPolicyRunner(adapter, cfg or config(), log_dir, device, **options)
    runner.logger.git_status_repos.clear()
    return runner


def weights(runner):
    models = (runner.alg.actor, runner.alg.critic)
    return [value.tolist() for model in models for value in model.state_dict().values()]
