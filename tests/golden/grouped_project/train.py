"""A project from before `group_id` and the engine keys. It runs only once it is migrated."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
from omegaconf import OmegaConf

from unilab.rl.algos.grpo.config import load_grpo_config
from unilab.rl.algos.grpo.learner import GrpoLearner
from unilab.rl.algos.grpo.train_data import build_train_data, shard_train_data, take
from unilab.rl.contracts.sample import Sample, _validate_rollout_id_annotated
from unilab.rl.runtime.dp_schedule import build_dp_schedule
from unilab.rl.runtime.router_replay.routing import route_tokens

HERE = Path(__file__).parent
INPUTS = json.loads((HERE / "inputs.json").read_text())


class TablePolicy(torch.nn.Module):
    def __init__(self, router):
        super().__init__()
        self.router = torch.nn.Parameter(torch.tensor(INPUTS[router]))
        self.experts = torch.nn.Parameter(torch.tensor(INPUTS["experts"]))

    def forward(self, tokens, routes):
        recorded = None if routes is None else routes[:, :, 0]
        gates, self.chosen = route_tokens(self.router[tokens], 2, recorded)
        outputs = self.experts[self.chosen, tokens[..., None]]
        return (gates[..., None] * outputs).sum(dim=2), self.chosen[:, :, None]


def generate_rollout(rollout_id):
    engine, rollouts = TablePolicy("rollout_router"), []
    for number, episode in enumerate(INPUTS["episodes"]):
        siblings = []
        for tokens, mask in episode["turns"]:
            sample = Sample(tokens=tokens, response_length=len(mask), rollout_id=None)
            if len(episode["turns"]) > 1:
                sample.rollout_id = 100 * rollout_id + number
            sample.loss_mask, sample.reward = mask, episode["reward"]
            sample.rollout_routed_experts = engine(torch.tensor([tokens[:-1]]), None)[1][0]
            sample.metadata["rollout_id"] = rollout_id
            siblings.append(sample)
        rollouts.append(siblings)
    _validate_rollout_id_annotated([rollouts])
    return rollouts


def loss_after_an_update(config, micro_batches):
    learner = GrpoLearner(TablePolicy("old_router"), config)
    scored = learner.score(micro_batches)
    learner.policy.router.data = torch.tensor(INPUTS["new_router"])
    return learner.backward(scored), learner.policy.chosen[0].tolist()


def main():
    config = load_grpo_config(OmegaConf.load(HERE / "config.yaml"))
    rollouts = generate_rollout(rollout_id=7)
    data = build_train_data([rollouts])
    schedule = build_dp_schedule(
        SimpleNamespace(use_dynamic_batch_size=True, max_tokens_per_gpu=9, balance_data=True),
        {"dp_size": 2},
        [len(tokens) for tokens in data["tokens"]],
        global_batch_size=3,
        rollout_indices=data["rollout_ids"],
    )
    ranks = [loss_after_an_update(config, shard_train_data(data, schedule, r)[0]) for r in (0, 1)]
    alone = [
        loss_after_an_update(config, [take(data, [row])]) for row in range(len(data["tokens"]))
    ]
    group_losses = dict.fromkeys(data["rollout_ids"], 0.0)
    for group, (loss, _) in zip(data["rollout_ids"], alone, strict=True):
        group_losses[group] += 3 * loss
    first: Sample = rollouts[0][0]
    report = {
        "first": [getattr(first, "rollout_id", None), first.metadata["rollout_id"]],
        "mask_sums": data["rollout_mask_sums"],
        "group_losses": list(group_losses.values()),
        "loss": sum(loss for loss, _ in ranks),
        "routes": [routes for _, routes in alone],
    }
    json.dump(report, sys.stdout)


if __name__ == "__main__":
    main()
