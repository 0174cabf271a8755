"""`unilab-migrate checkpoint`: one record, one large file, and a folder of runs."""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from benchmarks import harness

TOOL = Path(sys.executable).with_name("unilab-migrate")

# What a user would write instead. It only opens each file: nothing is checked or mapped.
PLAIN_LOOP = """
import json, pathlib, sys
for path in sorted(pathlib.Path(sys.argv[1]).rglob("*")):
    if path.suffix == ".json":
        json.loads(path.read_bytes())
    elif path.suffix == ".pt":
        import torch
        torch.load(path, map_location="cpu", weights_only=True)
"""


def run_config(seed: int) -> dict[str, Any]:
    """An old PPO run's config, of about the size that real ones have."""
    rewards = {
        f"term_{index}": {"func": f"tasks.rewards.term_{index}", "weight": 0.1, "range": [0, 1.5]}
        for index in range(80)
    }
    algorithm = {"class_name": "uni_rl.algos.rsl_rl_ppo:FinalObservationAwarePPO"}
    return {
        "run": {"algo": "ppo", "versions": {"unilab-rl": "1.2.0"}},
        "config": {"reward": rewards, "algo": {"seed": seed, "algorithm": algorithm}},
        "contract_snapshot": {"algo.policy.actor_hidden_dims": [256, 128]},
    }


def write_runs(folder: Path, count: int, with_checkpoints: bool) -> None:
    network = torch.nn.Sequential(torch.nn.Linear(48, 256), torch.nn.Linear(256, 12)).state_dict()
    for seed in range(count):
        run = folder / f"run_{seed}"
        run.mkdir(parents=True)
        (run / "run_config.json").write_text(json.dumps(run_config(seed), indent=2))
        (run / "run_summary.json").write_text(json.dumps({"status": "completed", "algo": "ppo"}))
        if with_checkpoints:
            torch.save(
                {"actor_state_dict": network, "critic_state_dict": network}, run / "model.pt"
            )


def against(title: str, path: Path, peer_name: str, peer: list[str | Path], rounds: int) -> None:
    contenders = {
        "checkpoint": lambda: harness.run([TOOL, "checkpoint", path]).seconds,
        peer_name: lambda: harness.run([sys.executable, *peer]).seconds,
    }
    harness.compare(title, contenders, rounds)


def main() -> None:
    quick = harness.parser(__doc__).parse_args().quick
    runs, lines, rounds = (100, 200, 2) if quick else (1000, 3000, 3)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        record, log = root / "old.json", root / "runs.jsonl"
        record.write_text(json.dumps(run_config(0), indent=2))
        against("One old run config", record, "bare interpreter", ["-c", "pass"], 5 * rounds)

        log.write_text("".join(json.dumps(run_config(seed)) + "\n" for seed in range(lines)))
        title = f"JSON Lines, {log.stat().st_size / 1e6:.0f} MB"
        against(title, log, "json.tool", ["-m", "json.tool", "--json-lines", log], rounds)

        for name, with_checkpoints in (("records", False), ("records and checkpoints", True)):
            write_runs(root / name, runs, with_checkpoints)
            peer: list[str | Path] = ["-c", PLAIN_LOOP, root / name]
            against(f"A folder of {runs} runs: {name}", root / name, "open only", peer, rounds)


if __name__ == "__main__":
    main()
