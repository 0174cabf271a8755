"""A user's package: its own learner, an actor with privileged inputs, and a warm-up hook."""

import numpy as np
import torch

from unilab.rl.runtime.offpolicy.actor_adapter import (
    OffPolicyActorAdapter,
    register_offpolicy_actor_adapter,
)
from unilab.rl.runtime.offpolicy.resolution import OffPolicyRuntime


class Diary:
    """A learner of no lineage, which only notes what it is asked to do."""

    def __init__(self, priv_info_dim=0, **options):
        self.priv_info_dim, self.options = priv_info_dim, options
        self.actor, self.update_count = self, 0
        self.calls, self.batches, self.contexts = [], [], []

    def explore(self, obs, dones, deterministic):
        self.calls.append("act")
        return obs[:, :1] + obs[:, 1:2] + dones[:, None] / 2

    def update_critic(self, batch):
        self.calls.append("critic")
        self.batches.append({name: value.clone() for name, value in batch.items()})
        return {"Loss/critic": 1.0}

    def update_actor(self, batch):
        self.calls.append("actor")
        return {}

    def soft_update_target(self):
        self.calls.append("target")

    def prepare_for_collection(self, context):
        self.calls.append("prepare")

    def get_state_dict(self):
        return {"update_count": self.update_count}


def sample(actor, obs, dones, context):
    actor.contexts.append(context.clone())
    return torch.zeros(len(obs), 1)


def hook(learner, context):
    learner.calls.append("hook")
    learner.warmed_on = context
    torch.rand(3)


def diary(_config):
    return OffPolicyRuntime(learner_cls=Diary)


def privileged(_config):
    return OffPolicyRuntime(Diary, "privileged", {"priv_info_dim": 2}, (__name__,), hook)


register_offpolicy_actor_adapter(
    OffPolicyActorAdapter(
        "privileged",
        sample_actions=sample,
        resolve_priv_info=lambda obs, critic, info: np.full((len(obs), 2), info.get("t", 0)),
        actor_context_from_obs=lambda inputs, obs_dim: inputs[:, obs_dim:] * 10,
        warmup_actions=lambda actor, *_: actor.calls.append("warm actor"),
    )
)
