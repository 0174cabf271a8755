"""Seeded runs of learners whose networks and optimisers were replaced after construction."""

import det_appo
import torch
from options import report, start
from replay_loop import train
from torch import nn
from uni_rl.algos.appo.learner import APPOLearner
from uni_rl.algos.flash_sac.learner import FlashSACLearner
from uni_rl.algos.sac.learner import SACLearner


class AuxiliaryAPPO(APPOLearner):
    """An extra head at a rate of its own, which is not clipped with the networks."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.head = nn.Linear(3, 1)
        self.optimizer = torch.optim.AdamW(self._combined_params, lr=self.learning_rate)
        self.optimizer.add_param_group({"params": self.head.parameters(), "lr": 0.05})

    def _minibatch_loss_tensors(self, obs, critic_obs, actions, returns, *rest):
        loss, *figures = super()._minibatch_loss_tensors(obs, critic_obs, actions, returns, *rest)
        return loss + (self.head(obs)[:, 0] - returns).square().mean(), *figures

    def _update_adaptive_learning_rate(self, kl_mean):
        assert isinstance(kl_mean, float)
        self.learning_rate *= 0.9 if kl_mean > 1e-3 else 1.05
        self.optimizer.param_groups[0]["lr"] = self.learning_rate

    def process_batch(self, batch_dict):
        batch = super().process_batch(batch_dict)
        batch["_appo_process_metrics"]["Train/head"] = self.head.weight.sum().item()
        return batch


class PenalisedSAC(SACLearner):
    """A gradient penalty with a learned weight, and an actor with another activation."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, max_grad_norm=0.1, **kwargs)
        self.weight = nn.Parameter(torch.ones(()))
        self.actor.net[2] = nn.Tanh()
        self.q_optimizer = torch.optim.SGD([*self.qnet.parameters(), self.weight], lr=0.1)

    def _critic_loss_tensors(self, critic_obs, actions, *rest):
        loss, *figures = super()._critic_loss_tensors(critic_obs, actions, *rest)
        actions = actions.clone().requires_grad_()
        value = self.qnet.get_value(self.qnet(critic_obs, actions).softmax(-1)).sum()
        (slope,) = torch.autograd.grad(value, actions, create_graph=True)
        return loss + self.weight.square() * (1 + slope.square().mean()), *figures


class KeywordNorm(nn.LayerNorm):
    def forward(self, x, *, training):
        return super().forward(x)


class RewiredFlashSAC(FlashSACLearner):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.actor.embedder.norm = KeywordNorm(3)
        self.actor.encoder[0].w1.w.register_forward_hook(lambda _, __, output: output.tanh())
        self.actor_optimizer.add_param_group({"params": self.critic.predictor.parameters()})
        self.actor_scheduler = torch.optim.lr_scheduler.StepLR(self.actor_optimizer, 1, 0.5)


if __name__ == "__main__":
    args = start(width=16)
    sizes = {"actor_hidden_dim": args.width, "critic_hidden_dim": args.width, "num_atoms": 21}
    det_appo.APPOLearner = AuxiliaryAPPO
    appo = det_appo.build((args.width, args.width), normalize=False)
    runs = [
        list(det_appo.train(appo, iterations=2)),
        list(train(PenalisedSAC(3, 1, 4, **sizes), steps=2)),
        list(train(RewiredFlashSAC(3, 1, 4, **sizes), steps=2)),
    ]
    figures = {
        f"{i}.{j}/{name}": value
        for i, run in enumerate(runs)
        for j, update in enumerate(run)
        for name, value in update.items()
    }
    report([figures], appo, "actor", "head")
