"""`save FOLDER` trains each learner and saves it; `load FOLDER` must resume to the same metrics."""

import sys

import det_appo
import torch
from replay_loop import train
from uni_rl.algos.flash_sac.learner import FlashSACLearner
from uni_rl.algos.sac.learner import SACLearner

SIZES = {"actor_hidden_dim": 16, "critic_hidden_dim": 16, "num_atoms": 21}


def go_on(learner):
    torch.manual_seed(1)
    if isinstance(learner, det_appo.APPOLearner):
        return list(det_appo.train(learner, iterations=1))
    # Another number of envs, so that neither side holds exploration noise from before.
    return list(train(learner, steps=2, num_envs=7 + learner.update_count))


def load(learner, state):
    if hasattr(learner, "load_state_dict"):
        learner.load_state_dict(state)
        return
    for part in ("actor", "critic", "optimizer"):
        getattr(learner, part).load_state_dict(state[part])
    learner.target_actor.load_state_dict(state["actor"])
    learner.learning_rate = learner.optimizer.param_groups[0]["lr"]


if __name__ == "__main__":
    action, folder = sys.argv[1:]
    for learner in (
        det_appo.build(),
        SACLearner(3, 1, 4, **SIZES),
        FlashSACLearner(3, 1, 4, **SIZES),
    ):
        path = f"{folder}/{type(learner).__name__}"
        if action == "save":
            go_on(learner)
            torch.save(learner.get_state_dict(), f"{path}.pt")
            torch.save(go_on(learner), f"{path}.next")
        else:
            load(learner, torch.load(f"{path}.pt", weights_only=True))
            expected = torch.load(f"{path}.next", weights_only=True)
            torch.testing.assert_close(go_on(learner), expected, rtol=1e-4, atol=1e-4)
