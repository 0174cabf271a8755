"""Seeded runs of learners whose hooks are overridden, as projects on unilab-rl wrote them."""

import det_appo
from options import report, start
from replay_loop import train
from uni_rl.algos.appo.learner import APPOLearner
from uni_rl.algos.flash_sac.learner import FlashSACLearner
from uni_rl.algos.sac.learner import SACLearner


class CautiousSAC(SACLearner):
    def _get_actions_and_log_probs_for_critic(self, actor_obs, critic_obs, eps=None):
        return self.actor.get_actions_and_log_probs(actor_obs + critic_obs[:, -1:], eps=eps)

    def _get_actions_and_log_probs_for_actor(self, actor_obs, critic_obs, eps=None):
        return super()._get_actions_and_log_probs_for_actor(2 * actor_obs, critic_obs, eps)

    def _critic_loss_tensors(self, *args, **kwargs):
        loss, *rest = super()._critic_loss_tensors(*args, **kwargs)
        return 0.5 * loss, *rest

    def _actor_loss_tensors(self, obs, critic_obs, action_eps=None):
        loss, entropy = super()._actor_loss_tensors(obs, critic_obs, action_eps=action_eps)
        with self._autocast():
            return loss + self.actor(obs)[2].square().mean(), entropy

    def _alpha_loss_tensor(self, next_log_probs):
        return super()._alpha_loss_tensor(next_log_probs) + self.log_alpha.square()


class CautiousFlashSAC(FlashSACLearner):
    def _critic_loss_tensors(self, next_q_values, *args):
        return super()._critic_loss_tensors(-next_q_values, *args)

    def _actor_loss_tensors(self, log_probs, q_values, actions, expert_actions, temp_value):
        loss, entropy = super()._actor_loss_tensors(
            log_probs, q_values, actions, expert_actions, temp_value
        )
        return loss + actions.square().mean(), entropy


class CautiousAPPO(APPOLearner):
    def _minibatch_loss_tensors(self, *args):
        loss, surrogate, value_loss, entropy, kl, *rest = super()._minibatch_loss_tensors(*args)
        return loss + 10 * kl, surrogate, value_loss, entropy, kl, *rest

    def update_target_network(self):
        if self._update_counter % 2 == 0:
            super().update_target_network()


if __name__ == "__main__":
    args = start(width=16)
    sizes = {"actor_hidden_dim": args.width, "critic_hidden_dim": args.width, "num_atoms": 21}
    det_appo.APPOLearner = CautiousAPPO
    appo = det_appo.build((args.width, args.width), normalize=False)
    runs = [
        list(det_appo.train(appo, iterations=2)),
        list(train(CautiousSAC(3, 1, 4, **sizes), steps=2)),
        list(train(CautiousFlashSAC(3, 1, 4, **sizes), steps=2)),
    ]
    updates = [
        {f"{i}.{j}/{k}": v for j, u in enumerate(run) for k, v in u.items()}
        for i, run in enumerate(runs)
    ]
    report([updates[0] | updates[1] | updates[2]], appo, "actor", "target_actor")
