"""Migrate a project that uses `rollout_id` and `actor.router_replay`, and run it here."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

from tests.migrate.support import migrate, write_tree

PROJECT = Path(__file__).parent / "grouped_project"
TOKENS, EXPERTS = 6, 4
# Each turn is the tokens so far, and the loss mask of the response that ends them.
EPISODES = [
    {"reward": 1.0, "turns": [([1, 2, 3], [1, 1]), ([1, 2, 3, 0, 4, 5, 2], [1, 0, 1])]},
    {"reward": 0.0, "turns": [([1, 5, 4, 4], [1, 1, 1])]},
    {"reward": 0.25, "turns": [([1, 0], [1]), ([1, 0, 3, 2], [1]), ([1, 0, 3, 2, 5, 1], [0, 1])]},
]
ROUTER_OF = {"R3": "rollout_router", "R2": "old_router", "disabled": "new_router"}

draw = np.random.default_rng(0).normal
TABLES = {router: draw(size=(TOKENS, EXPERTS)) for router in ROUTER_OF.values()}
TABLES["experts"] = draw(size=(EXPERTS, TOKENS, TOKENS))


def project(mode):
    inputs = {"episodes": EPISODES, **{name: table.tolist() for name, table in TABLES.items()}}
    return {
        "train.py": (PROJECT / "train.py").read_text(),
        "config.yaml": (PROJECT / "config.yaml").read_text().replace("R3", mode),
        "inputs.json": json.dumps(inputs),
    }


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def top_two(router, token):
    return np.argsort(-TABLES[router][token])[:2].tolist()


def probability(token, following, gates_from, experts_from):
    gates = softmax(TABLES[gates_from][token])
    logits = sum(gates[e] * TABLES["experts"][e, token] for e in top_two(experts_from, token))
    return softmax(logits)[following]


def group_losses(mode):
    rewards = np.array([episode["reward"] for episode in EPISODES])
    advantages = (rewards - rewards.mean()) / rewards.std(ddof=1)
    old_experts = "rollout_router" if mode == "R3" else "old_router"
    for episode, advantage in zip(EPISODES, advantages, strict=True):
        ratios = np.array(
            [
                probability(*tokens[at - 1 : at + 1], "new_router", ROUTER_OF[mode])
                / probability(*tokens[at - 1 : at + 1], "old_router", old_experts)
                for tokens, mask in episode["turns"]
                for at, kept in enumerate(mask, len(tokens) - len(mask))
                if kept
            ]
        )
        yield -np.minimum(ratios * advantage, ratios.clip(0.8, 1.2) * advantage).mean()


@pytest.mark.filterwarnings("error:Sample.rollout_id")
@pytest.mark.parametrize("mode", ROUTER_OF)
def test_the_migrated_project_gets_the_losses_and_routes_worked_out_here(mode, tmp_path, capsys):
    outcome = migrate(tmp_path, project(mode))
    assert outcome.messages("manual") == []
    runpy.run_path(str(tmp_path / "train.py"), run_name="__main__")
    report = json.loads(capsys.readouterr().out)

    expected = list(group_losses(mode))
    assert report["first"] == [700, 7]
    assert report["mask_sums"] == [4, 4, 3, 3, 3, 3]
    assert report["group_losses"] == pytest.approx(expected, abs=1e-5)
    assert report["loss"] == pytest.approx(np.mean(expected), abs=1e-5)
    assert report["routes"] == [
        [top_two(ROUTER_OF[mode], token) for token in tokens[:-1]]
        for episode in EPISODES
        for tokens, _ in episode["turns"]
    ]


def test_the_modes_can_be_told_apart():
    assert len({round(sum(group_losses(mode)), 3) for mode in ROUTER_OF}) == 3


def test_the_project_does_not_run_unmigrated(tmp_path):
    write_tree(tmp_path, project("R3"))
    with pytest.raises(ImportError, match="_validate_rollout_id_annotated"):
        runpy.run_path(str(tmp_path / "train.py"), run_name="__main__")
