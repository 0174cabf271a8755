"""What `unilab-migrate checkpoint` prints for each shape of record that projects have written."""

import json

import pytest

from tests.migrate.support import run

COMMIT = "5f1c0de2a7b94e0c8d3a6b71f2e49c05d8a1b367"
RECORDS = {
    "installed versions": {"installed": {"unilab": "1.2.1", "unilab-rl": "1.2.1"}, "note": "步态"},
    "commit and version": {"pinned": {"unilab_rl": COMMIT}, "wanted": {"unilab-rl": "1.0.0"}},
    "workspace": {"schema_version": 3, "repos": [{"name": "unilab-rl", "commit": COMMIT}]},
    "import path": {"found_at": {"uni_rl": "/src/uni_rl/__init__.py"}},
    "two versions": {"uni_rl_version": "1.3.4", "freeze": ["unilab-rl==1.4.0"]},
    "run summary": {"status": "completed", "algo": "sac", "total_env_steps": 2**70},
    "ppo run config": {
        "run": {"algo": "ppo"},
        "config": {
            "algo": {
                "policy": {"class_name": "ActorCritic", "actor_hidden_dims": [64, 32]},
                "algorithm": {"class_name": "uni_rl.algos.rsl_rl_ppo:FinalObservationAwarePPO"},
            }
        },
        "contract_snapshot": {
            "algo.policy.actor_hidden_dims": [64, 32],
            "algo.policy.critic_hidden_dims": [64],
            "algo.empirical_normalization": False,
        },
    },
    "no successor": {"learner": "uni_rl.algos.fast_td3.learner:FastTD3Learner"},
    "dead replay key": {
        "verl": "0.9.0",
        "actor_rollout_ref": {"actor": {"router_replay": {"mode": "R2"}, "strategy": "megatron"}},
    },
    "replay key of unknown age": {"actor": {"router_replay": {"mode": "R3"}}},
    "slime dump": {"rollout_id": 9, "samples": [{"rollout_id": 0}, {"rollout_id": 0}]},
}


@pytest.mark.parametrize("name", RECORDS)
def test_record(name, snapshot, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = json.dumps(RECORDS[name], indent=2, ensure_ascii=False)
    (tmp_path / "old.json").write_text(text, encoding="utf-8")

    result = run("checkpoint", "old.json")

    assert f"{result.stdout}{result.stderr}exit {result.exit_code}" == snapshot
