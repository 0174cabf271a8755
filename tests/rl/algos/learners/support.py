"""Small learners of each kind behind one interface."""

from functools import partial

import torch
from rsl_rl.models import MLPModel
from tensordict import TensorDict

from unilab.rl.algos.appo.learner import APPOLearner
from unilab.rl.algos.common.state import snapshot
from unilab.rl.algos.flash_sac.learner import FlashSACLearner
from unilab.rl.algos.sac.learner import SACLearner
from unilab.rl.runtime.ipc.replay_buffer import ReplayBuffer

KINDS = {"appo": APPOLearner, "sac": SACLearner, "flash_sac": FlashSACLearner}
OBS, CRITIC_OBS, ACTIONS = 3, 4, 2
CYCLE = {
    "updates_per_step": 4,
    "policy_frequency": 2,
    "target_frequency": 1,
    "policy_before_critic": False,
}


def as_input(obs):
    return TensorDict({"policy": obs}, batch_size=len(obs))


def models(hidden=(16, 16), normalize=True, actions=ACTIONS):
    def model(inputs, outputs, **options):
        example, groups = as_input(torch.zeros(1, inputs)), {"all": ["policy"]}
        return MLPModel(example, groups, "all", outputs, hidden, "elu", normalize, **options)

    gaussian = {"class_name": "rsl_rl.modules.distribution.GaussianDistribution"}
    return model(OBS, actions, distribution_cfg=gaussian), model(CRITIC_OBS, 1)


def build(kind, seed=0, width=16, cls=None, **options):
    torch.manual_seed(seed)
    cls = cls or KINDS[kind]
    if kind == "appo":
        defaults = {"schedule": "adaptive", "tau": 0.5, "target_update_freq": 2}
        return cls(*models((width, width)), num_learning_epochs=2, **defaults | options)
    defaults = {"actor_hidden_dim": width, "critic_hidden_dim": width, "obs_normalization": True}
    if kind == "flash_sac":
        defaults |= {"learning_rate_init": 1e-5, "learning_rate_warmup_steps": 20}
    return cls(OBS, ACTIONS, CRITIC_OBS, num_atoms=11, **defaults | options)


def transitions(rows=32, device="cpu"):
    noise = partial(torch.randn, rows, device=device)
    return {
        **{name: 2 + 3 * noise(OBS) for name in ("obs", "next_obs")},
        **{name: noise(CRITIC_OBS) for name in ("critic", "next_critic")},
        "actions": noise(ACTIONS).tanh(),
        "rewards": noise(),
        "dones": (noise() > 1).float(),
        "truncated": torch.zeros(rows, device=device),
    }


def replayed(rows=32, device="cpu"):
    """Transitions as replay gives them: columns of one table, and so none of them contiguous."""
    layout = ReplayBuffer(rows, OBS, ACTIONS, device, ingress_slot_rows=1, critic_dim=CRITIC_OBS)
    batch = layout.unpack(torch.empty(rows, layout.storage_width, device=device))
    for name, column in transitions(rows, device).items():
        batch[name].copy_(column)
    return batch


def rollout(steps=6, envs=8, device="cpu"):
    rows = {k: v.unflatten(0, (steps, envs)) for k, v in transitions(steps * envs, device).items()}
    return {
        **{name: rows[name] for name in ("critic", "actions", "rewards", "dones")},
        "observations": rows["obs"],
        "last_obs": rows["next_obs"][-1],
        "last_critic": rows["next_critic"][-1],
        "actions_log_prob": -2 - rows["actions"].square().sum(-1),
    }


def train(learner, iterations=1):
    """Act and update on data from torch's global generator. Returns the last metrics."""
    for _ in range(iterations):
        if isinstance(learner, APPOLearner):
            metrics = learner.update(learner.process_batch(rollout(device=learner.device)))
            continue
        batch = replayed(device=learner.device)
        batch["actions"] = learner.actor.explore(batch["obs"], batch["dones"])
        if isinstance(learner, FlashSACLearner):
            learner.update_reward_stats(batch["rewards"], batch["dones"])
        metrics = learner.update_critic(batch) | learner.update_actor(batch)
        learner.soft_update_target()
        learner.update_count += 1
    return metrics


def state(learner):
    return snapshot(learner.get_state_dict())


def leaves(value, place=""):
    """Every number and tensor in a nested state, by its path."""
    if not isinstance(value, dict | list | tuple):
        return {} if value is None else {place: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, item in items for k, v in leaves(item, f"{place}/{key}").items()}


def assert_same(actual, expected, tolerance=0.0):
    torch.testing.assert_close(leaves(actual), leaves(expected), rtol=tolerance, atol=tolerance)
