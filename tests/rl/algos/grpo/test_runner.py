"""GRPO on a private Ray cluster: two trainers on gloo, and two engines colocated with them."""

import copy
import itertools
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.rl.algos.grpo.support import TinyMoE, high_tokens
from tests.rl.runtime.ray.support import (
    addresses_of,
    event_loop_of,
    has_ended,
    process_of,
    wait_until,
)
from unilab.rl.algos.grpo.learner import GrpoLearner
from unilab.rl.algos.grpo.runner import GrpoRunner, RunnerError
from unilab.rl.algos.grpo.train_data import build_train_data, take
from unilab.rl.runtime.checkpoint import CheckpointError, load_checkpoint, save_checkpoint
from unilab.rl.runtime.ray.actors import gather

CONFIG = {
    "actor": {
        "torch": {"router_replay": {"mode": "R3"}},
        "workers": 2,
        "lr": 0.02,
        "global_batch_size": 12,
        "max_tokens_per_gpu": 30,
    },
    "rollout": {"prompts": 5, "n": 5},
    "training": {"colocate": True},
}


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    return tmp_path_factory.mktemp("grpo") / "model_0.pt"


@pytest.fixture(scope="module")
def runner(untrained):
    with GrpoRunner(TinyMoE, high_tokens, CONFIG) as runner:
        runner.save(untrained)
        processes = [process_of(actor) for actor in runner.trainers + runner.engines]
        yield runner
    wait_until(lambda: all(map(has_ended, processes)))


def test_both_kinds_of_actor_run_asyncio_and_stay_on_loopback(runner):
    actors = runner.trainers + runner.engines
    assert [event_loop_of(actor) for actor in actors] == ["asyncio"] * 4
    assert {address.is_loopback for address in addresses_of(map(process_of, actors))} == {True}


def test_two_ranks_make_the_updates_of_one_process_with_one_batch(runner):
    weights = runner.weights()
    alone = GrpoLearner(TinyMoE(), runner.config)
    alone.policy.load_state_dict(weights)
    alone.optimizer.load_state_dict(gather([runner.trainers[0].state.remote()])[0]["optimizer"])
    shares = gather(
        [e.generate.remote(weights, runner.iteration, runner.next_prompt) for e in runner.engines]
    )
    data = build_train_data(list(itertools.chain(*shares)))
    groups = list(dict.fromkeys(data["group_ids"]))
    rows = [
        [row for row, group in enumerate(data["group_ids"]) if group in step]
        for step in (groups[:12], groups[12:24])
    ]
    updates = alone.train([[take(data, step)] for step in rows])

    metrics = runner.step()
    assert (metrics["groups"], metrics["samples"], metrics["dropped_groups"]) == (25, 35, 1)
    for name in ("loss", "grad_norm"):
        assert metrics[name] == pytest.approx((updates[0][name] + updates[1][name]) / 2, abs=1e-5)
    first, second = gather([trainer.weights.remote() for trainer in runner.trainers])
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    torch.testing.assert_close(first, alone.policy.state_dict(), atol=1e-4, rtol=0)


def test_a_resumed_run_repeats_the_unbroken_one(runner, tmp_path):
    runner.save(tmp_path / "model.pt")
    unbroken = [runner.step(), runner.step(), runner.iteration], runner.weights()
    runner.load(tmp_path / "model.pt")
    assert [runner.step(), runner.step(), runner.iteration] == unbroken[0]
    torch.testing.assert_close(runner.weights(), unbroken[1], atol=0, rtol=0)


def test_a_checkpoint_of_the_first_release_opens_and_trains_on(runner):
    path = Path(__file__).parent / "checkpoint_1.4.0.pt"
    runner.load(path)
    stored = torch.load(path, weights_only=True)["policy"]
    torch.testing.assert_close(runner.weights(), stored, atol=0, rtol=0)
    assert runner.step()["grad_norm"] > 0
    assert runner.iteration == 2


def test_a_foreign_checkpoint_changes_nothing(runner, tmp_path):
    path, before = tmp_path / "model.pt", runner.weights()
    runner.save(path)
    state = copy.deepcopy(load_checkpoint(path))
    state["policy"] |= {"embed.weight": before["embed.weight"] + 1, "head.bias": torch.zeros(99)}
    for foreign in (state, {"actor": before}):
        save_checkpoint(path, foreign)
        with pytest.raises(CheckpointError, match="checkpoint"):
            runner.load(path)
    torch.testing.assert_close(runner.weights(), before, atol=0, rtol=0)


def test_the_reward_rises(runner, untrained):
    runner.load(untrained)
    rewards = [runner.step()["reward"] for _ in range(10)]
    assert rewards[-1] > 0.85
    assert rewards[0] < 0.65


def test_a_runner_that_was_not_entered_says_so():
    with pytest.raises(RunnerError, match="with GrpoRunner"):
        GrpoRunner(TinyMoE, high_tokens, CONFIG).step()


def test_one_worker_needs_no_ray_and_leaves_the_callers_generators_alone():
    program = (
        "import sys; sys.modules['ray'] = None\n"
        "import torch\n"
        "from tests.rl.algos.grpo.support import TinyMoE, high_tokens\n"
        "from unilab.rl.algos.grpo.runner import GrpoRunner\n"
        "before = torch.get_rng_state()\n"
        "with GrpoRunner(TinyMoE, high_tokens, {'actor': {'lr': 0.02}}) as runner:\n"
        "    rewards = [runner.step()['reward'] for _ in range(8)]\n"
        "assert rewards[0] < 0.65 < 0.85 < rewards[-1], rewards\n"
        "assert torch.equal(before, torch.get_rng_state())\n"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(__file__).parents[4])
