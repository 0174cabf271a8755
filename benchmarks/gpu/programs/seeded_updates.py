"""Seeded fp32 updates on a GPU with the learner's defaults, written for unilab-rl. Prints JSON.

Usage: seeded_updates.py ALGORITHM
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

import torch
from rsl_rl.models import MLPModel
from tensordict import TensorDict
from uni_rl.algos.appo.learner import APPOLearner
from uni_rl.algos.flash_sac.learner import FlashSACLearner
from uni_rl.algos.sac.learner import SACLearner

OBS, ACTIONS, WIDTH, ROUNDS = 8, 4, 32, 5


def noise(*shape: int) -> torch.Tensor:
    return torch.randn(*shape).cuda()


def off_policy(learner: Any) -> Iterator[dict[str, float]]:
    for _ in range(ROUNDS):
        batch = {name: noise(256, OBS) for name in ("obs", "next_obs", "critic", "next_critic")}
        batch |= {"actions": noise(256, ACTIONS).tanh(), "rewards": noise(256)}
        batch |= {"dones": (noise(256) > 1).float(), "truncated": 0 * noise(256)}
        learner.update_cycle(
            batch,
            updates_per_step=2,
            policy_frequency=2,
            target_frequency=1,
            policy_before_critic=False,
        )
        yield learner.read_deferred_cycle_metrics()


def appo() -> Iterator[dict[str, float]]:
    example, groups = TensorDict({"policy": torch.zeros(1, OBS)}, [1]), {"all": ["policy"]}
    gaussian = {"class_name": "rsl_rl.modules.distribution.GaussianDistribution"}
    actor = MLPModel(example, groups, "all", ACTIONS, [WIDTH], "elu", True, gaussian)
    critic = MLPModel(example, groups, "all", 1, [WIDTH], "elu", True)
    learner = APPOLearner(actor, critic, 1, schedule="adaptive", device="cuda")
    for _ in range(ROUNDS):
        actions = noise(24, 16, ACTIONS)
        batch = {"observations": noise(24, 16, OBS), "last_obs": noise(16, OBS), "actions": actions}
        batch |= {"rewards": noise(24, 16), "dones": (noise(24, 16) > 2).float()}
        batch["actions_log_prob"] = torch.distributions.Normal(0, 1).log_prob(actions).sum(-1)
        learner.process_batch(batch)
        yield learner.update(batch)


if __name__ == "__main__":
    torch.manual_seed(7)
    sizes = {"actor_hidden_dim": WIDTH, "critic_hidden_dim": WIDTH, "num_atoms": 16}
    if sys.argv[1] == "appo":
        rounds = appo()
    elif sys.argv[1] == "sac":
        rounds = off_policy(SACLearner(OBS, ACTIONS, OBS, "cuda", **sizes))
    else:
        blocks = {"actor_num_blocks": 1, "critic_num_blocks": 1}
        rounds = off_policy(FlashSACLearner(OBS, ACTIONS, OBS, "cuda", **sizes, **blocks))
    print(json.dumps(list(rounds)))
